"""Views, joins, assignments and indexing."""

import pytest
import torch
from torch.nn import functional as fn

import distopt
from expressions import (
    Expression,
    assert_matches_pytorch,
    cases,
    in_custom_syntax,
    integers,
    ir_of,
    normal,
)

X, MATRIX = normal(3, 4, 5), normal(4, 6)


@cases(
    reshapes=(lambda x: (x.view(12, 5), x.reshape(-1, 6), x.flatten(), x.unflatten(1, (2, 2))), X),
    unit_dims=(lambda x: (x[:, None], x[None].squeeze(0), x[:1].squeeze(), x[..., None, :]), X),
    squeeze_several=(lambda x: x[:1, :, :1].squeeze((0, 2)), X),
    transposes=(lambda x: (x.permute(2, 0, 1), x.mT, x[0].T, x.movedim(0, -1).contiguous()), X),
    expand=(lambda x: (x[:, :1].expand(2, 3, 4, 5), x[0, 0, 0].expand(2)), X),
    repeat=(lambda x: (x.repeat(2, 1, 3), x.repeat(2, 1, 1, 1), x.repeat_interleave(2, 1)), X),
    slices=(lambda x: (x[1:], x[:, -3:-1], x[..., 1::2], x[:, :100], x[-1], x.narrow(2, 1, 3)), X),
    split=(lambda x: (*x.split(2, 2), *x.split([1, 3], 1)), X),
    chunk_and_unbind=(lambda x: (*x.chunk(2, -1), *x.unbind(0)), X),
    flip=(lambda x: (x.flip(0), x.flip(1, -1)), X),
    roll=(lambda x: (x.roll(1, 2), x.roll((-1, 4), (0, 1)), x.roll(7)), X),
    cat=(
        lambda x, i: (torch.cat([x, x[:, :2]], -2), torch.cat([x, i])),
        X,
        integers(0, 9, 1, 4, 5),
    ),
    cat_of_nothing=(lambda x: torch.cat([torch.tensor([]), x, x[:, :0]], 1), X),
    stack=(lambda x: (torch.stack([x, x * 2]), torch.stack([x, -x], -1)), X),
    pad=(lambda x: (fn.pad(x, (1, 2)), fn.pad(x, (0, 1, 2, 0), value=-3.5)), X),
    crop=(lambda x: (fn.pad(x, (-1, 2, 1, -2)), fn.pad(x, (-5, 2), value=1)), X),
    pad_integers=(
        lambda i: (fn.pad(i, (1, 0), value=-9), fn.pad(i > 1, (0, 1))),
        integers(0, 4, 5),
    ),
    pad_from_edges=(lambda x: (fn.pad(x, (2, 1), "reflect"), fn.pad(x, (1, 2), "replicate")), X),
    like=(lambda x: (torch.ones_like(x) * x, x.new_zeros(2), torch.full_like(x, 3)), X),
)
def test_movement(case):
    assert_matches_pytorch(*case)


def assigned(key):
    def assign(x, value):
        x = x.clone()
        x[key] = value
        return x

    return assign


def filled_by_halves(x):
    y = torch.empty_like(x)
    y[..., ::2] = x[..., 1::2]
    y[..., 1::2] = -x[..., ::2]
    return y


@cases(
    fresh=(lambda x: assigned(slice(1, None))(torch.empty(4, 4, 5), x)[1:], X),
    window=(assigned((slice(None), slice(1, 3))), X, normal(2, 5)),
    row=(assigned(-1), X, normal(5)),
    element=(assigned((1, 2, 3)), X, normal()),
    steps=(filled_by_halves, MATRIX),
    mask=(lambda x, value: assigned(x > 0)(x, value), X, normal()),
    rows_by_mask=(lambda x, i: assigned(i > 0)(x, 0.5), MATRIX, torch.tensor([1, 0, 0, 1])),
    distinct_places=(assigned((slice(None), [3, 0], [-1, 2])), X, normal(3, 2)),
    rows_by_index=(lambda x, i: assigned(i)(x, 0.5), MATRIX, torch.tensor([2, -1, 2])),
)
def test_assignment(case):
    assert_matches_pytorch(*case)


