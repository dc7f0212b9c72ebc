"""`fastio.open`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any

from fastio import _formats
from fastio._base.checks import field_names
from fastio._formats.base import Options
from fastio._opening.discovery import find_shards
from fastio._opening.kept import kept_or_surveyed
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio._views.stored import Stored
from fastio.dataset import Dataset, dataset_of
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
    """Open data in any format that fastio reads, in place.

        ds = fastio.open("data/train-*.parquet", fields=["input_ids", "label"])
        batch = ds.batch([3, 1, 4])

    Args:
        source: A file, a folder of shards, a glob, or a list of those. Each may have braces, and
            may be a URL: s3://, gs://, az://, http(s):// or hf://.
        format: The format's name. It is found from the content, unless it is "files".
        fields: The only fields to read.
        io: "mmap", "pread", or "auto": pread on network and FUSE mounts, and else mmap.
        verify: Whether to compare the data with its checksums.
        allow_pickle: Whether pickles in the data may hold any class, and so run any code.
        exclude: Patterns for the names or paths of files and folders to leave out.
        drop_short_shard: Require shards of one length, but drop a shorter last one.
        partial: Read what is there of an unfinished job, or of a folder that lacks shards.
        storage_options: For URLs: obstore's options, such as keys and an endpoint.
        pickle_secrets: Let any pickle hold the secrets of URLs and `storage_options`.
        format_options: The format's own, such as `record`, `key`, `classes` or `dtype`.
    """
    if io not in ("auto", "mmap", "pread"):
        raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
    names = None if fields is None else field_names(fields)
    session = Session(storage_options, pickle_secrets)
    options = Options(
        io,
        bool(verify),
        bool(allow_pickle),
        names,
        _lasting(format_options, session),
        is_format_named=format is not None,
        partial=bool(partial),
        session=session,
    )
    with session.opening():
        found = find_shards(source, format, options, exclude)
        has_classes = format_options.get("classes") is not None
        files = kept_or_surveyed(found, has_classes, drop_short_shard)
    for k, cause in () if partial else files.descriptions.incomplete.items():
        warnings.warn(f"{files.paths[k]}: {cause}", IncompleteFileWarning, stacklevel=2)
    if names is not None:
        Stored(files).check_fields(names)
    return dataset_of(Stored(files, () if names is None else (names,)), owns=files)


def _lasting(format_options: dict[str, Any], session: Session) -> dict[str, Any]:
    """The options in a form that pickles, and that means the same in another working folder."""
    declared = _formats.declared_options() if format_options else ()
    kinds, lasting = {option.name: option.kind for option in declared}, dict(format_options)
    for name, value in format_options.items():
        if isinstance(value, os.PathLike) or (kinds.get(name) == "path" and value is not None):
            lasting[name] = source_of(value, session).path
        elif kinds.get(name) == "names" and isinstance(value, Iterator | KeysView | list):
            lasting[name] = list(value)
    return lasting
