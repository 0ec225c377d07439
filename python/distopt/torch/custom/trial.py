"""Tries a custom op's rule on small random tensors, since a wrong rule would train in silence."""

from collections.abc import Callable, Sequence

import torch

from distopt.torch.custom.rules import UNSHARDED
from distopt.torch.source.problems import Unsupported

Tensor = torch.Tensor
Call = Callable[[Sequence[Tensor]], list[Tensor]]

# A dim that may be sharded is tried with at most this size.
_LARGEST = 5


def try_rule(call: Call, entries: list[str], examples: Sequence[Tensor]) -> None:
    """Compares the op on whole tensors with the op on two shards of each letter's dims.

    `examples` have the operands' types. An op that does not take random values is not tried.
    """
    letters = sorted({*"".join(entries)} - {UNSHARDED})
    if not letters:
        return
    generator = torch.Generator().manual_seed(0)
    operands = [_draw(*each, generator) for each in zip(entries, examples, strict=False)]
    try:
        whole = call(operands)
    except Exception:
        return
    for letter in letters:
        name = 'a dim of "..."' if letter.isupper() else f'"{letter}"'
        dims = [entry.find(letter) for entry in entries]
        try:
            shards = [call([*map(_half(n), operands, dims)]) for n in range(2)]
            for expected, dim, *parts in zip(whole, dims[len(operands) :], *shards, strict=True):
                _require_close(torch.cat(parts, dim) if dim >= 0 else parts[0] + parts[1], expected)
        except Exception:
            raise Unsupported(
                f"with a wrong rule: sharding {name} changes the result; write _ for that dim"
            ) from None


def _draw(entry: str, example: Tensor, generator: torch.Generator) -> Tensor:
    """Positive floats and the integers 0 and 1 are valid for most ops."""
    sizes = (x.node.hint if isinstance(x, torch.SymInt) else x for x in example.shape)
    shape = [
        x if letter == UNSHARDED else min(x, _LARGEST)
        for letter, x in zip(entry, sizes, strict=True)
    ]
    values = torch.rand(shape, generator=generator)
    values = values + 0.1 if example.is_floating_point() else values.round()
    return values.to(example.device, example.dtype)


def _half(number: int) -> Callable[[Tensor, int], Tensor]:
    return lambda x, dim: x if dim < 0 else x.tensor_split(2, dim)[number].contiguous()


def _require_close(actual: Tensor, expected: Tensor) -> None:
    """The two differ by the order of sums, and the op may compute in fewer bits than it returns."""
    tolerance = 0.03 if expected.element_size() < 4 else 0.003
    scale = float(expected.double().nan_to_num(0, 0, 0).abs().max())
    bound = tolerance * scale if expected.is_floating_point() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound, equal_nan=True)
