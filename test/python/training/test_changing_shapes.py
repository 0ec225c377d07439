"""Batches of changing shapes give PyTorch's steps, with as few compilations as the model allows."""

import json
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

import distopt
import mixtures
import models
from commands import ToolError, run
from distopt.runtime.client import Bundle
from reference import assert_trains_like_pytorch

SHAPES = [(8, 12), (7, 9), (2, 16), (3, 3), (1, 5), (13, 2), (8, 12)]
STAGES = {"split_spec": "model.layers"}
STYLES = {"parallelize_plan": models.LLAMA_STYLES}


@pytest.fixture
def compilations(monkeypatch):
    """Lists the programs that are compiled."""
    programs, compile_sources = [], Bundle.compile

    def counting(sources, *rest):
        programs.append(sources.program)
        return compile_sources(sources, *rest)

    monkeypatch.setattr(Bundle, "compile", counting)
    return programs


def padded_batches(shapes=SHAPES):
    """Each batch is padded to its longest row."""
    batches = []
    for rows, length in shapes:
        ids, lengths = (
            torch.randint(models.VOCABULARY, (rows, length)),
            torch.randint(2, length + 1, (rows, 1)),
        )
        mask = torch.arange(length) < lengths
        labels = ids.masked_fill(~mask, -100)
        batches.append({"input_ids": ids, "attention_mask": mask.long(), "labels": labels})
    return batches


@pytest.mark.parametrize(
    "plan",
    [
        {},
        {"mesh": {"dp": 3}, "micro_batches": 2, "dp_config": {"sharding_level": 3}},
        {"mesh": {"dp": 2, "pp": 2}, "micro_batches": 4, "pp_config": STAGES},
        {"mesh": {"mp": 2}, "mp_config": STYLES, "recompute": ["model.layers.*"]},
        {"mesh": {"dp": 2}, "attention": "generated"},
    ],
    ids=["one", "zero3", "pipeline", "tensor", "generated_attention"],
)
def test_one_compilation_serves_all_shapes(plan, compilations):
    assert_trains_like_pytorch(models.llama(), padded_batches(), **plan)
    assert len(compilations) == 1


def test_a_mixture_takes_all_shapes_though_some_ranks_have_no_rows(compilations):
    plan = {"mesh": {"dp": 2, "ep": 2}, "ep_config": mixtures.EXPERTS, "micro_batches": 2}
    assert_trains_like_pytorch(mixtures.lopsided(mixtures.mixture()), padded_batches(), **plan)
    assert len(compilations) == 1


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"mp": 2}, "mp_config": STYLES | {"sequence_parallel": True}},
        {"mesh": {"sep": 2}, "sep_config": {"method": "ring"}},
    ],
    ids=["sequence", "ring"],
)
def test_a_sharded_sequence_has_a_program_for_even_shards_and_one_for_any(plan, compilations):
    shapes = [(4, 12), (3, 8), (5, 16), (2, 7), (4, 10), (3, 13)]
    assert_trains_like_pytorch(models.llama(), padded_batches(shapes), **plan)
    assert len(compilations) == 2


def test_long_rows_of_a_sharded_sequence_have_a_program_for_one_row_a_micro_batch(compilations):
    model = models.llama(num_hidden_layers=1, max_position_embeddings=2048)
    plan = {"mesh": {"mp": 2}, "mp_config": STYLES | {"sequence_parallel": True}}
    batches = padded_batches([(2, 2048), (2, 10), (3, 8), (5, 12)])
    assert_trains_like_pytorch(model, batches, micro_batches=2, **plan)
    assert len(compilations) == 2
    named, fixed = (
        distopt.estimate(model, None, batches[0], micro_batches=2, dynamic_shapes=each, **plan)
        for each in (True, False)
    )
    assert named["memory_traffic_bytes"] == pytest.approx(fixed["memory_traffic_bytes"], rel=0.01)


