"""What a job is, as digests: to tell whether it is the one that began some data."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio._core import crc32c, encode_object
from fastio._saving.chunks import runs_of
from fastio._saving.references import Values, Walk, checksum_of, text_of
from fastio._saving.stored_tables import StoredTables
from fastio._storage.remote.urls import is_url
from fastio._views.items import Items
from fastio._views.merged import ArrayRows
from fastio._views.reader import Reader, digest
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored


def _functions_in(value: Any) -> tuple[Any, list[Any]]:
    """Rules as plain values, and the functions that they hold."""
    functions: list[Any] = []

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value)]
            return type(value).__name__, [plain(getattr(value, name)) for name in fields]
        if isinstance(value, Mapping):
            return [(plain(name), plain(item)) for name, item in value.items()]
        if isinstance(value, list | tuple | np.ndarray):
            return list(map(plain, value.tolist() if isinstance(value, np.ndarray) else value))
        if callable(value) and not isinstance(value, type):
            return functions.append(value)
        return text_of(value) or getattr(value, "__name__", None)

    return plain(value), functions


def of_code(reader: Reader, function: Any, rules: Any) -> tuple[dict[str, str], Values]:
    """Digests of the code that the job runs, and the values that it refers to."""
    collate, functions = _functions_in(rules)
    functions += [one.function for one in reader.ancestry() if hasattr(one, "function")]
    functions += [one.items.__getitem__ for one in reader.ancestry() if isinstance(one, Items)]
    functions = [function] * (function is not None) + functions
    walks = [Walk(one, frozenset(Walk(one).assigned)) for one in functions]
    code = ascii([walk.code for walk in walks])
    return {"function": digest(code), "collate": digest(ascii(collate))}, Values(walks)


def of_value(value: Any) -> str:
    return str(crc32c(encode_object(value)))


def of_data(reader: Reader) -> str:
    """The same for the same records, also in a copy of their files on another machine."""
    facts: list[Any] = [reader.fingerprint(), *reader.signature()]
    for files, selection in reader.shard_sets():
        facts += [files.format, selection]
    for one in reader.ancestry():
        facts += [type(one).__name__, getattr(one, "selection", getattr(one, "_selection", ()))]
        facts += [getattr(one, name, None) for name in ("inputs", "outputs", "_stack")]
        with contextlib.suppress(TypeError, ValueError):
            facts.append(_of_memory(one))
    return digest(ascii(facts))


def _of_memory(reader: Reader) -> Any:
    """Records that lie in no file have no time that would tell of an edit, so all are read."""
    everything = range(reader.count)
    if isinstance(reader, ArrayRows):
        return checksum_of(reader.array)
    if isinstance(reader, Items) and isinstance(reader.items, list | tuple):
        return [of_value(reader.items[run.start : run.stop]) for run in runs_of(everything)]
    if isinstance(reader, Items) and (
        hasattr(reader.items, "iloc") or isinstance(reader.items, np.ndarray)
    ):
        return checksum_of(reader.items)
    if isinstance(reader, Stored) and reader.files.format == "memory":
        if _mapped_files(reader.files):
            return None
        tables = StoredTables(Stored(reader.files), sys.maxsize).tables(everything)
        return [crc32c(batch.serialize()) for table in tables for batch in table.to_batches()]
    return None


def _mapped_files(files: ShardSet) -> list[str]:
    """Of a table of datasets' that lies wholly in files, which are too large to read for this."""
    table = files.options.extra["table"]._table
    blocks = [block for row in getattr(table, "blocks", [[table]]) for block in row]
    paths = [getattr(block, "path", "") for block in blocks]
    return paths if all(paths) else []


def of_files(reader: Reader) -> str:
    """Stays the same only while the same files are read in the same way."""
    templates = [one.template for one in reader.ancestry() if hasattr(one, "template")]
    facts: list[Any] = [(one.folder, one.names(["0"])) for one in templates]
    for files, _ in reader.shard_sets():
        facts += sorted(files.options.extra.items())
        facts += [path if is_url(path) else os.path.realpath(path) for path in files.paths]
        if files.format == "fio":  # The others' signatures have only a sample of their content.
            continue
        if files.format == "memory":
            facts += [(path, os.stat(path).st_mtime_ns) for path in _mapped_files(files)]
        elif files.is_remote or files.index is not None:
            facts.append(files.descriptions.stamps.tobytes())
        else:  # A stamp also changes with a file's owner or links, which must not cost a job.
            paths = (
                path for k in range(len(files.paths)) for path in files.descriptions.files_of(k)
            )
            facts += [
                file.identity() for file in map(files.options.source_of, paths) if file.is_file()
            ]
    return digest(ascii(facts))
