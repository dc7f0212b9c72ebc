"""The formats that `fastio.open` reads, a module each. Private: `base` describes the seam."""

from __future__ import annotations

import importlib
from types import ModuleType

# In the order that they are asked to sniff: those with the surest signs first.
NAMES = (
    "fio",
    "hdf5",
    "npz",
    "lmdb",
    "tfrecord",
    "datasaver",
    "gzjson",
    "jsonl",
    "files",
)


def load(name: str) -> ModuleType:
    if name not in NAMES:
        raise ValueError(f"unknown format {name!r}; the formats are {', '.join(sorted(NAMES))}")
    return importlib.import_module(f"fastio.formats.{name}")
