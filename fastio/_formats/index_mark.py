"""What tells an index from any other .fio file: the name of its first record's only field."""

from __future__ import annotations

import contextlib

from fastio._core import File
from fastio._storage.source import Source

MARK = "fastio.index"

_MAGIC = b"\x89FIO"
_BLOCKS_AT, _HEAD_NBYTES = 12288, 16384
_FROM_TYPE_TO_PAYLOAD = 40
_FIRST_SCHEMA = b'{"form":"dict","fields":[["%s"' % MARK.encode()


def is_index(source: Source) -> bool:
    with contextlib.suppress(PermissionError, FileNotFoundError):  # Opening it says so.
        return source.is_file() and has_mark(source.open("pread"))
    return False


def has_mark(file: File) -> bool:
    """It goes by the file's start alone, so one that is cut short still counts."""
    if file.size <= _BLOCKS_AT or file.head(len(_MAGIC)) != _MAGIC:
        return False
    blocks = file.read(_BLOCKS_AT, min(file.size, _HEAD_NBYTES) - _BLOCKS_AT)
    at = blocks.find(b"SCHM")
    return at >= 0 and blocks.startswith(_FIRST_SCHEMA, at + _FROM_TYPE_TO_PAYLOAD)
