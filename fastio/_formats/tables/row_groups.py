"""What Parquet and Arrow each tell of a file, and decoding its row groups into strips."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, blocks_of, merged_groups
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._formats.tables import messages
from fastio._formats.tables.columns import Column
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.promotion import Labels, converted
from fastio._storage.cache.pieces import Strip
from fastio.errors import FormatError

_MOST_INDEX_NBYTES = 2**20


class RowGroups(ABC):
    """A file's row groups, or Arrow's record batches, less those with no rows.

    A large one may count as several, its slices.
    """

    file: File
    schema: Any
    counts: Numbers
    nbytes: Numbers  # about how many each decodes to
    shares: dict[str, int]  # of the bytes, by column, where that is known
    is_plain = False  # whether every column lies in the file as plain arrays

    @abstractmethod
    def decode(self, groups: range, names: list[str]) -> Iterable[Any]:
        """These columns of these row groups, as pyarrow's record batches."""

    @abstractmethod
    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        """The starts and stops of the bytes that `decode` reads."""

    def passed(self, group: int, names: list[str]) -> range:
        """The slices before this one that decoding it would now have to go through."""
        return range(0)

    def blocks(self) -> Blocks:
        """Saved states depend on them, so they take no notice of slices."""
        return blocks_of_groups(self.counts, self.nbytes)

    def locate(self, columns: Iterable[Column]) -> dict[str, Numbers]:
        """The nodes of those that the core can read in place, by row group. It is called once."""
        return {}


def blocks_of_groups(counts: Numbers, nbytes: Numbers) -> Blocks:
    firsts = merged_groups(counts.tolist(), nbytes.tolist())
    return blocks_of(*(np.diff(np.append(0, sizes.cumsum())[firsts]) for sizes in (counts, nbytes)))


def require_one_file(file: File, magic: bytes, data_stop: int, footer_start: int) -> None:
    """Of files that were joined, as by `cat`, the last footer would lead into the first file.

    The gap between its data and itself is then the files before it, and its indexes.
    """
    gap = footer_start - data_stop
    if data_stop and gap >= data_stop:
        start = max(gap - _MOST_INDEX_NBYTES, data_stop)
        if 2 * magic in file.read(start, gap + len(magic) - start):
            raise FormatError(
                "it is several files joined end to end, of which only one could be read; open"
                " the files that it was made of"
            )


class Decoder:
    """Makes the pieces of some columns. `columns` has each as it is stored, and as it is read.

    Those in `constants` are not in the file: they are Hive's values.
    """

    def __init__(
        self,
        groups: RowGroups,
        columns: list[tuple[Column, Column]],
        constants: dict[str, Any],
        labels: Labels,
    ) -> None:
        self._groups, self._columns = groups, columns
        self._constants, self._labels = constants, labels
        self._names = [column.name for _, column in columns if column.name not in constants]

    def places(self, groups: range) -> list[tuple[int, int]]:
        return self._groups.places(groups, self._names) if self._names else []

    def passed(self, group: int) -> range:
        return self._groups.passed(group, self._names) if self._names else range(0)

    def strips(self, groups: range) -> Iterator[Strip]:
        names, nbytes = [column.name for _, column in self._columns], 0
        batches: Iterable[Any] = map(range, self._groups.counts[groups].tolist())
        for batch in self._groups.decode(groups, self._names) if self._names else batches:
            with decoding("its block of rows"):
                arrays = [self._array(batch, *pair) for pair in self._columns]
                _require_room(nbytes := nbytes + sum(a.get_total_buffer_size() for a in arrays))
                message = pyarrow().record_batch(arrays, names=names).serialize()
            yield Strip(len(batch), message, self._nodes_in(message, len(batch)))

    def _array(self, batch: Any, stored: Column, column: Column) -> Any:
        name = column.name
        if name in self._constants:
            _require_room(len(batch) * (4 + len(str(self._constants[name]))))
            array = pyarrow().repeat(self._constants[name], len(batch))
        else:
            array = stored.plain(batch.column(name))
        if stored is column and not any(path[0] == name for path in self._labels):
            return array
        return converted(array, column.plain_type, (name,), self._labels)

    def _nodes_in(self, message: Any, count: int) -> Numbers:
        body = 8 + int.from_bytes(message[4:8].to_pybytes(), "little")
        batch = messages.batch_of(messages.Flat(message[8:body].to_pybytes()).table(2))
        arrays, buffers = (np.frombuffer(raw, np.int64).reshape(1, -1, 2) for raw in batch[1:3])
        trees, bodies = [column.tree for _, column in self._columns], [[body, message.size - body]]
        return messages.nodes_of(trees, np.array([count]), arrays, buffers, np.array(bodies))[0][0]


def _require_room(nbytes: int) -> None:
    if nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("its block of rows, once decoded,"))
