"""Models that the front end cannot take are refused, with the cause and the place."""

import inspect
import traceback

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import distopt
from expressions import exported, integers, ir_of, normal
from models import Applying, Regression, llama, regression_batches, token_batches
from reference import assert_trains_like_pytorch

pytestmark = pytest.mark.quick


class Drifting(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, x):
        return super().forward(x) * self.calls.add_(1)


class Exotic(nn.Module):
    def forward(self, x):
        x = x.lgamma()
        return x.digamma()


def test_all_problems_are_reported_together(tmp_path):
    model = Regression(Exotic(), nn.Tanh(), Exotic(), nn.Linear(6, 3))
    model.layers[1].register_full_backward_pre_hook(print)
    with pytest.raises(distopt.Error) as raised:
        exported(model, regression_batches()[0], tmp_path)
    message, (_, line) = str(raised.value), inspect.getsourcelines(Exotic.forward)
    assert message.startswith("Regression uses what distopt cannot compile:\n")
    assert (
        f"  aten.lgamma\n"
        f'    in module "layers.0", at test_refusals.py:{line + 1}\n'
        f'    in module "layers.2", at test_refusals.py:{line + 1}\n'
        f"  aten.digamma\n"
        f'    in module "layers.0", at test_refusals.py:{line + 2}\n'
    ) in message
    assert 'backward hook\n    in module "layers.1"' in message


def test_a_file_cannot_carry_what_is_outside_the_state_dict(tmp_path):
    with pytest.raises(distopt.Error, match=r'"layers\.0\.calls" .* make it a persistent buffer'):
        exported(Regression(Drifting(), nn.Linear(6, 3)), regression_batches()[0], tmp_path)


def test_many_places_are_counted(tmp_path):
    model = Regression(*(Exotic() for _ in range(5)), nn.Linear(6, 3))
    with pytest.raises(distopt.Error, match="and in 2 more"):
        exported(model, regression_batches()[0], tmp_path)


REFUSED = {
    "aten.embedding with sparse=True": lambda x, i: fn.embedding(i, x, sparse=True),
    "with scale_grad_by_freq=True": lambda x, i: fn.embedding(i, x, scale_grad_by_freq=True),
    "of a table of integers": lambda x, i: fn.embedding(i, x.long()),
    "with sparse_grad=True": lambda x, i: x[0].gather(0, i, sparse_grad=True),
    "with a shape that depends on data": lambda x, i: x[x > 0].sum(),
    "a Python number that depends on data": lambda x, i: x * i[0].item(),
    "with a mask among the indices": lambda x, i: x.index_put((i > 0, i[0]), x[0, 0]),
    "with a tensor of integers as the exponent": lambda x, i: i**i,
    "on torch.uint16": lambda x, i: i.to(torch.uint16),
    "in torch.cond": lambda x, i: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    r"a write in place to x\[i\]": lambda x, i: (x * 2)[i[0]].add_(x[0]),
    "result 1 of aten.native_dropout": lambda x, i: torch.native_dropout(x, 0.5, True)[1],
    "aten.poisson": lambda x, i: torch.poisson(x.abs()),
    "control flow or a shape": lambda x, i: x if torch.rand([]) < 1e-9 else -x,
    "control flow .* depends on data": lambda x, i: x if x.sum() > 0 else -x,
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_op_or_an_option(message, tmp_path):
    with pytest.raises(distopt.Error, match=message):
        ir_of(REFUSED[message], normal(4, 4), integers(0, 4, 4), folder=tmp_path)


class Loss(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.ones(3, 2))

    def forward(self, x):
        return self.function(x * self.weight)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, r"must be one float, not a torch.float32 tensor of shape \[3, 2\]"),
        (torch.argmax, "must be one float, not a torch.int64"),
        (lambda x: {"cost": x.sum()}, "returned a dict with no loss"),
        (lambda x: fn.embedding(torch.arange(5), x).sum(), "index 4 of an embedding is outside"),
    ],
    ids=["shape", "integer", "dict", "index"],
)
def test_a_loss(function, message, tmp_path):
    with pytest.raises(distopt.Error, match=message):
        exported(Loss(function), {"x": torch.ones(3, 2)}, tmp_path)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() if x.nonzero().size(0) > 0 else x.mean(),
        lambda x: fn.cross_entropy(x[x[:, 0] > 0], x.argmax(1)[x[:, 0] > 0]),
    ],
    ids=["branch", "loss"],
)
def test_a_use_of_a_size_that_depends_on_data(function, tmp_path, capfd):
    model = Loss(function)
    with pytest.raises(distopt.Error, match=r"depends on data\n.* at test_refusals\.py:\d+\nnote"):
        exported(model, {"x": torch.ones(3, 2)}, tmp_path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "function",
    [lambda x: x @ x[:2], lambda x: x[:, 9], lambda x: x[:, : x.argmax()], lambda x: x[9:].max()],
    ids=["shapes", "index", "slice", "empty"],
)
def test_a_refusal_is_short_and_names_the_module_and_the_line(function, tmp_path, capfd):
    with pytest.raises(distopt.Error) as raised:
        exported(Regression(Applying(function), nn.Linear(6, 3)), regression_batches()[0], tmp_path)
    line = function.__code__.co_firstlineno
    assert f'in module "layers.0", at test_refusals.py:{line}\nnote: ' in str(raised.value)
    printed = "".join(traceback.format_exception(raised.value))
    assert len(printed.splitlines()) < 12
    assert "distopt/torch" not in printed
    assert "site-packages" not in printed
    assert not capfd.readouterr().err


