"""The shards of one part of a folder. Each says whether the next counts, and which came before."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable

from fastio._base.failures import corrupt
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents
from fastio._storage.source import Source

_NAME = re.compile(r"part-(\d{5,})-of-(\d{5,})-(\d{6,})\.fio", re.ASCII)
_HIDDEN_NAME = re.compile(r"\.part-(\d{5,})-of-(\d{5,})-(\d{6,})\.new", re.ASCII)

Key = tuple[int, int, int]  # part, parts, shard


def shard_name(part: int, parts: int, shard: int) -> str:
    return f"part-{part:05}-of-{parts:05}-{shard:06}.fio"


def hidden_name(part: int, parts: int, shard: int) -> str:
    """Where a shard waits to replace an old one. The first to take its own name is shard 0."""
    return f".part-{part:05}-of-{parts:05}-{shard:06}.new"


def is_shard_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def list_shards(folder: Source) -> dict[Key, Source]:
    """The files that are named as shards, or have replaced those but for their names."""
    names = [child.name for child in folder.children()]
    shards, hidden = shards_among(folder, names), shards_among(folder, names, hidden=True)
    replaced = {key[:2] for key in shards if key[2] == 0 and key not in hidden}
    return shards | {key: shard for key, shard in hidden.items() if key[:2] in replaced}


def shards_among(folder: Source, names: Iterable[str], hidden: bool = False) -> dict[Key, Source]:
    matches = filter(None, map((_HIDDEN_NAME if hidden else _NAME).fullmatch, names))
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
    partial: bool = False,
) -> list[Contents]:
    """The part's committed shards, given those `found` by number.

    Raises if one is missing, unless `partial` is true.
    """
    chain: list[Contents] = []
    previous: Contents | None = None
    number = 0
    while True:
        source = folder.child(shard_name(part, parts, number))
        contents = found.get(number)
        is_wanted = contents is not None or not excluded(source.path)
        if is_wanted and previous is not None and not _follows(contents, previous):
            waiting = _opened(folder.child(hidden_name(part, parts, number)), io)
            contents = waiting if _follows(waiting, previous) else contents
        if is_wanted and contents is None:
            contents = _opened(source, io)  # It may be newer than the listing.
        if contents is None and is_wanted and not partial:
            what = f"shard {number} of part {part}" if found else f"part {part} of {parts}"
            cause = f"{what} is missing, so the folder is not whole"
            raise corrupt(source.path, f"{cause}; partial=True reads what is there")
        if contents is None:
            later = [k for k in found if k > number]
            if not later:
                return chain
            previous, number = None, min(later) if partial else number + 1
            continue
        if previous is not None and not _follows(contents, previous):
            raise corrupt(
                contents.path, f"it does not follow {previous.path}: they are of two runs"
            )
        chain.append(contents)
        if not contents.slot.flags & structs.CONTINUED:
            break
        previous, number = contents, number + 1
    # Past a shard that is still open lie those that its saver has not committed yet.
    is_last = contents.slot.flags & (structs.CLOSED | structs.REPLACING) == structs.CLOSED
    if is_last and max(found, default=0) > number:
        raise corrupt(found[max(found)].path, f"it comes after {contents.path}, the last shard")
    return chain


def _follows(contents: Contents | None, previous: Contents) -> bool:
    return contents is not None and contents.preamble.previous_id == previous.preamble.file_id


def _opened(source: Source, io: str) -> Contents | None:
    with contextlib.suppress(FileNotFoundError):  # A saver may rename it at any moment.
        if source.is_file():
            return Contents(source, io)
    return None
