"""MMAPDataset: the gzjson format as a torch Dataset, with the insides that subclasses use."""

from __future__ import annotations

import functools
import operator
import os
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastio._base.failures import placed
from fastio._base.handles import Handle
from fastio._base.sequences import LazySequence
from fastio._codecs.json_values import decompress
from fastio._core import as_indices
from fastio._formats import gzjson
from fastio._formats.base import Options
from fastio._formats.gzjson.index import Index
from fastio._storage.local import source_of
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio._views.unread import Records
from fastio.compat._common import Path
from fastio.compat._torch_dataset import TorchDataset
from fastio.errors import FastioError


def _shard(files: ShardSet) -> Any:
    return files.shard(0)


class _Column(UserList[Any]):
    """A list that is read from the index, and becomes a real one only when it has to."""

    def __init__(self, files: ShardSet) -> None:
        self._files = files

    def _row(self, index: Index, number: int) -> Any:
        raise NotImplementedError

    def _view(self) -> Sequence[Any]:
        row = functools.partial(self._row, _shard(self._files).index)
        return LazySequence(len(self), lambda numbers: list(map(row, numbers.tolist())))

    def __getattr__(self, name: str) -> list[Any]:
        if name != "data":
            raise AttributeError(name)
        self.data = list(self._view())
        return self.data

    # UserList makes its sums and copies by calling this.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return (type(self), self._arguments()) if self.unread else (list, (self.data,))

    def _arguments(self) -> tuple[Any, ...]:
        return (self._files,)

    def __copy__(self) -> list[Any]:  # type: ignore[override]
        return list(self)

    copy = __copy__  # type: ignore[assignment]

    @property
    def unread(self) -> bool:
        return "data" not in vars(self)

    def __len__(self) -> int:
        return self._files.counts[0] if self.unread else len(self.data)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and 0 <= index < self._files.counts[0] and "data" not in vars(self):
            return self._row(self._files.shard(0).index, index)  # type: ignore[attr-defined]
        return (self._view() if self.unread else self.data)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._view() if self.unread else self.data)


class _Indexes(_Column):
    def _row(self, index: Index, number: int) -> tuple[str, int, int]:
        return index.id_of(number), index.starts.item(number), index.ends.item(number)


class _Row(list[Any]):
    """A record's properties, made anew for each look. The column keeps one that is changed."""

    __slots__ = ("changed", "number")
    changed: dict[int, Any] | None
    number: int

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)


def _keeping(name: str) -> Callable[..., Any]:
    def change(row: _Row, *args: Any, **kwargs: Any) -> Any:
        if row.changed is not None:
            row.changed[row.number], row.changed = row, None
        return getattr(list, name)(row, *args, **kwargs)

    return change


for _name in (
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
):
    setattr(_Row, _name, _keeping(_name))


class _Properties(_Column):
    def __init__(self, files: ShardSet, changed: dict[int, Any] | None = None) -> None:
        super().__init__(files)
        self._changed = changed or {}

    def _arguments(self) -> tuple[Any, ...]:
        return self._files, self._changed

    def _row(self, index: Index, number: int) -> Any:
        made = _Row(index.properties_of(number))
        made.changed, made.number = self._changed, number
        return self._changed.get(number, made)


class _Bytes:
    """The data file, sliced as an mmap is. If the file shrinks, this raises instead of crashing."""

    def __init__(self, files: ShardSet) -> None:
        self._files = files

    def __len__(self) -> int:
        return _shard(self._files).file.size

    def __getitem__(self, index: Any) -> Any:
        file = _shard(self._files).file
        chosen = range(file.size)[index]
        if type(chosen) is range and chosen.step == 1:
            return file.read(chosen.start, len(chosen))
        if isinstance(chosen, int):
            return file.read(chosen, 1)[0]
        if not chosen:
            return b""
        low, high = sorted((chosen[0], chosen[-1]))
        return file.read(low, high + 1 - low)[:: chosen.step]


class MMAPDataset(Handle, TorchDataset):
    """The values that `create_mmap` saved.

    A subclass may read `_indexes[i]` (id, start, end) and `_properties[i]`, assign filtered lists
    to both, and call `decompress(self._mmap[start:end])`.

    Args:
        mmap_dir: The folder with `data.bin` and `index.txt`.
        specify_data: Another path for the data.
        specify_index: Another path for the index.
    """

    def __init__(
        self, mmap_dir: Path, specify_data: Path | None = None, specify_index: Path | None = None
    ) -> None:
        data = source_of(specify_data or os.path.join(mmap_dir, gzjson.DATA_NAME)).path
        index = source_of(specify_index or os.path.join(mmap_dir, gzjson.INDEX_NAME)).path
        options = Options(extra={"data": data, "index": index})
        shard = gzjson.FORMAT.open(source_of(data), options)
        self.__files = ShardSet.of("gzjson", options, [shard])
        self._indexes: Any = _Indexes(self.__files)
        self._properties: Any = _Properties(self.__files)
        self._mmap: Any = _Bytes(self.__files)

    def __len__(self) -> int:
        return len(self._indexes)

    def __as_opened(self) -> bool:
        indexes = self._indexes
        return type(indexes) is _Indexes and indexes.unread and indexes._files is self.__files

    def __getitem__(self, idx: int) -> Any:
        idx = operator.index(idx)
        files, as_opened = self.__files, self.__as_opened()
        if not 0 <= idx < (files.counts[0] if as_opened else len(self._indexes)):
            raise IndexError(f"index {idx} is out of range for {len(self._indexes):,} records")
        shard: Any = files.shard(0)
        if as_opened:
            start, end = shard.index.starts.item(idx), shard.index.ends.item(idx)
        else:
            start, end = self._indexes[idx][1:3]
        try:
            if as_opened and type(self._mmap) is _Bytes and self._mmap._files is files:
                return decompress(shard.file.read(start, end - start))
            return decompress(self._mmap[start:end])
        except FastioError as error:
            raise placed(error, shard.path, idx) from error

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self.__as_opened() and min(indices, default=0) >= 0:
            return Records(Stored(self.__files), as_indices(indices, len(self._indexes)))
        return [MMAPDataset.__getitem__(self, index) for index in indices]
