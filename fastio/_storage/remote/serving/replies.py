"""Asking for an object, in a bucket, on the web or on the Hub."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from fastio._storage.remote import urls
from fastio._storage.remote.messages import UNSIZED, Address, IgnoresRangeError, Stat
from fastio._storage.remote.serving import hub, s3, stores, web
from fastio._storage.remote.serving.failures import changed, has_odd_header

_UNKNOWN = "W/unknown"

Span = tuple[int, int] | None


class Body(NamedTuple):
    read: Callable[[], Awaitable[Any]]
    stream: Callable[[], AsyncIterator[Any]]


async def _request_of(address: Address) -> web.Request:
    if address.url.startswith("s3://"):
        return await s3.request_of(address)
    return (
        hub.file_of(address)
        if address.url.startswith("hf://")
        else web.Request(address, address.url)
    )


async def _of_bucket(address: Address, options: dict[str, Any], retries: int = 0) -> Any:
    """obstore's reply, or None where the web's client must ask."""
    if urls.is_web(address.url) or address.url.startswith("hf://"):
        return None
    try:
        return await stores.obstore().get_async(*stores.store_of(address, retries), options=options)
    except Exception as error:
        if address.url.startswith("s3://") and has_odd_header(str(error)):
            return None
        raise


@contextlib.asynccontextmanager
async def body_of(address: Address, stat: Stat, span: Span) -> AsyncIterator[Body]:
    """Once the reply is seen to be of that version.

    If-Match is not sent: some servers ignore it, and some fail it for an ETag of their own.
    """
    if (reply := await _of_bucket(address, {} if span is None else {"range": span})) is not None:
        _check(address, stat, stores.stat_of(reply.meta))
        yield Body(reply.buffer_async, lambda: reply.stream(2**20))
        return
    async with web.get(await _request_of(address), span) as reply:
        found = web.stat_of(reply, address, span)
        # A commit never changes, and the Hub's storage has ETags of its own.
        _check(
            address, stat, Stat(found.size, None, 0) if address.url.startswith("hf://") else found
        )
        yield Body(reply.read, reply.content.iter_any)


def _check(address: Address, stat: Stat, found: Stat) -> None:
    if stat.etag and found.etag and not stat.etag.startswith(_UNKNOWN):
        is_same = _bare(stat.etag) == _bare(found.etag)
    else:
        are_known = stat.modified and found.modified
        is_same = not are_known or int(stat.modified) == int(found.modified)
    if not is_same or (found.size != stat.size and UNSIZED not in (found.size, stat.size)):
        raise changed(address)


def _bare(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')


async def stat_of(address: Address, retries: int = 0) -> Stat:
    if (reply := await _of_bucket(address, {"head": True}, retries)) is not None:
        is_gzipped = reply.attributes.get("Content-Encoding") == "gzip"
        return stores.stat_of(reply.meta)._replace(is_gzipped=is_gzipped)
    stat = await _on_web(await _request_of(address))
    if stat.etag or stat.modified:
        return stat
    # Nothing would show a change, so what was fetched for an earlier opening is not used.
    return stat._replace(etag=f"{_UNKNOWN}-{os.urandom(8).hex()}")


async def _on_web(request: web.Request) -> Stat:
    """A signed URL allows no HEAD. Asking for a byte also shows whether ranges can be had."""
    try:
        async with web.get(request, (0, 1), is_fresh=True) as reply:
            if reply.status != 206:
                return web.stat_of(reply, request.address, None)
            stat = web.stat_of(reply, request.address, (0, 1))
            await reply.read()  # which keeps the connection
            return stat
    except IgnoresRangeError:
        pass
    except OSError as error:
        if error.errno != errno.ERANGE:  # An empty object has no first byte.
            raise
    async with web.get(request) as reply:
        return web.stat_of(reply, request.address, None)
