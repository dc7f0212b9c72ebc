"""One class has one label, in all the datasets that are joined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fastio._base.failures import some_of


def joint_classes(members: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    """The metadata that names the classes of all. Takes each member's name and metadata.

    Raises unless, of any two lists for one field, one starts with the other.
    """
    longest: dict[str | None, tuple[str, list[Any]]] = {}  # None is for a folder's classes.
    for name, metadata in members:
        by_field = metadata.get("class_names")
        lists = {None: metadata.get("classes"), **(by_field if isinstance(by_field, dict) else {})}
        for field, ours in lists.items():
            if not (isinstance(ours, list) and all(isinstance(one, str) for one in ours)):
                continue
            other, theirs = longest.setdefault(field, (name, ours))
            if ours[: len(theirs)] != theirs[: len(ours)]:
                raise ValueError(
                    f"{other} has the classes {some_of(theirs, 5)}, but {name} has"
                    f" {some_of(ours, 5)}, so one label would stand for two; open the sources of"
                    " both with the same classes=, a list of all the names"
                )
            if len(ours) > len(theirs):
                longest[field] = name, ours
    named = {field: names for field, (_, names) in longest.items() if field is not None}
    joint: dict[str, Any] = {"class_names": named} if named else {}
    return {**joint, "classes": longest[None][1]} if None in longest else joint
