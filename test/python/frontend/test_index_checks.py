"""Where PyTorch raises for an integer out of range, a step raises too and changes nothing."""

import copy
import itertools
import operator
import random

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as fn

import distopt
from distopt.torch.ir import nn as ops
from distopt.torch.ir import ranges
from distopt.torch.ir import values as ir
from expressions import Expression, assert_matches_pytorch, cases, exported, ir_of, normal
from models import VOCABULARY, gpt2, llama, token_batches
from reference import adamw, assert_same_training, step_in_pytorch

TABLE, ROWS = normal(5, 5), normal(4, 5)
VALID = torch.tensor([1, 4, 2, 3])


def assigned(x, i):
    x = x.clone()
    x[i] = x[:4] * 2
    return x


@cases(
    embedding=(lambda x, i: fn.embedding(i - 1, x), [0, 6]),
    bag=(lambda x, i: fn.embedding_bag((i - 1).view(2, 2), x), [6]),
    bag_offsets=(lambda x, i: fn.embedding_bag(VALID, x, i[:2] - 1), [2]),
    cross_entropy=(lambda x, i: fn.cross_entropy(x[:4], i - 1), [0, 6]),
    nll_loss=(lambda x, i: fn.nll_loss(x[:4], i - 1), [6]),
    gather=(lambda x, i: x.gather(1, i[:, None] - 1), [0]),
    scatter=(lambda x, i: x.scatter(1, i[:, None] - 1, 2.0), [6]),
    index_select=(lambda x, i: x.index_select(0, i - 1), [0]),
    index_add=(lambda x, i: x.index_add(0, i - 1, ROWS), [6]),
    index_copy=(lambda x, i: x.index_copy(0, i - 1, ROWS), [6]),
    index_fill=(lambda x, i: x.index_fill(0, -i, 2.0), [6]),
    one_hot=(lambda x, i: fn.one_hot(i - 1, 5) * x[0], [6]),
    take=(lambda x, i: x.take(-i), [26]),
    subscript=(lambda x, i: x[-i], [6, -5]),
    assignment=(lambda x, i: assigned(x, -i), [6]),
    masked_scatter=(lambda x, i: x[0, :4].masked_scatter(i > 1, x[1, :3]), [2]),
    part_of_an_input=(lambda x, i: fn.embedding(i[:2], x) * i[3], [5]),
    stricter_part=(
        lambda x, i: fn.embedding(i[:2], x).sum() + fn.embedding(i[2:], x.tile(2, 1)),
        [5],
    ),
    division=(lambda x, i: x[0, :4] * (12 // i), [0]),
    remainder=(lambda x, i: x[0, :4] * (7 % i), [0]),
    probability=(lambda x, i: fn.binary_cross_entropy(x[0, :4].sigmoid(), i / 4), [5]),
)
def test_ops_raise_where_pytorch_does(case):
    function, faults = case
    model = Expression(function, [TABLE, VALID])
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with distopt.parallelize(model, optimizer, model.batch, mesh={}) as trainer:
        for fault in faults:
            wrong = torch.cat([torch.tensor([fault]), VALID[1:]])
            with pytest.raises((IndexError, RuntimeError)):
                twin(x1=wrong)
            with pytest.raises(distopt.Error, match=r"in the model, at test_index_checks\.py:\d+"):
                trainer.step(x1=wrong)
        assert trainer.step(x1=VALID) == pytest.approx(twin(x1=VALID).item(), rel=1e-5)


def test_saturated_probabilities_have_finite_gradients():
    logits = torch.tensor([-200.0, -3, 0, 2, 200])
    assert_matches_pytorch(
        lambda x, y: fn.binary_cross_entropy(x.sigmoid(), y.detach(), ROWS[0], reduction="none"),
        logits,
        torch.tensor([1, 0.25, 1, 0, 0]),
    )


class Lookups(nn.Module):
    """Has a computed index in its first layer and its last, and a buffer that each step changes."""

    def __init__(self):
        super().__init__()
        self.embed, self.middle, self.head = nn.Embedding(6, 8), nn.Linear(8, 8), nn.Linear(8, 4)
        self.register_buffer("seen", torch.zeros(()))
        self.register_buffer("offset", torch.tensor(1))

    def forward(self, ids, labels):
        self.seen.add_(ids.sum())
        hidden = self.middle(self.embed(ids + self.offset)).tanh()
        return fn.cross_entropy(self.head(hidden), labels - 1)


def lookups_batch():
    return {"ids": torch.randint(5, (8,)), "labels": torch.randint(1, 5, (8,))}


def spoiled(batch, name, row, value):
    return batch | {name: batch[name].index_fill(0, torch.tensor(row), value)}


PIPELINE = {"pp_config": {"split_spec": {"middle": "end"}}, "micro_batches": 2}
ZERO = {"dp_config": {"sharding_level": 3}}


@cases(
    pipeline={"mesh": {"dp": 2, "pp": 2}, **PIPELINE},
    zero={"mesh": {"sharding": 2}, "clip_grad_norm": 0.5, **ZERO},
)
def test_a_step_that_fails_changes_nothing(case):
    model, batches = Lookups(), [lookups_batch() for _ in range(2)]
    twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    optimizer = adamw(twin)
    with distopt.parallelize(model, adamw(model), batches[0], **case) as trainer:
        for batch in batches:
            with pytest.raises(distopt.Error, match=r'index 6 of an embedding .* size 6.* "embed"'):
                trainer.step(**spoiled(batch, "ids", 0, 5))
            with pytest.raises(distopt.Error, match="index -3 of a loss is outside"):
                trainer.step(**spoiled(batch, "labels", 7, -2))
            with pytest.raises(distopt.Error, match="index 8 of a loss is outside"):
                trainer.evaluate(**spoiled(batch, "labels", 3, 9))
            expected = step_in_pytorch(twin, optimizer, batch, case.get("clip_grad_norm"))
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
        assert trainer.steps == len(batches)
        assert_same_training(trainer.state_dict(), twin.state_dict(), start)


def test_a_step_that_fails_leaves_the_loss_scale_and_the_rounded_weights():
    model, batches = Lookups(), [lookups_batch() for _ in range(3)]
    plan = {"mesh": {"sharding": 2}, "precision": "f16", "dp_config": {"sharding_level": 1}}

    def losses(with_failures):
        own = copy.deepcopy(model)
        with distopt.parallelize(own, adamw(own), batches[0], seed=0, **plan) as trainer:
            for batch in batches:
                if with_failures:
                    with pytest.raises(distopt.Error, match="index 10"):
                        trainer.step(**spoiled(batch, "ids", 5, 9))
                yield trainer.step(**batch)

    assert list(losses(True)) == list(losses(False))


def encoder(family, positions):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=VOCABULARY,
        num_hidden_layers=1,
        max_position_embeddings=positions,
        **sizes,
    )
    return transformers.AutoModelForMaskedLM.from_config(config)


def mixtral():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(
        vocab_size=VOCABULARY, output_router_logits=True, **sizes | heads
    )
    return transformers.MixtralForCausalLM(config)


@cases(
    llama=lambda: llama(num_hidden_layers=1),
    gpt2=gpt2,
    bert=lambda: encoder("bert", 16),
    roberta=lambda: encoder("roberta", 10),
    mixtral=mixtral,
)
def test_ordinary_models_need_no_check(case, tmp_path):
    batch = token_batches()[0]
    batch["attention_mask"] = torch.ones_like(batch["labels"])
    assert "dist.check" not in exported(case(), batch, tmp_path)


def test_indices_that_cannot_be_out_of_range_need_no_check(tmp_path):
    def lookups(x, i):
        bounded = (
            i.clamp(0, 4),
            i % 5,
            i & 3,
            torch.where(i < 5, i, 0).clamp(min=-5),
            (i > 0).long(),
        )
        found = x.argmax(0), x.argsort()[0], x.topk(2).indices, torch.randint(5, (3,))
        return [x[index] for index in (*bounded, *found)]

    assert "dist.check" not in ir_of(lookups, TABLE, VALID, folder=tmp_path)


def truncated(x, y):
    return torch.div(x, y.where(y != 0, 1), rounding_mode="trunc")


BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "max": torch.maximum,
    "min": torch.minimum,
    "and": torch.bitwise_and,
    "div": truncated,
    "rem": lambda x, y: x - truncated(x, y) * y.where(y != 0, 1),
}


