"""Records the initialisation that libraries keep away from the meta device's kernels.

- PyTorch drops the data of `torch.tensor`, and four functions of `nn.init` return at once.
- PyTorch's generator does not advance, so its seeding is watched for the `samples`.
- A custom op only works out its shapes on the meta device.
- transformers leaves out a model's `initialize_weights`, and may leave pretrained weights on disk.
- accelerate and peft make a parameter on the CPU, and then move it. accelerate also wraps each
  assigned parameter anew, which would untie tied weights.
"""

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._library import custom_ops
from torch._library.utils import Kernel
from torch._ops import OpOverload
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

from distopt.torch.tape import events, kernels, schemas
from distopt.torch.tape.events import Lost
from distopt.torch.tape.questions import SKIPPED, note_question
from distopt.torch.tape.samples import samples

# transformers sets this attribute on each module that it has initialised.
INITIALISED = "_is_hf_initialized"

_FROM_DATA: tuple[Any, ...] = (torch.tensor, torch.as_tensor, torch.asarray)
# This attribute is on the modules that would have `INITIALISED` on the CPU, and on their copies.
_INITIALISED_ON_TAPE = "_distopt_initialised"


def patch_torch(_: types.ModuleType) -> None:
    kernels.install()
    _follow(torch.nn.init._no_grad_trunc_normal_, _truncate)
    for function in (torch.nn.init.orthogonal_, torch.nn.init.dirac_, torch.nn.init.sparse_):
        _follow(function, functools.partial(_lose, f"{SKIPPED}, as {function.__name__} is"))
    _after(torch.random._manual_seed_impl, lambda *_: samples.note_seeding())
    _after(torch.get_rng_state, samples.note_saving)
    _after(torch.set_rng_state, lambda _, new_state: samples.note_restoring(new_state))
    _patch_custom_ops()
    _patch_device_context()


