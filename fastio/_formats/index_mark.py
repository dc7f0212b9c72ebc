"""What tells an index from any other .fio file: the name of its first record's only field."""

from __future__ import annotations

import contextlib

from fastio._storage.source import Source

MARK = "fastio.index"

_MAGIC = b"\x89FIO"
_BLOCKS_AT, _HEAD_NBYTES = 12288, 16384
_FROM_TYPE_TO_PAYLOAD = 40
_FIRST_SCHEMA = b'{"form":"dict","fields":[["%s"' % MARK.encode()


def is_index(source: Source) -> bool:
    """It goes by the file's start alone, so one that is cut short still counts."""
    with contextlib.suppress(PermissionError, FileNotFoundError):  # Opening it says so.
        if source.is_file() and (file := source.open("pread")).head(len(_MAGIC)) == _MAGIC:
            _, _, rest = file.head(_HEAD_NBYTES)[_BLOCKS_AT:].partition(b"SCHM")
            return rest.startswith(_FIRST_SCHEMA, _FROM_TYPE_TO_PAYLOAD - len(b"SCHM"))
    return False
