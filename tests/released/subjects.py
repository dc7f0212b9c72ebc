"""What users store, over the files in tests/data/release-0.1, and how to look at each.

The files are opened through /proc/self/cwd, so that no sample holds a machine's own path. Pickled
samples name this module's classes and functions: keep them.
"""

import itertools

import numpy as np

import fastio

HERE = "/proc/self/cwd"


def doubled(record):
    return {**record, "label": 2 * record["label"]}


class Backwards(fastio.Dataset):
    def __getitem__(self, index):
        return super().__getitem__(len(self) - 1 - index)


def opened(name, *arguments, **options):
    return fastio.open(f"{HERE}/{name}", *arguments, **options)


def datasets():
    fio, shards = opened("tokens.fio"), opened("shards")
    return {
        "fio": fio,
        "fio, pread and unchecked": opened("tokens.fio", io="pread", verify=False),
        "fio shards": shards,
        "fio fields": opened("tokens.fio", fields=["label"]),
        "hdf5": opened("faces-*.h5"),
        "npy": opened("rows.npy"),
        "npz": opened("arrays.npz", fields=["y"]),
        "jsonl": opened("lines.jsonl.gz"),
        "lmdb": opened("values.lmdb", codec="pickle"),
        "tfrecord": opened("values.tfrecord"),
        "datasaver": opened("old.bin"),
        "gzjson": opened("molecules"),
        "gzjson split": opened("molecules", index=f"{HERE}/molecules/split.txt"),
        "files": opened("classes", "files", pattern="*.bin", max_length=3),
        "select": fio.select(["tokens", "label"]).select("tokens"),
        "subset": fio.subset([5, 1, 1, 30, 7, 22, 9]),
        "range": fio.subset(range(30, 3, -2)),
        "subset of subsets": fio.subset(range(2, 38)).subset(range(1, 30, 2)).subset([9, 0, 4, 7]),
        "map": fio.map(doubled),
        "select of a map": fio.map(doubled).select("label"),
        "concat": fastio.concat([fio, shards]),
        "concat of concats": fastio.concat(
            [fastio.concat([fio.subset([3, 2]), shards]), fastio.concat([]), fio.map(doubled)]
        ),
        "subset of a concat": fastio.concat([shards, fio]).subset(range(0, 50, 3)).select("label"),
        "concat of a list": fastio.concat([[{"label": 1}, {"label": 2}], fio.select("label")]),
        "subclass": Backwards(fio),
        "subset of a subclass": Backwards(fio).subset([0, 1, 2, 3]),
    }


RULES = {
    "Pad": fastio.Pad(-1, "left", length=[8, 16], dtype="int64", shift=1, mask="mask"),
    "Pack": fastio.Pack(4, "float32", first=-100, offsets="offsets", positions="positions"),
    "rules": {"tokens": fastio.Pad(multiple_of=4), "y": fastio.Pad(-100, source="tokens")},
}


def samplers():
    lengths = opened("tokens.fio").lengths("tokens")
    return {
        "ChunkSampler": fastio.ChunkSampler(range(40), 3, seed=5),
        "BucketSampler": fastio.BucketSampler(lengths, 4, seed=6),
        "BucketSampler of tokens": fastio.BucketSampler(lengths, max_tokens=20),
    }


def loaders():
    fio, ours = opened("tokens.fio"), samplers()
    return {
        **{f"Loader of {name}": fastio.Loader(ds, 1, seed=3) for name, ds in datasets().items()},
        "Loader in order": fastio.Loader(fio, 6, shuffle=False, collate=RULES["Pad"]),
        "Loader of a rank": fastio.Loader(fio, 3, rank=1, world_size=2, drop_last=True),
        "Loader with a transform": fastio.Loader(fio, 7, transform=doubled, collate=RULES["Pack"]),
        "Loader of chunks": fastio.Loader(fio, 6, sampler=ours["ChunkSampler"]),
        "Loader of buckets": fastio.Loader(fio, batch_sampler=ours["BucketSampler"]),
        "Loader of a list": fastio.Loader(fio, 2, sampler=[9, 8, 7, 1, 2, 3, 4]),
        "Loader of lists": fastio.Loader(fio, batch_sampler=[[1, 2], [3], [5, 4], [0]]),
    }


def plain(value):
    """As JSON holds it, with each array's dtype."""
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, np.ndarray | np.generic):
        return {str(value.dtype): plain(value.tolist())}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.hex() if isinstance(value, bytes) else value


def few(items):
    return plain(list(itertools.islice(items, 4)))


def look(subject):
    """Of a loader or sampler: the rest of its epoch, and the start of the next."""
    return [subject.epoch, len(subject), few(subject), few(subject)]
