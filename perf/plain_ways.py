"""For each format: how it is written, and how people read it without fastio.

A plain way keeps its files open and its index in memory, checks no checksum that its library does
not, and like fastio gives arrays that the caller may write to.
"""

from __future__ import annotations

import functools
import gzip
import io
import itertools
import json
import mmap
import pickle
import struct
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import fastio
import fastio.compat
from perf import stores
from perf.workloads import Workload

WIDTH = 128  # of a table's rows


@dataclass
class Way:
    item: Callable[[int], Any]
    records: Callable[[], Iterable[Any]]
    batch: Callable[[np.ndarray], Any]
    run: Callable[[np.ndarray], Any]  # a batch of neighbours


# What opens the data: fastio, and the plain way.
Openers = tuple[Callable[[], Way], Callable[[], Way]]


@dataclass
class Case:
    write: Callable[[Path, int], Openers]
    count: int = 20_000
    # The plain way holds it all in memory, so both are timed over opening and one pass.
    loads_whole: bool = False
    # fastio keeps an index or decoded data in its cache, so the first pass is timed too.
    caches: bool = False
    goals: dict[str, float] = field(default_factory=dict)  # where it is not 1, or none for ds[i]


def ours(path: Path, collate: Any = None, **options: Any) -> Callable[[], Way]:
    def opened() -> Way:
        ds = fastio.open(path, **options)
        batch = functools.partial(ds.batch, collate=collate)
        return Way(ds.__getitem__, ds.__iter__, batch, batch)

    return opened


def tokens(count: int) -> Iterator[dict[str, Any]]:
    return ({"x": x, "label": label} for x, label in Workload("tokens", count).records())


def padded(rows: Sequence[Any]) -> np.ndarray:
    out = np.zeros((len(rows), max(map(len, rows))), getattr(rows[0], "dtype", np.int64))
    for k, row in enumerate(rows):
        out[k, : len(row)] = row
    return out


def collated(records: list[Any]) -> Any:
    return {
        "x": padded([r["x"] for r in records]),
        "label": np.array([r["label"] for r in records]),
    }


def by_item(
    item: Callable[[int], Any],
    count: int,
    records: Callable[[], Iterable[Any]] | None = None,
    collate: Callable[[list[Any]], Any] = collated,
) -> Way:
    def batch(indices: np.ndarray) -> Any:
        return collate(list(map(item, indices.tolist())))

    return Way(item, records or (lambda: map(item, range(count))), batch, batch)


def mapped(path: Path) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def write_joined(path: Path, values: Iterable[bytes]) -> list[int]:
    """Where each value starts, and then the end."""
    with open(path, "wb") as file:
        return list(itertools.accumulate(map(file.write, values), initial=0))


# ---- Arrays end to end


def flat_tokens(data: np.ndarray, offsets: np.ndarray, name: str, labels: Any = None) -> Way:
    bounds, listed = offsets.tolist(), None if labels is None else labels.tolist()

    def item(k: int) -> Any:
        x = data[bounds[k] : bounds[k + 1]].copy()
        return {name: x} if listed is None else {name: x, "label": listed[k]}

    def batch(indices: np.ndarray) -> Any:
        x = stores.pad_slices(data, offsets[indices], offsets[indices + 1])
        return {name: x} if labels is None else {name: x, "label": labels[indices]}

    return Way(item, lambda: map(item, range(len(bounds) - 1)), batch, batch)


def fio(folder: Path, count: int) -> Openers:
    """It has no library but fastio, so the plain way is NumPy's, on a flat file."""
    work = Workload("tokens", count)
    stores.write_fio(folder, work.records(), work)
    stores.write_flat(folder, work.records(), work)
    data, offsets, labels = stores.open_flat(folder, np.int32)
    return ours(folder / "data.fio"), lambda: flat_tokens(data, offsets, "x", labels)


def fio_zstd(folder: Path, count: int) -> Openers:
    import zstandard

    work = Workload("tokens", count)
    stores.write_fio(folder, work.records(), work, compression="zstd")
    frames = map(zstandard.ZstdCompressor().compress, (x for x, _ in work.records()))
    bounds, labels = write_joined(folder / "flat", frames), [y for _, y in work.records()]
    data, decompress = mapped(folder / "flat"), zstandard.ZstdDecompressor().decompress

    def item(k: int) -> Any:
        x = np.frombuffer(decompress(data[bounds[k] : bounds[k + 1]]), np.int32)
        return {"x": x.copy(), "label": labels[k]}

    return ours(folder / "data.fio"), lambda: by_item(item, count)


