"""Each contestant's way to write a workload and to read one batch of it.

A reader takes the folder, the workload and one of its store's settings, and returns a function
from indices to (array, labels). The byte stores hold the array's bytes, then an 8-byte label.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.workloads import BATCH_SIZE, Record, Workload

Fetch = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Store:
    module: str
    write: Callable[[Path, Iterable[Record], Workload], None]
    reader: Callable[[Path, Workload, Any], Fetch]
    settings: Sequence[Any] = (None,)


def write_fio(folder: Path, records: Iterable[Record], _: Workload, **options: Any) -> None:
    with fastio.Saver(folder / "data.fio", **options) as saver:
        for array, label in records:
            saver.save({"x": array, "label": label})


def fio_reader(folder: Path, _: Workload, verify: bool = True) -> Fetch:
    return fastio.open(folder / "data.fio", verify=verify).batch


def write_flat(folder: Path, records: Iterable[Record], _: Workload) -> None:
    sizes, labels = [0], []
    with open(folder / "data.bin", "wb", buffering=1 << 20) as file:
        for array, label in records:
            sizes.append(file.write(array.data))
            labels.append(label)
    np.save(folder / "offsets.npy", np.cumsum(sizes))
    np.save(folder / "labels.npy", labels)


def open_flat(folder: Path, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # As a plain array, since slicing the np.memmap subclass is several times slower.
    data = np.asarray(np.memmap(folder / "data.bin", dtype, "r"))
    return data, np.load(folder / "offsets.npy") // data.itemsize, np.load(folder / "labels.npy")


def pad_slices(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    out = np.zeros((len(starts), (stops - starts).max()), data.dtype)
    for row, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
        out[row, : stop - start] = data[start:stop]
    return out


def numpy_reader(folder: Path, work: Workload, _: Any = None) -> Fetch:
    data, offsets, labels = open_flat(folder, work.dtype)
    if work.shape:
        images = data.reshape(-1, *work.shape)
        return lambda indices: (np.take(images, indices, axis=0), labels[indices])
    return lambda indices: (
        pad_slices(data, offsets[indices], offsets[indices + 1]),
        labels[indices],
    )


def bare_reader(folder: Path, work: Workload, ahead: int) -> Fetch:
    library = folder.parent / "bare.so"
    if not library.exists():
        source = Path(__file__).with_name("bare.c")
        flags = ["-O3", "-Wall", "-Wextra", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
    pad_batch = ctypes.CDLL(str(library)).pad_batch
    pad_batch.argtypes, pad_batch.restype = [ctypes.c_int64] * 7 + [ctypes.c_int], ctypes.c_int64
    arrays = open_flat(folder, np.uint8)
    widest = int(np.diff(arrays[1]).max())
    room = np.empty(BATCH_SIZE * widest + 64, np.uint8)
    out = room[-room.ctypes.data % 64 :][: BATCH_SIZE * widest].view(work.dtype)
    labels = np.empty(BATCH_SIZE, np.int64)
    inputs, outputs = [a.ctypes.data for a in arrays], [out.ctypes.data, labels.ctypes.data]
    shape, itemsize = work.shape or (-1,), work.dtype.itemsize

    def fetch(indices: np.ndarray, _alive: Any = arrays) -> Any:
        count = len(indices)
        width = pad_batch(*inputs, indices.ctypes.data, count, *outputs, ahead)
        return out[: count * width // itemsize].reshape(count, *shape), labels[:count]

    return fetch


def as_bytes(records: Iterable[Record]) -> Iterable[bytes]:
    return (array.tobytes() + label.to_bytes(8, "little") for array, label in records)


def from_bytes(values: Sequence[Any], work: Workload) -> Any:
    """The quickest way found: copy between memoryviews, and make no array per record."""
    width = max(map(len, values)) - 8
    out = (np.empty if work.shape else np.zeros)(len(values) * width, np.uint8)
    target, labels, at = memoryview(out), [], 0
    for value in values:
        size = len(value) - 8
        target[at : at + size] = memoryview(value)[:size]
        labels.append(value[size:])
        at += width
    shape = (len(values), *(work.shape or (-1,)))
    return out.view(work.dtype).reshape(shape), np.frombuffer(b"".join(labels), np.int64)


def write_arrow(folder: Path, records: Iterable[Record], work: Workload, chunk: int = 4096) -> None:
    import pyarrow as pa

    kind = pa.binary(int(np.prod(work.shape))) if work.shape else pa.large_list(pa.int32())
    schema, remaining = pa.schema([("x", kind), ("label", pa.int64())]), iter(records)
    with pa.ipc.new_file(folder / "data.arrow", schema) as writer:
        while rows := list(itertools.islice(remaining, chunk)):
            arrays, labels = zip(*rows, strict=True)
            flat = np.concatenate(arrays)
            if work.shape:
                column = pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(flat)])
            else:
                column = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, arrays)]), flat)
            writer.write_batch(pa.record_batch([column, pa.array(labels)], schema=schema))


def arrow_reader(folder: Path, work: Workload, padding: str) -> Fetch:
    import pyarrow as pa

    # The file for reading is written as one batch, which `take` is much the quickest on.
    table = pa.ipc.open_file(pa.memory_map(str(folder / "data.arrow"))).get_batch(0)

    def fetch(indices: np.ndarray) -> Any:
        column, labels = table.take(indices).columns
        if work.shape:
            flat = np.frombuffer(
                column.buffers()[1], np.uint8, len(column) * column.type.byte_width
            )
            return flat.reshape(-1, *work.shape), labels.to_numpy()
        flat, offsets = column.values.to_numpy(), column.offsets.to_numpy()
        if padding == "slices":
            return pad_slices(flat, offsets[:-1], offsets[1:]), labels.to_numpy()
        lengths = np.diff(offsets).astype(np.int16)
        mask = np.arange(lengths.max(), dtype=np.int16) < lengths[:, None]
        out = np.zeros(mask.shape, flat.dtype)
        out[mask] = flat
        return out, labels.to_numpy()

    return fetch


def write_bagz(folder: Path, records: Iterable[Record], _: Workload) -> None:
    import bagz

    with bagz.Writer(str(folder / "data.bag")) as writer:
        for value in as_bytes(records):
            writer.write(value)


def bagz_reader(folder: Path, work: Workload, parallelism: int) -> Fetch:
    import bagz

    in_memory = bagz.LimitsStorage.IN_MEMORY
    options = bagz.Reader.Options(limits_storage=in_memory, max_parallelism=parallelism)
    reader = bagz.Reader(str(folder / "data.bag"), options)
    return lambda indices: from_bytes(reader.read_indices(indices), work)


def write_lmdb(folder: Path, records: Iterable[Record], _: Workload) -> None:
    import lmdb

    items = ((k.to_bytes(8, "big"), value) for k, value in enumerate(as_bytes(records)))
    with lmdb.open(str(folder), map_size=1 << 36, sync=False) as env, env.begin(write=True) as txn:
        txn.cursor().putmulti(items, append=True)


_environments: dict[Path, Any] = {}  # py-lmdb refuses to open a file twice in one process


def lmdb_reader(folder: Path, work: Workload, _: Any) -> Fetch:
    import lmdb

    if folder not in _environments:
        _environments[folder] = lmdb.open(str(folder), readonly=True, lock=False)
    get = _environments[folder].begin(buffers=True).get
    return lambda indices: from_bytes([get(k.to_bytes(8, "big")) for k in indices.tolist()], work)


def write_array_record(folder: Path, records: Iterable[Record], _: Workload) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(folder / "data"), "group_size:1,uncompressed,max_parallelism:1")
    for value in as_bytes(records):
        writer.write(value)
    writer.close()


def array_record_reader(folder: Path, work: Workload, parallelism: Any) -> Fetch:
    from array_record.python.array_record_module import ArrayRecordReader

    options = f"readahead_buffer_size:0,max_parallelism:{parallelism}"
    reader = ArrayRecordReader(str(folder / "data"), options, file_reader_buffer_size=4096)
    return lambda indices: from_bytes(reader.read(indices.tolist()), work)


def write_granular(folder: Path, records: Iterable[Record], _: Workload) -> None:
    import granular

    with granular.BagWriter(folder / "data.bag") as writer:
        for number, value in enumerate(as_bytes(records)):
            writer.append(value, flush=number % 1024 == 0)


def granular_reader(folder: Path, work: Workload, _: Any) -> Fetch:
    import granular

    reader = granular.BagReader(folder / "data.bag")
    atexit.register(reader.close)  # It keeps its index in named shared memory.
    return lambda indices: from_bytes([reader[k] for k in indices.tolist()], work)


LIBRARIES = {
    "Arrow IPC": Store("pyarrow", write_arrow, arrow_reader, ("slices", "mask")),
    "bagz": Store("bagz", write_bagz, bagz_reader, (1, 2)),
    "LMDB": Store("lmdb", write_lmdb, lmdb_reader),
    "array_record": Store("array_record", write_array_record, array_record_reader, (0, "auto")),
    "granular": Store("granular", write_granular, granular_reader),
}
STORES = {
    "fastio": Store("fastio", write_fio, fio_reader, (True,)),
    "NumPy": Store("numpy", write_flat, numpy_reader),
    **LIBRARIES,
}