def test_a_model_whose_gemms_skip_the_padding_trains_as_in_pytorch():
    model = models.llama(hidden_size=192, intermediate_size=384, num_hidden_layers=2)
    assert_trains_like_pytorch(model, padded_batches([(24, 16), (40, 13), (33, 9)]))


def test_logits_are_computed_in_blocks_at_any_number_of_rows(compilations):
    model = models.llama(vocab_size=4100, num_hidden_layers=1, max_position_embeddings=512)
    shapes = [(4, 300), (1, 7), (8, 256), (5, 410)]
    assert_trains_like_pytorch(model, padded_batches(shapes))
    assert len(compilations) == 1


def test_attention_without_a_library_takes_longer_rows_than_the_example(compilations):
    model = models.llama(num_hidden_layers=1, max_position_embeddings=1024)
    shapes = [(2, 300), (2, 5), (1, 700), (3, 64)]
    assert_trains_like_pytorch(model, padded_batches(shapes), attention="generated")
    assert len(compilations) == 1


def test_a_batch_larger_than_the_micro_batch_size_allows_gets_more_micro_batches(compilations):
    batches = padded_batches([(4, 6), (3, 8), (9, 5), (7, 4)])
    assert_trains_like_pytorch(models.llama(), batches, micro_batch_size=2)
    assert len(compilations) == 2


class Sequence(nn.Module):
    """Applies `formula` to a linear layer's result, of `[rows, length, 4]`."""

    def __init__(self, formula):
        super().__init__()
        self.layer, self.formula = nn.Linear(4, 4), formula

    def forward(self, x):
        return self.formula(self.layer(x)).square().mean()


def sequences(shapes=((6, 8), (5, 11), (1, 4), (9, 3), (2, 17))):
    return [{"x": torch.randn(*shape, 4)} for shape in shapes]