@cases(
    rows=(lambda x, i: (x[i], x[:, i], x[..., i]), X, integers(-3, 3, 2, 4)),
    adjacent=(lambda x, i, j: x[:, i, j], X, integers(-4, 4, 2, 1), integers(0, 5, 6)),
    apart=(lambda x, i, j: x[i, :, j], X, integers(0, 3, 2, 1), integers(-5, 5, 6).int()),
    known=(lambda x: (x[[2, 0, -1]], x[:, [1], [0, 4]], x[:, torch.tensor(2)]), X),
    one_from_each_row=(lambda x, i: x[torch.arange(4), i], MATRIX, integers(0, 6, 4)),
    first_rows=(lambda x, i: x[torch.arange(3)[:, None], i], MATRIX, integers(0, 6, 3, 2)),
    only_counting=(lambda x: x[torch.arange(4), torch.arange(5)[:, None, None]], MATRIX),
    counting_twice=(lambda x: x[torch.arange(4), torch.arange(4)], MATRIX),
    diagonal=(lambda x: (x.diagonal(), x.diagonal(1, -1, 0), x[0].diag(-2), x[0].trace()), X),
    gather=(lambda x, i: (x.gather(0, i), x.gather(-1, i)), X, integers(0, 3, 2, 4, 5)),
    take_along_dim=(lambda x, i: x.take_along_dim(i, 1), X, integers(0, 4, 3, 2, 1)),
    index_select=(
        lambda x, i: (x.index_select(1, i), x.index_select(0, i[0])),
        X,
        integers(0, 3, 6),
    ),
    scatter_add=(lambda x, i: x.scatter_add(1, i, x[1:, 1:].sin()), MATRIX, integers(0, 6, 3, 5)),
    scatter=(
        lambda x, i: (x.scatter(1, i, x[:, :3].sin()), x.T.scatter(0, i[:2].T, -x[2:, 3:].T)),
        MATRIX,
        normal(4, 6).argsort()[:, :3],
    ),
    rows_by_index=(
        lambda x, i: (x.index_put((i,), x[:2].sin()), x.index_copy(1, i + 1, x[:, :2].cos())),
        MATRIX,
        torch.tensor([3, 1]),
    ),
    scatter_value=(lambda x, i: x.scatter(1, i, 2.5), MATRIX, integers(0, 6, 4, 3)),
    index_add=(lambda x, i: x.index_add(1, i, x[:, :5], alpha=2), MATRIX, integers(0, 3, 5)),
    index_add_by_counting=(lambda x: x.index_add(1, torch.arange(2), x[:, 3:5]), MATRIX),
    accumulate=(lambda x, i: x.index_put((i,), x[0], accumulate=True), MATRIX, integers(-4, 4, 7)),
    one_hot=(lambda i: fn.one_hot(i, 5), integers(0, 5, 3, 2)),
)
def test_indexing(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[torch.arange(4), i], lambda x, i: x.gather(1, i[:, None])],
    ids=["index", "gather"],
)
def test_the_rows_of_a_lookup_are_not_looked_up(function, tmp_path):
    text = ir_of(function, MATRIX, integers(0, 6, 4), folder=tmp_path)
    assert 'nn.gather "a*,' in in_custom_syntax(text, tmp_path)


def test_indices_that_only_count_need_no_lookup(tmp_path):
    text = ir_of(lambda x: x[torch.arange(4)[:, None], torch.arange(6)], MATRIX, folder=tmp_path)
    assert "nn.gather" not in text


def test_the_last_write_to_an_index_wins_and_alone_has_a_gradient():
    def written(x, i):
        return x[0].index_put((i,), x[1, :3])

    model = Expression(written, (MATRIX, torch.tensor([2, 0, 2])))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    probe = model.probes[0].detach().clone()
    with distopt.parallelize(model, optimizer, model.batch, mesh={}) as trainer:
        trainer.step(**model.batch)
        state = trainer.state_dict()
    torch.testing.assert_close((probe - state["probes.0"])[2], MATRIX[1, 2])
    torch.testing.assert_close(
        (MATRIX - state["x0"])[1, :3], probe[[2, 0, 2]] * torch.tensor([0, 1, 1])
    )
