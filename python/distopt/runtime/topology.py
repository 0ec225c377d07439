"""Where each rank of a plan is, for launchers, data loaders and logs."""

import operator
import weakref
from collections.abc import Collection
from ctypes import Array, byref, c_char_p, c_int64, c_uint32, c_void_p
from typing import Any

from distopt.runtime import native
from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan, PlanSource


class Topology:
    """The ranks of a plan: their coordinates, groups, rows and seeds.

    `plan` is a JSON file or a dict, and `plan_keys` add to its keys or replace them. Only `mesh`,
    `order` and `seed` are read.
    """

    def __init__(self, plan: PlanSource = None, **plan_keys: Any) -> None:
        gathered = Plan(plan, plan_keys)
        self.__setstate__((gathered.to_json(None, {}), gathered.name))

    # A data loader's workers get their topology by pickle, which a native handle would not survive.
    def __getstate__(self) -> tuple[str, str]:
        return self._plan

    def __setstate__(self, plan: tuple[str, str]) -> None:
        self._plan = plan
        self._library = library = native.load_library()
        self._handle = c_void_p()
        texts = map(native.encode, plan)
        native.check(library, library.distoptTopologyCreate(*texts, byref(self._handle)))
        weakref.finalize(self, library.distoptTopologyDestroy, self._handle)

    def __repr__(self) -> str:
        return f"<Topology {' '.join(f'{name}={degree}' for name, degree in self.axes.items())}>"

    @property
    def axes(self) -> dict[str, int]:
        """The degrees of all six axes, from the slowest to the fastest in rank numbering."""
        names, degrees = (c_char_p * native.NUM_AXES)(), (c_int64 * native.NUM_AXES)()
        self._library.distoptTopologyAxes(self._handle, names, degrees)
        return {name.decode(): degree for name, degree in zip(names, degrees, strict=True)}

    @property
    def world_size(self) -> int:
        return int(self._library.distoptTopologyWorldSize(self._handle))

    def coordinates(self, rank: int) -> dict[str, int]:
        at = (c_int64 * native.NUM_AXES)()
        self._call(self._library.distoptTopologyCoordinates, _rank(rank), at)
        return dict(zip(self.axes, at, strict=True))

    def rank_at(self, /, **coordinates: int) -> int:
        """Returns the rank at these coordinates, and at 0 on the axes that are left out."""
        values = [_integer(value, f'the coordinate on "{x}"') for x, value in coordinates.items()]
        at, rank = (c_int64 * len(values))(*values), c_int64()
        self._call(self._library.distoptTopologyRankAt, *_names(coordinates), at, rank)
        return rank.value

    def group(self, rank: int, *axes: str) -> list[int]:
        """Returns the ranks that differ from `rank` on `axes` alone. The last axis is fastest."""
        ranks = (c_int64 * self._group_size(axes))()
        self._call(
            self._library.distoptTopologyGroup, _rank(rank), *_names(axes), ranks, len(ranks)
        )
        return list(ranks)

    def groups(self, *axes: str) -> list[list[int]]:
        """Returns every `group` over `axes`, by their first ranks."""
        size, ranks = self._group_size(axes), (c_int64 * self.world_size)()
        self._call(self._library.distoptTopologyGroups, *_names(axes), ranks, len(ranks))
        return [ranks[start : start + size] for start in range(0, len(ranks), size)]

    def node(self, rank: int, ranks_per_node: int) -> int:
        """Returns the rank's node. Ranks fill the nodes in order."""
        return self._placement(rank, ranks_per_node)[0]

    def local_rank(self, rank: int, ranks_per_node: int) -> int:
        """Returns the rank's number within its node."""
        return self._placement(rank, ranks_per_node)[1]

    @property
    def data_world_size(self) -> int:
        """The number of shards into which `dp`, `sharding` and `ep` split the batch."""
        return int(self._library.distoptTopologyDataWorldSize(self._handle))

    def data_rank(self, rank: int) -> int:
        """Returns which shard of the batch the rank reads."""
        part = c_int64()
        self._call(self._library.distoptTopologyDataRank, _rank(rank), part)
        return part.value

    def rows(self, rank: int, batch_size: int) -> range:
        """Returns the rows of a batch that the rank reads. There may be none."""
        size, begin, end = _integer(batch_size, "batch_size"), c_int64(), c_int64()
        self._call(self._library.distoptTopologyRows, _rank(rank), size, begin, end)
        return range(begin.value, end.value)

    def global_seed(self, rank: int) -> int:
        """Returns a seed that is equal within an `mp` group, and differs between groups."""
        return self._seeds(rank)[0]

    def local_seed(self, rank: int) -> int:
        """Returns a seed that differs on every rank."""
        return self._seeds(rank)[1]

    def data_seed(self, rank: int) -> int:
        """Returns a seed that is equal exactly on the ranks of one `data_rank`."""
        return self._seeds(rank)[2]

    def _group_size(self, axes: Collection[str]) -> int:
        size = c_int64()
        self._call(self._library.distoptTopologyGroupSize, *_names(axes), size)
        return size.value

    def _placement(self, rank: int, ranks_per_node: int) -> tuple[int, int]:
        width, node, local = _integer(ranks_per_node, "ranks_per_node"), c_int64(), c_int64()
        self._call(self._library.distoptTopologyPlacement, _rank(rank), width, node, local)
        return node.value, local.value

    def _seeds(self, rank: int) -> list[int]:
        seeds = [c_uint32() for _ in range(3)]
        self._call(self._library.distoptTopologySeeds, _rank(rank), *seeds)
        return [seed.value for seed in seeds]

    def _call(self, function: Any, *arguments: object) -> None:
        native.check(self._library, function(self._handle, *arguments))


def _integer(value: int, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be an integer, not {value!r}") from None
    # ctypes would silently drop the high bits.
    if c_int64(number).value != number:
        raise Error(f"{what} is {number}, which is out of range")
    return number


def _rank(rank: int) -> int:
    return _integer(rank, "a rank")


def _names(axes: Collection[str]) -> tuple[Array[c_char_p], int]:
    for axis in axes:
        if not isinstance(axis, str):
            raise Error(f'an axis must be a name such as "dp", not {axis!r}')
    return (c_char_p * len(axes))(*map(native.encode, axes)), len(axes)
