"""Optimizers, their options, their schedulers and their state."""

import copy
import types
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler

import distopt
from expressions import cases
from models import Regression, regression_batches
from reference import assert_same_training, assert_trains_like_pytorch, snapshot, step_in_pytorch

pytestmark = pytest.mark.quick

MESH = {"dp": 2}


@cases(
    sgd=partial(SGD, lr=0.1),
    sgd_decay=partial(SGD, lr=0.1, weight_decay=0.3, maximize=True),
    momentum=partial(SGD, lr=0.1, momentum=0.8, weight_decay=0.1),
    dampening=partial(SGD, lr=0.1, momentum=0.8, dampening=0.4),
    nesterov=partial(SGD, lr=0.1, momentum=0.8, nesterov=True),
    adam=Adam,
    adam_options=partial(Adam, lr=0.01, betas=(0.7, 0.8), eps=0.01, weight_decay=0.3),
    adam_decoupled=partial(Adam, lr=0.05, weight_decay=0.3, decoupled_weight_decay=True),
    amsgrad=partial(Adam, lr=0.05, betas=(0.5, 0.2), amsgrad=True),
    adamw=AdamW,
    adamw_options=partial(AdamW, lr=torch.tensor(0.05), weight_decay=0.3, maximize=True),
    fused=partial(AdamW, lr=0.05, fused=True),
)
def test_option(case):
    batches = regression_batches(steps=4)
    assert_trains_like_pytorch(Regression(), batches, lambda m: case(m.parameters()), mesh=MESH)


@cases(
    sgd=(SGD, {"momentum": 0.9, "nesterov": True}, {"lr": 0.3, "weight_decay": 0.2}),
    adamw=(AdamW, {"amsgrad": True, "betas": (0.5, 0.2)}, {"lr": 0.02, "maximize": True}),
    partly_decoupled=(partial(Adam, weight_decay=0.5), {"decoupled_weight_decay": True}, {}),
)
def test_groups(case):
    kind, first, second = case

    def make_optimizer(model):
        groups = [
            {"params": model.layers[0].parameters(), **first},
            {"params": model.layers[2].parameters(), **second},
        ]
        return kind(groups, lr=0.05)

    assert_trains_like_pytorch(Regression(), regression_batches(), make_optimizer, mesh=MESH)


def test_a_subclass_that_keeps_the_step_keeps_the_compilers_update():
    kind = type("Mine", (AdamW,), {})
    report = assert_trains_like_pytorch(
        Regression(), regression_batches(), lambda m: kind(m.parameters())
    )
    assert report["plan"]["optimizer"]["type"] == "adamw"


@cases(sgd=partial(SGD, lr=0.1, momentum=0.9), adamw=partial(AdamW, lr=0.1))
def test_a_scheduler_of_the_rate_and_the_momentum(case):
    model, batches = Regression(), regression_batches(steps=5)
    twin, start = copy.deepcopy(model), snapshot(model)
    optimizer, twin_optimizer = case(model.parameters()), case(twin.parameters())
    schedulers = [
        lr_scheduler.OneCycleLR(each, max_lr=0.1, total_steps=8)
        for each in (optimizer, twin_optimizer)
    ]
    with distopt.parallelize(model, optimizer, batches[0], mesh=MESH) as trainer:
        for batch in batches:
            trainer.step(**batch)
            step_in_pytorch(twin, twin_optimizer, batch)
            for scheduler in schedulers:
                scheduler.step()
        assert_same_training(trainer.state_dict(), twin.state_dict(), start)


@cases(
    sgd=partial(SGD, lr=0.1, momentum=0.8, dampening=0.4),
    adam=partial(Adam, lr=0.05, betas=(0.5, 0.2), amsgrad=True),
)
def test_training_goes_on_from_the_optimizers_state(case):
    model, batches = Regression(), regression_batches(steps=4)
    optimizer = case(model.parameters())
    for batch in batches[:2]:
        step_in_pytorch(model, optimizer, batch)
    start, (twin, twin_optimizer) = snapshot(model), copy.deepcopy((model, optimizer))
    styles = {"parallelize_plan": {"layers.0": "colwise", "layers.2": "rowwise"}}
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": styles}
    with distopt.parallelize(model, optimizer, batches[0], **plan) as trainer:
        for batch in batches[2:]:
            trainer.step(**batch)
            step_in_pytorch(twin, twin_optimizer, batch)
        assert_same_training(trainer.state_dict(), twin.state_dict(), start)


