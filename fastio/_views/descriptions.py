"""What is known of all the shards of a dataset without opening them, with no object for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastio._base.blocks import Int64s
from fastio._formats.base import Description, Traits


class Descriptions(NamedTuple):
    """The members of `Description`, a column each."""

    paths: list[str]
    versions: list[str]
    counts: Int64s
    nbytes: Int64s
    grains: Int64s
    held: Int64s
    kinds: Int64s  # each one's place in `traits`
    traits: list[Traits]

    @classmethod
    def of(cls, rows: Sequence[Description]) -> Descriptions:
        kinds: dict[Traits, int] = {}
        numbers = [
            (r.count, r.nbytes, r.grain, r.held, kinds.setdefault(r.traits, len(kinds)))
            for r in rows
        ]
        counts, nbytes, grains, held, places = np.array(numbers, np.int64).reshape(-1, 5).T.copy()
        paths, versions = [row.path for row in rows], [row.version for row in rows]
        return cls(paths, versions, counts, nbytes, grains, held, places, list(kinds))

    def traits_of(self, k: int) -> Traits:
        return self.traits[self.kinds[k]]

    def traits_with_records(self) -> list[Traits]:
        """In the order of their first shards. Where no shard has records, those of all."""
        kinds, firsts = np.unique(self.kinds[self.counts > 0], return_index=True)
        return [self.traits[kind] for kind in kinds[firsts.argsort()].tolist()] or self.traits
