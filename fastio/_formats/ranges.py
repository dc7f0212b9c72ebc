"""Ranges of a file's bytes, which the core fetches many at a time, and shards made of them."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastio._base.failures import failure, placed
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Name, layout_of
from fastio._core import Catalog, File, Table, catalog_of
from fastio._formats.base import Fields, Numbers, Shard
from fastio._storage.source import Source
from fastio.errors import FastioError

if TYPE_CHECKING:  # `import fastio` needs this module, but not the decoders.
    from fastio._codecs.values import Decoder

_AT_ONCE_NBYTES = 2**19


class ByteRanges:
    """`segment` makes a native shard whose records are those bytes."""

    def __init__(
        self,
        file: File,
        offsets: ArrayLike,
        sizes: ArrayLike,
        checksums: ArrayLike | None = None,
        verify: bool = True,
    ) -> None:
        layout = layout_of("single", [(0, "bytes", None, 1)])
        self.file, self.sizes = file, np.asarray(sizes, np.int64)
        self.segment = Table(file, [layout], offsets, self.sizes, checksums=checksums)
        self.catalog = catalog_of(self.segment, verify)

    def read(self, numbers: Numbers) -> list[bytes]:
        return self.catalog.read(numbers)


class _RangesShard(Shard):
    ranges: ByteRanges
    # About how many bytes of objects a stored byte makes. None keeps iteration from reading ahead,
    # since a user's codec must run only for the records that are taken.
    growth: int | None = 1

    def data_file(self) -> File:
        return self.ranges.file

    def raise_in(self, number: int, error: Exception) -> NoReturn:
        """Raises a decoder's error again, as one in this record."""
        if isinstance(error, FastioError):
            raise placed(error, self.ranges.file.name, number) from error
        if hasattr(error, "add_note"):  # It is from the user's own codec, so it keeps its type.
            error.add_note(f"while decoding {self.path}, record {number}")
        raise error


class EncodedShard(_RangesShard):
    """Record i is what `decode` makes of range i."""

    def __init__(self, source: Source, ranges: ByteRanges, decode: Decoder) -> None:
        super().__init__(source, len(ranges.sizes))
        self.ranges, self.decode = ranges, decode
        # A few are read at a time. Those are decoded while they are in the processor's cache, and
        # the next take their memory, where all at once would need new pages.
        total = max(int(ranges.sizes.sum()), 0)  # Those of an unsound index may overflow.
        self._at_once = _AT_ONCE_NBYTES * self.count // (total + 1) + 1

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        return self.read_with(self.decode, numbers)

    def read_with(self, decode: Decoder, numbers: Numbers) -> list[Any]:
        records: list[Any] = []
        while (done := len(records)) < len(numbers):
            for data in self.ranges.read(numbers[done : done + self._at_once]):
                try:
                    records.append(decode(data))
                except Exception as error:
                    self.raise_in(int(numbers[len(records)]), error)
        return records

    def sizes(self, numbers: Numbers) -> Numbers | None:
        return None if self.growth is None else self.ranges.sizes[numbers] * self.growth

    def expect(self, numbers: Numbers) -> tuple[Catalog, Numbers]:
        return self.ranges.catalog, numbers


class GroupedShard(_RangesShard):
    """Record i is a dict of the ranges from `bounds[i]` to `bounds[i + 1]`.

    `decoders` has each field's name, and None where it stays bytes. Range k is the field with the
    number `fields[k]` there.
    """

    def __init__(
        self,
        source: Source,
        ranges: ByteRanges,
        bounds: Numbers,
        fields: Numbers,
        decoders: dict[str, Decoder | None],
    ) -> None:
        super().__init__(source, len(bounds) - 1)
        self.ranges, self._bounds, self._fields = ranges, bounds, fields.astype(np.int32)
        self._names, self._decoders = tuple(decoders), list(decoders.values())
        self._sizes = np.diff(np.append(0, ranges.sizes.cumsum())[bounds])

    def _ranges_of(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        """The ranges of these records, and the place in `numbers` of each one's record."""
        firsts = self._bounds[numbers]
        counts = self._bounds[numbers + 1] - firsts
        rows = np.arange(len(numbers)).repeat(counts)
        return np.arange(len(rows)) + (firsts - counts.cumsum() + counts)[rows], rows

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        names, decoders = self._names, self._decoders
        wanted, rows = self._ranges_of(numbers)
        if fields is not None:
            fields, is_chosen = _chosen_among(names, fields)
            kept = is_chosen[self._fields[wanted]]
            wanted, rows = wanted[kept], rows[kept]
        try:
            values = self.ranges.read(wanted)
        except FastioError as error:
            if error.index is None:
                raise
            number = int(self._bounds.searchsorted(error.index, "right")) - 1
            raise failure(type(error), self.path, error.cause, number) from None
        records: list[dict[str, Any]] = [{} for _ in range(len(numbers))]
        for row, f, value in zip(rows.tolist(), self._fields[wanted].tolist(), values, strict=True):
            decode = decoders[f]
            try:
                records[row][names[f]] = value if decode is None else decode(value)
            except Exception as error:
                self.raise_in(int(numbers[row]), error)
        if fields is not None and len(wanted) < len(numbers) * len(fields):
            # A record lacks a chosen field. The error for that lists the fields that it has.
            wanted, rows = self._ranges_of(numbers)
            for row, f in zip(rows.tolist(), self._fields[wanted].tolist(), strict=True):
                records[row].setdefault(names[f], None)
        return records

    def sizes(self, numbers: Numbers) -> Numbers | None:
        return None if self.growth is None else self._sizes[numbers]

    def expect(self, numbers: Numbers) -> tuple[Catalog, Numbers]:
        return self.ranges.catalog, self._ranges_of(numbers)[0]

    def field_names(self) -> list[str]:
        return list(self._names)


@functools.lru_cache(maxsize=64)
def _chosen_among(names: tuple[str, ...], fields: Any) -> tuple[Any, np.ndarray]:
    """The stored fields that these lie in, and for each of `names` whether it is one of them."""
    stored = top_fields(fields, names)
    return stored, np.array([name in stored for name in names], bool)


class TokensShard(Shard):
    """Record i is {"tokens": the `lengths[i]` items from `offsets[i]` on}."""

    def __init__(
        self, source: Source, file: File, dtype: np.dtype[Any], offsets: Numbers, lengths: Numbers
    ) -> None:
        super().__init__(source, len(lengths))
        self.watch(file)
        self._lengths, layout = lengths, layout_of("dict", [("tokens", "array", dtype, 1)])
        self.segment = Table(file, [layout], offsets, lengths)

    def lengths(self, name: Name) -> Numbers:
        return self._lengths
