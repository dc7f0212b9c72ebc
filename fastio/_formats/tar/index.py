"""Members grouped into records, by WebDataset's convention."""

from __future__ import annotations

import array
import re

import numpy as np

from fastio._base.failures import placed
from fastio._base.limits import FIELDS
from fastio._base.names import is_litter
from fastio._core import File
from fastio._formats.tar.members import members
from fastio._storage import cache
from fastio.errors import FastioError, FormatError

# What is noted of a member.
FIRST, JOINED, SCATTERED = 1, 2, 4

_is_meta = re.compile(r"__[^/]*__($|/)").match


def split_name(name: bytes) -> tuple[str, str] | None:
    """The record's key and the field's name, or None for a member that is no data."""
    text = name.decode(errors="surrogateescape")
    folder, slash, own = text.rpartition("/")
    stem, dot, rest = own.partition(".")
    if not (stem and dot) or _is_meta(text) or is_litter(own):
        return None
    return folder + slash + stem, rest.lower()


def scan(file: File) -> cache.Arrays:
    """For each member that is data: its header's start, its offset, size, field and notes."""
    found = array.array("q")
    numbers: dict[str, int] = {}  # of the fields
    first_fields: dict[int, int] = {}  # by the hash of a key
    own: set[int] = set()
    key, count, notes = None, 0, 0
    try:
        for member in members(file):
            if member is None:
                key, notes = None, JOINED
                continue
            if not member.is_file or (named := split_name(member.name)) is None:
                continue
            number = numbers.setdefault(named[1], len(numbers))
            if number == len(numbers) - 1 >= 256 and len(numbers) > FIELDS.get():
                raise FormatError(FIELDS.refusal("the count of the names after the first dot"))
            if named[0] != key:
                key, own, count = named[0], set(), count + 1
                is_scattered = first_fields.setdefault(hash(key), number) != number
                notes |= FIRST | SCATTERED * is_scattered
            if number in own:
                raise FormatError(f"{'.'.join(named)!r} comes twice in one record")
            own.add(number)
            found.extend((member.start, member.offset, member.nbytes, number, notes))
            notes = 0
    except FastioError as error:
        raise placed(error, file.name, count - 1 if count else None) from None
    return list(np.frombuffer(found, np.int64).reshape(-1, 5).T)