def test_the_whole_traceback_can_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTOPT_TRACEBACK", "1")
    with pytest.raises(distopt.Error) as raised:
        exported(Loss(lambda x: x[9]), {"x": torch.ones(3, 2)}, tmp_path)
    assert isinstance(raised.value.__cause__, IndexError)


@pytest.mark.parametrize(
    "failing",
    [lambda x: x[:, 6:].max(), lambda x: x[6:].min(0)[0], lambda x: x @ x[:2]],
    ids=["all", "rows", "shapes"],
)
def test_the_model_may_catch_an_ops_exception(failing):
    def function(x):
        try:
            return x * failing(x)
        except (IndexError, RuntimeError):
            return -x

    model = Regression(Applying(function), nn.Linear(6, 3))
    assert_trains_like_pytorch(model, regression_batches(6, 1) + regression_batches(9, 1))


def test_a_batch_without_labels(tmp_path):
    with pytest.raises(distopt.Error, match="Does the batch have the labels"):
        exported(llama(), {"input_ids": token_batches()[0]["input_ids"]}, tmp_path)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (torch.ones(2), "must be a dict of the model's keywords, not a Tensor"),
        ({0: torch.ones(2)}, "keys must be the model's keywords"),
        ({"x": torch.ones(2, dtype=torch.uint16)}, '"x" is of torch.uint16'),
        ({"x": torch.ones(2).to_sparse()}, '"x" is not dense'),
        ({"weight": torch.ones(2)}, '"weight" has the name of'),
        ({"y": torch.ones(2)}, "unexpected keyword argument 'y'"),
    ],
    ids=["tensor", "key", "dtype", "sparse", "taken", "unknown"],
)
def test_an_example_batch(batch, message, tmp_path):
    with pytest.raises(distopt.Error, match=message):
        exported(Loss(torch.sum), batch, tmp_path)


def overlap(model):
    model.other = nn.Parameter(model.weight.data[1:])


def share_memory(model):
    model.other = nn.Parameter(model.weight.data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: model.add_module("late", nn.LazyLinear(2)), '"late.weight" has no values'),
        (
            lambda model: model.weight.register_hook(torch.neg),
            '"weight" has a hook on its gradient',
        ),
        (overlap, '"weight" and "other" share memory'),
        (share_memory, '"weight" and "other" share memory'),
    ],
    ids=["lazy", "hook", "overlapping", "shared_memory"],
)
def test_a_parameter(spoil, message, tmp_path):
    model = Loss(torch.sum)
    spoil(model)
    with pytest.raises(distopt.Error, match=message):
        exported(model, {"x": torch.ones(3, 2)}, tmp_path)


def test_a_function_is_no_model(tmp_path):
    with pytest.raises(distopt.Error, match=r"must be a torch\.nn\.Module, not a function"):
        exported(lambda x: x.sum(), {"x": torch.ones(2)}, tmp_path)
