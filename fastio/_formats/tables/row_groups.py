"""What Parquet and Arrow each tell of a file, and decoding its row groups into strips."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, blocks_of, merged_groups
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._formats.tables.columns import Column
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
    is_by_row = False  # whether decoding one column costs about as much as decoding all
    is_plain = False  # whether every column lies in the file as plain arrays
    has_own_buffers = False  # whether what `decode` gives is no slice of something larger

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
