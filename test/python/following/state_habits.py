"""Forward passes that write state: buffers, parameters, attributes, and Python's own."""

import collections
import functools
import itertools
import random

import numpy as np
import torch
from torch import nn

from habit import ROWS, STEPS, WIDTH, followed, points, ramp, refusable


@followed
def running_mean_assigned(script):
    @script.layer(mean=nn.Buffer(torch.zeros(WIDTH)))
    def layer(self, h):
        centred = h - self.mean
        self.mean = 0.5 * self.mean + 0.5 * h.detach().mean(0)
        return centred


@followed(mixes_rows=True)
def running_scale_used_at_once(script):
    @script.layer(square=nn.Buffer(torch.ones(WIDTH), persistent=False))
    def layer(self, h):
        with torch.no_grad():
            self.square.lerp_(h.square().mean(0), 0.3)
        return h * self.square.rsqrt()


@followed
def routed_rows_counted_and_reset(script):
    @script.layer(counts=nn.Buffer(torch.zeros(WIDTH, dtype=torch.long), persistent=False))
    def layer(self, h):
        self.counts += nn.functional.one_hot(h.argmax(1), WIDTH).sum(0)
        return h

    yield 3
    script.note("counts", layer.counts)
    layer.counts.zero_()


@followed
def buffer_written_through_data(script):
    @script.layer(gain=nn.Buffer(ramp()), shift=nn.Buffer(ramp()))
    def layer(self, h):
        self.gain.data = self.gain * 0.9
        self.shift.data[:3] -= 0.1
        return h * self.gain + self.shift


@followed
def buffers_exchanged(script):
    @script.layer(front=nn.Buffer(ramp()), back=nn.Buffer(ramp().flip(0)))
    def layer(self, h):
        self.front, self.back = self.back, self.front
        return h * self.front


@followed(mixes_rows=True)
def queue_of_past_features(script):
    @script.layer(queue=nn.Buffer(torch.zeros(2 * ROWS, WIDTH)))
    def layer(self, h):
        mixed = h + self.queue.mean(0)
        self.queue = torch.cat([h.detach(), self.queue])[: 2 * ROWS]
        return mixed


@followed(alone=True, mixes_rows=True)
def hidden_state_carried_over(script):
    @script.layer(hidden=None)
    def layer(self, h):
        h = h if self.hidden is None else h + self.hidden / 2
        self.hidden = h.detach()
        return h

    yield 3
    layer.hidden = None


@followed
def plain_tensor_written_in_place(script):
    script.scale(lambda self: self.gain.mul_(0.9).clone(), gain=ramp())


@followed
def shared_module_writes_twice(script):
    layer = script.scale(lambda self: self.gain.mul_(0.95).clone(), gain=nn.Buffer(ramp()))
    script.append(layer)


@followed(alone=True)
def buffer_grows(script):
    @script.layer(history=nn.Buffer(torch.ones(1)))
    def layer(self, h):
        self.history = torch.cat([self.history, self.history[-1:] * 0.9])
        return h * self.history.mean()


@followed
def tables_cached_by_the_first_call(script):
    @script.layer(sines=None)
    def layer(self, h):
        if self.sines is None:
            self.sines = torch.arange(WIDTH).sin()
            self.register_buffer("cosines", torch.arange(WIDTH).cos(), persistent=False)
        return h * self.cosines + self.sines


@followed
def table_cached_in_a_dict(script):
    @script.layer(tables={})
    def layer(self, h):
        return h * self.tables.setdefault(h.shape[1], torch.linspace(0.5, 1, h.shape[1]))

    yield 2
    layer.tables[WIDTH].mul_(0.5)


@followed
def table_cached_by_functools(script):
    table = functools.lru_cache(lambda size: torch.linspace(0.5, 1, size))
    script.layer()(lambda self, h: h * table(h.shape[1]))
    yield 2
    script.note("cached table", table(WIDTH))


@followed
def weight_cached_by_a_property(script):
    """The cache keeps the weight as the first step found it."""
    layer = script.scale(lambda self: self.gain * self.first, gain=nn.Parameter(ramp()))
    type(layer).first = functools.cached_property(lambda self: self.gain.detach().clone())
    type(layer).first.__set_name__(type(layer), "first")


@followed(mixes_rows=True)
def initialised_from_the_first_batch(script):
    @script.layer(shift=nn.Parameter(torch.zeros(WIDTH)), ready=False)
    def layer(self, h):
        if not self.ready:
            self.shift.data.copy_(-h.mean(0))
            self.ready = True
        return h + self.shift


