"""A flat run of token ids: llm.c's shards, and nanoGPT's train.bin."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.failures import refused
from fastio._base.names import LFS_POINTER
from fastio._core import File
from fastio._formats.base import Format, Option, Options, Probe, Shard
from fastio._formats.ranges import TokensShard
from fastio._storage import cache
from fastio._storage.source import Source
from fastio._storage.streams import buffers_of
from fastio.errors import CorruptDataError

_HEADER_NBYTES = 1024
_DTYPES = {20240520: "<u2", 20240801: "<u4"}  # by llm.c's magic number
_EVALUATION = 20240522
_BUFFER_NBYTES = 2**22


def _magic(head: bytes) -> int:
    return int.from_bytes(head[:4], "little")


def _named_dtype(named: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError):
        if np.dtype(named).kind in "iu":
            return np.dtype(named)
    raise ValueError(f"dtype must be one of integers, such as 'uint16', not {named!r}")


def _locate(file: File, given: Any) -> tuple[np.dtype[Any], int]:
    """The tokens' dtype, and where they start."""
    head, named = file.head(12), None if given is None else _named_dtype(given)
    if _magic(head) == _EVALUATION:
        raise refused(file.name, "is an evaluation file of llm.c, which holds examples, not tokens")
    if _magic(head) in _DTYPES:
        dtype, count = np.dtype(_DTYPES[_magic(head)]), int.from_bytes(head[8:], "little")
        if named is not None and named != dtype:
            raise ValueError(f"{file.name}: its header says {dtype}, not dtype={named.name!r}")
        if file.size != (nbytes := _HEADER_NBYTES + count * dtype.itemsize):
            raise CorruptDataError(
                f"its header counts {count:,} tokens, which need {nbytes:,} bytes, but it has"
                f" {file.size:,}; it is cut short or damaged"
            )
        return dtype, _HEADER_NBYTES
    if head.startswith((b"\x93NUMPY", LFS_POINTER[:12])):
        raise refused(file.name, "is no flat run of tokens: it has a header of another kind")
    if named is None:
        raise ValueError(f"{file.name} has no header, so it needs dtype=, such as 'uint16'")
    if file.size % named.itemsize:
        cause = f"its {file.size:,} bytes are no whole number of {named}"
        raise CorruptDataError(f"{cause}; it is cut short, or dtype= is wrong")
    return named, 0


def _documents(file: File, start: int, separator: np.ndarray, is_end: bool) -> cache.Arrays:
    """Where each starts, in tokens, and then the total."""
    cuts, count = [np.zeros(1, np.int64)], 0
    for buffer in buffers_of(file, start, nbytes=_BUFFER_NBYTES):
        tokens = np.frombuffer(buffer, separator.dtype)
        cuts.append(np.flatnonzero(tokens == separator) + (count + is_end))
        count += len(tokens)
    bounds = np.concatenate([*cuts, [count]])
    return [bounds[np.append(True, bounds[1:] != bounds[:-1])]]


class Tokens(Format):
    opens_by_headers = True
    options = (
        Option("dtype", "the dtype of a file with no header, such as uint16.", metavar="DTYPE"),
        Option("ends_with", "the token that ends each document.", "count", "ID"),
        Option("starts_with", "the token that starts each document.", "count", "ID"),
    )

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        is_raw = probe.extra.get("dtype") is not None and probe.source.name.lower().endswith(".bin")
        return is_raw or _magic(probe.head) in (*_DTYPES, _EVALUATION)

    def open(self, source: Source, options: Options) -> Shard:
        file = source.open(options.io)
        dtype, start = _locate(file, options.extra.get("dtype"))
        named = [n for n in ("ends_with", "starts_with") if options.extra.get(n) is not None]
        given = {name: checked_int(name, options.extra[name]) for name in named}
        if len(given) > 1:
            raise ValueError("give ends_with or starts_with, not both")
        bounds = np.array([0, (file.size - start) // dtype.itemsize])
        for name, token in given.items():
            if not np.iinfo(dtype).min <= token <= np.iinfo(dtype).max:
                raise ValueError(f"{source.path} holds {dtype}, so no token is {name}={token}")
            separator = np.array(token, dtype)
            scan = functools.partial(_documents, file, start, separator, name == "ends_with")
            (bounds,) = cache.index(file, f"tokens {dtype} {name} {token}", scan)
        offsets = start + bounds[:-1] * dtype.itemsize
        shard = TokensShard(source, file, dtype, offsets, np.diff(bounds))
        shard.version += f" {dtype} {given}"
        return shard


FORMAT = Tokens()
