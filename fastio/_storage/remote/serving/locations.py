"""Where URLs have led, so that a redirect is not asked for at every range.

The Hub counts each redirect against a limit, so a machine's processes share those through the
cache. A signed URL is a secret. It is stored encrypted, under the token that would get another.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import hmac
import os
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fastio._storage.cache import room
from fastio._storage.cache.entries import digest, entry_of

_MOST_KEPT = 16384
_TAG_NBYTES = 32


class Key(NamedTuple):
    url: str
    options: bytes
    authorization: str | None


_kept: OrderedDict[Key, str | None] = OrderedDict()  # None where the shared one has expired
_finding: dict[Key, asyncio.Event] = {}
_storing = ThreadPoolExecutor(1)  # It may wait for the cache's ledger.


async def find(key: Key, is_shared: bool) -> str | None:
    """It waits for a request that is finding out."""
    if key in _finding:
        await _finding[key].wait()
    if key not in _kept and is_shared and (url := _load(key)):
        keep(key, url, False)
    return _kept.get(key)


@contextlib.contextmanager
def finding(key: Key) -> Iterator[None]:
    event = _finding.setdefault(key, asyncio.Event())
    try:
        yield
    finally:
        event.set()
        _finding.pop(key, None)


def keep(key: Key, url: str, is_shared: bool) -> None:
    _kept[key] = url
    _kept.move_to_end(key)
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    if is_shared:
        _storing.submit(_store, key, url)


def forget(key: Key, url: str) -> None:
    """Another process may have a newer one by now."""
    if _kept.get(key) == url:
        newer = _load(key)
        _kept[key] = None if newer == url else newer


def _path(key: Key) -> str:
    return os.path.join(entry_of("redirects"), f"redirect-{digest(key.url, key.authorization)}")


def _secret(key: Key) -> bytes:
    return hashlib.sha256(ascii((key.authorization, key.url)).encode()).digest()


def _crypted(key: Key, tag: bytes, data: bytes) -> bytes:
    """Either way. The tag is an HMAC of the plain text, and so is also the key stream's nonce."""
    stream = hashlib.shake_256(_secret(key) + tag).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(data), "big")


def _store(key: Key, url: str) -> None:
    plain = os.fsencode(url)
    tag = hmac.digest(_secret(key), plain, "sha256")
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path := _path(key)), 0o700, exist_ok=True)
        nbytes = room.on_disk(len(tag + plain)) + room.BLOCK_NBYTES
        with room.taking(path, nbytes), open(path, "wb") as file:
            file.write(tag + _crypted(key, tag, plain))


def _load(key: Key) -> str | None:
    with contextlib.suppress(OSError), open(_path(key), "rb") as file:
        tag = file.read(_TAG_NBYTES)
        plain = _crypted(key, tag, file.read())
        if hmac.compare_digest(tag, hmac.digest(_secret(key), plain, "sha256")):
            return os.fsdecode(plain)
    return None
