"""Makes files and states: `python -m tests.released.make_samples FOLDER`, under a release."""

import gzip
import itertools
import json
import os
import sys
from pathlib import Path

import h5py
import numpy as np

import fastio
from fastio import compat
from tests.released import subjects


def write_files():
    for path, count, options in (("tokens.fio", 40, {}), ("shards", 12, {"part": (0, 1)})):
        with fastio.Saver(path, metadata={"name": path}, **options) as saver:
            for n in range(count):
                saver.save({"tokens": np.arange(1 + n % 7, dtype="i2") + n, "label": n}, f"k{n}")
    for k in range(2):
        with h5py.File(f"faces-{k}.h5", "w") as file:
            file["data"] = np.arange(36, dtype="u1").reshape(3, 3, 2, 2) + k
            file.create_dataset("label", data=np.arange(3) + 3 * k, compression="gzip")
    np.save("rows.npy", np.arange(12, dtype="i4").reshape(6, 2))
    np.savez_compressed("arrays.npz", x=np.ones((5, 2)), y=np.arange(5))
    lines = "".join(json.dumps({"ids": [n, n + 1]}) + "\n" for n in range(5))
    Path("lines.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    datapoints = [[np.arange(n + 1), n] for n in range(5)]
    compat.LMDBSerializer.save(datapoints, "values.lmdb")
    os.unlink("values.lmdb-lock")
    compat.TFRecordSerializer.save(datapoints, "values.tfrecord")
    with compat.DataSaver("old.bin", "a comment", format="datasaver") as saver:
        for array, _ in datapoints:
            saver.save([array])
    compat.create_mmap([(f"m{n}", {"n": [n]}, [n], n) for n in range(6)], "molecules")
    index = Path("molecules/index.txt").read_text().splitlines(keepends=True)
    Path("molecules/split.txt").write_text("".join(index[:1:-1]))
    for name in ("a/1.bin", "a/2.bin", "b/3.bin", "b/4.bin"):
        Path("classes", name).parent.mkdir(parents=True, exist_ok=True)
        Path("classes", name).write_text(name)


def main(folder):
    (folder / "files").mkdir(parents=True)
    os.chdir(folder / "files")
    write_files()
    walked = {**subjects.samplers(), **subjects.loaders()}
    for subject in walked.values():
        subject.set_epoch(2)
        list(itertools.islice(subject, 2))
    states = {name: subject.state_dict() for name, subject in walked.items()}
    rows = []
    for name, subject in {**subjects.samplers(), **subjects.loaders()}.items():
        subject.load_state_dict(states[name])
        entry = {"state": states[name], "then": subjects.look(subject)}
        rows.append(f"{json.dumps(name)}: {json.dumps(entry)}")
    (folder / "states.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
