"""Optimizers whose steps are traced, and lists of optimizers."""

import copy
import random
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import distopt
import own_optimizers as own
from distopt.runtime.client import Bundle
from expressions import cases
from models import Regression, regression_batches
from reference import assert_same_training, snapshot, step_in_pytorch

pytestmark = pytest.mark.quick

ZERO = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 1}}
CUBE = {
    "mesh": {"dp": 2, "pp": 2, "mp": 2},
    "dp_config": {"sharding_level": 3},
    "mp_config": {"parallelize_plan": {"layers.0": "colwise", "layers.2": "rowwise"}},
    "pp_config": {"split_spec": "layers"},
    "micro_batches": 2,
}


class Twins:
    """A model and its optimizers for distopt, and a copy of both for PyTorch."""

    def __init__(self, make_optimizers, model=None):
        self.model = model or Regression()
        self.twin, self.start = copy.deepcopy(self.model), snapshot(self.model)
        self.ours, self.theirs = (make_optimizers(x.parameters()) for x in (self.model, self.twin))

    def trainer(self, **plan):
        batch = regression_batches()[0]
        return distopt.parallelize(self.model, self.ours, batch, dynamic_shapes=False, **plan)

    def train(self, trainer, steps, clip=None):
        first, *others = listed(self.theirs)
        for batch in regression_batches(steps=steps):
            trainer.step(**batch)
            self.twin.zero_grad()
            step_in_pytorch(self.twin, first, batch, clip)
            for other in others:
                other.step()

    def pairs(self):
        return zip(listed(self.ours), listed(self.theirs), strict=True)

    def assert_same(self):
        assert_same_training(self.model.state_dict(), self.twin.state_dict(), self.start)
        for pair in self.pairs():
            ours, theirs = (x.state_dict() for x in pair)
            assert ours["param_groups"] == theirs["param_groups"]
            torch.testing.assert_close(*map(as_doubles, (ours, theirs)), rtol=1e-3, atol=1e-6)


def listed(optimizers):
    return optimizers if isinstance(optimizers, list) else [optimizers]


def as_doubles(state_dict):
    return {
        number: {key: torch.zeros((), dtype=torch.float64) + x for key, x in entry.items()}
        for number, entry in state_dict["state"].items()
        if entry
    }


def hugging_face_adafactor(parameters, **settings):
    from transformers import Adafactor

    return Adafactor(parameters, **settings)


def three_kinds(parameters):
    first, second, *others = parameters
    return [
        optim.NAdam([first], lr=0.01),
        optim.SGD([second], lr=0.1, momentum=0.5, dampening=0.5),
        optim.AdamW(others, lr=0.01),
    ]


def accelerated(parameters):
    from accelerate import Accelerator

    return Accelerator(cpu=True).prepare(optim.RMSprop(parameters, eps=1e-2))


@pytest.fixture
def compilations(monkeypatch):
    programs, compile_ = [], Bundle.compile

    def counted(sources, *others):
        programs.append(sources)
        return compile_(sources, *others)

    monkeypatch.setattr(Bundle, "compile", counted)
    return programs


@cases(
    rmsprop=partial(optim.RMSprop, eps=1e-2, momentum=0.5, centered=True, foreach=True),
    nadam=partial(optim.NAdam, lr=torch.tensor(0.01), weight_decay=0.1, maximize=True),
    radam=partial(optim.RAdam, lr=0.05, betas=(0.8, 0.9)),
    adagrad=partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.3, fused=True),
    adadelta=optim.Adadelta,
    adamax=optim.Adamax,
    asgd=partial(optim.ASGD, t0=2, lambd=0.1),
    rprop=optim.Rprop,
    adafactor=partial(optim.Adafactor, lr=0.6, weight_decay=0.1),
    hugging_face=partial(hugging_face_adafactor, beta1=0.5, weight_decay=0.1),
    lion=own.Lion,
    lamb=own.Lamb,
    sophia=own.Sophia,
    secant=own.Secant,
    foreach=own.Foreach,
    lookahead=own.Lookahead,
    adamw_subclass=partial(own.Centralised, lr=0.01, amsgrad=True),
    sgd_subclass=partial(own.SignMomentum, lr=0.1, momentum=0.8, dampening=0.5),
    three_kinds=three_kinds,
    accelerated=accelerated,
)
def test_weights_and_state_are_pytorchs(case):
    twins = Twins(case)
    with twins.trainer(**ZERO) as trainer:
        twins.train(trainer, steps=7)
        twins.assert_same()


