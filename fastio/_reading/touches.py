"""The one warning that a dataset gives for files that have a new time, but seem the same."""

from __future__ import annotations

from collections.abc import Iterable

from fastio._base.failures import warn
from fastio._core import File


class TouchNotice:
    def __init__(self) -> None:
        self._is_given = False

    def watch(self, files: Iterable[File]) -> None:
        for file in files:
            file.tell_when_touched(self)

    def __call__(self, path: str) -> None:
        if not self._is_given:
            self._is_given = True
            warn(
                f"{path} has a new modification time, as after touch or a copy; its size and a"
                " sample of its content are the same, so it is read as the same data"
            )
