"""`fastio cache`."""

from __future__ import annotations

import os
import time
from typing import Any

import click

from fastio._storage.cache import entries, room
from fastio.cli._options import json_option
from fastio.cli._terminal import counted, in_units, say, to_json

_SHOWN_FILES = 20


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove all that no running job holds open whole.")
@json_option
def command(clear: bool, as_json: bool) -> None:
    """Show or empty the cache of what was scanned, unpacked, decoded or fetched.

    FASTIO_CACHE_DIR moves it, and FASTIO_CACHE_BYTES bounds it. Clearing it is safe at any time.

    \b
    Examples:
      fastio cache
      fastio cache --clear
    """
    before = sum(item.nbytes for item in room.items()) if clear else 0
    if clear:
        room.clear()
    files = _by_data_file()
    taken = sum(file["bytes"] for file in files)
    if as_json:
        report = {"path": entries.folder(), "bytes": taken, "bound": room.bound(taken)}
        say(to_json({**report, "files": files}))
        return
    say(f"path      {entries.folder()}")
    if clear:
        say(f"removed   {in_units(max(before - taken, 0))}")
    say(f"size      {in_units(taken)}, for {counted(len(files), 'data file')}")
    say(f"bound     {in_units(room.bound(taken))}")
    for file in files[:_SHOWN_FILES]:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(file["used"] or None))
        say(f"{in_units(file['bytes']):>12}  {used}  {file['name']}  ({', '.join(file['kinds'])})")
    if len(files) > _SHOWN_FILES:
        say(f"  and {len(files) - _SHOWN_FILES:,} smaller")


def _by_data_file() -> list[dict[str, Any]]:
    files, held = [], []
    for item in room.items():
        if item.kind != "folder":
            held.append(item)
            continue
        files.append(
            {
                "name": os.path.basename(item.path).rpartition("-")[0],
                "bytes": item.nbytes + sum(one.nbytes for one in held),
                "used": max((one.used for one in held), default=0),
                "kinds": sorted({one.kind for one in held}),
            }
        )
        held = []
    return sorted(files, key=lambda file: -file["bytes"])  # type: ignore[operator]
