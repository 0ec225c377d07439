"""Each floor of the source includes only those below it, and the lowest nothing of LLVM's."""

import re

from commands import ROOT

FLOORS = ["lib", "dialects", "passes", "api", "tools"]
HEADERS = {"Api": "api", "Passes": "passes"} | dict.fromkeys(
    ["Dist", "Exec", "Interfaces", "Linalg", "NN"], "dialects"
)


def floor_of(path):
    top, *rest = path.relative_to(ROOT).parts
    if top == "include":
        top = "api" if rest[0] == "distopt-c" else HEADERS.get(rest[1], "lib")
    return FLOORS.index(top)


def floor_needed(name, includer):
    if name.startswith(("mlir/", "llvm/", "mlir-c/", "llvm-c/")):
        return FLOORS.index("dialects")
    if name.startswith(("distopt/", "distopt-c/")):
        return floor_of(ROOT / "include" / name)
    beside = (includer.parent / name).resolve()
    return floor_of(beside) if beside.exists() else 0


def test_no_floor_includes_a_higher_one():
    files = [path for top in [*FLOORS, "include"] for path in (ROOT / top).rglob("*")]
    includes = [
        (path, name)
        for path in files
        if path.suffix in (".cpp", ".h", ".td")
        for name in re.findall(r'^#?include ["<](.*)[">]', path.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 1000
    assert not [
        (path, name) for path, name in includes if floor_needed(name, path) > floor_of(path)
    ]
