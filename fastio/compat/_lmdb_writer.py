"""Writing tensorpack's LMDB layout, in a map that grows as it fills."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable, Iterable
from typing import Any

from fastio._base.extras import require
from fastio._formats.lmdb import DATA_NAME
from fastio._formats.lmdb.order import KEYS_KEY
from fastio._storage.remote.urls import refuse_url

FIRST_MAP_NBYTES = 2**24


def write_lmdb(
    values: Iterable[bytes], path: str, per_commit: int, dumps: Callable[[Any], bytes]
) -> None:
    """`dumps` encodes the list of keys."""
    lmdb = require("lmdb", "writing LMDB")
    refuse_url(path)
    in_folder = os.path.isdir(path)
    file = os.path.join(path, DATA_NAME) if in_folder else path
    if os.path.lexists(file):
        raise FileExistsError(errno.EEXIST, "An LMDB database is never written over", file)
    open(file, "xb").close()  # which also says what is wrong with a path, as an OSError
    keys: list[bytes] = []
    pending = []
    try:
        with lmdb.open(path, subdir=in_folder, map_size=FIRST_MAP_NBYTES) as env:
            for number, value in enumerate(values):
                keys.append(b"%08d" % number)
                pending.append((keys[-1], value))
                if len(pending) == per_commit:
                    _commit(lmdb, env, pending)
                    pending = []
            _commit(lmdb, env, [*pending, (KEYS_KEY, dumps(keys))])
    except BaseException:
        # With nothing committed, it would load as an empty dataflow and bar the next try.
        if len(pending) == len(keys):
            for made in (file, os.path.join(path, "lock.mdb") if in_folder else f"{path}-lock"):
                with contextlib.suppress(OSError):
                    os.unlink(made)
        raise


def _commit(lmdb: Any, env: Any, entries: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with env.begin(write=True) as transaction:
                for key, value in entries:
                    transaction.put(key, value)
            return
        except lmdb.MapFullError:  # It undoes the whole transaction, so all is put again.
            needed = sum(len(value) for _, value in entries)
            env.set_mapsize(2 * env.info()["map_size"] + (needed >> 20 << 20))
