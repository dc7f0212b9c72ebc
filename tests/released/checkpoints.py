"""What the checkpoints in tests/data/checkpoints hold. They name this module's classes: keep them.

`python -m tests.released.checkpoints NAME` adds those of the fastio that it imports.
"""

import itertools
import json
import os
import pickle
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

import fastio
from tests.released import subjects
from tests.released.subjects import HERE, opened
from tests.remote.mocks import Web

DATA = Path(__file__).resolve().parent.parent / "data"
WEIGHTS = np.linspace(-1, 1, 12).reshape(3, 4)


def jittered(record, generator):
    return {**record, "noise": int(generator.integers(1000))}


def first_column(file, index):
    return {"sample": file["data"][index][0], "label": file["label"][index]}


class Locked(fastio.Dataset):
    """It has its own length, attribute and pickling, and reads its data as it is unpickled."""

    def __init__(self, source):
        super().__init__(source)
        self.classes, self._lock = ["cat", "dog"], threading.Lock()

    def __len__(self):
        return super().__len__() - 9

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state):
        vars(self).update(state, _lock=threading.Lock(), _first=None)
        self._first = self[0]


class NotedLoader(fastio.Loader):
    __slots__ = ("note",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.note = "noted"


def has_later_views():
    return hasattr(fastio, "merge")


def datasets(url):
    fio, shards, earlier = opened("tokens.fio"), opened("shards"), subjects.datasets()
    names = ["fio", "hdf5", "gzjson", "files", "subset of subsets", "select of a map"]
    names += ["concat of concats", "concat of a list", "subclass", "subset of a subclass"]
    found = {name: earlier[name] for name in names} | {"subclass with a length": Locked(fio)}
    if not has_later_views():
        return found
    parts = [fio, shards]
    return found | {
        "split": fio.split([0.7, 0.3], seed=1)[0],
        "random map": fio.map(jittered, rng=True),
        "merge": fastio.merge({"a": fio.subset(range(12)), "b": shards, "n": np.arange(12)}),
        "windows": fio.windows(5, "tokens", positions="position_ids"),
        "packed": opened("lines.jsonl.gz").packed(2, "ids"),
        "packed lists": fastio.concat([[{"ids": [1, 2]}, {"ids": [3]}] * 3]).packed(3),
        "draws": fastio.MixSampler(parts, [1, 3], shuffle="blocks").dataset(1),
        "files as records": opened("rows.npy", record="file"),
        "URL": fastio.open(f"{url}/tokens.fio"),
        "URLs as records": fastio.open([f"{url}/rows.npy"], record="file"),
    }


def walkers(url):
    """The loaders and samplers."""
    fio, earlier = opened("tokens.fio"), subjects.loaders()
    names = ["in order", "of a rank", "with a transform", "of chunks", "of buckets", "of a list"]
    found = {
        **subjects.samplers(),
        **{f"Loader {name}": earlier[f"Loader {name}"] for name in [*names, "of lists"]},
        **{f"Loader of {name}": fastio.Loader(ds, 1, seed=3) for name, ds in datasets(url).items()},
        "Loader of numbers": fastio.Loader(range(50), 4),
        "subclass of Loader": NotedLoader(fio, 4),
    }
    if not has_later_views():
        return found
    parts = [fio, opened("shards")]
    draws = {
        "MixSampler": lambda: fastio.MixSampler(parts, [1, 2], seed=4),
        "MixSampler by blocks": lambda: fastio.MixSampler(parts, [1, 2], shuffle="blocks"),
        "WeightedSampler": lambda: fastio.WeightedSampler(np.arange(52), 30),
    }
    for name, make in draws.items():
        found[name] = make()
        found[f"Loader of a {name}"] = fastio.Loader(fastio.concat(parts), 3, sampler=make())
    return found | {"Loader by blocks": fastio.Loader(fio, 3, shuffle="blocks", index="index")}


def in_every_phase():
    """Loaders at each other point at which one can be saved."""
    fio = opened("tokens.fio")
    begun = ["with a new epoch", "whose sampler has a new epoch"]
    found = {
        phase: fastio.Loader(fio, 6, sampler=fastio.ChunkSampler(fio, 3, seed=8))
        for phase in ["new", "finished", "just resumed", *begun]
    }
    list(found["finished"])
    for phase in begun:
        subjects.few(found[phase])
    found["just resumed"].load_state_dict(found["with a new epoch"].state_dict())
    found["with a new epoch"].set_epoch(7)
    found["whose sampler has a new epoch"].sampler.set_epoch(5)
    return found


def rules():
    if not has_later_views():
        return subjects.RULES
    offsets = {"tokens": fastio.Pack(), "at": fastio.Offsets("tokens")}
    image = fastio.DecodeImage(32, "random", flip=True)
    return {**subjects.RULES, "Offsets": offsets, "DecodeImage": image}


def checkpoint(url):
    walking, passes = walkers(url), []
    for walker in walking.values():
        walker.set_epoch(2)
        passes.append(iter(walker))
        list(itertools.islice(passes[-1], 2))
    files = {"RecordFile": fastio.RecordFile(f"{HERE}/rows.npy", [128, 136], [8, 4])}
    if has_later_views():
        files["RecordFile of a URL"] = fastio.RecordFile(f"{url}/rows.npy", [128], [8])
    fio = opened("tokens.fio")
    contents = {
        "walkers": walking | in_every_phase(),
        "data": datasets(url) | files,
        "parts": [fio.keys, fastio.Loader(fio).sampler, iter(fastio.ChunkSampler(fio, 3))],
        "rules": rules(),
        "errors": [fastio.CorruptDataError("damaged", "a.fio", 3), fastio.FormatError("not .fio")],
        "weights": WEIGHTS,
    }
    return pickle.dumps(contents, 4)  # while the passes are running


def with_torch():
    import torch

    from fastio import compat
    from fastio.torch import Collate

    faces, fio = [f"{HERE}/faces-{k}.h5" for k in range(2)], opened("tokens.fio")
    loader = fastio.Loader(torch.utils.data.Subset(fio, range(5, 35)), 4, output="torch")
    subjects.few(loader)
    return {
        "data": {
            "DataLoader": compat.DataLoader(f"{HERE}/old.bin", load_into_memory=True),
            "MMAPDataset": compat.MMAPDataset(f"{HERE}/molecules"),
            "HDF5Dataset": compat.HDF5Dataset(faces, compat.getitem_func, None),
            "HDF5Dataset, own getitem": compat.HDF5Dataset(faces, first_column, None),
            "dataflow": compat.LMDBSerializer.load(f"{HERE}/values.lmdb", shuffle=False),
        },
        "BinaryDataset": compat.BinaryDataset(f"{HERE}/classes/a", f"{HERE}/classes/b"),
        "RandomChunkSampler": compat.RandomChunkSampler(range(8), 4),
        "pad_collate_func": compat.pad_collate_func,
        "DataLoader": torch.utils.data.DataLoader(fio, collate_fn=Collate(subjects.RULES["rules"])),
        "Loader": loader,
        "weights": torch.from_numpy(WEIGHTS),
    }


def main(stem):
    import torch

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(DATA / "release-0.1" / "files", Path(scratch, "files")))
        with Web(Path.cwd()) as web:
            data = checkpoint(web.url)
            stem.with_suffix(".pickle").write_bytes(data)
            torch.save(with_torch(), stem.with_suffix(".pt"))
            rows = []
            for name, walker in pickle.loads(data)["walkers"].items():
                rows.append(f"{json.dumps(name)}: {json.dumps(walker.state_dict())}")
    stem.with_suffix(".json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    from tests.released import checkpoints  # Or the pickles would name __main__.

    checkpoints.main(DATA / "checkpoints" / sys.argv[1])
