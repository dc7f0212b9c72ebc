"""Fetching ranges: into the cache, or for the parent's memory where the cache can't take them."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import time
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor

from fastio._storage.cache import room, sparse
from fastio._storage.cache.entries import NotStoredError, storing
from fastio._storage.cache.sparse import CHUNK_NBYTES, Chunks
from fastio._storage.remote.messages import (
    RETRY_SECONDS,
    UNSIZED,
    Address,
    IgnoresRangeError,
    Stat,
    Wanted,
)
from fastio._storage.remote.serving import replies
from fastio._storage.remote.serving.calls import Call, all_of
from fastio._storage.remote.serving.failures import PassingError, changed

_REQUEST_CHUNKS = 2**22 // CHUNK_NBYTES  # in one request
_SMALL_NBYTES = 2**18
_KEPT_CHUNKS = 2**26 // CHUNK_NBYTES  # in memory, of those that the cache could not take
_AT_ONCE = 8  # requests of one download
_LONGEST_POLL_SECONDS = 0.05

# Requests at once. What is waited for never queues behind what is fetched ahead.
_small, _large = asyncio.Semaphore(256), asyncio.Semaphore(24)
_small_ahead, _large_ahead = asyncio.Semaphore(128), asyncio.Semaphore(48)
_open_copies = {False: asyncio.Semaphore(256), True: asyncio.Semaphore(128)}  # by whether ahead
_evicting = ThreadPoolExecutor(1)  # It may take seconds, in which the loop must go on.
_counting = ThreadPoolExecutor(1)
_stuck_until: dict[str, float] = {}
_kept: OrderedDict[tuple[str, int], bytes] = OrderedDict()


def _in_requests(chunks: Chunks) -> Chunks:
    return [
        (at, min(at + _REQUEST_CHUNKS, stop))
        for first, stop in chunks
        for at in range(first, stop, _REQUEST_CHUNKS)
    ]


async def _get(
    call: Call, address: Address, stat: Stat, start: int, stop: int, is_ahead: bool = False
) -> memoryview:
    stop = min(stop, stat.size)
    slots = (_small_ahead, _large_ahead) if is_ahead else (_small, _large)

    async def attempt() -> memoryview:
        async with (
            call.connections,
            slots[stop - start > _SMALL_NBYTES],
            replies.body_of(address, stat, (start, stop)) as body,
        ):
            data = memoryview(await body.read())
        if len(data) != stop - start:
            raise PassingError("the reply was cut short")
        return data

    try:
        data = await call.retried(address, attempt)
    except OSError as error:
        raise changed(address) if error.errno == errno.ERANGE else error from None
    call.progress(len(data))
    return data


async def fill(call: Call, wants: list[Wanted], is_ahead: bool) -> list[bool]:
    """Whether each one's ranges have reached the cache."""
    chunks = [sparse.chunks_of(wanted.ranges) for wanted in wants]
    nbytes = sum(sparse.nbytes_of(one) + sparse.OVERHEAD_NBYTES for one in chunks)
    if not sparse.IS_SUPPORTED or nbytes > room.bound() * 3 // 4:
        return [False] * len(wants)

    call.expect(sum(map(len, chunks)))

    async def one(wanted: Wanted, chunks: Chunks) -> bool:
        async with _open_copies[is_ahead]:
            for _ in range(3):  # The copy may be evicted, or its folder removed, at any moment.
                try:
                    await _fill(call, wanted, chunks, is_ahead)
                    return True
                except NotStoredError as error:
                    if not isinstance(error.__cause__, FileNotFoundError):
                        break
        return False

    return await all_of(map(one, wants, chunks))


async def _fill(call: Call, wanted: Wanted, chunks: Chunks, is_ahead: bool) -> None:
    async def request(first: int, stop: int) -> None:
        span = first * CHUNK_NBYTES, stop * CHUNK_NBYTES
        data = await _get(call, wanted.address, wanted.stat, *span, is_ahead)
        with storing():
            copy.write(first, data)

    with storing():
        copy = sparse.Copy(wanted.copy, create=True)
    with copy:
        with storing():
            chunks = copy.absent(chunks)
        call.total_nbytes += sparse.nbytes_of(chunks)
        while chunks:
            with storing():
                claimed, chunks = copy.claim(chunks)
                claimed = copy.absent(claimed)
            if claimed:
                await _reserve(copy, claimed)
                await all_of(request(*ends) for ends in _in_requests(claimed))
            copy.release()
            if chunks:
                chunks = await _left_by_others(call, copy, chunks)


