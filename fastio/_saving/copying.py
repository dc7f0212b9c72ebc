"""Encoding a dataset's records so that they read back equal, with their keys and properties."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any, cast

import numpy as np

from fastio._base.layouts import Hidden, Name
from fastio._base.records import Single, split_record
from fastio._formats.fio.frames import FrameBuffer
from fastio._saving.chunks import CHUNK_NBYTES, Chunk, RecordsError, record_name
from fastio._views.concat import Concat
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.shard_set import ShardSet


def entries_of(
    reader: Reader, indices: Indices, wanted: Iterable[Hidden] = Hidden
) -> Iterator[Iterator[tuple[Any, Any, Any]]]:
    """Each record, with its key and its properties or None, a few at a time.

    Keys are read just after their records, which are then in the CPU's cache, or fetched.
    """
    if isinstance(reader, Concat):  # Only its members know the sizes of their records.
        for member, within, _ in reader.origins(indices):
            yield from entries_of(member, within, wanted)
        return
    present = [name for name in wanted if reader.has(name)]
    for records in reader.read_ahead(indices):
        some, indices = indices[: len(records)], indices[len(records) :]
        hidden = (reader.hidden(name, some) if name in present else repeat(None) for name in Hidden)
        yield zip(records, *hidden, strict=False)


def is_number_list(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int, float, bool}


class Copier:
    """An `Encode` that saves each record as it is, or as a subclass's `change` returns it."""

    change: Callable[[Any], Any] | None = None

    def __init__(self, reader: Reader, compress: bool = False) -> None:
        self.reader, self._compress = reader, compress
        self._lists_are_values = any(_lists_are_values(files) for files, _ in reader.shard_sets())

    def split(self, record: Any) -> tuple[str, Mapping[Name, Any]]:
        """The form and the fields that a record has in the copy."""
        is_value = self._lists_are_values and is_number_list(record)
        return ("single", {0: record}) if is_value else split_record(record)

    def __call__(self, run: range) -> Iterator[Chunk]:
        buffer, change = FrameBuffer(self._compress), self.change
        frames, taken, full_at = buffer.frames, 0, CHUNK_NBYTES
        entries = chain.from_iterable(entries_of(self.reader, np.arange(run.start, run.stop)))
        for record, key, properties in entries:
            try:
                if change is not None:
                    record = change(record)
                if self._lists_are_values and is_number_list(record):
                    record = Single(record)
                try:
                    frames.append(record, key, properties)
                except TypeError:
                    frames.append(_storable(record), key, properties)
            except (TypeError, ValueError, OverflowError) as error:
                where = record_name(self.reader, run[frames.count])
                raise RecordsError(f"{where}: {error}") from None
            if frames.position >= full_at:
                yield Chunk(buffer.take(), frames.count - taken)
                taken, full_at = frames.count, frames.position + CHUNK_NBYTES
        if taken < len(run):
            yield Chunk(buffer.take(), len(run) - taken)


def _lists_are_values(files: ShardSet) -> bool:
    """Whether a record that is a list of numbers is one value, rather than that many fields.

    The record can't tell: [3, 1] is two tokens in JSON, and two components in a pickle.
    """
    if files.options.fields is not None:
        return False
    if files.format != "fio":
        return files.format in ("json", "jsonl", "gzjson")
    each = [one.layouts for one in files.descriptions.traits_with_records()]
    if None in each and any(files.counts):  # There are too many to be described.
        each = [cast(Any, shard.segment).layouts for shard in files]
    return any(
        layout.form == "single" and layout.fields[0].kind in ("list", "mixed-list")
        for layouts in each
        for layout in layouts or ()
    )


def _storable(record: Any) -> Any:
    """The nearest thing to a record that a saver has refused."""
    record = _without_objects(record)
    if isinstance(record, dict) and not all(isinstance(name, str) for name in record):
        return Single(record)
    return record


def _without_objects(value: Any) -> Any:
    """With lists for arrays of Python objects, such as HDF5's rows of strings."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
        return _without_objects(value.tolist())
    if isinstance(value, dict):
        return {name: _without_objects(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_without_objects, value))
    return bytes(value) if isinstance(value, bytearray) else value
