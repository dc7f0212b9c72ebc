"""Putting, copying and deleting objects."""

from __future__ import annotations

import contextlib
import datetime
import errno
import os
import pickle
from pathlib import Path
from typing import Any

from fastio._storage.remote.messages import RETRY_SECONDS, Address
from fastio._storage.remote.serving import stores
from fastio._storage.remote.serving.calls import Call, all_of

_PART_NBYTES = 8 << 20
_MOST_PARTS = 10_000  # of one object, in S3
_PARTS_AT_ONCE = 8
_MOST_WHOLE_NBYTES = 1 << 30  # of what is put in one request, which holds it all in memory
_MOST_COPIED_NBYTES = 5 * 10**9  # by S3 in one request
_SLOWEST_NBYTES_A_SECOND = 1 << 17


def _store_for(address: Address, nbytes: int, **options: Any) -> tuple[Any, str]:
    """A client that waits for so many bytes to be sent: no reply begins before that."""
    options |= pickle.loads(address.options)
    if seconds := nbytes // _SLOWEST_NBYTES_A_SECOND:
        patience = datetime.timedelta(seconds=RETRY_SECONDS.get() + 2 ** seconds.bit_length())
        options["client_options"] = {
            "read_timeout": patience,
            **(options.get("client_options") or {}),
        }
    return stores.store_of(address._replace(options=pickle.dumps(options)))


async def _put_in_parts(address: Address, content: Any, nbytes: int) -> None:
    part_nbytes = max(_PART_NBYTES, -(-nbytes // _MOST_PARTS))
    # obstore tries each part again, where the call could only begin the whole object again.
    retries = {"max_retries": 6, "retry_timeout": datetime.timedelta(hours=1)}
    store, path = _store_for(address, part_nbytes * _PARTS_AT_ONCE, retry_config=retries)
    await stores.obstore().put_async(
        store, path, content, chunk_size=part_nbytes, max_concurrency=_PARTS_AT_ONCE
    )


async def put(
    call: Call, address: Address, content: str | bytes, replace: bool, is_contested: bool
) -> None:
    """`content` is a file's path, or the bytes themselves.

    Only a put in one request can be told not to replace an object. A large one goes in parts,
    which is faster, unless it `is_contested`: unless another process may be putting it too.
    """
    nbytes = len(content) if isinstance(content, bytes) else os.path.getsize(content)
    file = content if isinstance(content, bytes) else Path(content)
    is_whole = nbytes <= (_MOST_WHOLE_NBYTES if is_contested else _PART_NBYTES)
    obstore, errors = stores.obstore(), stores.obstore("obstore.exceptions")

    async def attempt() -> None:
        store, path = _store_for(address, nbytes if is_whole else 0)
        if is_whole and not replace:
            try:
                return await obstore.put_async(store, path, file, mode="create")
            except errors.AlreadyExistsError:
                raise _taken(address) from None
            except errors.GenericError as error:
                if "501 Not Implemented" not in str(error):
                    raise
        if not replace:
            with contextlib.suppress(FileNotFoundError):
                await obstore.head_async(store, path)
                raise _taken(address)
        if is_whole:
            await obstore.put_async(store, path, file, use_multipart=False)
        else:
            await _put_in_parts(address, file, nbytes)

    try:
        await call.retried(address, attempt)
    except FileExistsError:
        # A request that went through may have been sent again, because its reply was lost.
        if nbytes > _PART_NBYTES or await get(call, address, nbytes) != _bytes_of(file):
            raise


def _bytes_of(file: bytes | Path) -> bytes:
    return file if isinstance(file, bytes) else file.read_bytes()


def _taken(address: Address) -> OSError:
    return OSError(errno.EEXIST, os.strerror(errno.EEXIST), address.name)


async def get(call: Call, address: Address, most_nbytes: int) -> bytes | None:
    """A small object as it is now, past the cache. None if it is absent or larger."""

    async def attempt() -> bytes | None:
        reply = await stores.obstore().get_async(*stores.store_of(address))
        return bytes(await reply.bytes_async()) if reply.meta["size"] <= most_nbytes else None

    try:
        return await call.retried(address, attempt)
    except FileNotFoundError:
        return None


async def copy(call: Call, pairs: list[tuple[Address, Address]]) -> None:
    """Each first object to its second, which is in the same bucket."""
    obstore = stores.obstore()

    async def attempt(source: Address, target: Address) -> None:
        nbytes = (await obstore.head_async(*stores.store_of(source)))["size"]
        store, path = _store_for(source, nbytes)
        if nbytes > _MOST_COPIED_NBYTES:
            await _put_in_parts(target, await obstore.get_async(store, path), nbytes)
        else:
            await obstore.copy_async(store, path, stores.store_of(target)[1])

    async def one(source: Address, target: Address) -> None:
        async with call.connections:
            await call.retried(source, lambda: attempt(source, target))

    await all_of(one(*pair) for pair in pairs)


async def delete(call: Call, addresses: list[Address]) -> None:
    """Any that is absent is passed over."""

    async def one(address: Address) -> None:
        async with call.connections:
            with contextlib.suppress(FileNotFoundError):
                place = stores.store_of(address)
                await call.retried(address, lambda: stores.obstore().delete_async(*place))

    await all_of(map(one, addresses))


FUNCTIONS = {"put": put, "get": get, "copy": copy, "delete": delete}