def test_state_of_unequal_ages_is_carried_over():
    def make_optimizer(model):
        optimizer = Adam(model.layers[0].parameters(), lr=0.05)
        for weight in model.layers[0].parameters():
            moments = {"exp_avg": weight.detach() / 9, "exp_avg_sq": weight.detach() ** 2}
            optimizer.state[weight] = moments | {"step": torch.tensor(3.0)}
        optimizer.add_param_group({"params": model.layers[2].parameters()})
        return optimizer

    assert_trains_like_pytorch(Regression(), regression_batches(), make_optimizer, mesh=MESH)


@cases(
    one_rank={"mesh": {}},
    stages={"mesh": {"dp": 2, "pp": 2}, "micro_batches": 2, "pp_config": {"split_spec": "layers"}},
)
def test_parameters_without_a_gradient_do_not_decay(case):
    model = Regression(nn.Linear(6, 10), nn.Linear(10, 3))
    model.unused = nn.Linear(2, 2)
    model.layers[0].weight.requires_grad_(False)

    def make_optimizer(model):
        held = [p for name, p in model.named_parameters() if name != "layers.1.bias"]
        return AdamW(held, lr=0.05, weight_decay=0.5)

    assert_trains_like_pytorch(model, regression_batches(), make_optimizer, **case)


def test_a_group_that_is_all_frozen():
    model = Regression()
    model.layers[0].requires_grad_(False)

    def make_optimizer(model):
        return SGD([{"params": model.layers[index].parameters()} for index in (0, 2)], lr=0.1)

    assert_trains_like_pytorch(model, regression_batches(), make_optimizer)


@cases(
    momentum=lambda o: o.param_groups[0].update(momentum=0.9, dampening=0.5),
    maximize=lambda o: o.param_groups[0].update(maximize=True),
    freezing=lambda o: o.param_groups[0]["params"][0].requires_grad_(False),
    groups=lambda o: o.add_param_group({"params": []}),
)
def test_a_change_that_needs_another_program(case):
    model, batches = Regression(), regression_batches(steps=4)
    twin, start = copy.deepcopy(model), snapshot(model)
    optimizer, twin_optimizer = (SGD(each.parameters(), lr=0.1) for each in (model, twin))
    with distopt.parallelize(model, optimizer, batches[0], mesh=MESH) as trainer:
        for step, batch in enumerate(batches):
            if step == 1:
                case(optimizer), case(twin_optimizer)
            trainer.step(**batch)
            step_in_pytorch(twin, twin_optimizer, batch)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


def hooked(parameters):
    optimizer = SGD(parameters)
    optimizer.register_step_pre_hook(lambda *_: None)
    return optimizer


def replaced_and_scheduled(parameters):
    optimizer = SGD(parameters)
    optimizer.step = types.MethodType(lambda self: None, optimizer)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return optimizer


@pytest.mark.parametrize(
    ("make_optimizer", "message"),
    [
        (lambda _: SGD(Regression().parameters()), "not a parameter of the model"),
        (hooked, "a hook on its step"),
        (replaced_and_scheduled, "step has been replaced"),
    ],
    ids=["another_model", "hook", "replaced"],
)
def test_an_optimizer_that_cannot_be_compiled(make_optimizer, message):
    model = Regression()
    with pytest.raises(distopt.Error, match=message):
        distopt.parallelize(model, make_optimizer(model.parameters()), regression_batches()[0])


def test_an_infinite_parameter_survives_a_weight_decay_of_zero():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.tensor([-torch.inf, 0.0]))

        def forward(self, x):
            return (x + self.bias).exp().sum()

    model, batch = Masked(), {"x": torch.zeros(2)}
    with distopt.parallelize(
        model, torch.optim.SGD(model.parameters(), 1), batch, mesh={}
    ) as trainer:
        trainer.step(**batch)
        assert trainer.state_dict()["bias"].tolist() == [-torch.inf, -1]