def token_file(folder: Path, count: int) -> Openers:
    documents = (np.append(r["x"], 50_256).astype(np.uint16).tobytes() for r in tokens(count))
    offsets = np.array(write_joined(path := folder / "train.bin", documents)) // 2
    data = np.frombuffer(mapped(path), np.uint16)
    opener = ours(path, format="tokens", dtype="uint16", ends_with=50_256)
    return opener, lambda: flat_tokens(data, offsets, "tokens")


def megatron(folder: Path, count: int) -> Openers:
    starts = np.array(write_joined(folder / "a.bin", (r["x"].tobytes() for r in tokens(count))))
    head = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 4, count, count + 1)
    columns = (np.diff(starts).astype(np.int32) // 4, starts[:-1], np.arange(count + 1))
    write_joined(folder / "a.idx", [head, *(column.tobytes() for column in columns)])
    data = np.frombuffer(mapped(folder / "a.bin"), np.int32)
    return ours(folder / "a.idx"), lambda: flat_tokens(data, starts // 4, "tokens")


def array_lists(path: Path) -> Callable[[int], list[np.ndarray]]:
    """The classic DataLoader's way: the footer in memory, and a read for each array."""
    data = mapped(path)
    offsets, descriptions, _ = pickle.loads(data[int.from_bytes(data[:8], "little") :])

    def item(k: int) -> list[np.ndarray]:
        at, arrays = offsets[k], []
        for shape, dtype, nbytes in descriptions[k]:
            arrays.append(np.ndarray(shape, dtype, data, at).copy())
            at += nbytes
        return arrays

    return item


def write_array_lists(path: Path, count: int) -> None:
    with fastio.compat.DataSaver(path, format="datasaver") as saver:
        for record in tokens(count):
            saver.save([record["x"], np.array([record["label"]])])


def datasaver(folder: Path, count: int) -> Openers:
    write_array_lists(path := folder / "data", count)

    def collate(records: list[Any]) -> Any:
        return padded([x for x, _ in records]), np.array([y for _, y in records])

    return ours(path), lambda: by_item(array_lists(path), count, collate=collate)


# ---- Tables


def table(count: int) -> dict[str, np.ndarray]:
    """Measurements that drift, and so compress about as real ones do."""
    rng = np.random.default_rng(0)
    x = (rng.integers(-3, 4, (count, WIDTH)).cumsum(axis=1) / 4).astype(np.float32)
    return {"x": x, "label": rng.integers(0, 1000, count)}


def in_memory(x: np.ndarray, label: np.ndarray) -> Way:
    def item(k: int) -> Any:
        return {"x": x[k].copy(), "label": label[k]}

    def batch(indices: np.ndarray) -> Any:
        return {"x": x.take(indices, axis=0), "label": label.take(indices)}

    def run(indices: np.ndarray) -> Any:
        rows = slice(indices[0], indices[-1] + 1)
        return {"x": x[rows].copy(), "label": label[rows].copy()}

    def records() -> Iterator[Any]:
        return ({"x": row.copy(), "label": y} for row, y in zip(x, label, strict=True))

    return Way(item, records, batch, run)


def npy(folder: Path, count: int) -> Openers:
    np.save(path := folder / "x.npy", table(count)["x"])
    x = np.asarray(np.load(path, mmap_mode="r"))
    return ours(path), lambda: Way(
        lambda k: x[k].copy(),
        lambda: map(np.ndarray.copy, x),
        lambda indices: x.take(indices, axis=0),
        lambda indices: x[indices[0] : indices[-1] + 1].copy(),
    )


def npz(save: Callable[..., None], folder: Path, count: int) -> Openers:
    save(path := folder / "data.npz", **table(count))
    return ours(path), lambda: in_memory(**np.load(path))


def npz_objects(folder: Path, count: int) -> Openers:
    records = list(tokens(count))
    x = np.fromiter((record["x"] for record in records), object)
    np.savez(path := folder / "data.npz", x=x, label=[record["label"] for record in records])

    def plain() -> Way:
        with np.load(path, allow_pickle=True) as arrays:
            x, label = arrays["x"], arrays["label"]
        return by_item(lambda k: {"x": x[k].copy(), "label": label[k]}, count)

    return ours(path), plain


def h5py_rows(path: Path, stack: Callable[[Any], Any] = np.asarray) -> Way:
    """Slices where the rows are neighbours, and sorted indices where they are not."""
    file = h5py.File(path, rdcc_nbytes=2**28, rdcc_nslots=100_003)  # room for every chunk
    x, label = file["x"], file["label"]

    def run(indices: np.ndarray) -> Any:
        rows = slice(int(indices[0]), int(indices[-1]) + 1)
        return {"x": stack(x[rows]), "label": label[rows]}

    def batch(indices: np.ndarray) -> Any:
        order = indices.argsort()
        rows, back = indices[order], order.argsort()
        return {"x": stack(x[rows][back]), "label": label[rows][back]}

    def records() -> Iterator[Any]:
        for start in range(0, len(x), 1024):
            rows = slice(start, start + 1024)
            for row, y in zip(x[rows], label[rows], strict=True):
                yield {"x": row.copy(), "label": y}

    return Way(lambda k: {"x": x[k], "label": label[k]}, records, batch, run)


def hdf5(layout: Callable[[tuple[int, ...]], dict[str, Any]], folder: Path, count: int) -> Openers:
    with h5py.File(path := folder / "data.h5", "w") as file:
        for name, values in table(count).items():
            file.create_dataset(name, data=values, **layout(values.shape[1:]))
    return ours(path), lambda: h5py_rows(path)


def _row_chunks(row: tuple[int, ...]) -> dict[str, Any]:
    return {"chunks": (1, *row), "compression": "gzip"} if row else {}


def _plugin(_: tuple[int, ...]) -> dict[str, Any]:
    import hdf5plugin

    return dict(hdf5plugin.Blosc())


def hdf5_vlen(folder: Path, count: int) -> Openers:
    records = list(tokens(count))
    with h5py.File(path := folder / "data.h5", "w") as file:
        x = np.fromiter((record["x"] for record in records), object)
        file.create_dataset("x", data=x, dtype=h5py.vlen_dtype(np.int32))
        file["label"] = [record["label"] for record in records]
    return ours(path), lambda: h5py_rows(path, padded)


def hdf5_numbered(folder: Path, count: int) -> Openers:
    with h5py.File(path := folder / "data.h5", "w") as file:
        for k, record in enumerate(tokens(count)):
            file[str(k)] = record["x"]
    file = h5py.File(path)
    return ours(path), lambda: by_item(lambda k: file[str(k)][()], count, collate=padded)


def hdf5_groups(folder: Path, count: int) -> Openers:
    with h5py.File(path := folder / "data.h5", "w") as file:
        for k, record in enumerate(tokens(count)):
            file.create_group(f"sample{k}").update(record)
    file = h5py.File(path)

    def item(k: int) -> Any:
        return {name: file[f"sample{k}/{name}"][()] for name in ("x", "label")}

    return ours(path, record="group"), lambda: by_item(item, count)


def arrow_rows(table: Callable[[], Any]) -> Way:
    """pyarrow alone, on one chunk of each column, which `take` is much the quickest on."""
    rows = table().combine_chunks().to_batches()[0]

    def lists(part: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, label = part.columns
        return x.values.to_numpy(), x.offsets.to_numpy(), label.to_numpy()

    def collate(part: Any) -> Any:
        flat, offsets, labels = lists(part)
        return {"x": stores.pad_slices(flat, offsets[:-1], offsets[1:]), "label": labels.copy()}

    flat, offsets, labels = lists(rows)
    bounds = offsets.tolist()

    def item(k: int) -> Any:
        return {"x": flat[bounds[k] : bounds[k + 1]].copy(), "label": labels[k]}

    return Way(
        item,
        lambda: map(item, range(len(rows))),
        lambda indices: collate(rows.take(indices)),
        lambda indices: collate(rows.slice(indices[0], len(indices))),
    )


def arrow(folder: Path, count: int) -> Openers:
    import pyarrow as pa

    work, path = Workload("tokens", count), folder / "data.arrow"
    stores.write_arrow(folder, work.records(), work, chunk=count)
    return ours(path), lambda: arrow_rows(pa.ipc.open_file(pa.memory_map(str(path))).read_all)


def parquet(folder: Path, count: int) -> Openers:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / "data.parquet"
    pq.write_table(pa.Table.from_pylist(list(tokens(count))), path, row_group_size=1000)
    return ours(path), lambda: arrow_rows(lambda: pq.read_table(path))


# ---- Text


def _as_json(count: int) -> Iterator[bytes]:
    return (json.dumps({**r, "x": r["x"].tolist()}).encode() for r in tokens(count))


def jsonl(folder: Path, count: int) -> Openers:
    bounds = write_joined(path := folder / "data.jsonl", (t + b"\n" for t in _as_json(count)))
    data = mapped(path)

    def records() -> Iterator[Any]:
        with open(path) as lines:
            yield from map(json.loads, lines)

    def item(k: int) -> Any:
        return json.loads(data[bounds[k] : bounds[k + 1]].decode())

    return ours(path), lambda: by_item(item, count, records)


def json_array(folder: Path, count: int) -> Openers:
    (path := folder / "data.json").write_bytes(b"[%b]" % b",\n".join(_as_json(count)))
    return ours(path), lambda: by_item(json.loads(path.read_text()).__getitem__, count)


def gzjson(folder: Path, count: int) -> Openers:
    members = (gzip.compress(text, 1) for text in _as_json(count))
    bounds = write_joined(folder / "data.bin", members)
    lines = (f"{k}\t{a}\t{b}\t\n" for k, (a, b) in enumerate(itertools.pairwise(bounds)))
    (folder / "index.txt").write_text("".join(lines))
    data = mapped(folder / "data.bin")

    def item(k: int) -> Any:
        return json.loads(gzip.decompress(data[bounds[k] : bounds[k + 1]]).decode())

    return ours(folder), lambda: by_item(item, count)


# ---- Encoded values


def _database(folder: Path, entries: Iterable[tuple[bytes, bytes]]) -> Any:
    """A transaction to read the entries with."""
    import lmdb

    path = str(folder / f"{next(_databases)}")  # py-lmdb opens no path twice in a process
    with lmdb.open(path, map_size=1 << 32, sync=False) as env, env.begin(write=True) as txn:
        txn.cursor().putmulti(entries)
    return Path(path), lmdb.open(path, readonly=True, lock=False).begin(buffers=True)


_databases = itertools.count()


def large_arrays(count: int) -> Iterator[dict[str, Any]]:
    """Each has the size of an image of 224 x 224 x 3."""
    rng = np.random.default_rng(0)
    return ({"x": rng.integers(0, 256, 150_528, np.uint8), "label": k} for k in range(count))


def lmdb_values(dumps: Any, loads: Any, folder: Path, count: int, made: Any = tokens) -> Openers:
    keys = [b"%08d" % k for k in range(count)]
    path, txn = _database(folder, zip(keys, map(dumps, made(count)), strict=True))

    def records() -> Iterator[Any]:
        return map(loads, txn.cursor().iternext(keys=False))

    return ours(path), lambda: by_item(lambda k: loads(txn.get(keys[k])), count, records)


def lmdb_msgpack(folder: Path, count: int) -> Openers:
    import msgpack
    import msgpack_numpy

    def loads(data: Any) -> Any:
        record = msgpack.unpackb(data, object_hook=msgpack_numpy.decode)
        record["x"] = record["x"].copy()
        return record

    dumps = functools.partial(msgpack.packb, default=msgpack_numpy.encode)
    return lmdb_values(dumps, loads, folder, count)


def lmdb_groups(folder: Path, count: int) -> Openers:
    entries = (
        (b"%b-%09d" % (name.encode(), k), pickle.dumps(value))
        for k, record in enumerate(tokens(count))
        for name, value in record.items()
    )
    path, txn = _database(folder, entries)

    def item(k: int) -> Any:
        x, label = txn.get(b"x-%09d" % k), txn.get(b"label-%09d" % k)
        return {"x": pickle.loads(x), "label": pickle.loads(label)}

    return ours(path, record="group"), lambda: by_item(item, count)


def tfrecord(folder: Path, count: int) -> Openers:
    from tfrecord import TFRecordWriter, example_pb2

    writer, bounds = TFRecordWriter(str(path := folder / "data.tfrecord")), [0]
    for record in tokens(count):
        writer.write({"x": (record["x"].tolist(), "int"), "label": (record["label"], "int")})
        bounds.append(writer.file.tell())
    writer.close()
    data = mapped(path)

    def item(k: int) -> Any:
        text = data[bounds[k] + 12 : bounds[k + 1] - 4]
        features = example_pb2.Example.FromString(text).features.feature
        return {n: np.array(features[n].int64_list.value, np.int64) for n in ("x", "label")}

    return ours(path), lambda: by_item(item, count)


def tar(folder: Path, count: int) -> Openers:
    """`tarfile` finds the members once, and each is then a slice of a mapping."""
    with tarfile.open(path := folder / "data.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for k, record in enumerate(tokens(count)):
            np.save(array := io.BytesIO(), record["x"])
            for suffix, data in (("cls", b"%d" % record["label"]), ("npy", array.getvalue())):
                member = tarfile.TarInfo(f"{k:06d}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    with tarfile.open(path) as archive:
        places = [slice(member.offset_data, member.offset_data + member.size) for member in archive]
    stored = mapped(path)

    def item(k: int) -> Any:
        x = np.load(io.BytesIO(stored[places[2 * k + 1]]))
        return {"cls": int(stored[places[2 * k]]), "npy": x}

    def collate(records: list[Any]) -> Any:
        labels = np.array([record["cls"] for record in records])
        return {"cls": labels, "npy": padded([record["npy"] for record in records])}

    return ours(path), lambda: by_item(item, count, collate=collate)


# ---- A file for each record


def files(folder: Path, count: int) -> Openers:
    paths = [str(folder / f"class{k * 4 // count}" / f"{k:06d}.bin") for k in range(count)]
    for path, record in zip(paths, tokens(count), strict=True):
        Path(path).parent.mkdir(exist_ok=True)
        record["x"].tofile(path)

    def item(k: int) -> Any:
        with open(paths[k], "rb") as file:
            return np.frombuffer(bytearray(file.read()), np.uint8), k * 4 // count

    def collate(records: list[Any]) -> Any:
        return padded([x for x, _ in records]), np.array([y for _, y in records])

    return ours(folder, format="files"), lambda: by_item(item, count, collate=collate)


def npy_files(folder: Path, count: int) -> Openers:
    paths = [str(folder / f"{k:06d}.npy") for k in range(count)]
    for path, record in zip(paths, tokens(count), strict=True):
        np.save(path, record["x"])
    plain = by_item(lambda k: np.load(paths[k]), count, collate=padded)
    return ours(folder, record="file"), lambda: plain


_with = functools.partial
_ITEM_GOAL = {"ds[i]": 0.7}
CASES = {
    ".fio": Case(fio, 50_000, goals=_ITEM_GOAL),
    ".fio, zstd": Case(fio_zstd),
    "tokens": Case(token_file, 50_000, goals=_ITEM_GOAL),
    "megatron": Case(megatron, 50_000, goals=_ITEM_GOAL),
    "datasaver": Case(datasaver),
    "npy": Case(npy, 200_000, goals=_ITEM_GOAL | {"batches in order": 0.9}),
    "npz": Case(_with(npz, np.savez), loads_whole=True),
    "npz, compressed": Case(_with(npz, np.savez_compressed), 10_000, True, caches=True),
    "npz, object arrays": Case(npz_objects, 5000, True),
    "npy, a file each": Case(npy_files, 2000),
    "hdf5, contiguous": Case(_with(hdf5, lambda _: {}), 50_000),
    "hdf5, gzip, a row to a chunk": Case(_with(hdf5, _row_chunks), 10_000),
    "hdf5, gzip": Case(
        _with(hdf5, lambda _: {"compression": "gzip"}),
        50_000,
        caches=True,
        goals={"batches shuffled": 50},
    ),
    "hdf5, lzf": Case(_with(hdf5, lambda _: {"compression": "lzf"}), 50_000, caches=True),
    "hdf5, resizable": Case(
        _with(hdf5, lambda row: {"maxshape": (None, *row)}), 50_000, caches=True
    ),
    "hdf5, Blosc": Case(_with(hdf5, _plugin), 50_000, caches=True),
    "hdf5, vlen": Case(hdf5_vlen, caches=True),
    "hdf5, a dataset each": Case(hdf5_numbered, 1000),
    "hdf5, a group each": Case(hdf5_groups, 1000),
    "arrow": Case(arrow, 50_000, goals=_ITEM_GOAL),
    "parquet": Case(parquet, 10_000, True, caches=True),
    "jsonl": Case(jsonl, 10_000, goals={"batches shuffled": 3}),
    "json": Case(json_array, 2000, True, caches=True),
    "gzjson": Case(gzjson, 5000),
    "lmdb, pickle": Case(
        _with(lmdb_values, pickle.dumps, pickle.loads), goals={"batches shuffled": 1.5}
    ),
    "lmdb, pickles of 150 KB": Case(
        _with(lmdb_values, pickle.dumps, pickle.loads, made=large_arrays), 768
    ),
    "lmdb, msgpack": Case(lmdb_msgpack),
    "lmdb, groups": Case(lmdb_groups, 10_000),
    "tfrecord": Case(tfrecord, 10_000),
    "tar": Case(tar, 4000),
    "files": Case(files, 4000),
}
