"""Forward passes that use an installed package of the user's own, and the state that it keeps."""

import contextlib
import importlib
import io
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from yaml._yaml import CParser, get_version

from habit import STEPS, Script, followed, refusable

NAME = "homemade"
SETTINGS = """
import functools, types
scale = 0.5
def get_scale(): return scale
def set_scale(value):
    global scale
    scale = value
@functools.cache
def options(): return types.SimpleNamespace(scale=scale)
"""


def install(enter, source: str = "", name: str = NAME) -> ModuleType:
    """Imports a package from a `site-packages` folder. Its `core.settings` is not yet imported."""
    folder = Path(enter(tempfile.TemporaryDirectory())) / "site-packages"
    (folder / name / "core").mkdir(parents=True)
    (folder / name / "__init__.py").write_text(source)
    (folder / name / "core" / "__init__.py").touch()
    (folder / name / "core" / "settings.py").write_text(SETTINGS)
    enter(mock.patch.object(sys, "path", [str(folder), *sys.path]))
    enter(cleanup := contextlib.ExitStack())
    for module in (name, f"{name}.core", f"{name}.core.settings"):
        cleanup.callback(sys.modules.pop, module, None)
    return importlib.import_module(name)


def _package(script: Script, source: str = "") -> ModuleType:
    """The script's model multiplies by the package's `gain()`."""
    package = install(script.enter, source, name=f"{NAME}{len(sys.path)}")
    script.scale(lambda self: package.gain())
    return package


def _settings(package: ModuleType) -> ModuleType:
    return importlib.import_module(".core.settings", package.__name__)


def _set_later(script: Script, source: str):
    package = _package(script, source)
    yield 2
    _settings(package).set_scale(0.8)


@followed
def setting_in_a_submodule(script):
    source = "from .core import settings\nfrom . import core\ngain = lambda: core.settings.scale"
    yield from _set_later(script, source)


@followed
def setting_behind_a_function(script):
    package = install(script.enter, "from .core import settings", name="nested")
    script.scale(lambda self: package.core.settings.get_scale())
    yield 2
    package.core.settings.set_scale(0.8)
    yield 2
    package.core.settings.get_scale = lambda: 0.3


@followed
def setting_imported_in_the_forward_pass(script):
    source = "def gain():\n from .core import settings\n return settings.scale"
    yield from _set_later(script, source)


@followed
def setting_found_by_name(script):
    source = """
import importlib
gain = lambda: vars(importlib.import_module(".core.settings", __name__))["scale"] * globals()["G"]
G = 1.0
"""
    package = _package(script, source)
    yield 2
    _settings(package).set_scale(0.8)
    yield 2
    package.G = 0.5


@followed
def setting_read_by_a_new_object(script):
    source = """
from .core.settings import get_scale
class Gain:
    def __init__(self): self.value = get_scale()
gain = lambda: Gain().value
"""
    yield from _set_later(script, source)


@followed
def setting_added_later(script):
    source = "from .core import settings\ngain = lambda: getattr(settings, 'boost', 1)"
    package = _package(script, source)
    yield 2
    package.settings.boost = 0.5


@followed
def setting_overridden_in_a_subclass(script):
    source = "class Base: scale = 0.5\nclass Own(Base): pass\ngain = lambda: Own.scale"
    package = _package(script, source)
    yield 2
    package.Own.scale = 0.8


@followed
def setting_read_in_another_thread(script):
    source = """
from concurrent.futures import ThreadPoolExecutor
from .core.settings import get_scale
def gain():
    with ThreadPoolExecutor() as pool: return pool.submit(get_scale).result()
"""
    yield from _set_later(script, source)


@followed
def setting_in_a_cached_object(script):
    package = _package(script, "from .core.settings import options\ngain = lambda: options().scale")
    yield 2
    package.options().scale = 0.8
    yield 2
    package.options.cache_clear()


@followed
def counter_in_a_package(script):
    source = """
calls = 0
class Clock:
    def __call__(self):
        global calls
        calls += 1
        return calls
gain = lambda: 1 / Clock()()
"""
    package = _package(script, source)
    yield 3
    script.note("calls in the package", package.calls)


@followed
def package_looks_for_a_file(script):
    package = _package(script, "import os\ngain = lambda: 0.5 if os.path.exists(flag) else 1")
    package.flag = Path(package.__file__).with_name("flag")
    yield 2
    package.flag.touch()


@followed(alone=True)
def package_prints_and_asks_for_a_type(script):
    source = """
import torch
def shown(h):
    print(f"{(h > 99).sum()} are large")
    return h / 2 if type(h) is torch.Tensor else h
"""
    package = install(script.enter, source)
    script.layer()(lambda self, h: package.shown(h))
    output = script.enter(contextlib.redirect_stdout(io.StringIO()))
    yield STEPS
    script.note("output", output.getvalue())


@refusable("now")
def package_reads_the_date(script):
    _package(
        script, "import datetime\ngain = lambda: 1 + datetime.datetime.now().microsecond / 1e6"
    )


@refusable("database")
def package_reads_a_database(script):
    source = """
import sqlite3
database = sqlite3.connect(":memory:")
gain = lambda: 1 + database.execute("pragma user_version").fetchone()[0]
"""
    package = _package(script, source)
    script.enter(contextlib.closing(package.database))
    yield 2
    package.database.execute("pragma user_version = 1")


@followed
def compiled_parts_of_a_package_unused(script):
    source = """
import hashlib, io, itertools
from yaml._yaml import get_version
digests, numbers = [hashlib.sha256()], itertools.count()
def describe(): return get_version(), digests[0].digest(), next(numbers)
def gain(verbose=False):
    return get_version() + describe() if verbose else 1 / io.StringIO().write("ab")
"""
    _package(script, source)


@refusable("get_version", is_certain=True)
def cython_function_called(script):
    script.scale(lambda self: len(get_version()) / 4)


@refusable("CParser", is_certain=True)
def method_of_a_cython_class_called(script):
    script.scale(lambda self: 1 + CParser("").raw_scan() / 4)


@refusable("deserialize", is_certain=True)
def package_calls_an_extension(script):
    package = _package(
        script, "from safetensors import deserialize\ngain = lambda: len(deserialize(b))"
    )
    package.b = importlib.import_module("safetensors.torch").save({"gain": torch.ones(1)})
