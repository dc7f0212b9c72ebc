"""Records as Python objects: their fields by name, and choosing some of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fastio._base.layouts import Name, Selection, select_fields


class Single:
    """Makes a list or a dict be saved as a record's one value, instead of as its fields."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def split_record(record: Any) -> tuple[str, Mapping[Name, Any]]:
    """A decoded record's form, and its fields by name."""
    if isinstance(record, Mapping):
        return "dict", record
    if isinstance(record, (list, tuple)):
        return "list" if isinstance(record, list) else "tuple", dict(enumerate(record))
    return "single", {0: record}


def join_record(form: str, entries: dict[Name, Any]) -> Any:
    if form == "dict":
        return entries
    if form == "single":
        return entries[0]
    return list(entries.values()) if form == "list" else tuple(entries.values())


def select_record(record: Any, selection: Selection) -> Any:
    """What `Layout.select` does for a stored record, for a decoded one."""
    form, entries = split_record(record)
    return join_record(form, select_fields(entries, form, selection))


def merged(dicts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Every key, with its first value."""
    result: dict[str, Any] = {}
    for entries in dicts:
        result.update({key: value for key, value in entries.items() if key not in result})
    return result
