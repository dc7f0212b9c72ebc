"""DataSaver and DataLoader: records that are lists of arrays."""

from __future__ import annotations

import os
import random
import weakref
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

import fastio
from fastio._base.checks import checked_int
from fastio._base.failures import refused
from fastio._base.handles import Handle
from fastio._core import decode_object, encode_object, permute
from fastio._storage.remote.urls import shown
from fastio._views.reader import AHEAD_NBYTES, AHEAD_RECORDS
from fastio._views.stored import Stored
from fastio.compat._common import Path, shuffle_key
from fastio.compat._datasaver_writer import DatasaverWriter
from fastio.dataset import reader_of


class _LiveSaver(fastio.Saver):
    _live = True

    def publish(self) -> None:
        """Replaces the old file, without the syncs of a flush."""
        self._gate.call(lambda writer, _: writer.publish(), None)


class DataSaver:
    """Saves records that are lists of arrays.

        with DataSaver("pairs.dat", comment="run 7") as saver:
            saver.save([np.arange(3), np.array([1])])

    Args:
        save_path: The file. An old one stays until there is something readable to replace it.
        comment: Any value that a field can hold.
        format: "fio", whose records are readable as soon as `save` returns. "datasaver" is the
            layout of the classic reader, and is readable after `flush()`, `close()` or exit.
    """

    def __init__(self, save_path: Path, comment: Any = None, *, format: str = "fio") -> None:
        if format not in ("fio", "datasaver"):
            raise ValueError(f"format must be 'fio' or 'datasaver', not {format!r}")
        try:
            comment = decode_object(encode_object(comment))  # a copy, which the caller can't change
        except TypeError as error:
            raise TypeError(f"comment: {error}") from None
        self._path = os.fsdecode(save_path)
        self._writer: _LiveSaver | DatasaverWriter
        self._awaits_first = format == "fio"
        if format == "fio":
            self._writer = _LiveSaver(self._path, "w", metadata={"comment": comment})
        else:
            self._writer = DatasaverWriter(self._path, comment)
            weakref.finalize(self, self._writer.abandon).atexit = False

    def save(self, list_of_arrays: Iterable[np.ndarray]) -> None:
        """Add a record.

        Args:
            list_of_arrays: NumPy arrays or scalars.
        """
        arrays = list(list_of_arrays)
        for position, array in enumerate(arrays):
            if type(array) is np.ndarray:
                continue
            if not isinstance(array, np.ndarray | np.generic) or np.ma.isMaskedArray(array):
                kind = type(array).__name__
                raise TypeError(f"{self._path}: element {position} is a {kind}, not a plain array")
            arrays[position] = np.asarray(array)
        self._writer.save(arrays)
        if self._awaits_first:
            cast(_LiveSaver, self._writer).publish()
            self._awaits_first = False

    def flush(self) -> None:
        """Put all that is saved on disk."""
        self._writer.flush()

    def close(self) -> None:
        """Flush, and let go of the file."""
        self._writer.close()

    def __enter__(self) -> DataSaver:
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._writer.__exit__(*exc_info)


class DataLoader(Handle):
    """Hands out a DataSaver's records, round and round. Randomness follows `random.seed`.

        tokens, label = DataLoader("pairs.dat", shuffle=True).getItem()

    Args:
        path: A file in either of DataSaver's formats.
        shuffle: Give each pass a new order.
        load_into_memory: Read all the records at the start.
        max_items: Keep only the first so many records.
        random_seed: Start at a random position.
    """

    def __init__(
        self,
        path: Path,
        shuffle: bool = False,
        load_into_memory: bool = False,
        max_items: int | None = None,
        random_seed: bool = False,
    ) -> None:
        self._path = shown(os.fsdecode(path))
        self._dataset = fastio.open(path)
        found = cast(Stored, reader_of(self._dataset)).files.format
        if found not in ("fio", "datasaver"):
            raise refused(self._path, f"is {found}, which no DataSaver writes; use fastio.open")
        self._count = len(self._dataset)
        if max_items is not None:
            self._count = min(self._count, checked_int("max_items", max_items, 0))
        self._key = shuffle_key() if shuffle else None
        self._position = random.randrange(self._count) if random_seed and self._count else 0
        self._in_memory = load_into_memory
        self._records = self._load()
        self._ahead: dict[int, Any] = {}  # the next records of this pass, by position

    def _load(self) -> list[Any] | None:
        return self._dataset.read(range(self._count)) if self._in_memory else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_records": None, "_ahead": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._records = self._load()

    def __len__(self) -> int:
        return self._count

    def getComment(self) -> Any:
        """The comment that the DataSaver was given."""
        return self._dataset.metadata.get("comment")

    def getItem(self) -> list[np.ndarray]:
        """The next record, as arrays that are the caller's own."""
        if not self._count:
            raise IndexError(f"{self._path} has no records to hand out")
        if self._position == self._count:
            self._position, self._key = 0, None if self._key is None else shuffle_key()
        position = self._position
        self._position += 1
        if self._records is not None:
            index = position if self._key is None else self._indices(position, 1)[0]
            return [array.copy() for array in self._records[index]]
        record = self._ahead.pop(position, None)
        return self._read_from(position) if record is None else record

    def _indices(self, position: int, most: int) -> NDArray[np.int64]:
        stop = min(position + most, self._count)
        if self._key is None:
            return np.arange(position, stop)
        return permute(self._count, self._key, position, stop)

    def _read_from(self, position: int) -> list[np.ndarray]:
        reader, indices = reader_of(self._dataset), self._indices(position, AHEAD_RECORDS)
        try:
            records = list(reader.read_some(indices, AHEAD_NBYTES))
        except (ValueError, OSError):  # If a later record is at fault, it raises in its turn.
            records = reader.read(indices[:1])
        self._ahead = dict(enumerate(records[1:], position + 1))
        return records[0]
