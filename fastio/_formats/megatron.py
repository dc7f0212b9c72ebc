"""The `.bin` of tokens and its `.idx`, as Megatron-LM and fairseq write them."""

from __future__ import annotations

import contextlib
import struct
from typing import Any

import numpy as np

from fastio._base.failures import corrupt, errors_in, refused
from fastio._core import File
from fastio._formats.base import Format, Numbers, Options, Probe, Shard
from fastio._formats.ranges import TokensShard
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype, sequences
_INTEGERS = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_FLOATS = (6, 7)  # Their widths were swapped between releases.


def _with_suffix(source: Source, suffix: str) -> Source:
    stem, dot, old = source.name.rpartition(".")
    suffix = suffix.upper() if dot and old.isupper() else suffix
    return source.parent.child((stem if dot else old) + suffix)


def _is_index(source: Source) -> bool:
    with contextlib.suppress(OSError):
        if source.is_file():
            with source.stream() as stream:
                return stream.read(len(_MAGIC)).startswith((_MAGIC, _OLD_MAGIC))
    return False


def index_for_prefix(prefix: Source) -> Source | None:
    """Megatron's own options name a pair by what its two names share."""
    index = prefix.parent.child(prefix.name + ".idx")
    return index if _is_index(index) else None


def _read_index(index: File) -> tuple[int, Numbers, Numbers]:
    """The dtype's code, and each sequence's length and offset."""
    head = index.head(_HEADER.size + 8)
    if head.startswith(_OLD_MAGIC):
        raise FormatError(
            "it is the older TNTIDX index of Megatron and fairseq; make it again with"
            " --dataset-impl mmap, or read its .bin with format='tokens' and dtype="
        )
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise refused(index.name, "is no index of Megatron or fairseq")
    if index.size < _HEADER.size:
        raise CorruptDataError("the index is cut short")
    _, version, code, count = _HEADER.unpack_from(head)
    if version != 1 or (code not in _INTEGERS and code not in _FLOATS):
        raise FormatError(f"its version, {version}, or its dtype's code, {code}, is unknown")
    start = _HEADER.size
    if index.size != start + 12 * count:  # which is fairseq's, with no bounds of documents
        start += 8
        nbytes = start + 12 * count + 8 * int.from_bytes(head[_HEADER.size :], "little")
        if index.size not in (nbytes, nbytes + count):  # A mode for each sequence may follow.
            cause = f"it has {index.size:,} bytes, but its header needs {nbytes:,}"
            raise CorruptDataError(f"{cause}; it is cut short or damaged")
    lengths, offsets = np.empty(count, "<i4"), np.empty(count, np.int64)
    index.read_into(start, lengths)
    index.read_into(start + 4 * count, offsets)
    return code, lengths.astype(np.int64), offsets


def _dtype_of(code: int, data: File, lengths: Numbers, offsets: Numbers) -> np.dtype[Any]:
    if code in _INTEGERS:
        return np.dtype(_INTEGERS[code])
    # The width of floats shows in the first sequence that has any.
    first = int((lengths > 0).argmax()) if len(lengths) else 0
    ends = np.append(offsets[first : first + 2], data.size)
    is_wide = not len(lengths) or ends[1] - ends[0] == 8 * lengths[first]
    return np.dtype("<f8" if is_wide else "<f4")


def _check_against(data: File, index: File, width: int, lengths: Numbers, offsets: Numbers) -> None:
    """There is no checksum, but the sequences lie end to end and fill the file."""
    ends = lengths * width
    ends += offsets
    misfits = (lengths < 0) | np.append(offsets[:1] != 0, offsets[1:] != ends[:-1])
    if misfits.any():
        cause = "its length or offset does not fit its neighbours'; the index is damaged"
        raise corrupt(index.name, cause, int(misfits.argmax()))
    total = int(ends[-1]) if len(ends) else 0
    if total != data.size:
        cause = f"it has {data.size:,} bytes, but {index.name} lists {total:,}; it is cut short"
        cut = int(ends.searchsorted(data.size, "right")) if total > data.size else None
        raise corrupt(data.name, f"{cause}, or the index is another file's", cut)


class Megatron(Format):
    opens_by_headers = True

    def sniff(self, probe: Probe) -> bool:
        if probe.head.startswith((_MAGIC, _OLD_MAGIC)):
            return True
        is_bin = not probe.is_folder and probe.source.name.lower().endswith(".bin")
        return is_bin and _is_index(_with_suffix(probe.source, ".idx"))

    def open(self, source: Source, options: Options) -> Shard:
        is_bin = source.name.lower().endswith(".bin")
        index = (_with_suffix(source, ".idx") if is_bin else source).open("pread")
        with errors_in(index.name):
            code, lengths, offsets = _read_index(index)
        source = source if is_bin else _with_suffix(source, ".bin")
        data = source.open(options.io)
        dtype = _dtype_of(code, data, lengths, offsets)
        _check_against(data, index, dtype.itemsize, lengths, offsets)
        shard = TokensShard(source, data, dtype, offsets, lengths)
        shard.made_of = [_with_suffix(source, ".idx"), _with_suffix(source, ".bin")]
        shard.version += f" {index.watch()}"
        return shard


FORMAT = Megatron()
