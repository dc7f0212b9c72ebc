"""A table's rows as pyarrow decodes them, for one pass in order.

The usual way would fill the cache with blocks that are never read again, and make each row a dict.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastio._core import by_member
from fastio._formats import TABLE_FORMATS
from fastio._formats.tables.shard import TableShard
from fastio._views.concat import Concat
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.stored import Stored
from fastio._views.subset import Subset


def is_in_order(reader: Reader) -> bool:
    """Whether it reads only local tables, each from front to back."""
    if isinstance(reader, Stored):
        return reader.files.format in TABLE_FORMATS and not reader.files.is_remote
    if isinstance(reader, Subset):
        chosen = reader.chosen
        ascends = chosen.step > 0 if isinstance(chosen, range) else (np.diff(chosen) > 0).all()
        return bool(ascends) and is_in_order(reader.parent)
    return isinstance(reader, Concat) and all(map(is_in_order, reader.parents))


class StoredTables:
    def __init__(self, reader: Reader, most_nbytes: int) -> None:
        """Each worker decodes a block for itself, so those above `most_nbytes` use the cache."""
        self._reader, self._most_nbytes = reader, most_nbytes
        self._is_in_order = is_in_order(reader)
        self._last = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredTables, (self._reader, self._most_nbytes)

    def tables(self, run: range) -> Iterator[Any]:
        """One after another, they have the first of these records, and usually all.

        The rest must be read in the usual way, which also says what is wrong with them.
        """
        if self._is_in_order:
            try:
                yield from self._of(self._reader, np.arange(run.start, run.stop))
            except (ValueError, OSError):
                return

    def _of(self, reader: Reader, indices: Indices) -> Iterator[Any]:
        if isinstance(reader, Subset):
            yield from self._of(reader.parent, reader.in_parent(indices))
        elif isinstance(reader, Concat):
            for member, within, _ in reader.origins(indices):
                yield from self._of(member, within)
        elif isinstance(reader, Stored):
            for k, numbers, _ in by_member(reader.files.starts, indices):
                while len(numbers):
                    held, table = self._block(reader, k, int(numbers[0]))
                    own, numbers = np.split(numbers, [numbers.searchsorted(held.stop)])
                    is_run = own[-1] - own[0] == len(own) - 1
                    rows = own - held.start
                    yield table.slice(rows[0], len(rows)) if is_run else table.take(rows)

    def _block(self, reader: Stored, k: int, number: int) -> tuple[range, Any]:
        last = vars(self._last)
        if last.get("shard") != (reader, k) or number not in last["block"][0]:
            last.clear()
            shard = reader.files.shard(k)
            if not isinstance(shard, TableShard):
                raise ValueError("it is no table")
            block = shard.block_as_table(number, reader.selection, self._most_nbytes)
            last.update(shard=(reader, k), block=block)
        return last["block"]