FORMULAS = {
    "shifted": lambda y: y[:, 1:] - y[:, :-1],
    "last": lambda y: y[:, -1] * y[:, 0],
    "strided": lambda y: y[:, ::2],
    "mean": lambda y: y.mean(1) + y.var(1) + y.sum((0, 1)) / y.shape[0],
    "scaled": lambda y: y * y.shape[1] ** -0.5 + 1 / y.shape[0],
    "positions": lambda y: y * torch.arange(y.shape[1])[:, None],
    "pooled": lambda y: (y.softmax(1) * y).sum(1),
    "joined": lambda y: torch.cat([y, y[:, :2].tanh()], 1).cumsum(1),
    "padded": lambda y: functional.pad(y, (0, 0, 2, 1)).flip(1).roll(1, 1).cumsum(1),
    "causal": lambda y: (y @ y.mT).tril().tanh() @ y / y.shape[1],
    "across_rows": lambda y: y.mean(1) @ y.amax(1).T,
    "swapped": lambda y: y.reshape(y.shape[1], y.shape[0], 4).cumsum(0),
    "sorted": lambda y: y.sort(1).values[:, :2],
    "picked": lambda y: y[torch.arange(y.shape[0]), y[..., 0].argmax(1)],
    "normed": lambda y: functional.layer_norm(y, y.shape[1:]) * y,
    "typed": lambda y: y * 2 if isinstance(y.shape[1], int) else y,
    "of_exact_type": lambda y: y * 2 if type(y.shape[1]) is int else y,
    "length": lambda y: y.reshape(len(y), -1).cumsum(1) / len(y),
    "each_token": lambda y: functional.cross_entropy(
        y.flatten(0, 1), y.detach().argmin(-1).flatten(), reduction="none"
    ).view(y.shape[:2]),
    "clamped": lambda y: (y * 20).clamp(0, y.shape[1]) / 20,
    "largest": lambda y: y.topk(2, 1).values,
    "convolved": lambda y: functional.conv1d(y.mT, torch.ones(2, 4, 3) / 9, stride=2, padding=1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_op_along_a_named_size(name, compilations):
    assert_trains_like_pytorch(Sequence(FORMULAS[name]), sequences(), mesh={"dp": 2})
    assert len(compilations) == 1


def test_a_branch_on_a_size_is_compiled_once_for_each_side(compilations):
    model = Sequence(lambda y: y.tanh() if y.shape[1] > 6 else y.sin())
    batches = sequences([(6, 8), (5, 11), (4, 4), (1, 3), (2, 17)])
    assert_trains_like_pytorch(model, batches, mesh={"dp": 2})
    assert len(compilations) == 2


def test_a_write_shows_that_contiguous_makes_no_copy_of_one_row():
    def formula(y):
        y[:, 1:].contiguous().mul_(3)
        return y

    assert_trains_like_pytorch(Sequence(formula), sequences())


def test_a_squeeze_drops_a_dim_only_where_it_has_one_element():
    model = Sequence(lambda y: y.squeeze().cumsum(0))
    assert_trains_like_pytorch(model, sequences([(3, 4), (1, 4), (3, 1), (2, 5)]))


@pytest.mark.parametrize(
    "formula",
    [
        lambda y: sum(y[:, i] * i for i in range(y.shape[1])),
        lambda y: y * len(f"{y.shape[1]}"),
        lambda y: functional.avg_pool1d(y.mT, 2),
    ],
    ids=["loop", "text", "window"],
)
def test_a_size_that_is_needed_as_a_number_is_compiled_for_and_the_user_is_told(formula):
    batches = sequences([(6, 8), (5, 8), (2, 11), (4, 4), (3, 3)])
    with pytest.warns(UserWarning, match='dim 1 of "x" is needed as a number: .*test_changing_sh'):
        assert_trains_like_pytorch(Sequence(formula), batches)


def unless_it_fails(function):
    def formula(y):
        try:
            return y * function(y.shape[1])
        except (TypeError, AttributeError, ZeroDivisionError):
            return y

    return formula


def decimal_or_one(value):
    try:
        return float(Decimal(value))
    except TypeError:
        return 1


@pytest.mark.parametrize(
    "formula",
    [
        lambda y: y * 2 if (y.shape[1] > 5) is True else y,
        unless_it_fails(lambda size: {8: 2, 11: 3}[size]),
        unless_it_fails(lambda size: float(np.sqrt(size))),
        unless_it_fails(lambda size: size.real / 4),
        unless_it_fails(lambda size: len(f"{size:03d}")),
        unless_it_fails(lambda size: len(json.dumps([size] * 2))),
        unless_it_fails(lambda size: float(Decimal(size).sqrt())),
        lambda y: y * len(json.dumps(y.shape[1], default=str)),
        lambda y: y * len(json.dumps({y.shape[1]: 1}, skipkeys=True)),
        lambda y: y * decimal_or_one(None) * decimal_or_one(y.shape[1]),
        lambda y: y.tanh().cumprod(1),
        lambda y: y.masked_scatter(y > 0, y.flip(1)),
    ],
    ids=[
        "identity",
        "key",
        "numpy",
        "attribute",
        "format",
        "json",
        "decimal",
        "default",
        "skipped_key",
        "twice",
        "cumprod",
        "scatter",
    ],
)
def test_a_symbol_does_what_a_number_would(formula):
    assert_trains_like_pytorch(Sequence(formula), sequences()[:2])


@pytest.mark.parametrize("lengths", [(4, 5, 9), (9, 5, 4)], ids=["zero_first", "zero_later"])
@pytest.mark.parametrize(
    "function",
    [
        lambda size: 1 / (size - 4),
        lambda size: 6 // (size // 5) + 1,
        lambda size: size % (size // 5) + 2,
        lambda size: 1.5 / (size / 2 - 2),
        lambda size: (size - 4) ** -1,
    ],
    ids=["quotient", "floor", "remainder", "float", "power"],
)
def test_a_division_by_a_size_raises_where_the_size_is_zero(function, lengths):
    batches = sequences([(3, length) for length in lengths])
    assert_trains_like_pytorch(Sequence(unless_it_fails(function)), batches)


def test_an_exception_that_numbers_raise_too_leaves_the_sizes_named(compilations):
    assert_trains_like_pytorch(Sequence(unless_it_fails(lambda size: size + "1")), sequences())
    assert len(compilations) == 1


def test_an_exception_that_is_caught_in_another_thread_does_not_change_the_result():
    def formula(y):
        with ThreadPoolExecutor(1) as pool:
            return y * pool.submit(decimal_or_one, y.shape[1]).result()

    assert_trains_like_pytorch(Sequence(formula), sequences()[:2])


@pytest.fixture
def debugger():
    """A trace function that lists the type of the tensor in each call of a `formula`."""
    calls, before = [], sys.gettrace()

    def trace(frame, *_):
        if frame.f_code.co_name == "formula":
            calls.append(type(frame.f_locals["y"]).__name__)

    trace.calls = calls
    yield trace
    sys.settrace(before)


@pytest.mark.parametrize(("function", "count"), [(decimal_or_one, 2), (lambda size: size, 1)])
def test_a_debugger_sees_the_model_and_changes_nothing(function, count, debugger, compilations):
    sys.settrace(debugger)
    assert_trains_like_pytorch(Sequence(unless_it_fails(function)), sequences()[:2])
    assert sys.gettrace() is debugger
    assert "FakeTensor" in debugger.calls
    assert len(compilations) == count


def test_a_debugger_that_the_model_starts_does_not_change_the_result(debugger):
    start = sys.settrace
    model = Sequence(lambda y: start(debugger) or y * decimal_or_one(y.shape[1]))
    assert_trains_like_pytorch(model, sequences()[:2])


def test_a_size_that_the_model_keeps_is_a_plain_number():
    model = Sequence(None)
    model.formula = lambda y: setattr(model, "length", y.shape[1]) or y
    first, second = sequences()[:2]
    with distopt.parallelize(model, None, first, mesh={}) as trainer:
        trainer.step(**second)
    assert type(model.length) is int
    assert model.length == 11


def test_inputs_whose_sizes_were_equal_by_chance_come_apart(compilations):
    class Pair(nn.Linear):
        def forward(self, x, y):
            return (super().forward(x).mean(1) * y.mean(1)).sum()

    lengths = [(5, 5), (6, 6), (4, 7), (9, 2), (3, 3)]
    batches = [{"x": torch.randn(3, a, 4), "y": torch.randn(3, b, 4)} for a, b in lengths]
    assert_trains_like_pytorch(Pair(4, 4), batches)
    assert len(compilations) == 2


def test_an_index_is_checked_against_the_size_of_this_batch():
    class Pick(nn.Linear):
        def forward(self, x, index):
            return super().forward(x).gather(1, index[:, None, None].expand(-1, 1, 4)).sum()

    batch = {"x": torch.randn(3, 9, 4), "index": torch.tensor([8, 0, 7])}
    with distopt.parallelize(Pick(4, 4), None, batch, mesh={}) as trainer:
        trainer.step(**batch)
        with pytest.raises(distopt.Error, match="the index 8 of"):
            trainer.step(**batch | {"x": torch.randn(3, 8, 4)})


def test_a_mixture_needs_no_check_of_its_indices(compilations):
    distopt.parallelize(mixtures.mixture(), None, padded_batches()[0], mesh={}).close()
    assert "dist.check" not in compilations[0]


@pytest.mark.parametrize(
    "index_of",
    [
        lambda order: order // 3,
        lambda order: order // 4 + 1,
        lambda order: order // 4 - 1,
        lambda order: torch.where(order > 0, order // 4, order.shape[0] // 4),
        lambda order: order.flip(0)[order] // 3,
    ],
    ids=["quotient", "sum", "difference", "choice", "gathered"],
)
def test_an_index_that_follows_from_a_sort_is_checked_if_it_can_be_out_of_range(index_of):
    model = Sequence(lambda y: y.index_select(0, index_of(y[:, 0].flatten().argsort())))
    batch = sequences()[0]
    with pytest.raises(IndexError):
        model(**batch)
    trainer = distopt.parallelize(model, None, batch, mesh={})
    with trainer, pytest.raises(distopt.Error, match="is outside a dim"):
        trainer.step(**batch)


def test_without_dynamic_shapes_each_shape_is_compiled(compilations):
    model, batches = Sequence(torch.tanh), sequences()[:2]
    with distopt.parallelize(model, None, batches[0], mesh={}, dynamic_shapes=False) as trainer:
        losses = [trainer.step(**batch) for batch in batches]
    assert losses == pytest.approx([model(**batch).item() for batch in batches])
    assert ["?" in program for program in compilations] == [False, False]


def test_more_shapes_than_stay_loaded_need_no_compilation(compilations):
    shapes = [(2 + n % 9, 2 + n // 9) for n in range(80)]
    with warnings.catch_warnings(action="error"):
        batches = sequences(shapes + random.Random(0).sample(shapes, 10))
        assert_trains_like_pytorch(Sequence(torch.tanh), batches)
    assert len(compilations) == 1


def test_the_report_is_that_of_a_compilation_for_the_latest_shapes():
    batches, plan = padded_batches([(8, 12), (6, 7)]), {"mesh": {"dp": 2}}
    named = assert_trains_like_pytorch(models.llama(), batches, **plan)
    fixed = assert_trains_like_pytorch(models.llama(), batches[1:], dynamic_shapes=False, **plan)
    for key in ("comm_bytes", "matmul_flops"):
        assert named[key] == fixed[key]


def test_an_exported_program_refuses_shapes_that_take_the_other_branch(tmp_path):
    model = Sequence(lambda y: y.tanh() if y.shape[1] > 6 else y.sin())
    distopt.export(model, sequences()[0], tmp_path / "model.mlir", dynamic_shapes=True)
    (tmp_path / "plan.json").write_text(json.dumps({"mesh": {"dp": 2}}))
    plan = ["--plan", tmp_path / "plan.json"]
    run("dist-compile", tmp_path / "model.mlir", *plan, "-o", tmp_path / "bundle")
    longer, shorter = sequences([(3, 11), (3, 6)])
    files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    for program in ([tmp_path / "bundle"], [tmp_path / "model.mlir", *plan]):
        save_file(model.state_dict() | longer, tmp_path / "in")
        run("dist-run", *program, *files)
        assert load_file(tmp_path / "out")["loss"] == pytest.approx(model(**longer).item())
        save_file(model.state_dict() | shorter, tmp_path / "in")
        with pytest.raises(ToolError, match=r"needs x\.1 to be at least 7, but x\.1 is 6"):
            run("dist-run", *program, *files)


def test_a_model_of_real_width_keeps_its_named_sizes(tmp_path):
    """The factors of its formulas are so large that a proof about them can overflow."""
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "num_hidden_layers": 1}
    model = models.llama(vocab_size=49152, hidden_size=576, intermediate_size=1536, **heads)
    (batch,) = padded_batches([(8, 80)])
    distopt.export(model, batch, tmp_path / "model.mlir", dynamic_shapes=True)
    (tmp_path / "plan.json").write_text(json.dumps({"mesh": {}, "optimizer": {"type": "adamw"}}))
    plan = ["--plan", tmp_path / "plan.json"]
    run("dist-compile", tmp_path / "model.mlir", *plan, "-o", tmp_path / "bundle")
    assert json.loads((tmp_path / "bundle" / "manifest.json").read_text())["whyStatic"] == ""
