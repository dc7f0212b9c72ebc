"""`fastio.open`."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any

from fastio import _formats
from fastio._base.checks import field_names
from fastio._formats.base import Options
from fastio._reading.discovery import open_shards
from fastio._reading.entries import spelled_out
from fastio._reading.shard_set import ShardSet, equal_shards
from fastio._reading.stored import Stored
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio._storage.remote.urls import is_url, spelled
from fastio.dataset import Dataset, over
from fastio.errors import IncompleteFileWarning

Path = str | bytes | os.PathLike[str]


def open(
    source: Path | Iterable[Path],
    format: str | None = None,
    *,
    fields: Iterable[str | int] | str | int | None = None,
    io: str = "auto",
    verify: bool = True,
    allow_pickle: bool = False,
    exclude: Iterable[Path] | Path | None = None,
    drop_short_shard: bool = False,
    partial: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    pickle_secrets: bool = False,
    **format_options: Any,
) -> Dataset:
    """Open a file, a folder of shards, a glob or a list of paths, in any format that fastio reads.

    `format` is found from the content unless given. `fields` keeps only those. `io` is "mmap",
    "pread" or "auto". `verify=False` skips the checksums of the data. `exclude` drops shards by
    name pattern, and `drop_short_shard` requires equal shards, but drops a shorter last one.
    A path may be a URL: s3://, gs://, az://, http(s):// or hf://. `storage_options` are obstore's.
    """
    if io not in ("auto", "mmap", "pread"):
        raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
    names = None if fields is None else field_names(fields)
    declared = _formats.declared_options() if format_options else ()
    kinds = {option.name: option.kind for option in declared}
    session = Session(storage_options, pickle_secrets)
    with session.opening():
        texts, patterns = spelled_out(source), spelled_out(exclude or ())
    for name, value in format_options.items():
        if kinds.get(name) == "path" and value is not None and is_url(url := spelled(value)):
            format_options[name] = session.adopt(url)
        elif isinstance(value, os.PathLike) or (kinds.get(name) == "path" and value is not None):
            format_options[name] = source_of(value).path
        elif kinds.get(name) == "names" and isinstance(value, Iterator | KeysView | list):
            format_options[name] = list(value)
    options = Options(
        io, bool(verify), bool(allow_pickle), names, format_options, format is not None
    )
    options = dataclasses.replace(options, partial=bool(partial))
    if session.is_used:
        options = dataclasses.replace(options, session=session)
    with session.opening():
        found = open_shards(texts, format, options, patterns)
    shards = found.shards
    if drop_short_shard:
        shards = shards[: equal_shards([s.path for s in shards], [s.count for s in shards])]
    for shard in shards:
        if shard.incomplete is not None and not partial:
            warnings.warn(f"{shard.path}: {shard.incomplete}", IncompleteFileWarning, stacklevel=2)
    files = ShardSet(found.format, found.options, shards, found.passed_over)
    if names is not None:
        Stored(files).check_fields(names)
    return over(Stored(files, () if names is None else (names,)), owner=True)
