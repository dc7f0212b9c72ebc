"""The formats that `fastio.open` reads, a module or folder each. `base` describes the seam."""

from __future__ import annotations

import importlib

from fastio._formats.base import Format, Option

# In the order that they are asked to sniff: those with the surest signs first.
NAMES = ("fio", "hdf5", "npz", "lmdb", "tfrecord", "datasaver", "gzjson", "jsonl", "files")


def load(name: str) -> Format:
    """Each is imported at its first use."""
    if name not in NAMES:
        raise ValueError(f"unknown format {name!r}; the formats are {', '.join(sorted(NAMES))}")
    return importlib.import_module(f"{__name__}.{name}").FORMAT


def declared_options() -> dict[Option, list[str]]:
    """Every format's own options, each with the formats that take it."""
    options: dict[Option, list[str]] = {}
    for name in NAMES:
        for option in load(name).options:
            options.setdefault(option, []).append(name)
    return options