@cases(adafactor=optim.Adafactor, lamb=own.Lamb, orthogonal=own.Orthogonal)
def test_sharded_every_way_with_clipping(case):
    layers = [nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 7), nn.Linear(7, 7), nn.Linear(7, 7)]
    twins = Twins(case, Regression(*layers, nn.Linear(7, 3)))
    with twins.trainer(**CUBE, clip_grad_norm=0.1) as trainer:
        twins.train(trainer, steps=3, clip=0.1)
        twins.assert_same()


def test_schedulers_compile_nothing(compilations):
    twins = Twins(partial(optim.NAdam, weight_decay=0.1))
    schedulers = [
        lr_scheduler.OneCycleLR(x, 0.1, total_steps=8) for x in (twins.ours, twins.theirs)
    ]
    with twins.trainer(**ZERO) as trainer:
        for _ in range(5):
            twins.train(trainer, steps=1)
            for scheduler in schedulers:
                scheduler.step()
        twins.assert_same()
    assert len(compilations) == 1


def test_changes_to_the_state_and_the_switches():
    def edit(optimizer):
        first, second, *_ = optimizer.param_groups[0]["params"]
        del optimizer.state[first]
        optimizer.state[second]["exp_avg"].mul_(3)
        optimizer.state[second]["step"] = torch.tensor(0.0)

    twins = Twins(optim.NAdam)
    with twins.trainer(**ZERO) as trainer:
        for change in (
            edit,
            lambda x: x.load_state_dict(copy.deepcopy(x.state_dict())),
            lambda x: x.param_groups[0].update(weight_decay=0.5),
            lambda x: x.state.clear(),
        ):
            twins.train(trainer, steps=2)
            change(twins.ours), change(twins.theirs)
        twins.train(trainer, steps=2)
        twins.assert_same()


def test_a_layer_that_is_unfrozen_takes_its_own_first_step():
    twins = Twins(optim.Rprop)
    layers = [x.layers[0].requires_grad_(False) for x in (twins.model, twins.twin)]
    with twins.trainer(**ZERO) as trainer:
        twins.train(trainer, steps=2)
        for layer in layers:
            layer.requires_grad_(True)
        twins.train(trainer, steps=2)
        twins.assert_same()


def test_a_frozen_layer_is_refused_if_it_would_shift_the_others_rates():
    twins = Twins(own.Foreach)
    twins.model.layers[0].bias.requires_grad_(False)
    with pytest.raises(distopt.Error, match=r'"layers\.0\.bias" gets no gradient, and Foreach'):
        twins.trainer(mesh={})


def test_a_variable_that_the_step_reads_is_followed():
    options = {"sign": 1}
    twins = Twins(
        partial(own.PerParameter, update=lambda p, g, *_: p.sub_(g * options["sign"] / 9))
    )
    with twins.trainer(mesh={}) as trainer:
        twins.train(trainer, steps=1)
        options["sign"] = -2
        twins.train(trainer, steps=1)
        twins.assert_same()


@cases(lamb=own.Lamb, sophia=own.Sophia, foreach=own.Foreach, three_kinds=three_kinds)
def test_a_checkpoint_resumes_under_another_plan(case, tmp_path):
    twins = Twins(case)
    with twins.trainer(**ZERO) as trainer:
        twins.train(trainer, steps=3)
        trainer.save(tmp_path / "saved")
    twins.model = Regression()
    twins.ours = case(twins.model.parameters())
    with twins.trainer(mesh={"mp": 2}, mp_config=CUBE["mp_config"]) as trainer:
        trainer.load(tmp_path / "saved")
        twins.train(trainer, steps=2)
        twins.assert_same()


