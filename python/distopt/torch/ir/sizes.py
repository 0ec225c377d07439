"""Sizes that are formulas of named symbols, such as `batch * (length - 1)`.

They behave as the compiler's `Size` does, so a converter that is written for numbers stays right:

- Arithmetic is exact, and gives a plain `int` where the symbols cancel.
- `==` says that two sizes are equal for all values of the symbols, each of which is at least 1.
- `<` and its kin answer for the example, and note the answer as a condition unless it is proved.
- Using a formula as a number raises `NeedsStaticSize`.
"""

import contextlib
import contextvars
import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias


@dataclass(frozen=True, order=True)
class _Atom:
    """A symbol, or the rounded-down quotient of two sizes."""

    text: str
    example: int
    operands: "tuple[Size, Size] | None" = field(default=None, compare=False)

    def evaluate(self, values: Mapping[str, int]) -> int:
        if self.operands is None:
            return values[self.text]
        dividend, divisor = (evaluate(each, values) for each in self.operands)
        return dividend // divisor if divisor else 0


_Term = tuple[_Atom, ...]
_conditions: contextvars.ContextVar["set[Formula]"] = contextvars.ContextVar("conditions")


class NeedsStaticSize(Exception):
    """Says that a translation works only if these symbols are numbers."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = set(symbols)
        super().__init__(f"the sizes {sorted(self.symbols)} are needed as numbers")


class Formula:
    """A polynomial of atoms that is not a number."""

    def __init__(self, terms: Mapping[_Term, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda each: (-len(each[0]), each[0])))
        self.example = sum(n * math.prod(x.example for x in term) for term, n in terms.items())
        self._text = " + ".join(
            " * ".join([*([] if factor == 1 and term else [str(factor)]), *(x.text for x in term)])
            for term, factor in self.terms.items()
        ).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text

    def __index__(self) -> NoReturn:
        raise NeedsStaticSize(symbols_of(self))

    def __bool__(self) -> bool:
        """A formula takes the general path, which is that of a size other than 0."""
        return True

    def __add__(self, other: "Size") -> "Size":
        terms = Counter(self.terms)
        terms.update(_terms_of(other))
        return _sum_of(terms)

    def __mul__(self, other: "Size") -> "Size":
        terms = Counter[_Term]()
        for own, factor in self.terms.items():
            for theirs, other_factor in _terms_of(other).items():
                terms[tuple(sorted(own + theirs))] += factor * other_factor
        return _sum_of(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __abs__(self) -> "Size":
        return -self if self < 0 else self

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return _quotient(self, other)

    def __rfloordiv__(self, other: "Size") -> "Size":
        return _quotient(other, self)

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: "Size") -> "Size":
        return other - other // self * self

    def __ge__(self, other: "Size") -> bool:
        return _decide(self - other)

    def __gt__(self, other: "Size") -> bool:
        return _decide(self - other - 1)

    def __le__(self, other: "Size") -> bool:
        return _decide(other - self)

    def __lt__(self, other: "Size") -> bool:
        return _decide(other - self - 1)


Size: TypeAlias = int | Formula


def symbol(name: str, example: int) -> Formula:
    return Formula({(_Atom(name, example),): 1})


def symbols_of(*sizes: object) -> dict[str, int]:
    """Returns the symbols of the formulas among the arguments, each with its example."""
    found: dict[str, int] = {}
    for size in sizes:
        for term in size.terms if isinstance(size, Formula) else ():
            for atom in term:
                found |= symbols_of(*atom.operands) if atom.operands else {atom.text: atom.example}
    return found


def is_static(sizes: Iterable[object]) -> bool:
    return not any(isinstance(size, Formula) for size in sizes)


def number(size: Size) -> int:
    """Raises `NeedsStaticSize` for a formula."""
    return operator.index(size)


def numbers(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(number, sizes))


def example_of(size: Size) -> int:
    """Returns the size in the example, for a choice that is only about speed."""
    return size.example if isinstance(size, Formula) else size


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    return sum(
        factor * math.prod(atom.evaluate(values) for atom in term)
        for term, factor in _terms_of(size).items()
    )


def is_known_at_most(left: Size, right: Size) -> bool:
    """Whether the comparison is proved: with each symbol as 1 + n, no factor is negative."""
    shifted: Size = 0
    for term, factor in _terms_of(right - left).items():
        part: Size = factor
        for atom in term:
            if atom.operands and not all(is_known_at_most(0, each) for each in atom.operands):
                return False
            part *= Formula({(atom,): 1}) + (0 if atom.operands else 1)
        shifted += part
    return all(factor > 0 for factor in _terms_of(shifted).values())


@contextlib.contextmanager
def noting_conditions() -> Iterator[set[Formula]]:
    """Gives the formulas that the code in the block relies on not to be negative."""
    conditions = set[Formula]()
    token = _conditions.set(conditions)
    try:
        yield conditions
    finally:
        _conditions.reset(token)


def _decide(size: Size) -> bool:
    """Returns whether the size is at least 0."""
    holds = example_of(size) >= 0
    condition = size if holds else -size - 1
    if isinstance(condition, Formula) and not is_known_at_most(0, condition):
        _conditions.get().add(condition)
    return holds


def _terms_of(size: Size) -> Mapping[_Term, int]:
    if isinstance(size, Formula):
        return size.terms
    if not isinstance(size, int):
        raise TypeError(f"a size is an integer, and {size!r} is not")
    return {(): size} if size else {}


def _sum_of(terms: Mapping[_Term, int]) -> Size:
    kept = {term: factor for term, factor in terms.items() if factor}
    return Formula(kept) if any(kept) else kept.get((), 0)


def _quotient(dividend: Size, divisor: Size) -> Size:
    """Long division, each step of which cancels the leading term."""
    lead, lead_factor = next(iter(_terms_of(divisor).items()))
    whole: Size = 0
    rest = dividend
    while rest != 0:
        term, factor = next(iter(_terms_of(rest).items()))
        if factor % lead_factor or not Counter(lead) <= Counter(term):
            break
        part = _sum_of({tuple((Counter(term) - Counter(lead)).elements()): factor // lead_factor})
        whole, rest = whole + part, rest - part * divisor
    if rest == 0 or (isinstance(rest, int) and isinstance(divisor, int)):
        return whole + (rest and rest // divisor)
    example = example_of(rest) // example_of(divisor)
    atom = _Atom(f"floordiv({rest}, {divisor})", example, (rest, divisor))
    return whole + Formula({(atom,): 1})
