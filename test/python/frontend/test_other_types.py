"""Complex numbers and bytes, for which the IR has no types."""

import pytest
import torch

import distopt
from expressions import assert_matches_pytorch, cases, integers, ir_of, normal

X, Y = normal(4, 3, 2), normal(3, 2)
TABLE = torch.polar(torch.ones(3), torch.arange(3.0))
A, B = integers(0, 256, 4, 8).byte(), integers(1, 255, 8).byte()


def of_pairs(function):
    def apply(*operands):
        results = function(*map(torch.view_as_complex, operands))
        return [torch.view_as_real(z.resolve_conj()) if z.is_complex() else z for z in results]

    return apply


def written(z, w):
    z = z.clone()
    z[1:3] = w
    z.imag[0] *= 2
    return [z]


@cases(
    products=(of_pairs(lambda z, w: [z * w, z * TABLE, 2j * z, w.real * z, z.conj() * w]), X, Y),
    quotients=(
        of_pairs(lambda z, w: [z / w, z / 3, z.imag / w, (z / (w * 1e25)).detach() * 1e25]),
        X,
        Y,
    ),
    sums=(of_pairs(lambda z, w: [z + w, z - 1, z.add(w, alpha=2j), -z.sum(0), z.mean()]), X, Y),
    functions=(of_pairs(lambda z: [z.abs(), z.exp(), z.conj().imag, z.detach() * z]), X),
    made=(
        of_pairs(lambda z: [torch.polar(z.real.abs(), z.imag), torch.complex(z.imag, z.real)]),
        X,
    ),
    moved=(of_pairs(lambda z, w: [z.T[1:], torch.cat([z, w[None]]), *z.split(3), z[[2, 0]]]), X, Y),
    chosen=(of_pairs(lambda z, w: [z.where(z.real > 0, w), z.to(torch.complex128)]), X, Y),
    written=(of_pairs(written), X, Y),
)
def test_complex_numbers(case):
    assert_matches_pytorch(*case)


def test_other_ops_on_complex_numbers_are_refused(tmp_path):
    with pytest.raises(distopt.Error, match=r"aten\.log on complex numbers"):
        ir_of(of_pairs(lambda z: [z.log() * z]), X, folder=tmp_path)


@cases(
    converted=(lambda a: (a.float() / 255, a / 3, a.long(), a.to(torch.int8), a.bool()), A),
    wrapping=(lambda a, b: (a + b, a - 200, a * b, -a, ~a, a << 3, a + torch.tensor(300)), A, B),
    divided=(lambda a, b: (a // b, a % b, a >> 2, a & b, a + b.to(torch.int8)), A, B),
    compared=(lambda a, b: (a > b, a == 200, a == -56, a.clamp(9, 200), a.maximum(b)), A, B),
    reduced=(lambda a: (a.sum(0), a.cumsum(1), *a.max(1), a.amin(), a.sort()[0], a.any(0)), A),
    moved=(lambda a, b: (torch.cat([a, b[None]]).T, a.flip(0), a.where(a > 99, 250)), A, B),
    made=(lambda x: ((x.abs() * 60).byte() * x, (x > 0).byte() - 1), X),
)
def test_bytes(case):
    assert_matches_pytorch(*case)
