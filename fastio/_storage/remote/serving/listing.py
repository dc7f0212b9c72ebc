"""What is at a URL."""

from __future__ import annotations

import asyncio
import errno
import functools
import itertools
from collections.abc import Awaitable
from typing import Any

from fastio._storage.remote import urls
from fastio._storage.remote.messages import Address, Stat
from fastio._storage.remote.serving import hub, replies, stores
from fastio._storage.remote.serving.calls import Call, all_of
from fastio._storage.remote.serving.failures import NO_KEYS

Listed = dict[str, Stat | None]  # by relative path; None for a folder

_PAGE = 1000
_FEW, _MANY = 3, 1000  # retries of one request
_HADOOPS_MARK = "_$folder$"
_looking = asyncio.Semaphore(256)


async def pin(call: Call, address: Address) -> str:
    return await call.retried(address, lambda: hub.pinned(address))


async def listed(call: Call, address: Address, is_recursive: bool) -> Listed:
    """A recursive listing has no folders but the empty ones."""
    try:
        if address.url.startswith("hf://"):
            return await _on_hub(call, address, is_recursive)
        found = await (_below if is_recursive else _children)(call, address)
        return {name: stat for name, stat in found.items() if not name.endswith(_HADOOPS_MARK)}
    except FileNotFoundError:
        return {}


async def _on_hub(call: Call, address: Address, is_recursive: bool) -> Listed:
    found: Listed = {}
    url = None
    while True:
        attempt = functools.partial(hub.page_of, address, is_recursive, url)
        page, url = await call.retried(address, attempt)
        found |= page
        if url is None:
            return found


def _relative(key: str, prefix: str) -> str:
    return key[len(prefix) :].lstrip("/")


async def _children(call: Call, address: Address) -> Listed:
    """obstore gives this kind of listing only whole, so it has to retry each page itself.

    It does so briefly at first, since it would also retry a vain search for keys.
    """
    prefix, retries = urls.split(address.url)[1], itertools.chain([_FEW], itertools.repeat(_MANY))

    def attempt() -> Awaitable[Any]:
        store, _ = stores.store_of(address, next(retries))
        return stores.obstore().list_with_delimiter_async(store, prefix or None)

    found = await call.retried(address, attempt)
    folders: Listed = {_relative(key, prefix): None for key in found["common_prefixes"]}
    for meta in found["objects"]:
        name = _relative(meta["path"], prefix)
        if name and (meta["size"] or name not in folders):  # An empty object may mark a folder.
            folders[name] = stores.stat_of(meta)
    return folders


async def _below(call: Call, address: Address) -> Listed:
    prefix = urls.split(address.url)[1]
    found: Listed = {}

    async def attempt() -> None:
        store, _ = stores.store_of(address, _FEW)
        # A long listing goes on where it failed, except on stores that list in no set order.
        is_sorted = list(found) == sorted(found)
        last = f"{prefix}/{max(found)}".lstrip("/") if found and is_sorted else None
        async for page in stores.obstore().list(
            store, prefix or None, offset=last, chunk_size=_PAGE
        ):
            count = len(found)
            found.update({_relative(meta["path"], prefix): stores.stat_of(meta) for meta in page})
            if len(found) > count:
                call.progress()

    await call.retried(address, attempt)
    found.pop("", None)
    await _find_empty_folders(call, address, found)
    return found


async def _find_empty_folders(call: Call, address: Address, found: Listed) -> None:
    """obstore drops the slash of a folder's marker, which then passes for an empty file.

    Only a listing of its parent tells the two apart.
    """
    empty = {name for name, stat in found.items() if stat is not None and not stat.size}
    empty.difference_update(name.rpartition("/")[0] for name in found)

    async def look_in(parent: str) -> None:
        async with _looking:
            url = f"{address.url}/{parent}".rstrip("/")
            children = await _children(call, address._replace(url=url))
        for name, stat in children.items():
            if stat is None and (path := f"{parent}/{name}".lstrip("/")) in empty:
                found[path] = None

    await all_of(map(look_in, {name.rpartition("/")[0] for name in empty}))


async def look(call: Call, addresses: list[Address]) -> list[tuple[Stat | None, Listed | None]]:
    """For each, the object that it names, or else what its folder holds."""
    trees: dict[str, asyncio.Future[Listed]] = {}

    async def one(address: Address) -> tuple[Stat | None, Listed | None]:
        if not address.url.startswith("hf://"):
            async with _looking:
                return await _look(call, address)
        parent, _, name = address.url.rpartition("/")
        if address.url.count("/") > 4:
            if parent not in trees:
                trees[parent] = asyncio.ensure_future(
                    listed(call, address._replace(url=parent), False)
                )
            if (tree := await trees[parent]).get(name, True) is not None:
                return tree.get(name), None
        return None, await listed(call, address, False)

    return await all_of(map(one, addresses))


async def _look(call: Call, address: Address) -> tuple[Stat | None, Listed | None]:
    is_web = urls.is_web(address.url)
    stat, refusal = None, None
    try:
        if is_web or urls.split(address.url)[1]:
            stat = await call.retried(address, lambda: replies.stat_of(address, _FEW))
    except FileNotFoundError:
        pass
    except OSError as error:
        # S3 may refuse any key that is not there, and gives its reasons only for a listing.
        if error.errno not in (errno.EACCES, errno.EIO) or error.strerror == NO_KEYS:
            raise
        refusal = error
    children = None
    if not is_web and not (stat and stat.size):
        try:
            children = await listed(call, address, False)
        except PermissionError:
            if stat is None:
                raise
    if children:
        return None, children
    if refusal is not None and (
        is_web or refusal.errno != errno.EACCES or await _is_listed(call, address)
    ):
        raise refusal
    return stat, None


async def _is_listed(call: Call, address: Address) -> bool:
    """For a key that was refused: whether its folder has it, or may have."""
    key = urls.split(address.url)[1]

    async def attempt() -> bool:
        store, _ = stores.store_of(address, _FEW)
        folder, before = key.rpartition("/")[0] or None, key[:-1].rstrip("/.") or None
        async for (meta,) in stores.obstore().list(store, folder, offset=before, chunk_size=1):
            if meta["path"] >= key:
                return meta["path"] == key
        return False

    try:
        return await call.retried(address, attempt)
    except PermissionError:
        return True
