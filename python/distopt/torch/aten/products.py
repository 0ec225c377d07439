"""Matrix products. Each becomes one `nn.matmul`, with no transpose or broadcast of its operands."""

import string

from distopt.torch.aten.arithmetic import scaled
from distopt.torch.aten.indexing import diagonal
from distopt.torch.aten.registry import aten, converts
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Argument, Op, Scalar, Type, Value

# A tensor with a letter for each dim.
Term = tuple[Value, str]

_BATCH_LETTERS = [letter for letter in string.ascii_letters if letter not in "mkn"]


def _batch_letters(count: int) -> str:
    return "".join(_BATCH_LETTERS[:count])


@converts(aten.linear.default)
def linear(out: Type, x: Value, weight: Value, bias: Value | None = None) -> Value:
    rows, features = _batch_letters(x.rank - 1), "n" if weight.rank == 2 else ""
    product = contract((x, f"{rows}k"), (weight, f"{features}k"), rows + features)
    return product if bias is None else nn.add(product, bias)


@converts(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def matmul(out: Type, lhs: Value, rhs: Value) -> Value:
    batch = _batch_letters(max(lhs.rank, rhs.rank, 2) - 2)
    m, n = "m" if lhs.rank > 1 else "", "n" if rhs.rank > 1 else ""
    lhs_letters, rhs_letters = f"{batch}{m}k"[-lhs.rank :], f"{batch}k{n}"[-rhs.rank :]
    return contract((lhs, lhs_letters), (rhs, rhs_letters), batch + m + n)


@converts(aten.addmm.default, aten.addmv.default, aten.baddbmm.default)
def addmm(
    out: Type, bias: Value, lhs: Value, rhs: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    product = scaled(matmul(out, lhs, rhs), alpha)
    return nn.add(product, scaled(bias, beta)) if beta else product


@converts(aten.einsum.default)
def einsum(out: Type, equation: str, tensors: list[Value], path: list[int] | None = None) -> Value:
    """`path` has a pair of positions for each product; without it they go from left to right."""
    subscripts, result = _parse(equation, tensors)
    operands = [nn.convert(x, out.dtype) for x in tensors]
    terms = [_without_repeats(term) for term in zip(operands, subscripts, strict=True)]
    pairs = zip(path[::2], path[1::2], strict=True) if path else [(0, 1)] * (len(terms) - 1)
    for pair in pairs:
        lhs, rhs = (terms[index] for index in sorted(pair))
        terms = [term for index, term in enumerate(terms) if index not in pair]
        needed = dict.fromkeys(result + "".join(letters for _, letters in terms))
        letters = "".join(letter for letter in needed if letter in lhs[1] + rhs[1])
        terms.insert(len(terms) if path else 0, (contract(lhs, rhs, letters), letters))
    x, letters = _sum_out(terms[0], result)
    return nn.transpose(x, [letters.index(letter) for letter in result])


def _parse(equation: str, tensors: list[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelled out."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    subscripts = operands.split(",")
    hidden = [x.rank - len(s.replace("...", "")) for x, s in zip(tensors, subscripts, strict=True)]
    dots = "".join(letter for letter in string.ascii_letters if letter not in equation)
    dots = dots[: max(hidden)]
    if not arrow:
        once = [letter for letter in operands if letter.isalpha() and operands.count(letter) == 1]
        result = "..." + "".join(sorted(once))
    subscripts = [
        subscript.replace("...", dots[len(dots) - count :])
        for subscript, count in zip(subscripts, hidden, strict=True)
    ]
    return subscripts, result.replace("...", dots)


def _without_repeats(term: Term) -> Term:
    """A letter that an operand has twice stands for its diagonal."""
    x, letters = term
    for first, letter in enumerate(letters):
        if (second := letters.find(letter, first + 1)) >= 0:
            kept = [*(dim for dim in range(x.rank) if dim not in (first, second)), first]
            out = Type(tuple(x.shape[dim] for dim in kept), x.dtype)
            remaining = "".join(letters[dim] for dim in kept)
            return _without_repeats((diagonal(out, x, 0, first, second), remaining))
    return term


def contract(lhs: Term, rhs: Term, result: str) -> Value:
    lhs, rhs = _untransposed(lhs), _untransposed(rhs)
    lhs, rhs = _without_stretched(lhs, rhs), _without_stretched(rhs, lhs)
    lhs, rhs = _sum_out(lhs, rhs[1] + result), _sum_out(rhs, lhs[1] + result)
    # The styles `column` and `row` refer to the right operand, so the weight goes there.
    if _is_weight(lhs[0]) and not _is_weight(rhs[0]):
        lhs, rhs = rhs, lhs
    sizes = _sizes(lhs) | _sizes(rhs)
    shape, spec = [sizes[letter] for letter in result], f"{lhs[1]},{rhs[1]}->{result}"
    return Op("matmul", [lhs[0], rhs[0]], shape, lhs[0].dtype, spec=spec)


def _sizes(term: Term) -> dict[str, Size]:
    return dict(zip(term[1], term[0].shape, strict=True))


def _is_weight(x: Value) -> bool:
    return isinstance(x, Argument) and x.role != "input"


def _untransposed(term: Term) -> Term:
    x, letters = term
    if not isinstance(x, Op) or x.name != "transpose":
        return term
    permutation = x.attributes["permutation"]
    original = "".join(letters[permutation.index(dim)] for dim in range(x.rank))
    return _untransposed((x.operands[0], original))


def _without_stretched(term: Term, other: Term) -> Term:
    """Leaves out the dims of size 1 that would be broadcast against the other operand."""
    other_sizes = _sizes(other)
    kept = {
        letter: size
        for letter, size in _sizes(term).items()
        if size != 1 or other_sizes.get(letter, 1) == 1
    }
    return nn.reshape(term[0], list(kept.values())), "".join(kept)


def _sum_out(term: Term, needed: str) -> Term:
    x, letters = term
    dims = [dim for dim, letter in enumerate(letters) if letter not in needed]
    return nn.total(x, dims), "".join(letter for letter in letters if letter in needed)
