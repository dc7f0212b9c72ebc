"""Which share of each step is this process's."""

from __future__ import annotations

import sys
from typing import NamedTuple

from fastio._base.checks import whole


class Ranks(NamedTuple):
    """How a step is dealt out."""

    rank: int
    world_size: int
    even: bool
    drop_last: bool

    def steps(self, items: int, width: int) -> int:
        """This rank's batches, when `items` are dealt `width` to a rank in a step."""
        full, rest = divmod(items, width * self.world_size)
        return full + self.takes_part(rest)

    def takes_part(self, rest: int) -> bool:
        """Whether this rank has a batch in a short step of `rest` items."""
        return rest > 0 and not self.drop_last and (self.even or self.rank < rest)

    def share(self, rest: int) -> tuple[int, int]:
        """This rank's range of a short step. One that would have nothing repeats an item."""
        each, extra = divmod(rest, self.world_size)
        if self.rank >= rest:
            return self.rank % rest, self.rank % rest + 1
        start = self.rank * each + min(self.rank, extra)
        return start, start + each + (self.rank < extra)


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size as given, with gaps filled from torch.distributed."""
    # A program that has not imported torch has no process group.
    distributed = sys.modules.get("torch.distributed")
    group = 0, 1
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        group = distributed.get_rank(), distributed.get_world_size()
    world_size = group[1] if world_size is None else whole("world_size", world_size, 1)
    if rank is None:
        if world_size not in (1, group[1]):
            raise ValueError(
                f"world_size={world_size} needs rank= too, since torch.distributed has no "
                "process group of that size"
            )
        rank = group[0] if world_size > 1 else 0
    rank = whole("rank", rank, 0)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is impossible with world_size={world_size}")
    return rank, world_size
