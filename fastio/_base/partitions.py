"""Hive's folders, such as `label=0`, whose names give a field to all the records below them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

partition_of = re.compile(r"(?s)([^=._][^=]*)=(.*)").fullmatch

Partitions = tuple[tuple[str, str], ...]  # each one's name, and "int32" or "string"

_NULL = "__HIVE_DEFAULT_PARTITION__"


def values_in(path: str) -> dict[str, str | None]:
    """What the folders above a file say."""
    matches = filter(None, map(partition_of, path.split("/")[:-1]))
    return {unquote(m[1]): None if m[2] == _NULL else unquote(m[2]) for m in matches}


def partitions_of(names: Iterable[str], paths: Sequence[str]) -> Partitions:
    found = [values_in(path) for path in paths]

    def kind_of(name: str) -> str:
        values = {value for values in found if (value := values.get(name)) is not None}
        is_date_part = all(re.fullmatch("[0-9]{2}", value) for value in values)  # month=01
        return "int32" if is_date_part or all(map(_is_int32, values)) else "string"

    return tuple((name, kind_of(name)) for name in names if any(name in one for one in found))


def _is_int32(text: str) -> bool:
    """Only as an integer is written, so that `007` keeps its zeros and stays apart from `7`."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,9}", text)) and -(2**31) <= int(text) < 2**31
