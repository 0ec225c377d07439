"""Finds the code that a step can run, and lets symbolic numbers through its built-in functions.

`float(x)` and `math.sqrt(x)` are C functions that need a real number. While the step is traced,
its modules therefore see shadows under those names. A use that no shadow reaches is never wrong: it
makes the trace valid for one value of a hyperparameter, or is refused.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from distopt.torch.optim.tracing.numbers import Number, call, extreme, is_number
from distopt.torch.optim.tracing.tensors import Traced
from distopt.torch.source.code import is_library, is_library_module, names_in

# Methods, partial functions and properties keep their functions under these names.
_CALLEES = ("__func__", "__self__", "func", "args", "keywords", "fget")
_ABSENT = object()


class Code:
    """The functions that an optimizer's `step` names, and those that these name in turn."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        # The names of all globals and attributes in those functions.
        self.names = {"step", "__call__", "__getitem__"}
        self._namespaces: dict[int, dict[str, Any]] = {}
        # These read the variables of the user's code, whose values the trace takes for constants.
        self._variables: list[Callable[[], object]] = []
        # Of a library's code, only PyTorch's optimizers and these modules are followed.
        self._modules = {kind.__module__ for kind in type(optimizer).__mro__}
        self._seen: dict[int, object] = {}
        # The objects, classes and modules that were met, each with the names that it still hides.
        self._owners: list[tuple[dict[str, Any], set[str], bool]] = []
        self._add(optimizer)
        self._add(
            [x for group in optimizer.param_groups for k, x in group.items() if k != "params"]
        )
        while found := [(x, x[1] & self.names) for x in self._owners if x[1] & self.names]:
            for (members, hidden, is_watched), names in found:
                hidden -= names
                for name in sorted(names):
                    self._add(members[name])
                    if is_watched:
                        self._variables.append(functools.partial(members.get, name))

    def variables(self) -> list[object]:
        return [read() for read in self._variables]

    @contextlib.contextmanager
    def shadowed(self) -> Iterator[None]:
        with contextlib.ExitStack() as restoring:
            for namespace in self._namespaces.values():
                for name in _BUILTINS.keys() - namespace.keys():
                    namespace[name] = _BUILTINS[name]
                    restoring.callback(namespace.pop, name)
                for name, value in list(namespace.items()):
                    if id(value) in _MATH:
                        namespace[name] = _MATH[id(value)]
                        restoring.callback(namespace.__setitem__, name, value)
            yield

    def _add(self, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, torch.Tensor):
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, ModuleType | type):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if not is_library_module(module) or self._is_followed(module):
                self._add_owner(vars(value), is_watched=not is_library_module(module))
            self._add_all(value.__mro__ if isinstance(value, type) else ())
        elif isinstance(value, list | tuple | dict):
            self._add_all(value.values() if isinstance(value, dict) else value)
        else:
            if isinstance(
                value, MethodType | staticmethod | classmethod | functools.partial | property
            ):
                self._add_all(getattr(value, name, None) for name in _CALLEES)
            self._add(type(value))
            self._add_owner(getattr(value, "__dict__", {}), is_watched=False)

    def _add_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._add(value)

    def _add_owner(self, members: Any, *, is_watched: bool) -> None:
        self._owners.append((members, set(members) - {"state", "param_groups"}, is_watched))

    def _is_followed(self, module: str) -> bool:
        return module in self._modules or module.startswith("torch.optim.")

    def _add_function(self, function: FunctionType) -> None:
        self._add(getattr(function, "__wrapped__", None))
        namespace, is_users = function.__globals__, not is_library(function.__code__.co_filename)
        if not (is_users or self._is_followed(namespace.get("__name__", ""))):
            return
        self._namespaces[id(namespace)] = namespace
        names = names_in(function.__code__)
        self.names |= names.all
        readers: list[Callable[[], object]] = [
            *(functools.partial(namespace.get, name) for name in sorted(names.globals)),
            *(functools.partial(_contents, cell) for cell in function.__closure__ or ()),
        ]
        self._add_all(read() for read in readers)
        self._variables += readers if is_users else ()


def _contents(cell: Any) -> object:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return _ABSENT


def _shadow(function: Callable[..., Any]) -> Callable[..., Any]:
    def shadow(*operands: Any, **options: Any) -> Any:
        operands = tuple(x.item() if type(x) is Traced else x for x in operands)
        if options or not all(map(is_number, operands)):
            return function(*operands, **options)
        return call(function, *operands)

    return shadow


def _shadow_of_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def shadow(*operands: Any, **options: Any) -> Any:
        kinds = set(map(type, operands))
        if options or len(operands) < 2 or not kinds & {Number, Traced}:
            return function(*operands, **options)
        return extreme(function, *operands) if Traced in kinds else call(function, *operands)

    return shadow


def _shadow_of_type(kind: type) -> type:
    class ActsAsType(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, kind)

        def __call__(cls, *operands: Any, **options: Any) -> Any:
            return _shadow(kind)(*operands, **options)

    return ActsAsType(kind.__name__, (), {})


_BUILTINS: dict[str, object] = {
    **{kind.__name__: _shadow_of_type(kind) for kind in (float, int)},
    **{function.__name__: _shadow_of_extreme(function) for function in (min, max)},
}
_MATH: dict[int, object] = {
    id(each): _shadow(each) for each in vars(math).values() if isinstance(each, BuiltinFunctionType)
}
_MATH[id(math)] = SimpleNamespace(**{name: _MATH.get(id(x), x) for name, x in vars(math).items()})
