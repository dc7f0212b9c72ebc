"""The formats that `fastio.open` reads, a module or folder each. `base` describes the seam."""

from __future__ import annotations

from collections.abc import Sequence

from fastio._base.extras import imported
from fastio._base.failures import errors_in
from fastio._base.names import LFS_POINTER
from fastio._formats.base import Format, Option, Options, Probe, Shard
from fastio._storage.remote.urls import shown
from fastio._storage.source import Source

# In the order that they are asked to sniff: those with the surest signs first.
NAMES = (
    "fio",
    "hdf5",
    "npz",
    "lmdb",
    "parquet",
    "arrow",
    "tar",
    "megatron",
    "tokens",
    "tfrecord",
    "datasaver",
    "gzjson",
    "json",
    "jsonl",
    "csv",
    "files",
)

IN_MEMORY = "memory"  # that of a table which is in no file
TABLE_FORMATS = ("parquet", "arrow", "csv", IN_MEMORY)


def load(name: str) -> Format:
    """Each is imported at its first use."""
    if name not in NAMES and name != IN_MEMORY:
        given = shown(name) if isinstance(name, str) else name  # It may be a second URL.
        raise ValueError(f"unknown format {given!r}; the formats are {', '.join(sorted(NAMES))}")
    return imported(f"{__name__}.{name}").FORMAT


def sniff(probe: Probe, names: Sequence[str] | None = None) -> str | None:
    """The first of these formats, or of all, that the file or folder is in."""
    if probe.head.startswith(LFS_POINTER):
        return None
    return next(
        (name for name in (NAMES if names is None else names) if load(name).sniff(probe)), None
    )


def open_shard(name: str, source: Source, options: Options) -> Shard:
    if options.listing is not None and options.extra.get("record") == "file":
        whole_files = imported(f"{__name__}.whole_files").WholeFiles
        return whole_files(load(name), options.listing[source.path], options)
    with errors_in(source.path):
        return load(name).open(source, options)


def declared_options() -> dict[Option, list[str]]:
    """Every format's own options, each with the formats that take it."""
    options: dict[Option, list[str]] = {}
    for name in NAMES:
        for option in load(name).options:
            options.setdefault(option, []).append(name)
    return options
