"""Parts of a global tensor. A box has one range of indices in each dim, and a shard has several."""

import itertools
import math
from collections.abc import Iterator, Sequence

Box = tuple[range, ...]
# For each dim, the global indices that a shard holds, one run after another.
Ranges = Sequence[Sequence[range]]
Index = tuple[slice, ...]

# A chunk is small beside a rank's share of a model, and large enough to be copied at full speed.
_CHUNK_ELEMENTS = 2**21


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> list[int]:
    return list(map(len, box))


def index_of(box: Box) -> Index:
    return tuple(slice(run.start, run.stop) for run in box)


def overlaps(shard: Ranges, box: Box) -> Iterator[tuple[Index, Box]]:
    """Yields the boxes that a shard has of `box`, each after its place in the shard's memory."""
    dims = []
    for runs, wanted in zip(shard, box, strict=True):
        parts = []
        for run, end in zip(runs, itertools.accumulate(map(len, runs)), strict=True):
            if common := range(max(run.start, wanted.start), min(run.stop, wanted.stop)):
                shift = end - run.stop
                parts.append((slice(common.start + shift, common.stop + shift), common))
        dims.append(parts)
    for chosen in itertools.product(*dims):
        yield tuple(place for place, _ in chosen), tuple(run for _, run in chosen)


def within(part: Box, box: Box) -> Index:
    """Returns the place of `part` in a tensor that holds `box`."""
    return tuple(
        slice(own.start - run.start, own.stop - run.start)
        for own, run in zip(part, box, strict=True)
    )


def chunks(box: Box) -> Iterator[Box]:
    """Splits a box into small ones, which follow one another in row-major order."""
    count = math.prod(shape_of(box))
    if count <= _CHUNK_ELEMENTS:
        yield from [box] if count else []
    elif rows := _CHUNK_ELEMENTS * len(box[0]) // count:
        for first in range(0, len(box[0]), rows):
            yield (box[0][first : first + rows], *box[1:])
    else:
        for row, rest in itertools.product(box[0], chunks(box[1:])):
            yield (range(row, row + 1), *rest)