@refusable(r"lazy|extras\.0\.weight")
def lazy_module(script):
    layer = script.append(nn.LazyLinear(WIDTH))
    layer.reset_parameters = lambda: [nn.init.constant_(p, 0.1) for p in layer.parameters()]


@followed(alone=True)
def auxiliary_loss_stashed(script):
    @script.layer(penalty=None)
    def layer(self, h):
        self.penalty = h.square().mean()
        return h

    script.model.register_forward_hook(lambda model, inputs, loss: loss + layer.penalty / 4)
    yield 2
    script.note("penalty", layer.penalty.item())


@followed(alone=True)
def auxiliary_losses_collected_and_cleared(script):
    penalties = []

    def collect(model, inputs, loss):
        loss = loss + sum(penalties) / 4
        penalties.clear()
        return loss

    for block in script.model.layers:
        block.register_forward_hook(lambda _, inputs, h: penalties.append(h.abs().mean()))
    script.model.register_forward_hook(collect)


@followed(alone=True)
def batch_stored_and_its_memory_reused(script):
    """As in PyTorch, what was stored shows the next batch by the time it is read."""
    model, memory = script.model, points(0)

    def remember(module, args, kwargs):
        x = kwargs["x"]
        shift = model.last + model.row
        model.last, model.row = x, x[1].detach()
        return args, kwargs | {"x": x + shift / 4}

    model.last, model.row = torch.zeros_like(memory["x"]), torch.zeros_like(memory["x"][0])
    model.register_forward_pre_hook(remember, with_kwargs=True)
    script.batch = lambda step: {key: memory[key].copy_(x) for key, x in points(step).items()}
    script.plan["micro_batches"] = 1
    yield 1
    assert model.last is memory["x"]


@followed
def view_of_a_weight_stored(script):
    @script.layer(weight=nn.Parameter(ramp()))
    def layer(self, h):
        self.whole, self.part = self.weight.detach(), self.weight.data[1::2]
        return h * self.weight


@followed
def view_of_a_stored_tensor_stored(script):
    @script.layer()
    def layer(self, h):
        self.mean = h.detach().mean(0)
        self.odd = self.mean[1::2]
        return h

    yield 2
    layer.mean.zero_()
    script.note("view", layer.odd)


@followed
def recent_metrics_kept(script):
    @script.layer(recent=collections.deque(maxlen=3))
    def layer(self, h):
        self.recent.append(h.square().mean().item())
        return h

    yield STEPS
    script.note("recent", list(layer.recent))


@followed
def activation_looked_up_in_each_call(script):
    class Instances(collections.OrderedDict):
        def __getitem__(self, name):
            return super().__getitem__(name)()

    activations = Instances(silu=nn.SiLU, tanh=nn.Tanh)
    script.layer()(lambda self, h: activations["silu"](h))


@followed
def many_weights_clamped(script):
    layers = script.append(nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(16))))
    for layer in layers:
        nn.init.orthogonal_(layer.weight)

    @layers.register_forward_pre_hook
    @torch.no_grad()
    def clamp(module, inputs):
        for layer in module[::4]:
            layer.weight.clamp_(-0.6, 0.6)


@followed
def metrics_stashed(script):
    @script.layer(metrics={})
    def layer(self, h):
        self.metrics["energy"] = h.detach().square().mean()
        return h

    history = []
    for _ in range(STEPS):
        yield 1
        history.append(layer.metrics["energy"])
    script.note("energies", history)


@followed
def calls_counted(script):
    @script.layer(calls=0)
    def layer(self, h):
        self.calls += 1
        return h * min(1, self.calls / 4)

    yield 5
    layer.calls = 1


@followed
def every_third_call_differs(script):
    calls = 0

    @script.layer()
    def layer(self, h):
        nonlocal calls
        calls += 1
        return h.tanh() if calls % 3 == 0 else h

    yield STEPS
    script.note("calls", calls)


@followed
def temperature_decays_in_forward(script):
    @script.layer(temperature=2.0, rows=0)
    def layer(self, h):
        self.temperature = max(1.2, self.temperature * 0.85)
        self.rows += len(h)
        return h / self.temperature


@refusable("tally")
def numpy_counter(script):
    @script.layer(tally=np.zeros(1))
    def layer(self, h):
        self.tally += 1
        return h / float(self.tally[0])


@followed
def parameter_clamped_under_no_grad(script):
    @script.layer(gain=nn.Parameter(ramp()))
    def layer(self, h):
        with torch.no_grad():
            self.gain.clamp_(0.7, 1.0)
        return h * self.gain


@followed(exclusive=True)
def sharded_weight_normalised_through_data(script):
    def normalise(module, inputs):
        module.weight.data = nn.functional.normalize(module.weight.data, dim=0)

    script.block.up.register_forward_pre_hook(normalise)


