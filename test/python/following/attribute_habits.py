"""Scripts that change Python values on which the forward pass depends."""

import contextvars
import dataclasses
import enum
import functools
import math
import os
import threading
import types
import weakref
from unittest import mock

import numpy as np
import torch
from torch import nn

from habit import STEPS, WIDTH, followed, ramp

GAIN = 1.0


def _anneal(layer, name="rate"):
    for step in range(STEPS):
        setattr(layer, name, 0.9 - 0.13 * step)
        yield 1


@followed
def number_annealed(script):
    yield from _anneal(script.layer()(lambda self, h: self.rate * h + (1 - self.rate) ** 2))


@followed
def number_annealed_through_math(script):
    yield from _anneal(script.scale(lambda self: math.cos(self.rate) / math.sqrt(1 + self.rate)))


@followed
def number_annealed_through_builtins(script):
    yield from _anneal(script.scale(lambda self: max(0.4, min(0.7, float(self.rate)))))


@followed
def number_annealed_through_numpy(script):
    yield from _anneal(script.scale(lambda self: float(np.exp(-self.rate))))


@followed
def number_annealed_into_tensors(script):
    yield from _anneal(
        script.scale(lambda self: torch.tensor(self.rate) + torch.full((WIDTH,), self.rate / 4))
    )


@followed
def number_annealed_past_a_threshold(script):
    yield from _anneal(script.layer()(lambda self, h: h.tanh() if self.rate < 0.45 else h))


@followed
def number_annealed_as_an_argument_of_ops(script):
    @script.layer()
    def layer(self, h):
        return torch.add(h.clamp(max=self.rate), (h.square() + 1) ** -self.rate, alpha=self.rate)

    yield from _anneal(layer)


@followed
def slope_of_a_builtin_layer_annealed(script):
    yield from _anneal(script.append(nn.LeakyReLU()), "negative_slope")


@followed(mixes_rows=True)
def batch_norm_momentum_annealed(script):
    yield from _anneal(script.batch_norm(), "momentum")


@followed
def equal_numbers_part_ways(script):
    """At first both attributes and the literal are one object, but they differ later."""
    layer = script.layer(gain=0.5, shift=0.5)(lambda self, h: h * self.gain + self.shift * 0.5)
    for step in range(STEPS):
        yield 1
        layer.gain = 0.6 + step / 10
        layer.shift = layer.gain if step < 3 else 0.1


@followed
def number_annealed_to_zero(script):
    """At zero the branch is skipped, so its parameters have no gradient and do not decay."""

    @script.layer(branch=nn.Linear(WIDTH, WIDTH))
    def layer(self, h):
        return h + self.share * self.branch(h) if self.share else h

    for layer.share in (0.6, 0.4, 0.2, 0.0, 0.0, 0.3):
        yield 1


@followed
def step_number_given_to_the_model(script):
    layer = script.scale(lambda self: (0.5, 1.0)[self.step % 2] * (1 - 1 / (self.step + 2)))
    for layer.step in range(STEPS):
        yield 1


@followed
def dropout_rate_scheduled(script):
    """Rates this near to 0 and 1 keep and drop every element."""
    layer = script.layer(drop=nn.Dropout())(lambda self, h: h + self.drop(h) / 2)
    for layer.drop.p in (0.0, 1e-12, 2e-12, 1.0, 3e-12, 1.0):
        yield 1


@followed
def integer_sets_a_shape_and_a_loop(script):
    @script.layer(kept=4, rounds=1)
    def layer(self, h):
        for _ in range(self.rounds):
            h = torch.cat([h[:, : self.kept].tanh(), h[:, self.kept :]], 1)
        return h

    yield 2
    layer.kept = 6
    yield 2
    layer.rounds = 2


@followed
def string_and_enum_switched(script):
    sign = enum.Enum("Sign", {"PLUS": 1, "MINUS": -1})

    @script.layer(kind="tanh", sign=sign.PLUS)
    def layer(self, h):
        return getattr(torch, self.kind)(h) * self.sign.value

    yield 2
    layer.kind = "sin"
    yield 2
    layer.sign = sign.MINUS


@followed
def attribute_appears_and_goes(script):
    layer = script.scale(lambda self: getattr(self, "gain", 1.0))
    yield 2
    layer.gain = 0.5
    yield 2
    del layer.gain


@followed
def nested_config_edited(script):
    config = types.SimpleNamespace(loss={"gains": [1.0, 0.9]})
    script.scale(lambda self: math.prod(self.config.loss["gains"]), config=config)
    yield 2
    config.loss["gains"][1] = 0.5
    yield 2
    config.loss["gains"].append(1.5)


@followed
def dataclass_with_slots_edited(script):
    settings = dataclasses.make_dataclass("Settings", ["gain"], slots=True)(1.0)
    script.scale(lambda self: self.settings.gain, settings=settings)
    yield 2
    settings.gain = 0.5


@followed
def set_edited(script):
    layer = script.scale(lambda self: 0.5 if "damp" in self.options else 1.0, options={"keep"})
    yield 2
    layer.options.symmetric_difference_update({"keep", "damp"})


