"""Each folder of the C++ source includes only those before it, and no two include each other."""

import graphlib
import re
from pathlib import PurePath

import pytest

from commands import ROOT

pytestmark = pytest.mark.quick

TOPS = ["lib", "dialects", "passes", "api", "tools"]


def documented_layers():
    """The folders in the order of the architecture's table."""
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(rf"^\| `((?:{'|'.join(TOPS)})/[\w/]*)`", page, re.MULTILINE)
    return [PurePath(name) for name in named]


def sources(*tops):
    files = (path for top in tops for path in (ROOT / top).rglob("*"))
    return [path for path in files if path.suffix in (".cpp", ".h", ".td")]


def folder_of(file):
    """A public header counts as a part of the folder that has its implementation."""
    parts = file.parent.relative_to(ROOT).parts
    if parts[0] != "include":
        return PurePath(*parts)
    if parts[1] == "distopt-c":
        return PurePath("api/C")
    first, *rest = parts[2:]
    if first in ("Api", "Passes"):
        return PurePath(first.lower(), *rest)
    return PurePath("lib" if (ROOT / "lib" / first).is_dir() else "dialects", first, *rest)


def includes_of(file):
    return re.findall(r'^#?include ["<](.*)[">]', file.read_text(), re.MULTILINE)


def folder_edges():
    for file in sources(*TOPS, "include"):
        for name in includes_of(file):
            places = (file.parent / name, ROOT / "include" / name, ROOT / name)
            if target := next((place.resolve() for place in places if place.is_file()), None):
                yield folder_of(file), folder_of(target)


def find_cycle(edges):
    """Lifts each edge to the first folders in which its ends differ.

    The files that lie directly in a folder count as one more of its sub-folders, called `*`.
    """
    sorter = graphlib.TopologicalSorter()
    for edge in edges:
        ends = [(*folder.parts, "*") for folder in edge]
        for depth, (first, second) in enumerate(zip(*ends, strict=False)):
            if first != second:
                sorter.add(*("/".join(end[: depth + 1]) for end in ends))
                break
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_no_folders_include_each_other():
    edges = list(folder_edges())
    assert len(edges) > 1000
    assert find_cycle(edges) is None


@pytest.mark.parametrize(
    ("planted", "part"),
    [
        (("lib/Cost", "lib/Runtime/Client"), "lib/Cost"),
        (("dialects/Dist", "dialects/Exec"), "dialects/Dist"),
        (("passes/ToExec/Kernels", "passes/ToExec/Lowerings"), "passes/ToExec/Kernels"),
    ],
)
def test_a_planted_cycle_is_found(planted, part):
    assert part in find_cycle([*folder_edges(), tuple(map(PurePath, planted))])


def test_the_architecture_lists_the_folders_in_their_order():
    layers = documented_layers()
    folders = [path for top in TOPS[:3] for path in (ROOT / top).iterdir() if path.is_dir()]
    assert {path.relative_to(ROOT) for path in folders} <= set(layers)
    assert all((ROOT / layer).is_dir() for layer in layers)

    def position(folder):
        return next((layers.index(x) for x in (folder, *folder.parents) if x in layers), None)

    # `Passes.h` only declares the passes, so it has no place among them.
    edges = {edge for edge in folder_edges() if PurePath("passes") not in edge}
    assert not {(user, used) for user, used in edges if position(used) > position(user)}


def test_the_library_needs_nothing_of_llvm():
    files = [file for file in sources("lib", "include") if folder_of(file).parts[0] == "lib"]
    assert not [x for x in files for name in includes_of(x) if re.match("mlir|llvm", name)]


def test_no_source_lies_loose_among_the_folders():
    assert not [*(ROOT / "passes").glob("*.cpp"), *(ROOT / "lib/Runtime").glob("*.cpp")]


def test_passes_and_dialects_throw_nothing():
    files = sources("passes", "dialects")
    assert not [file for file in files if re.search(r"^[^/\n]*\bthrow\b", file.read_text(), re.M)]


def test_no_pass_asks_for_a_matmul_a_cast_or_a_lookup_by_name():
    """Importers and lowerings are about ops by name, and so is the arithmetic of sizes."""
    exempt = re.compile(r"passes/(Import/|ToExec/|Analysis/EqualSizes)")
    names = "Matmul|Convert|ConvertPieces|Gather|Embedding|For|While"
    asks = re.compile(rf"<[^<>()]*\bnn::({names})Op\b")
    files = [file for file in sources("passes") if not exempt.search(file.as_posix())]
    assert not [file for file in files if asks.search(file.read_text())]
