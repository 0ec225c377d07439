"""The Python package has no import cycle, between either its modules or its folders.

Every import counts, including those inside functions and under `TYPE_CHECKING`.
"""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from commands import ROOT

pytestmark = pytest.mark.quick

PACKAGE = ROOT / "python" / "distopt"


def read_imports(package):
    """Maps the file of each module to the dotted names of the modules that it imports."""
    return {file: set(imported_names(file, package)) for file in package.rglob("*.py")}


def imported_names(file, package):
    parent = ".".join(file.parent.relative_to(package.parent).parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
            for alias in node.names:
                member = f"{base}.{alias.name}"
                yield member if file_of(member, package) else base
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def file_of(name, package):
    """Returns None for a name that is no module of the package."""
    path = package.parent.joinpath(*name.split("."))
    files = (path / "__init__.py", path.with_suffix(".py"))
    return next((file for file in files if file.is_relative_to(package) and file.is_file()), None)


def module_edges(package):
    return {
        (file, target)
        for file, names in read_imports(package).items()
        for name in names
        if (target := file_of(name, package))
    }


def folder_edges(package):
    """Lifts each import to the first folders in which its two ends differ.

    An import from `a/x/m.py` to `b/y/n.py` becomes an edge from `a` to `b`. The files that lie
    directly in a folder count as one more of its sub-folders, which is called `*`.
    """
    for source, target in module_edges(package):
        ends = [(*file.parent.relative_to(package).parts, "*") for file in (source, target)]
        for depth, (first, second) in enumerate(zip(*ends, strict=False)):
            if first != second:
                yield tuple(Path(*end[: depth + 1]) for end in ends)
                break


def find_cycle(edges):
    sorter = graphlib.TopologicalSorter()
    for source, target in edges:
        sorter.add(source, target)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_no_modules_import_each_other():
    edges = module_edges(PACKAGE)
    assert len(edges) > 300
    assert find_cycle(edges) is None


def test_no_folders_import_each_other():
    assert find_cycle(folder_edges(PACKAGE)) is None


def test_the_torch_package_lists_its_layers_in_order():
    summary = ast.get_docstring(ast.parse((PACKAGE / "torch/__init__.py").read_text()))
    layers = [Path("torch", name) for name in re.findall(r"^ *(\w+)  ", summary, re.MULTILINE)]
    assert {PACKAGE / x for x in layers} == {x.parent for x in PACKAGE.glob("torch/*/__init__.py")}
    for source, target in folder_edges(PACKAGE):
        if source in layers:
            assert layers.index(target) < layers.index(source)


def test_the_runtime_imports_no_framework():
    imports = read_imports(PACKAGE)
    names = {x for file in PACKAGE.glob("runtime/**/*.py") for x in imports[file]}
    assert "ctypes" in names
    assert not [name for name in names if re.match(r"(distopt\.)?(torch|jax|jaxlib)\b", name)]


@pytest.mark.parametrize(
    ("module", "absent"), [("distopt", {"torch", "jax"}), ("distopt.jax", {"torch"})]
)
def test_an_import_loads_only_the_framework_that_it_needs(module, absent):
    script = f"import sys, {module}; assert not sys.modules.keys() & {absent}"
    subprocess.run([sys.executable, "-c", script], check=True)


def plant(folder, sources):
    for name, text in sources.items():
        file = folder / "planted" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return folder / "planted"


@pytest.mark.parametrize(
    "hidden",
    [
        "def f():\n    from planted import a",
        "if TYPE_CHECKING:\n    import planted.a",
        "from .a import name",
        "importlib.import_module('planted.a')",
    ],
)
def test_a_planted_cycle_of_modules_is_found(hidden, tmp_path):
    package = plant(tmp_path, {"a.py": "from planted.b import name", "b.py": hidden})
    assert find_cycle(module_edges(package)) == {package / "a.py", package / "b.py"}


@pytest.mark.parametrize(("other", "folder"), [("y.deep.", "y"), ("", "*")])
def test_a_planted_cycle_of_folders_is_found(other, folder, tmp_path):
    prefix = other.replace(".", "/")
    sources = {
        "x/a.py": f"import planted.{other}b",
        f"{prefix}b.py": "",
        f"{prefix}c.py": "import planted.x.d",
        "x/d.py": "",
    }
    package = plant(tmp_path, sources)
    assert find_cycle(module_edges(package)) is None
    assert find_cycle(folder_edges(package)) == {Path("x"), Path(folder)}
