"""Writing a dataflow's components as contiguous HDF5 datasets, in flat memory."""

from __future__ import annotations

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np

from fastio._formats.hdf5.library import h5py
from fastio._storage.disk import replacing

_BLOCK_NBYTES = 2**20
_ROW_OVERHEAD_NBYTES = 128


class _Component:
    """Its rows wait in a file, since only the last of them settles the count and the dtype."""

    def __init__(self, name: str, spool: IO[bytes]) -> None:
        self._name = name
        self._spool = spool
        self._count = 0
        self._shape: tuple[int, ...] = ()
        self._dtype: np.dtype[Any] = np.dtype(np.float64)
        self._block: list[np.ndarray] = []
        self._block_nbytes = 0

    def add(self, value: Any) -> None:
        row = _as_row(value)
        if not self._count:
            self._shape, self._dtype = row.shape, row.dtype
        if row.shape != self._shape:
            raise ValueError(f"its shape is {row.shape}, but the first has {self._shape}")
        if row.dtype != self._dtype or row.dtype.metadata != self._dtype.metadata:
            kinds = {row.dtype.kind, self._dtype.kind}
            if "O" in kinds or (len(kinds) > 1 and not kinds <= set("biufc")):
                raise TypeError(f"{value!r:.40} is of another kind than those before it")
            self._dtype = np.promote_types(self._dtype, row.dtype)
        self._block.append(row)
        self._count += 1
        self._block_nbytes += _ROW_OVERHEAD_NBYTES + row.nbytes
        if row.dtype.hasobject:
            self._block_nbytes += sum(map(len, row.flat))
        if self._block_nbytes >= _BLOCK_NBYTES:
            self._spill()

    def _spill(self) -> None:
        if self._block:
            pickle.dump(np.stack(self._block), self._spool, 5)
        self._block, self._block_nbytes = [], 0

    def write(self, file: Any) -> None:
        self._spill()
        self._spool.seek(0)
        dataset = file.create_dataset(self._name, (self._count, *self._shape), self._dtype)
        start = 0
        while start < self._count:
            block = pickle.load(self._spool).astype(self._dtype, copy=False)
            if block.size:
                dataset[start : start + len(block)] = block
            start += len(block)
        self._spool.close()


def _as_row(value: Any) -> np.ndarray:
    """A copy, since a dataflow may fill one buffer again and again."""
    if type(value) is bytes:
        if b"\0" in value:
            raise ValueError("an HDF5 string can't hold a zero byte; pass a uint8 array")
        return np.array(value, h5py().string_dtype("ascii"))
    row = np.asarray(value).copy()
    if row.dtype.kind in "UO" and all(isinstance(item, str) for item in row.flat):
        return np.array(value, h5py().string_dtype())
    if row.dtype.kind in "OMm":
        raise TypeError(f"HDF5 can't hold {value!r:.40}")
    return row


def write_hdf5(datapoints: Iterable[Any], path: str, names: Sequence[str]) -> None:
    if isinstance(names, str) or not names or len({n.strip("/") for n in names}) < len(names):
        raise ValueError(f"data_paths must be a list of distinct paths, not {names!r}")
    with replacing(path) as partial, contextlib.ExitStack() as stack:
        folder = os.path.dirname(partial)
        components = [
            _Component(name, stack.enter_context(tempfile.TemporaryFile(dir=folder)))
            for name in names
        ]
        for number, datapoint in enumerate(datapoints):
            where = f"{path}, datapoint {number}"
            if not hasattr(datapoint, "__len__"):
                raise TypeError(f"{where}: it must be a list or a dict, not {datapoint!r:.40}")
            by_name = isinstance(datapoint, Mapping)
            if len(datapoint) != len(names) or (by_name and set(datapoint) != set(names)):
                found = list(datapoint) if by_name else len(datapoint)
                raise ValueError(f"{where}: it has {found} components, for the paths {names}")
            values = [datapoint[name] for name in names] if by_name else datapoint
            for name, component, value in zip(names, components, values, strict=True):
                try:
                    component.add(value)
                except (TypeError, ValueError) as error:
                    kind = TypeError if isinstance(error, TypeError) else ValueError
                    raise kind(f"{where}, component {name!r}: {error}") from None
        with h5py().File(partial, "w") as file:
            for component in components:
                component.write(file)