def test_a_checkpoint_must_have_the_state_that_only_a_constructor_makes(tmp_path):
    with Twins(lambda parameters: own.Sophia(list(parameters)[:2])).trainer(mesh={}) as trainer:
        trainer.save(tmp_path / "saved")
    with (
        Twins(own.Sophia).trainer(mesh={}) as trainer,
        pytest.raises(distopt.Error, match=r'lacks the state "step" of "layers\.2\.weight"'),
    ):
        trainer.load(tmp_path / "saved")


def test_pytorch_and_the_trainer_take_turns():
    twins = Twins(own.Lamb)
    for _ in range(2):
        (batch,) = regression_batches(steps=1)
        step_in_pytorch(twins.model, twins.ours, batch)
        step_in_pytorch(twins.twin, twins.theirs, batch)
        twins.ours.zero_grad()
        with twins.trainer(**ZERO) as trainer:
            twins.train(trainer, steps=2)
    twins.assert_same()


def test_state_that_the_constructor_makes_on_the_meta_device():
    with torch.device("meta"):
        model = Regression()
    optimizer, (batch,) = (
        optim.Adagrad(model.parameters(), initial_accumulator_value=2),
        regression_batches(steps=1),
    )
    with distopt.parallelize(model, optimizer, batch, **ZERO) as trainer:
        twin = copy.deepcopy(model)
        start, theirs = (
            snapshot(twin),
            optim.Adagrad(twin.parameters(), initial_accumulator_value=2),
        )
        trainer.step(**batch)
        step_in_pytorch(twin, theirs, batch)
        assert_same_training(model.state_dict(), twin.state_dict(), start)


def test_a_step_that_overflows_is_not_the_first():
    model, (batch,) = Regression(), regression_batches(steps=1)
    optimizer = own.Foreach(model.parameters())
    with distopt.parallelize(
        model, optimizer, batch, precision="f16", loss_scale=2**22, **ZERO
    ) as trainer:
        twin = copy.deepcopy(model)
        while trainer.steps == trainer.skipped_steps:
            assert not any(optimizer.state.values())
            trainer.step(**batch)
        assert trainer.skipped_steps > 0
        assert optimizer.calls == 1
        start = snapshot(twin)
        step_in_pytorch(twin, own.Foreach(twin.parameters()), batch)
        assert_same_training(model.state_dict(), twin.state_dict(), start, tolerance=1e-2)


def test_master_weights_keep_updates_that_16_bits_would_lose():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2, 2, dtype=torch.bfloat16))

        def forward(self, x):
            return (self.weight.float() * x).sum()

    model, batch = Sum(), {"x": torch.ones(2, 2)}
    optimizer = optim.Rprop(model.parameters(), lr=2**-10, step_sizes=(0, 2**-10))
    with distopt.parallelize(model, optimizer, batch, mesh={}, precision="bf16") as trainer:
        for _ in range(8):
            trainer.step(**batch)
        assert model.weight.unique().tolist() == [1 - 2**-7]
        assert optimizer.state[model.weight]["step_size"].dtype == torch.float32


def test_muon_is_pytorchs_to_the_rounding_of_bf16():
    def pair(parameters):
        parameters = list(parameters)
        return [
            optim.Muon([p for p in parameters if p.ndim == 2], lr=0.02),
            optim.AdamW([p for p in parameters if p.ndim < 2]),
        ]

    twins = Twins(pair, Regression(*(nn.Linear(6, 6) for _ in range(3)), nn.Linear(6, 3)))
    with twins.trainer(**ZERO) as trainer:
        twins.train(trainer, steps=1)
        assert_same_training(twins.model.state_dict(), twins.twin.state_dict(), twins.start, 0.1)


