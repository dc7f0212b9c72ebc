"""Which share of each step is this process's."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from fastio._base.checks import checked_int
from fastio._loading.launchers import count_workers, find_launch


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


def process_group() -> Any:
    """torch's default group, or None. A program that has not imported torch has none."""
    distributed = sys.modules.get("torch.distributed")
    # It lacks this while it is being imported, and in a build without distributed training.
    is_initialized = getattr(distributed, "is_initialized", None)
    return distributed.group.WORLD if distributed and is_initialized and is_initialized() else None


def group_rank() -> tuple[int, int]:
    """This process's rank in that group, and its size."""
    if process_group() is None:
        return 0, 1
    distributed = sys.modules["torch.distributed"]
    return distributed.get_rank(), distributed.get_world_size()


def process_rank() -> int:
    """Which of a job's processes this is, whatever share it reads."""
    launch = find_launch() if process_group() is None else None
    return group_rank()[0] if launch is None else launch.rank


def check_not_launched() -> None:
    """For a pass that was not told its world size, and would read everything."""
    if process_group() is None and (launch := find_launch()):
        raise ValueError(
            f"this is one of several processes ({launch.witness}), but torch.distributed has no"
            " process group, so each would read every record; start the group before the first"
            " pass, or pass rank= and world_size=, or world_size=1 to read everything"
        )


def check_not_in_workers() -> None:
    """For a pass whose world size does not count a DataLoader's workers."""
    if (workers := count_workers()) > 1:
        raise ValueError(
            f"this Loader is in one of a DataLoader's {workers} workers, which would all read the"
            " same records; use the Loader by itself, or make one in each worker with a rank= and"
            " world_size= that count the workers, or with world_size=1 to read everything"
        )


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size as given, with gaps filled from torch.distributed."""
    group = group_rank()
    world_size = group[1] if world_size is None else checked_int("world_size", world_size, 1)
    if rank is None:
        if world_size not in (1, group[1]):
            raise ValueError(
                f"world_size={world_size} needs rank= too, since torch.distributed has no "
                "process group of that size"
            )
        rank = group[0] if world_size > 1 else 0
    rank = checked_int("rank", rank, 0)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is impossible with world_size={world_size}")
    return rank, world_size