async def _left_by_others(call: Call, copy: sparse.Copy, chunks: Chunks) -> Chunks:
    """Waits a moment for those who have claimed these chunks. Their claims die with them."""
    # They may have been suspended. Only the first read that finds so waits long for them.
    seconds = max(RETRY_SECONDS.get() / 2, 1)
    is_known = time.monotonic() < _stuck_until.get(copy.path, 0)
    if call.idle_seconds() > (_LONGEST_POLL_SECONDS if is_known else seconds):
        _stuck_until[copy.path] = time.monotonic() + seconds
        raise NotStoredError
    await asyncio.sleep(min(0.002 + call.idle_seconds() / 8, _LONGEST_POLL_SECONDS))
    with storing():
        left = copy.absent(chunks)
    if left != chunks:
        call.progress(sparse.nbytes_of(chunks) - sparse.nbytes_of(left))
    return left


async def _reserve(copy: sparse.Copy, chunks: Chunks) -> None:
    deadline = time.monotonic() + max(RETRY_SECONDS.get() / 2, 1)

    def reserve() -> None:
        while True:
            try:
                with room.taking(copy.path, copy.room_for(chunks), wait=False):
                    copy.allocate(chunks)
                if room.is_count_due():
                    _counting.submit(room.count_ahead)
                return
            except BlockingIOError:  # Whoever holds the ledger may have been suspended.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    reserving = asyncio.get_running_loop().run_in_executor(_evicting, reserve)
    try:
        with storing():
            await asyncio.shield(reserving)
    finally:
        while not reserving.done():  # The copy must not be closed under the thread.
            with contextlib.suppress(asyncio.CancelledError, OSError):
                await asyncio.shield(reserving)


async def read(call: Call, wants: list[Wanted], is_ahead: bool) -> list[list[bytes]]:
    call.expect(sum(len(wanted.ranges) for wanted in wants))
    return await all_of(_read(call, wanted) for wanted in wants)


async def _read(call: Call, wanted: Wanted) -> list[bytes]:
    found: dict[int, bytes] = {}
    absent = []
    for first, stop in sparse.chunks_of(wanted.ranges):
        for k in range(first, stop):
            if (wanted.copy, k) in _kept:
                _kept.move_to_end((wanted.copy, k))
                found[k] = _kept[wanted.copy, k]
            else:
                absent.append((k * CHUNK_NBYTES, (k + 1) * CHUNK_NBYTES))

    async def request(first: int, stop: int) -> None:
        span = first * CHUNK_NBYTES, stop * CHUNK_NBYTES
        data = await _get(call, wanted.address, wanted.stat, *span)
        for k in range(first, stop):
            at = (k - first) * CHUNK_NBYTES
            found[k] = _kept[wanted.copy, k] = bytes(data[at : at + CHUNK_NBYTES])
        while len(_kept) > _KEPT_CHUNKS:
            _kept.popitem(last=False)

    chunks = sparse.chunks_of(absent)
    call.total_nbytes += sparse.nbytes_of(chunks)
    await all_of(request(*ends) for ends in _in_requests(chunks))
    return [
        b"".join(
            found[k][max(start - k * CHUNK_NBYTES, 0) : stop - k * CHUNK_NBYTES]
            for k in range(start // CHUNK_NBYTES, -(-stop // CHUNK_NBYTES))
        )
        for start, stop in wanted.ranges
    ]


async def download(call: Call, address: Address, stat: Stat, done: int) -> None:
    """Sends the object from `done` on, in order."""
    call.done_nbytes, call.total_nbytes = done, max(stat.size, 0)
    step = _REQUEST_CHUNKS * CHUNK_NBYTES
    coming: deque[asyncio.Future[memoryview]] = deque()
    try:
        while stat.is_ranged and done < stat.size:
            while len(coming) < _AT_ONCE and (at := done + len(coming) * step) < stat.size:
                coming.append(asyncio.ensure_future(_get(call, address, stat, at, at + step)))
            data = await coming.popleft()
            await call.send("data", bytes(data))
            done += len(data)
    except IgnoresRangeError:
        pass
    finally:
        for left in coming:
            left.cancel()
        await asyncio.gather(*coming, return_exceptions=True)

    async def attempt() -> None:
        nonlocal done
        at = 0
        async with replies.body_of(address, stat, None) as body:
            async for data in body.stream():
                at += len(data)
                if at > done:  # Another try must pass over what has been sent.
                    await call.send("data", bytes(data)[done - at :])
                    call.progress(at - done)
                    done = at
        if at < done or stat.size not in (at, UNSIZED):
            raise changed(address) if at > stat.size else PassingError("the reply was cut short")

    if done != stat.size:
        await call.retried(address, attempt)