@cases(
    replicas={"mesh": {"dp": 4}},
    fsdp=ZERO | {"mesh": {"dp": 4}, "dp_config": {"sharding_level": 3}},
    stages={"mesh": {"dp": 2, "pp": 2}, "pp_config": {"split_spec": "layers"}},
)
def test_the_ranks_share_muons_matmuls(case):
    width, layers = 32, 8
    model = Regression(*(nn.Linear(width, width, bias=False) for _ in range(layers)))
    batch = {"x": torch.empty(4, width), "y": torch.empty(4, width)}
    muon, sgd = (
        distopt.estimate(model, kind(model.parameters()), batch, dynamic_shapes=False, **case)
        for kind in (optim.Muon, optim.SGD)
    )
    # Each of five iterations has three products of square matrices.
    assert muon["matmul_flops"] - sgd["matmul_flops"] == layers * 15 * 2 * width**3 // 4


def test_parameters_of_one_shape_share_a_function(compilations):
    model = Regression(*(nn.Linear(6, 6) for _ in range(5)), nn.Linear(6, 3))
    twins = Twins(optim.RAdam, model)
    with twins.trainer(mesh={}) as trainer:
        assert len(trainer.report["plan"]["optimizer"]["groups"]) == 4


def shrinks_until_small(p, g, state, group):
    while g.norm() > 1:
        g = g / 2
    p.sub_(g)


def makes_state_late(p, g, state, group):
    state["step"] = state.get("step", 0) + 1
    if state["step"] == 3:
        state["slow"] = p.clone()


class GlobalNorm(optim.SGD):
    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
        super().step()


class SkipsAllIfAny(optim.SGD):
    def step(self):
        flags = [bool(p.grad.isnan().any()) for p in self.param_groups[0]["params"]]
        if not any(flags):
            super().step()


def updating(update):
    return partial(own.PerParameter, update=update)


OUTSIDE = torch.ones(())


@cases(
    closure=(optim.LBFGS, "LBFGS.step, since it needs a closure"),
    sparse=(optim.SparseAdam, "SparseAdam does not support dense gradients"),
    coupled=(GlobalNorm, "from other parameters.*\n  at test_traced_optimizers.py"),
    coupled_by_a_branch=(SkipsAllIfAny, "from other parameters"),
    loop=(updating(shrinks_until_small), "a loop that depends on data"),
    late_state=(updating(makes_state_late), 'creates or reshapes the state "slow"'),
    random=(updating(lambda p, *_: p.add_(torch.randn_like(p))), "draws random numbers"),
    python_random=(updating(lambda p, *_: p.mul_(random.random())), "from Python's or NumPy's"),
    check=(updating(lambda p, g, *_: g.any() or 1 / 0), "ZeroDivisionError.* in a branch that"),
    no_converter=(updating(lambda p, g, *_: torch.linalg.qr(g)), "uses aten.linalg_qr"),
    outside=(updating(lambda p, *_: p.mul_(OUTSIDE)), "is not in optimizer.state"),
    size=(updating(lambda p, g, *_: range(g.argmax().item())), "a number that depends on data"),
    stored=(updating(lambda p, g, s, group: group.update(norm=g.norm())), 'a group\'s "norm"'),
    list_of_tensors=(updating(lambda p, g, state, _: state.update(all=[g])), "keeps a list"),
    twice=(lambda x: [optim.SGD(y) for y in [list(x)] * 2], "holds a parameter twice"),
    empty=(lambda _: [], "list of optimizers is empty"),
    no_optimizer=(lambda _: "adamw", "or a list of them, not a str"),
)
def test_a_refusal_is_short_and_changes_nothing(case):
    make_optimizer, message = case
    twins = Twins(make_optimizer)
    with pytest.raises(distopt.Error, match=message) as refusal:
        twins.trainer(mesh={})
    assert len(str(refusal.value).splitlines()) <= 2
    assert not getattr(twins.ours, "state", None)
    torch.testing.assert_close(twins.model.state_dict(), twins.start, rtol=0, atol=0)
