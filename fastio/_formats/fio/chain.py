"""The shards of one part of a folder. Each says whether the next counts, and which came before."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from fastio._base.failures import corrupt
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents
from fastio._storage.source import Source

_NAME = re.compile(r"part-(\d{5,})-of-(\d{5,})-(\d{6,})\.fio", re.ASCII)


def shard_name(part: int, parts: int, shard: int) -> str:
    return f"part-{part:05}-of-{parts:05}-{shard:06}.fio"


def is_shard_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def list_shards(folder: Source) -> dict[tuple[int, int, int], Source]:
    """The files that are named as shards, by (part, parts, shard)."""
    return shards_among(folder, (child.name for child in folder.children()))


def shards_among(folder: Source, names: Iterable[str]) -> dict[tuple[int, int, int], Source]:
    matches = filter(None, map(_NAME.fullmatch, names))
    return {(int(m[1]), int(m[2]), int(m[3])): folder.child(m[0]) for m in matches}


def without_other_parts(names: Iterable[str], part: int, parts: int) -> list[str]:
    """Each of a folder's savers looks at all of its names, so this makes no object for those."""
    is_alike = re.compile(rf"part-\d{{5,}}-of-{parts:05}-\d{{6,}}\.fio", re.ASCII).fullmatch
    own = f"{part:05}-of-"
    return [name for name in names if own in name or not is_alike(name)]


def follow_chain(
    folder: Source,
    part: int,
    parts: int,
    found: dict[int, Contents],
    io: str = "pread",
    excluded: Callable[[str], bool] = lambda path: False,
) -> list[Contents]:
    """The part's committed shards, given those `found` by number. Raises if one is missing."""
    chain: list[Contents] = []
    previous: Contents | None = None
    number = 0
    while True:
        source = folder.child(shard_name(part, parts, number))
        contents = found.get(number)
        if contents is None and excluded(source.path):
            if number >= max(found, default=0):
                return chain
            previous, number = None, number + 1
            continue
        if contents is None and source.is_file():  # It may be newer than the listing.
            contents = Contents(source, io)
        if contents is None:
            what = f"shard {number} of part {part}" if found else f"part {part} of {parts}"
            raise corrupt(source.path, f"{what} is missing, so the folder is not whole")
        if previous is not None and contents.preamble.previous_id != previous.preamble.file_id:
            raise corrupt(
                contents.path, f"it does not follow {previous.path}: they are of two runs"
            )
        chain.append(contents)
        if not contents.slot.flags & structs.CONTINUED:
            break
        previous, number = contents, number + 1
    # Past a shard that is still open lie those that its saver has not committed yet.
    if contents.slot.flags & structs.CLOSED and max(found, default=0) > number:
        raise corrupt(found[max(found)].path, f"it comes after {contents.path}, the last shard")
    return chain
