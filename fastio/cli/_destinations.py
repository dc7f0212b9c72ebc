"""DEST, for the commands that write one."""

from __future__ import annotations

from typing import Any

from fastio._base.extras import imported
from fastio._saving.destination import Destination
from fastio._saving.places import DestinationError, place_of


def destination_of(dest: str, format: str, shard_size: int | None, **how: Any) -> Destination:
    """It is one file, whatever its suffix, unless it has a size for its shards."""
    if dest.endswith("/") and shard_size is None:
        raise DestinationError(f"{dest} names a folder; add shard_size=, or name a .fio file")
    place = place_of(dest)
    is_table = format == "parquet" and (old := place.source()).is_file()
    # Such a file is most often the last of a shell's glob, with the destination forgotten.
    if is_table and imported("fastio._saving.shard_files").parquet_state(old)[0] is None:
        raise DestinationError(f"fastio did not save {old.path}, so it is never overwritten")
    return Destination(place, format, shard_size is not None, **how)
