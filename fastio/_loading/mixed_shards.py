"""The order of `MixSampler(shuffle="shards")`. Saved states depend on it, so it never changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._loading.by_shards import ByShards, checked_lanes, saved_lanes
from fastio._loading.mixing import check_parts, readers_of, shares_of
from fastio._loading.orders import Order
from fastio._views.reader import digest

_LEAST_RECORDS, _LEAST_NBYTES = 256, 2**20  # of a lane, unless it has a shard to itself


class Counts(list[int]):
    """What each part has given. Which records those are depends on the lanes, so it has them."""

    lanes: list[int]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # A checkpoint must not hold a private class.


class MixedShards(ByShards):
    """Draws from parts end to end, each with lanes by its weight. An epoch goes on from the last.

    `lanes` is their total, or each part's. `inherited` is those of the sampler that gave `start`.
    """

    def __init__(
        self,
        parts: Sequence[Sized],
        weights: NDArray[np.float64],
        size: int,
        start: list[int],
        lanes: int | Iterable[int] | None,
        inherited: list[int] | None,
    ) -> None:
        self.parts, sizes = parts, list(map(len, parts))
        self._set_parts(readers_of(parts), shares_of(weights), start)
        self._inherited = [0] * len(parts)
        if isinstance(lanes, Iterable):
            self._given = list(map(checked_lanes, lanes))
            if len(self._given) != len(parts):
                raise ValueError(f"there are {len(parts):,} parts but {len(self._given):,} lanes")
        else:
            begun = [k for k, count in enumerate(sizes) if count and start[k] % count]
            if begun and inherited is None:
                raise ValueError(
                    f"part {begun[0]} is to go on from its count in start=, but which records it"
                    " has given depends on the lanes that it had; pass lanes=state['lanes'], from"
                    " the state_dict() of the sampler or loader that drew them"
                )
            for k in begun:
                self._inherited[k] = (inherited or ())[k]
            totals = None if lanes is None else [checked_lanes(lanes)] * len(parts)
            self._given = totals and self._by_weight(totals)
        identity = {"order": "mix", "records": sum(sizes), "parts": sizes, "shuffle": "shards"}
        identity.update(
            start=start, layout=self._layout(), weights=digest(*self._shares), size=size
        )
        Order.__init__(self, size, identity)

    def _default_lanes(self, world_size: int) -> list[int]:
        return self._by_weight([part.lanes_per_rank() * world_size for part in self.stretches])

    def _by_weight(self, totals: list[int]) -> list[int]:
        lanes, whole = [], sum(self._shares)
        for part, share, total in zip(self.stretches, self._shares, totals, strict=True):
            # A small part goes through many laps, and each shuffles every lane anew.
            most = max(part.count // _LEAST_RECORDS, part.nbytes // _LEAST_NBYTES, len(part.shard))
            lanes.append(max(min((2 * share * total + whole) // (2 * whole), most, part.count), 1))
        return [kept or own for kept, own in zip(self._inherited, lanes, strict=True)]

    def for_loader(self, dataset: Sized, batch_size: int) -> Order:
        check_parts(self.parts, dataset)
        return self

    def counts(self, seed: int, draws: int) -> list[int]:
        counts = Counts(self.given_by(part, draws) for part in range(len(self.parts)))
        counts.lanes = self.lanes_on(None)
        return counts

    def choices(self, world_size: int | None) -> dict[str, Any]:
        return {"lanes": list(self.lanes_on(world_size))}

    def restore(self, state: Mapping[str, Any], strict: bool) -> None:
        found = state.get("lanes")
        if not isinstance(found, list) or len(found) != len(self.parts):
            if strict:
                raise ValueError(f"this is not a state from state_dict(): its 'lanes' is {found!r}")
            return
        saved = list(map(saved_lanes, found))
        if self._given not in (None, saved) and strict:
            raise ValueError(
                f"the state was saved with lanes={saved}, and here they are {self._given}, so"
                " records would be repeated and skipped; leave lanes= out"
            )
        self._kept = self._given or saved