@followed
def dict_reordered(script):
    @script.layer(stages={"squash": torch.tanh, "bend": torch.cos})
    def layer(self, h):
        return functools.reduce(lambda h, stage: stage(h), self.stages.values(), h)

    yield 2
    layer.stages["squash"] = layer.stages.pop("squash")


@followed
def numpy_array_edited(script):
    layer = script.scale(lambda self: torch.from_numpy(self.gains), gains=ramp().numpy())
    yield 2
    layer.gains[::2] = 0.25


@followed
def class_attribute_edited(script):
    layer = script.scale(lambda self: self.gain)
    type(layer).gain = 1.0
    yield 2
    type(layer).gain = 0.5


@followed
def global_edited(script):
    """The forward pass reads the global only through another function."""

    def gain():
        return GAIN

    script.scale(lambda self: gain())
    yield 2
    with mock.patch.dict(globals(), GAIN=0.5):
        yield 2


@followed
def attribute_of_an_imported_module_edited(script):
    flags = types.ModuleType("flags")
    flags.gain = 1.0
    script.scale(lambda self: flags.gain)
    yield 2
    flags.gain = 0.5


@followed
def closure_edited(script):
    gain, mask = 1.0, ramp()
    script.scale(lambda self: gain * mask)
    yield 2
    gain = 0.5
    yield 2
    mask[:3] = 0


@followed
def property_reads_a_scheduler(script):
    yield 0
    groups = script.optimizer.param_groups
    layer = script.scale(lambda self: self.gain)
    type(layer).gain = property(lambda self: 1 - 3 * groups[0]["lr"])
    yield 2
    groups[0]["lr"] /= 2


@followed
def keyword_of_a_partial_edited(script):
    act = functools.partial(nn.functional.leaky_relu, negative_slope=0.5)
    script.layer(act=act)(lambda self, h: self.act(h))
    yield 2
    act.keywords["negative_slope"] = 0.1


@followed
def forward_patched(script):
    layer = script.layer()(lambda self, h: h)
    yield 2
    type(layer).forward = lambda self, h: h.tanh()
    yield 2
    layer.forward = torch.sin


@followed
def code_reloaded(script):
    """A notebook's automatic reloading keeps a function, and replaces its code and defaults."""

    def bend(h, gain=1.0):
        return h * gain

    script.layer()(lambda self, h: bend(h))
    yield 2
    bend.__defaults__ = (0.5,)
    yield 2
    bend.__code__ = (lambda h, gain: h.tanh() + gain).__code__


@followed(alone=True)
def library_function_patched(script):
    script.append(nn.SiLU())
    yield 2
    with mock.patch.object(nn.functional, "silu", lambda h, inplace: h.tanh()):
        yield 2


@followed(alone=True)
def environment_variable_edited(script):
    script.scale(lambda self: float(os.environ.get("HABIT_GAIN", "1")))
    yield 2
    with mock.patch.dict(os.environ, HABIT_GAIN="0.5"):
        yield 2


@followed
def context_variable_edited(script):
    gain = contextvars.ContextVar("gain", default=1.0)
    script.scale(lambda self: gain.get())
    yield 2
    gain.set(0.5)


@followed(alone=True, tolerance=3e-2)
def step_under_autocast(script):
    """The shift makes the dtype's effect larger than the tolerance that bfloat16 needs."""
    script.optimizer = torch.optim.SGD(script.model.parameters(), lr=0.1)
    script.model.head.register_forward_hook(lambda _, i, out: out + (out.dtype == torch.bfloat16))
    yield 2
    with torch.autocast("cpu", torch.bfloat16):
        yield 1


@followed(alone=True)
def default_type_changed(script):
    script.scale(lambda self: torch.ones(()).element_size() / 8)
    yield 2
    torch.set_default_dtype(torch.float64)
    try:
        yield 1
    finally:
        torch.set_default_dtype(torch.float32)


@followed
def value_behind_a_weak_proxy(script):
    script.loop = loop = Loop()
    script.scale(lambda self: 1 / (1 + self.loop.epoch), loop=weakref.proxy(loop))
    for loop.epoch in range(STEPS):
        yield 1


@followed
def value_in_a_thread_local(script):
    local = threading.local()
    local.gain = 1.0
    script.scale(lambda self: local.gain)
    yield 2
    local.gain = 0.5


@followed
def value_behind_a_view_of_a_dict(script):
    gains = {"first": 1.0}
    script.scale(lambda self: sum(self.gains), gains=gains.values())
    yield 2
    gains["first"] = 0.5


@followed
def buffer_over_an_array(script):
    array = np.ones(WIDTH, np.float32)
    script.scale(lambda self: self.gain, gain=nn.Buffer(torch.from_numpy(array)))
    yield 2
    array[::2] = 0.5


@followed
def parameter_over_an_array(script):
    arrays = {"gain": np.ones(WIDTH, np.float32)}
    script.scale(lambda self: self.gain, gain=nn.Parameter(torch.from_numpy(arrays["gain"])))
    yield 2
    script.note("array", arrays["gain"])
    arrays["gain"][::2] = 0.5
    yield 2
    script.note("array again", arrays["gain"])


class Loop:
    epoch = 0
