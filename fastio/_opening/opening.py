"""`fastio.open` and `fastio.index`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import TYPE_CHECKING, Any

from fastio import _formats
from fastio._base.checks import field_names
from fastio._base.extras import imported
from fastio._formats.base import Options
from fastio._formats.index_mark import has_mark
from fastio._opening.discovery import lone_file, shards_among, spelled_out
from fastio._opening.kept import kept_or_surveyed
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio._views.stored import Stored
from fastio.dataset import Dataset, dataset_of
from fastio.errors import IncompleteFileWarning

if TYPE_CHECKING:
    from concurrent.futures import Executor

Path = str | bytes | os.PathLike[str]


def open(
    source: Path | Iterable[Path] | Any,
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
        source: A file, a folder of shards, a glob, or a list of those; or what `fastio.index` made.
            Each may have braces, and may be a URL: s3://, gs://, az://, http(s):// or hf://. Or a
            table in memory: a DataFrame, a `datasets.Dataset`, or anything with
            `__arrow_c_stream__`.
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
        format_options: The format's own, such as `record`, `key`, `classes` or `dtype`. An index
            takes `data`: where its shards are, if that is not where they were.
    """
    options = _options_of(
        format, fields, io, verify, allow_pickle, partial, storage_options, pickle_secrets
    )
    if _is_table(source):
        open_table = imported("fastio._opening.in_memory").open_table
        return open_table(source, format, options.fields, format_options)
    session = options.session
    assert session is not None
    with session.opening():
        texts = spelled_out(source, session)
        lone = lone_file(texts, options)
        if lone and has_mark(lone[1]):
            options = options.changed(extra=format_options)
            open_index = imported("fastio._opening.from_index").open_index
            files = open_index(lone[0], format, options, exclude, drop_short_shard)
        else:
            if format_options:
                options = options.changed(extra=_lasting(format_options, session))
            found = shards_among(texts, format, options, exclude, lone)
            has_classes = format_options.get("classes") is not None
            files = kept_or_surveyed(found, has_classes, drop_short_shard)
    is_partial = partial or files.options.partial
    for k, cause in () if is_partial else files.descriptions.incomplete.items():
        warnings.warn(f"{files.paths[k]}: {cause}", IncompleteFileWarning, stacklevel=2)
    reader = Stored(files)
    # An index may have been made with fields of its own.
    for names in dict.fromkeys(filter(None, (files.options.fields, options.fields))):
        reader.check_fields(names)
        reader = Stored(files, (*reader.selection, names))
    return dataset_of(reader, owns=files)


def index(
    source: Path | Iterable[Path],
    path: Path,
    *,
    jobs: int = 1,
    executor: Executor | None = None,
    **open_options: Any,
) -> Dataset:
    """Describe every shard once, so that the data then opens at once on any machine.

        fastio.index("s3://bucket/fineweb", "fineweb.index", jobs=8)
        ds = fastio.open("fineweb.index")

    It returns the index, opened. The data stays as it is, and where it is.

    Args:
        source: The data, as for `fastio.open`.
        path: The index, a file on a disk or in a bucket. It replaces an earlier index, but nothing
            else.
        jobs: How many processes of this machine read the shards.
        executor: A `concurrent.futures.Executor` to read them instead, such as a Dask cluster's.
        open_options: Those of `fastio.open`. The index holds those that say what the records are.
    """
    return make_index(source, path, jobs, executor, False, **open_options)


def make_index(
    source: Any,
    path: Path,
    jobs: int,
    executor: Executor | None,
    may_fork: bool,
    /,
    format: str | None = None,
    fields: Any = None,
    io: str = "auto",
    verify: bool = True,
    allow_pickle: bool = False,
    exclude: Any = None,
    drop_short_shard: bool = False,
    partial: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    pickle_secrets: bool = False,
    **format_options: Any,
) -> Dataset:
    if _is_table(source) or isinstance(source, Dataset):
        raise TypeError("give the paths of the files to index; ds.save makes files of other data")
    indexing = imported("fastio._opening.indexing")
    workers = indexing.Workers(jobs, executor, may_fork)
    options = _options_of(
        format, fields, io, verify, allow_pickle, partial, storage_options, pickle_secrets
    )
    session = options.session
    assert session is not None
    options = options.changed(extra=_lasting(format_options, session))
    with session.opening():
        texts, destination = spelled_out(source, session), source_of(path, Session(storage_options))
        if (lone := lone_file(texts, options)) and has_mark(lone[1]):
            raise ValueError(f"{texts[0]} is an index already; give the data itself")
        found = shards_among(texts, format, options, exclude, lone)
    has_classes = format_options.get("classes") is not None
    again = indexing.Indexing(found, destination, workers, has_classes, drop_short_shard).run()
    return open(
        path,
        io=io,
        verify=verify,
        allow_pickle=allow_pickle,
        storage_options=storage_options,
        pickle_secrets=pickle_secrets,
        **again,
    )


def _is_table(source: Any) -> bool:
    if isinstance(source, str | bytes | os.PathLike):
        return False
    return imported("fastio._opening.in_memory").is_table(source)


def _options_of(
    format: str | None,
    fields: Any,
    io: str,
    verify: bool,
    allow_pickle: bool,
    partial: bool,
    storage_options: Mapping[str, Any] | None,
    pickle_secrets: bool,
) -> Options:
    if io not in ("auto", "mmap", "pread"):
        raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
    return Options(
        io,
        bool(verify),
        bool(allow_pickle),
        None if fields is None else field_names(fields),
        is_format_named=format is not None,
        partial=bool(partial),
        session=Session(storage_options, pickle_secrets),
    )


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
