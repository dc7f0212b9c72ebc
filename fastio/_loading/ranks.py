"""Which share of each step is a rank's."""

from __future__ import annotations

from typing import NamedTuple


class Ranks(NamedTuple):
    """How each step is dealt out."""

    rank: int
    world_size: int
    step: int  # the positions that all ranks take at a time
    even: bool
    drop_last: bool

    def count_steps(self, size: int) -> int:
        """Those in which this rank has a batch, in an epoch of `size` positions."""
        full, rest = divmod(size, self.step)
        return full + self.takes_part(rest)

    def takes_part(self, rest: int) -> bool:
        """Whether this rank has a batch in a short step of `rest` positions."""
        return rest > 0 and not self.drop_last and (self.even or self.rank < rest)

    @property
    def least_step(self) -> int:
        """With fewer positions left, the epoch is over."""
        return self.step if self.drop_last else 1

    def share(self, size: int) -> slice:
        """This rank's part of a step. One that would have nothing repeats a position."""
        if self.rank >= size:
            return slice(self.rank % size, self.rank % size + 1)
        each, extra = divmod(size, self.world_size)
        start = self.rank * each + min(self.rank, extra)
        return slice(start, start + each + (self.rank < extra))


class Share(NamedTuple):
    """How a sampler that shards by itself cuts out its rank's records."""

    name: str
    rank: int | None
    world_size: int
    seed: int | None  # where it is known that all ranks need the same