def test_ranges_hold_all_that_random_formulas_give():
    """Bytes overflow often, and two of them have few enough values to try all."""
    draw = random.Random(0)
    for _ in range(300):
        lows = draw.randint(-20, 10), draw.randint(-20, 10)
        bounds = [
            ir.Bound(low + draw.randint(1, 30), draw.choice([None, -100]), low) for low in lows
        ]
        inputs = {ir.Value((), torch.int8): bound for bound in bounds}
        possible = ([*range(b.lowest, b.limit), b.ignored or b.lowest] for b in bounds)
        columns = torch.tensor(list(itertools.product(*possible)), dtype=torch.int8).T
        found, values = ranges.Ranges(inputs), dict(zip(inputs, columns, strict=True))
        for _ in range(8):
            x, y, z = draw.choices(list(values), k=3)
            name = draw.choice([*BINARY, "abs", "neg", "eq", "ne", "lt", "le", "gt", "ge"])
            if name in BINARY:
                op, value = ops.binary(name, x, y), BINARY[name](values[x], values[y])
            elif name in ("abs", "neg"):
                op, value = ops.unary(name, x), getattr(torch, name)(values[x])
            else:
                condition = ops.compare(name, x, y)
                found.add(condition)
                op = ops.select(condition, z, x)
                value = values[z].where(getattr(operator, name)(values[x], values[y]), values[x])
            found.add(op)
            values[op] = value
            for integer in value.unique().tolist():
                assert any(low <= integer <= high for low, high in found[op].intervals), name
