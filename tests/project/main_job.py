"""The main job, for an installed fastio: `python main_job.py [extras]`, outside the checkout.

Without `extras`, it also checks that each missing package is asked for by name.
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import h5py
import numpy as np

import fastio

ROWS = [list(range(1, 2 + k % 9)) for k in range(100)]


def check_epoch(ds, **options):
    seen = {}
    for batch in fastio.Loader(ds, 16, index="index", **options):
        seen.update(zip(batch["index"].tolist(), batch["x"].tolist(), strict=True))
    assert [[token for token in seen[k] if token] for k in range(len(ROWS))] == ROWS


def without_extras(folder):
    with fastio.Saver(folder / "a.fio", compression="zstd") as saver:
        for row in ROWS:
            saver.save({"x": np.array(row, np.int32)})
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"x": row}) for row in ROWS))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=[row + [0] * (9 - len(row)) for row in ROWS], compression=4)
    for name in ("a.fio", "a.jsonl", "a.h5"):
        check_epoch(fastio.open(folder / name))
    assert fastio.open(folder / "a.fio").windows(4)[0]["x"].tolist() == [1, 1, 2, 1]
    subprocess.run([sys.executable, "-m", "fastio", "verify", folder / "a.fio"], check=True)


def with_extras(folder):
    import pyarrow
    import pyarrow.parquet
    from PIL import Image

    from fastio import compat

    pyarrow.parquet.write_table(pyarrow.table({"x": ROWS}), folder / "a.parquet")
    check_epoch(fastio.open(folder / "a.parquet"), output="torch")
    compat.LMDBSerializer.save([{"x": row} for row in ROWS], folder / "db", codec="msgpack")
    check_epoch(fastio.open(folder / "db"))
    (folder / "images" / "red").mkdir(parents=True)
    Image.new("RGB", (40, 30), "red").save(folder / "images" / "red" / "a.jpg")
    images, _ = fastio.open(folder / "images", "files").batch([0], {0: fastio.DecodeImage(8)})
    assert images.shape == (1, 3, 8, 8) and images[0, 0].min() > 250 > 5 > images[0, 1:].max()


def ask_for_extras(folder):
    (folder / "a.parquet").write_bytes(b"PAR1" + bytes(8) + b"PAR1")
    ds = fastio.open(folder / "a.fio")
    needs = {
        "pyarrow": lambda: fastio.open(folder / "a.parquet"),
        "torch": lambda: next(iter(fastio.Loader(ds, output="torch"))),
        "pillow": lambda: ds.batch([0], {"x": fastio.DecodeImage(8)}),
    }
    for package, use in needs.items():
        try:
            use()
        except ImportError as error:
            assert package in str(error).lower(), error
        else:
            raise AssertionError(f"{package} was not asked for")


if __name__ == "__main__":
    assert not pathlib.Path(fastio.__file__).parents[1].joinpath("setup.py").exists()
    with tempfile.TemporaryDirectory() as name:
        without_extras(pathlib.Path(name))
        (with_extras if sys.argv[1:] == ["extras"] else ask_for_extras)(pathlib.Path(name))
    print(f"fastio {fastio.__version__} works")