def _patch_custom_ops() -> None:
    lose, original = functools.partial(_lose, "uses a custom op"), Kernel.__call__

    def call(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = original(kernel, *args, **kwargs)  # type: ignore[no-untyped-call]
        for tensor in schemas.tensors_in(result):
            lose(tensor)
        return result

    Kernel.__call__ = call  # type: ignore[method-assign, assignment]
    _follow(custom_ops.increment_version, lose)


def _patch_device_context() -> None:
    original = DeviceContext.__torch_function__

    def torch_function(
        context: DeviceContext, func: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = original(context, func, kinds, args, kwargs)  # type: ignore[no-untyped-call]
        if context.device.type == "meta" and not torch.compiler.is_dynamo_compiling():
            _note_call(func, args, kwargs or {}, result)
        return result

    DeviceContext.__torch_function__ = torch_function  # type: ignore[method-assign]


def patch_transformers(modeling_utils: types.ModuleType) -> None:
    base = modeling_utils.PreTrainedModel
    finish, load = base.init_weights, base.from_pretrained.__func__
    initialise = base._initialize_weights

    @functools.wraps(initialise)
    def initialize_once(model: Module, module: Module, *args: Any, **kwargs: Any) -> Any:
        tensors = itertools.chain(module.parameters(), module.buffers())
        if _INITIALISED_ON_TAPE in vars(module) and all(map(_is_taped, tensors)):
            vars(module)[INITIALISED] = True
        return initialise(model, module, *args, **kwargs)

    @functools.wraps(finish)
    def init_weights(model: Module, *args: Any, **kwargs: Any) -> Any:
        if not events.thread.is_paused and torch.get_default_device().type == "meta":
            _initialise(model)
        return finish(model, *args, **kwargs)

    @functools.wraps(load)
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        # It builds on the meta device too, but no such tensor is to be drawn.
        with events.paused():
            result = load(*args, **kwargs)
        model = result[0] if isinstance(result, tuple) else result
        _lose_all("is left to from_pretrained, which has not loaded it", model)
        return result

    base.init_weights, base.from_pretrained = init_weights, classmethod(from_pretrained)
    base._initialize_weights = initialize_once


def patch_accelerate(big_modeling: Any) -> None:
    original = big_modeling.init_on_device

    @functools.wraps(original)
    @contextlib.contextmanager
    def init_on_device(device: torch.device, *args: Any, **kwargs: Any) -> Iterator[None]:
        plain, is_meta = Module.register_parameter, str(device) == "meta"
        with original(device, *args, **kwargs), _recording_real_tensors(is_meta):
            moving = Module.register_parameter

            def register(module: Module, name: str, param: torch.nn.Parameter | None) -> None:
                is_moved = is_meta and isinstance(param, torch.Tensor) and _is_taped(param)
                (plain if is_moved else moving)(module, name, param)

            with mock.patch.object(Module, "register_parameter", register):
                yield

    big_modeling.init_on_device = init_on_device


def patch_peft(tuners_utils: types.ModuleType) -> None:
    original = tuners_utils.BaseTuner.inject_adapter

    @functools.wraps(original)
    def inject_adapter(tuner: Module, model: Module, *args: Any, **kwargs: Any) -> Any:
        with _recording_real_tensors(any(map(_is_taped, model.parameters()))):
            return original(tuner, model, *args, **kwargs)

    tuners_utils.BaseTuner.inject_adapter = inject_adapter


def _follow(function: Any, on_meta: Callable[..., object]) -> None:
    """Makes the function also call `on_meta` for each meta tensor in its first argument."""

    def then(_: object, tensor: object, *args: Any, **kwargs: Any) -> None:
        for each in tensor if isinstance(tensor, list | tuple) else [tensor]:
            if isinstance(each, torch.Tensor) and _is_taped(each):
                on_meta(each, *args, **kwargs)

    _after(function, then)


def _after(function: Any, then: Callable[..., object]) -> None:
    """Makes the function also call `then`, with its result and its arguments.

    The function's code is replaced in place, since other modules may already hold the function.
    """

    def trampoline(*args: Any, _target: Any, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    def target(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        then(result, *args, **kwargs)
        return result

    original = types.FunctionType(function.__code__, function.__globals__)
    original.__defaults__, original.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    function.__code__, function.__kwdefaults__ = trampoline.__code__, {"_target": target}
    function.__wrapped__ = original


def _truncate(
    tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> None:
    tensor.data.normal_(mean, std, generator=generator).clamp_(a, b)


def _lose(reason: str, tensor: torch.Tensor, *args: object, **kwargs: object) -> None:
    if _is_taped(tensor):
        events.assign(tensor, Lost(reason))


def _lose_all(reason: str, model: Module) -> None:
    for tensor in (*model.parameters(), *model.buffers()):
        _lose(reason, tensor)


def _is_taped(tensor: torch.Tensor) -> bool:
    """Avoids `is_meta`, which `questions` treats as a sign of a skipped initialisation."""
    return tensor.device.type == "meta" and events.is_plain(tensor)


def _note_call(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    """Handles a call that a function mode has seen, in a block that builds on the meta device."""
    if events.thread.is_paused:
        return
    if lost := note_question(func, args, sys._getframe(1)):
        _lose(lost.reason, args[0])
    elif func in _FROM_DATA and _is_taped(result) and not schemas.tensors_in((args, kwargs)):
        result.data.copy_(func(*args, **kwargs | {"device": "cpu"}).detach())


def _initialise(model: Any) -> None:
    """Runs the initialisation but leaves no mark, so that it can run again after `to_empty`."""
    unmarked = [module for module in model.modules() if INITIALISED not in vars(module)]
    try:
        model.initialize_weights()
    except Exception as cause:
        problem = f"{type(cause).__name__}: {cause}"
        _lose_all(f"fails in _init_weights on the meta device: {problem}", model)
    finally:
        for module in unmarked:
            if vars(module).pop(INITIALISED, False):
                vars(module)[_INITIALISED_ON_TAPE] = True


@contextlib.contextmanager
def _recording_real_tensors(is_wanted: bool) -> Iterator[None]:
    if not is_wanted or events.thread.real is not None or events.thread.is_paused:
        yield
        return
    events.thread.real = {}
    try:
        with _Calls(), _RealOps():  # type: ignore[no-untyped-call]
            yield
    finally:
        events.forget_real_tapes()
        events.thread.real = None


class _Calls(TorchFunctionMode):
    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        _note_call(func, args, kwargs or {}, result)
        return result


class _RealOps(TorchDispatchMode):
    def __torch_dispatch__(
        self, op: OpOverload, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        if events.thread.is_paused or schemas.is_view(op):
            return result
        with torch._C.DisableTorchFunction():
            if op is torch.ops.aten._local_scalar_dense.default:
                # Later ops may depend on this value, so a new draw could not replace the real
                # tensors.
                events.forget_real_tapes()
            elif not any(tensor.is_meta for tensor in schemas.tensors_in((args, kwargs, result))):
                events.record(op, args, kwargs or {}, result)
        return result
