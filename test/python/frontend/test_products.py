"""Matrix products in all of their forms."""

import re

import pytest
import torch
from torch.nn import functional as fn

from expressions import assert_matches_pytorch, cases, exported, integers, ir_of, normal
from reference import assert_trains_like_pytorch

MATMULS = [
    ((4,), (4,)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((3, 4), (4, 5)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 3, 4), (2, 4, 5)),
    ((1, 3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (6, 4, 5)),
    ((2, 1, 3, 4), (1, 6, 4, 5)),
    ((1, 1, 1), (1, 1, 5)),
]


def ops_in(text):
    return re.findall(r'= "nn\.(\w+)"', text)


@pytest.mark.parametrize(("lhs", "rhs"), MATMULS, ids=str)
def test_matmul(lhs, rhs, tmp_path):
    operands = normal(*lhs), normal(*rhs) + 0.5
    assert_matches_pytorch(torch.matmul, *operands)
    ops = ops_in(ir_of(torch.matmul, *operands, folder=tmp_path))
    assert ops.count("matmul") == 1
    assert not {"broadcast", "transpose"} & set(ops)


@cases(
    transposed=(
        lambda x, y: (x.T @ y, y.T @ x, x @ x.T, x.T @ (y @ y.T).T),
        normal(3, 4),
        normal(3, 5),
    ),
    permuted=(lambda x, y: x.permute(2, 0, 1) @ y.mT, normal(3, 4, 2), normal(2, 5, 4)),
    by_rank=(lambda x, y: (x.mm(x.T), x.mv(y), y.dot(y), y.outer(y)), normal(3, 4), normal(4)),
    bmm=(torch.bmm, normal(2, 3, 4), normal(2, 4, 5)),
    linear=(fn.linear, normal(2, 3, 4), normal(5, 4), normal(5)),
    linear_of_vectors=(
        lambda x, w: (fn.linear(x[0], w), fn.linear(x, w[0])),
        normal(3, 4),
        normal(5, 4),
    ),
    addmm=(
        lambda b, x: (b.addmm(x, x.T), b.addmm(x, x.T, beta=0, alpha=2)),
        normal(3),
        normal(3, 4),
    ),
    addmv=(lambda b, x: b.addmv(x, x[0], beta=0.5), normal(3), normal(3, 4)),
    baddbmm=(lambda b, x: b.baddbmm(x, x.mT, beta=2, alpha=0.5), normal(3, 1), normal(2, 3, 4)),
    tensordot=(
        lambda x, y: torch.tensordot(x, y, ([0, 2], [1, 0])),
        normal(2, 3, 4),
        normal(4, 2, 5),
    ),
    integers=(lambda i: i @ i.T, integers(-9, 9, 3, 4)),
    double=(lambda x: x @ x.T, normal(3, 4, dtype=torch.float64)),
)
def test_product(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bsec,bsh->ebch", [(2, 3, 4, 5), (2, 3, 6)]),
        ("kb, aK, Kk", [(2, 3), (4, 5), (5, 2)]),
        ("...ij,...jk->k...i", [(2, 1, 3, 4), (5, 4, 6)]),
        ("...i,i", [(2, 3, 4), (4,)]),
        ("ij,kl->ik", [(2, 3), (4, 5)]),
        ("ij,ij->ij", [(2, 3), (1, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ijk->ki", [(2, 3, 4)]),
        ("ii", [(3, 3)]),
        ("ibii,bj->jib", [(3, 2, 3, 3), (2, 4)]),
        ("i,->i", [(3,), ()]),
        ("ab,bc,cd,da->", [(2, 3), (3, 4), (4, 5), (5, 2)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_einsum(equation, shapes):
    assert_matches_pytorch(lambda *xs: torch.einsum(equation, *xs), *(normal(*s) for s in shapes))


class Product(torch.nn.Module):
    def __init__(self, function, *shape):
        super().__init__()
        self.function = function
        self.weight = torch.nn.Parameter(normal(*shape))

    def forward(self, x):
        return self.function(x, self.weight).tanh().mean()


WEIGHT_FORMS = cases(
    linear=Product(fn.linear, 5, 4),
    plain=Product(torch.matmul, 4, 5),
    transposed=Product(lambda x, w: x @ w.T, 5, 4),
    on_the_left=Product(lambda x, w: w @ x.mT, 5, 4),
    einsum=Product(lambda x, w: torch.einsum("nk,bsk->bns", w, x), 5, 4),
)


@WEIGHT_FORMS
def test_the_weight_is_the_right_operand_as_it_is_stored(case, tmp_path):
    text = exported(case, {"x": normal(6, 3, 4)}, tmp_path)
    assert re.search(r'"nn\.matmul"\(%x, %weight\) ', text)
    assert ops_in(text)[:2] == ["matmul", "tanh"]


@WEIGHT_FORMS
@pytest.mark.parametrize("style", ["colwise", "rowwise"])
def test_a_split_product(case, style):
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": {"weight": style}}}
    assert_trains_like_pytorch(case, [{"x": normal(5, 3, 4)}], **plan)
