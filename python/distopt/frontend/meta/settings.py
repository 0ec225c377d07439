"""Keeps a replay from using a setting whose value may have changed since the model was built.

The value that the constructors saw is lost. So the setting is hidden, and counts as an argument
that the module has not kept: whatever does not need it is still replayed.
"""

import argparse
import contextlib
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

from torch.nn import Module

from distopt.errors import Error
from distopt.frontend.host.code import is_platform_module
from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.members import MODULE_STATE
from distopt.frontend.meta.values import ANY

_DEEPEST_CONFIG = 4
_SHARED = (Module, type, types.ModuleType)


@dataclass(frozen=True, eq=False)
class Setting:
    """An attribute or a key that is assigned after a model has been built."""

    name: str
    # The object, class or dict that has it. None stands for any that the model holds.
    owner: Any
    # The file and the line.
    place: str


class Hidden:
    """It takes the place of a setting's value, and any use of it but a copy fails."""

    def _fail(self, *arguments: object) -> NoReturn:
        raise Error("it reads a setting that has changed")

    __bool__ = __eq__ = __ne__ = __str__ = _fail


@contextlib.contextmanager
def hiding(settings: Iterable[Setting], model: Module) -> Iterator[None]:
    held = list({id(o): o for module in model.modules() for o in _held_by(module)}.values())
    with contextlib.ExitStack() as stack:
        stack.enter_context(hugging_face.without_generation())
        for setting in settings:
            for owner in held if setting.owner is None else [setting.owner]:
                if isinstance(owner, Module) or _is_config(owner):
                    _hide(owner, setting.name, stack)
        yield


def _hide(owner: Any, name: str, stack: contextlib.ExitStack) -> None:
    table = _table(owner)
    # A Hugging Face config has other names for some of its attributes.
    if hugging_face.is_config(owner):
        name = owner.attribute_map.get(name, name)
    for key in list(table) if name == ANY else table.keys() & {name}:
        value = table[key]
        if key in MODULE_STATE or not _is_setting(value, is_named=name != ANY):
            continue
        if isinstance(owner, type):
            stack.enter_context(mock.patch.object(owner, key, Hidden()))
        else:
            stack.callback(table.__setitem__, key, value)
            table[key] = Hidden()


def _is_setting(value: object, is_named: bool) -> bool:
    if isinstance(value, int | float | str):
        return True
    is_plain = value is None or isinstance(value, list | tuple) or callable(value)
    return is_named and (is_plain or _is_config(value)) and not isinstance(value, Module)


def _held_by(owner: object, depth: int = _DEEPEST_CONFIG) -> Iterator[object]:
    """The owner, and the configs and dicts in its attributes."""
    yield owner
    for key, value in _table(owner).items() if depth else ():
        if _is_config(value) and key not in MODULE_STATE and not isinstance(value, _SHARED):
            yield from _held_by(value, depth - 1)


def _is_config(value: object) -> bool:
    """The objects of Python and PyTorch themselves must go on working."""
    if isinstance(value, types.ModuleType):
        return not is_platform_module(value.__name__)
    kind = value if isinstance(value, type) else type(value)
    is_plain = isinstance(value, dict | types.SimpleNamespace | argparse.Namespace)
    return is_plain or not is_platform_module(kind.__module__)


def _table(owner: Any) -> Any:
    return owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
