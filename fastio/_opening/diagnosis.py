"""What a file is that no format reads, and what to do about it."""

from __future__ import annotations

import codecs
import contextlib
import re

from fastio import _formats
from fastio._base.failures import unsupported
from fastio._base.names import LFS_ADVICE, LFS_POINTER
from fastio._codecs.compressions import compression_of, peek
from fastio._formats.base import HEAD_BYTES, Probe, probe_of
from fastio._formats.text import head_of, suffix_of
from fastio._storage.source import Source
from fastio.errors import FastioError, FormatError

_SAVE = "and save its records with fastio.Saver"
_SIGNS = [
    (re.escape(LFS_POINTER), LFS_ADVICE),
    (
        rb"(?i)\s*<(!doctype html|html|\?xml)",
        "it is a web page or XML, as a failed download leaves; fetch the data again",
    ),
    (rb'.{4}\0{4}\{"', f"it is a safetensors file; read it with that package, {_SAVE}"),
    (rb"FEA1", "it is Feather 1; read it with pyarrow, and write it again as Feather 2"),
    (
        rb"PK\x03\x04.{26}[^/]*/(data\.pkl|byteorder|version)",
        f"it is from torch.save; load it, {_SAVE}",
    ),
    (
        rb"PK\x03\x04|7z\xbc\xaf|Rar!|\x04\x22\x4d\x18",
        "it is a zip, 7z, rar or lz4 archive; unpack it first",
    ),
    (rb"\xd0\xcf\x11\xe0", "it is a workbook of Excel's; save the sheet as CSV"),
    (rb"SQLite format 3", f"it is an SQLite database; query it, {_SAVE}"),
    (rb"MATLAB 5\.0", "it is a MATLAB file from before version 7.3; save it again with -v7.3"),
    (rb"CDF[\x01\x02\x05]", "it is classic netCDF; nccopy -k nc4 makes it HDF5"),
    (
        rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|fLaC|ID3",
        "it is an image or a sound; format='files' reads such files as bytes",
    ),
    (rb"\x80[\x02-\x05](\x95|[}\](c])", f"it is a pickle; load it, {_SAVE}"),
    (
        rb"\xff\xfe\0\0|\0\0\xfe\xff|([ -~]\0){4}|(\0[ -~]){4}",
        "it is text, but not in UTF-8; convert it, as iconv does",
    ),
]


def sure_cause(source: Source) -> str | None:
    """For a file that its name or its neighbours have made a shard, and that would not open."""
    with contextlib.suppress(OSError, FastioError):
        probe = probe_of(source, {})
        if probe.head.startswith(LFS_POINTER) or probe.source.name.lower().endswith(".npy"):
            is_npy = probe.head.startswith((b"\x93NUMPY", b"PK")) or not probe.size
            return None if is_npy else diagnose(probe)
    return None


def unknown_format(source: Source, searched: Source | None = None) -> FormatError:
    """The error for a file that was named, or for the likeliest one in a `searched` folder."""
    cause = diagnose(probe_of(source, {})) or (
        f"it may be damaged at its start; fastio reads {', '.join(_formats.NAMES)}"
    )
    if searched is None:
        return unsupported(source.path, f"unknown format: {cause}")
    return unsupported(
        searched.path,
        f"there are no shards here in a known format ({source.path}: {cause});"
        " format='files' reads any folder's files as bytes",
    )


def diagnose(probe: Probe) -> str | None:
    suffix, compression = suffix_of(probe.source), compression_of(probe.head)
    head = (
        probe.head
        if compression is None
        else peek(probe.source.open("pread"), compression, HEAD_BYTES)
    )
    if suffix == ".mds":
        return f"it is a shard of Mosaic's MDS format; read it with the streaming package, {_SAVE}"
    for sign, cause in _SIGNS:
        if re.match(sign, head, re.DOTALL):
            return cause
    if compression is not None and not head:
        return f"it starts as {compression}, but holds nothing or is damaged"
    text = head_of(probe)[0]
    if text and not re.search(rb"[\0-\x08\x0e-\x1f]", text):
        return _diagnose_text(text, suffix)
    if compression is not None:
        return (
            f"it is compressed with {compression}, and holds neither JSON nor tar; unpack it first"
        )
    if suffix in (".npy", ".bin", ".dat", ".raw", ".mmap", ".memmap") and head:
        return (
            "it has no header, so it may be a raw array from np.memmap or tofile; map it with its"
            " dtype and shape, and write it again with np.save, or for token ids give"
            " format='tokens' and dtype="
        )
    return None


def _diagnose_text(text: bytes, suffix: str) -> str | None:
    rows = text.splitlines()[:-1][:20] or [text]
    if text.lstrip().startswith((b"{", b"[")):
        return "its first line is not valid JSON; format='jsonl' says where"
    is_table = any(
        len(rows) > 1 and 0 < rows[0].count(mark) <= min(row.count(mark) for row in rows)
        for mark in (b",", b"\t", b";")
    )
    if suffix in (".csv", ".tsv") or is_table:
        return "it looks like CSV, which format='csv' reads"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(text)
    except UnicodeDecodeError:
        return "it is text, but not in UTF-8; convert it, as iconv does"
    return "it is plain text; write each record as a line of JSON"
