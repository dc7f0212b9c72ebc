"""Turning a source's records into .fio frames in memory, which a saver has only to copy in."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import fastio
from fastio._base.failures import place
from fastio._base.layouts import Hidden, Layout, Name, missing_field
from fastio._base.records import Single, join_record, split_record
from fastio._codecs import zstd
from fastio._core import FrameWriter
from fastio._formats.fio.structs import MAX_COLUMNS
from fastio.cli._sizes import reading_pace
from fastio.cli._sources import files_of, holds_whole_lists, is_number_list
from fastio.dataset import reader_of

PIECE_BYTES = 256 << 10
_PIECE_RECORDS = 8192  # With one more read, still fewer than there are schema numbers.
_SEARCHED_RECORDS = 10_000
_COMPARED_ARRAYS = 32


class Piece(NamedTuple):
    """The frames of some records, end to end, and the schemas that their numbers stand for."""

    records: int
    frames: bytes
    layouts: Sequence[Layout]


class _Framer:
    def __init__(self, compress: Any) -> None:
        chunks: list[bytes] = []
        layouts: list[Layout] = []

        def register(layout: Layout) -> int:
            layouts.append(layout)
            return len(layouts) - 1

        def write(offset: int, data: Any) -> None:
            chunks.append(bytes(data))

        self._chunks, self._layouts = chunks, layouts
        self.writer = FrameWriter(write, register, compress, 0, 0, 0, [], [0] * (1 + MAX_COLUMNS))

    def piece(self) -> Piece:
        self.writer.drain()
        return Piece(self.writer.count, b"".join(self._chunks), self._layouts)


class Encoder:
    """`arrays` names the fields to store as arrays, each with its dtype or None."""

    def __init__(
        self, datasets: Sequence[fastio.Dataset], compress: bool, arrays: Mapping[str, Any]
    ) -> None:
        self._files = [files_of(dataset) for dataset in datasets]
        self._reader = reader_of(datasets[0] if len(datasets) == 1 else fastio.concat(datasets))
        self._hidden = [name for name in Hidden if self._reader.has(name)]
        self._whole_lists = any(map(holds_whole_lists, self._files))
        self._pace = reading_pace([files.format for files in self._files])
        self._compress = zstd.compressor() if compress else None
        self._arrays = arrays
        self._empties: dict[str, Any] = {}

    def __call__(self, start: int, stop: int) -> Generator[Piece, None, None]:
        while start < stop:
            framer = _Framer(self._compress)
            writer = framer.writer
            while start < stop and writer.position < PIECE_BYTES and writer.count < _PIECE_RECORDS:
                count, before = min(self._pace.step, stop - start), writer.position
                self._add(writer, start, count)
                # Compressed frames may stand for far more memory than they take.
                self._pace.took(count, (writer.position - before) * (8 if self._compress else 1))
                start += count
            yield framer.piece()

    def _add(self, writer: FrameWriter, start: int, count: int) -> None:
        indices = np.arange(start, start + count, dtype=np.int64)
        keys, properties = (
            self._reader.hidden(name, indices) if name in self._hidden else [None] * count
            for name in (Hidden.KEY, Hidden.PROPERTIES)
        )
        for k, record in enumerate(self._reader.read(indices)):
            try:
                record = self._whole(record)
                if self._arrays:
                    record = _with_arrays(record, self._arrays, self._empty)
                try:
                    writer.append(record, keys[k], properties[k])
                except TypeError:
                    writer.append(_storable(record), keys[k], properties[k])
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"{self._where(start + k)}: {error}") from None

    def _whole(self, record: Any) -> Any:
        return Single(record) if self._whole_lists and is_number_list(record) else record

    def _empty(self, name: str) -> Any:
        """The array for `[]`, which shows neither dtype nor rank, to batch with the others.

        It goes by the start of the data, so that every job and every restart finds the same.
        """
        if name not in self._empties:
            found: list[tuple[tuple[int, ...], np.dtype[Any]]] = []
            for index in range(min(self._reader.count, _SEARCHED_RECORDS)):
                with contextlib.suppress(ValueError, KeyError):  # That is raised in its turn.
                    _, fields, names = _split(self._whole(self._reader.read(np.array([index]))[0]))
                    array = _as_array(fields[names[name]], self._arrays[name])
                    if array.size:
                        found.append((array.shape[1:], array.dtype))
                if len(found) == _COMPARED_ARRAYS:
                    break
            columns = zip(*(shape for shape, _ in found), strict=False)
            inner = [sizes[0] if len(set(sizes)) == 1 else 0 for sizes in columns]
            self._empties[name] = np.empty(
                (0, *inner), found[0][1] if found else self._arrays[name]
            )
        return self._empties[name]

    def _where(self, index: int) -> str:
        for files in self._files:
            for path, count in zip(files.paths, files.counts, strict=True):
                if index < count:
                    return place(path, index)
                index -= count
        raise IndexError(index)


def _split(record: Any) -> tuple[str, dict[Name, Any], dict[str, Name]]:
    """The form, the fields, and their names by how a command line spells them."""
    form, found = split_record(record)
    fields = dict(found)
    if type(record) is Single:
        fields[0] = record.value
    return form, fields, {str(name): name for name in found}


def _with_arrays(record: Any, arrays: Mapping[str, Any], empty: Callable[[str], Any]) -> Any:
    form, fields, names = _split(record)
    for text, dtype in arrays.items():
        if text not in names:
            raise missing_field(text, fields)
        value = fields[names[text]]
        try:
            is_bare = type(value) is list and not value
            fields[names[text]] = empty(text) if is_bare else _as_array(value, dtype)
        except ValueError as error:
            raise ValueError(f"field {text!r} {error}") from None
    return join_record(form, fields)


def _as_array(value: Any, dtype: np.dtype[Any] | None) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("has rows of different lengths, so it is no array") from None
    if array.dtype.kind not in "biuf":
        raise ValueError("holds more than numbers, so it is no array")
    if dtype is None:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    kept = np.isfinite(cast) == np.isfinite(array) if dtype.kind == "f" else cast == array
    if not kept.all():
        raise ValueError(f"holds a value that {dtype} can't hold")
    return cast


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
