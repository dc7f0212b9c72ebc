"""A file whose records are a row of each dataset."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import unsupported
from fastio._base.layouts import Name
from fastio._base.limits import BATCH_BYTES, UNPACKED_BYTES
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.columns import Column, contiguous_rows, segment_of
from fastio._formats.hdf5 import contents
from fastio._formats.hdf5.chunks import ChunkedColumn
from fastio._formats.hdf5.conventions import other_convention, sign_of_samples
from fastio._formats.hdf5.placement import Contiguous, is_native, locate
from fastio._formats.hdf5.through_h5py import LibraryColumn, handle_for
from fastio._formats.samples import ArraysShard
from fastio._storage.source import Source
from fastio.errors import FormatError


class RowsShard(ArraysShard):
    def __init__(self, source: Source, stored: File, file: Any, options: Options) -> None:
        found = contents.all_datasets(file) if options.fields is None else {}
        datasets = (
            contents.named_datasets(file, options.fields)
            if options.fields
            else contents.with_rows(found)
        )
        try:
            count = contents.row_count(datasets)
        except FormatError as error:
            raise FormatError(next(iter(other_convention(file, found)), error.cause)) from None
        super().__init__(source, count, stored.identity)
        self.watch(stored)
        self._stored = stored
        self.kinds, self.single_values = {}, {}
        if found and options.extra.get("record") is None:
            self._look_for_samples(file, found)
        self._columns: dict[Any, Callable[[NDArray[np.int64]], list[Any]]] = {}
        self._row_nbytes = {}  # in memory, where the size of the file does not bound that
        self.shapes = {}
        handle = None
        located: dict[str, Column] = {}
        for name, dataset in datasets.items():
            where = locate(file, dataset, stored)
            self.shapes[name] = (*dataset.shape, *dataset.dtype.shape)[1:]
            self.kinds[name] = dataset.dtype.base.kind
            if isinstance(where, Contiguous):
                located[name] = Column(where.dtype, where.shape[1:], [where.offset])
                self._columns[name] = functools.partial(contiguous_rows, stored, located[name])
                continue
            reader: ChunkedColumn | LibraryColumn
            if where is None:
                handle = handle or handle_for(source, self.sample)
                reader = LibraryColumn(source, stored, handle, name, dataset)
            else:
                reader = ChunkedColumn(stored, name, where, options.verify).keep_last_band()
                if (column := reader.located()) is not None:
                    located[name] = column
            self._columns[name], self._row_nbytes[name] = reader.rows, reader.row_nbytes
        if len(located) == len(datasets) and all(
            is_native(c.dtype, len(c.shape)) for c in located.values()
        ):
            self.segment = segment_of(stored, "dict", self.count, located)
            self.gil_free = not any(column.decompress for column in located.values())

    def _look_for_samples(self, file: Any, found: dict[str, Any]) -> None:
        for name, dataset in itertools.islice(found.items(), 64):
            if dataset.shape == ():
                with contextlib.suppress(OSError, TypeError, ValueError):  # It is in no record.
                    if dataset.dtype.kind in "biuf":
                        self.single_values[name] = dataset[()].item()
        if causes := other_convention(file, found):
            self.doubts.append(f"{self.path}: {causes[0]}; record='row' reads it as it is")
        elif sign := sign_of_samples(found):
            self.doubts.append(
                f"{self.path} is cut into rows, but {sign};"
                " choose with record='group' or record='row'"
            )

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        self._stored.check(numbers[0] if len(numbers) else None)  # h5py and kept chunks would not.
        records: list[dict[Name, Any]] = [{} for _ in range(len(numbers))]
        for name, rows in self._columns.items():
            if fields is None or name in fields:
                _require_room(self.path, name, self._row_nbytes.get(name, 0), numbers)
                for record, row in zip(records, rows(numbers), strict=True):
                    record[name] = row
        return records

    def field_names(self) -> list[Name]:
        return list(self._columns)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        shape = self.shapes.get(name) if isinstance(name, str) else None
        return np.full(self.count, shape[0], np.int64) if shape else None


def _require_room(path: str, name: str, row_nbytes: int, numbers: NDArray[np.int64]) -> None:
    if row_nbytes * len(numbers) < 2**20:  # not worth a look at the environment
        return
    for limit, count, what in (
        (UNPACKED_BYTES, 1, "a row"),
        (BATCH_BYTES, len(numbers), "a batch"),
    ):
        if row_nbytes * count > limit.get():
            raise unsupported(path, limit.refusal(f"{what} of {name!r}"), numbers[0])