@followed
def teacher_follows_the_student(script):
    teacher = nn.Linear(WIDTH, WIDTH).requires_grad_(False)

    @script.layer(student=nn.Linear(WIDTH, WIDTH), teacher=teacher)
    def layer(self, h):
        with torch.no_grad():
            torch._foreach_lerp_([*self.teacher.parameters()], [*self.student.parameters()], 0.3)
            target = self.teacher(h)
        return h + self.student(h) - target


@refusable("gain")
def data_written_after_its_use(script):
    """PyTorch's backward pass reads the new value, since `.data` hides the write from it."""

    @script.layer(gain=nn.Parameter(ramp()))
    def layer(self, h):
        h = h * self.gain
        self.gain.data.mul_(0.8)
        return h


@refusable("max_norm|table")
def embedding_renormalised(script):
    table = nn.Embedding(4, WIDTH, max_norm=1.0)
    script.layer(table=table)(lambda self, h: h + self.table(torch.arange(2)).sum(0))


@followed(alone=True)
def batch_written_in_place(script):
    batch = points(1)
    script.batch = lambda step: batch
    script.model.stem.register_forward_pre_hook(lambda _, inputs: inputs[0].mul_(0.9))


@followed
def extra_state_loaded(script):
    layer = script.scale(lambda self: self.gain, gain=1.0)
    type(layer).get_extra_state = lambda self: {"gain": self.gain}
    type(layer).set_extra_state = lambda self, state: vars(self).update(state)
    yield 2
    layer.load_state_dict({"_extra_state": {"gain": 0.5}})
    yield 1
    script.note("extra state", layer.state_dict())


@refusable("random")
def python_random(script):
    script.scale(lambda self: random.uniform(0.5, 1))


@refusable("random")
def numpy_random(script):
    script.scale(lambda self: np.random.beta(4, 2))


@refusable("random|sampler")
def own_python_generator(script):
    script.scale(lambda self: self.sampler.uniform(0.5, 1), sampler=random.Random(1))


@refusable("random|sampler|generator")
def own_numpy_generator(script):
    script.scale(lambda self: self.sampler.uniform(0.5, 1), sampler=np.random.default_rng(1))


@refusable("random|generator")
def noise_fixed_by_a_seeded_generator(script):
    script.scale(lambda self: torch.rand(WIDTH, generator=torch.Generator().manual_seed(1)))


@refusable("random|seed|generator")
def noise_fixed_by_manual_seed(script):
    @script.layer()
    def layer(self, h):
        torch.manual_seed(1)
        return h * torch.rand(WIDTH)


@refusable("gains")
def iterator_advanced(script):
    script.scale(lambda self: next(self.gains), gains=itertools.cycle([1.0, 0.5, 0.8]))


@followed(alone=True)
def schedule_popped(script):
    script.scale(lambda self: self.gains.pop(), gains=[1 - i / 20 for i in range(10)])


@followed
def list_grows(script):
    @script.layer(history=[])
    def layer(self, h):
        self.history.append(h.detach().mean())
        return h

    yield 3
    script.note("history", layer.history)


@followed
def list_grows_and_is_replaced(script):
    @script.layer(logs={"sizes": [0.0]})
    def layer(self, h):
        self.logs["sizes"] += [h.abs().max().item()]
        return h

    for name in ("first", "second"):
        yield 2
        script.note(name, layer.logs["sizes"])
        layer.logs["sizes"] = [0.0]


@refusable("history")
def list_grows_and_is_read(script):
    @script.layer(history=[])
    def layer(self, h):
        self.history.append(h.detach().mean())
        return h - sum(self.history) / len(self.history)


@followed
def metric_stashed_as_a_float(script):
    @script.layer(energy=0.0)
    def layer(self, h):
        self.energy = h.square().mean().item()
        return h


@refusable(r"\bdata\b|control flow|warm")
def branch_on_a_buffer(script):
    layer = script.scale(lambda self: 1.0 if self.warm else 0.5, warm=nn.Buffer(torch.tensor(0)))
    yield 2
    layer.warm.fill_(1)


@refusable(r"\bdata\b|control flow|gain|item")
def plain_scalar_tensor_read_as_a_number(script):
    layer = script.scale(lambda self: self.gain.item(), gain=torch.tensor(1.0))
    yield 2
    layer.gain.fill_(0.5)


@refusable(r"\bdata\b|control flow", mixes_rows=True)
def branch_on_data_inside_try(script):
    """A tracer's error must not send the model down its fallback."""

    @script.layer()
    def layer(self, h):
        try:
            return h / 2 if h.isfinite().all() else h
        except Exception:
            return h
