"""An index, as its records in one nested value, so that mutations get past its checksums."""

import contextlib
import shutil
from pathlib import Path

import fastio
from fastio._core import decode_object, encode_object
from tests.oracles import PlainFio

SAMPLES = Path(__file__).parents[1] / "data" / "index-1"
NAMES = ("parquet", "lines", "tars", "classes")


def index_seeds(folder):
    return [encode_object([name, PlainFio(SAMPLES / f"{name}.index").records]) for name in NAMES]


def index(folder, data):
    path = folder / "input.index"
    try:
        name, records = decode_object(data)
        if name not in NAMES:
            return False
        with fastio.Saver(path, "w") as saver:
            for record in records:
                saver.save(record)
    except (ValueError, TypeError):
        return False
    if not (folder / name).exists():
        shutil.copytree(SAMPLES / name, folder / name)
    # A ValueError is also how an option is refused, and an OSError how a shard is missed.
    with contextlib.suppress(ValueError, OSError):
        ds = fastio.open(path, data=folder / name)  # So it leads nowhere else.
        ds.metadata, ds.read(range(min(len(ds), 12)))
        if 0 < len(ds) < 1000:
            for shuffle in ("blocks", "shards"):
                fastio.Loader(ds, 2, shuffle=shuffle).indices(0, 0)
        if name != "classes":
            rows = ds.windows(3)
            rows.read(range(min(len(rows), 8)))
        return True
    return False
