"""One call of the parent's: its progress, and how long it tries."""

from __future__ import annotations

import asyncio
import errno
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from fastio._storage.remote.messages import RETRY_SECONDS, Address
from fastio._storage.remote.serving.failures import PassingError, translated

T = TypeVar("T")

_LEAST_CONNECTIONS = 32
_FIRST_WAIT_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 10


class Call:
    def __init__(self, send: Callable[[str, Any], Awaitable[None]]) -> None:
        self.send = send
        self.done_nbytes = self.total_nbytes = 0
        self._progressed = time.monotonic()
        self.connections = asyncio.Semaphore(_LEAST_CONNECTIONS)

    def expect(self, n_requests: int) -> None:
        """A new connection costs two round trips and a handshake, so each should serve a few."""
        self.connections = asyncio.Semaphore(max(n_requests // 4, _LEAST_CONNECTIONS))

    def progress(self, nbytes: int = 0) -> None:
        self.done_nbytes += nbytes
        self._progressed = time.monotonic()

    def idle_seconds(self) -> float:
        return time.monotonic() - self._progressed

    async def retried(self, address: Address, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries until the whole call has made no progress for FASTIO_RETRY_SECONDS."""
        seconds = RETRY_SECONDS.get()
        for tries in itertools.count(1):
            try:
                result = await attempt()
            except Exception as error:
                failure = translated(error, address)
            else:
                self.progress()
                return result
            if not isinstance(failure, PassingError):
                raise failure
            if self.idle_seconds() >= seconds and (tries > 1 or not seconds):
                break
            wait = min(
                _FIRST_WAIT_SECONDS * 2 ** min(tries, 16), _LONGEST_WAIT_SECONDS, seconds / 8
            )
            await asyncio.sleep(wait * random.uniform(0.5, 1))
        cause = f"{failure}; gave up after {seconds} s (FASTIO_RETRY_SECONDS) and {tries} tries"
        raise OSError(errno.ETIMEDOUT, cause, address.name)


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """On a failure the rest is cancelled, and has ended before that is raised."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
