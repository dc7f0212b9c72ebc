"""The names of the files that a job puts in a folder. docs/format.md says what each means."""

from __future__ import annotations

import re

Part = tuple[int, int]  # its number, and how many there are

STAGING = ".fastio-new"  # holds the data that is to replace the folder's
JOB, SWAP = "job", "swap"

shard_of = re.compile(r"part-(\d{5,})-of-(\d{5,})-(\d{6,})\.(fio|parquet)", re.ASCII).fullmatch
marker_of = re.compile(
    rf"(?:part-(\d{{5,}})-of-(\d{{5,}})|{JOB}|{SWAP})\.unfinished(?:\.parquet)?", re.ASCII
).fullmatch


def part_name(part: int, parts: int) -> str:
    return f"part-{part:05}-of-{parts:05}"


def marker_name(stem: str, format: str) -> str:
    """Among Parquet files it poses as one, so that other programs fail on the folder too."""
    return f"{stem}.unfinished" + (".parquet" if format == "parquet" else "")


class Listing:
    """What a folder's names say."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.shards: dict[Part, dict[int, str]] = {}
        self.markers: dict[Part, str] = {}
        self.has_markers = False
        for name in names:
            if match := shard_of(name):
                self.shards.setdefault((int(match[1]), int(match[2])), {})[int(match[3])] = name
            elif match := marker_of(name):
                self.has_markers = True
                if match[1]:
                    self.markers[int(match[1]), int(match[2])] = name
        self.parts = sorted({*self.shards, *self.markers})

    @property
    def is_finished(self) -> bool:
        count = self.parts[0][1] if self.parts else 1
        begun = [part for part, shards in self.shards.items() if 0 in shards]
        return not self.has_markers and len(begun) == len(self.parts) == count
