"""One call of the parent's: its progress, and how long it tries."""

from __future__ import annotations

import asyncio
import errno
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from fastio._storage.remote.messages import RETRY_SECONDS, Address
from fastio._storage.remote.serving import s3
from fastio._storage.remote.serving.failures import LONGEST_ASKED, PassingError, translated

T = TypeVar("T")

_LEAST_CONNECTIONS = 32
_FIRST_WAIT_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 10
_MOST_ASKED = 3  # waits in a row that a server asks for, which do not count as an outage
_SILENT_SECONDS = 30


class Call:
    def __init__(self, send: Callable[[str, Any], Awaitable[None]]) -> None:
        self.send = send
        self.done_nbytes = self.total_nbytes = 0
        self._progressed = time.monotonic()
        self._has_warned = False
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
        """Tries until the whole call has made no progress for FASTIO_RETRY_SECONDS.

        A server that says how long to wait is believed a few times, also past that.
        """
        seconds, progressed = RETRY_SECONDS.get(), self._progressed
        tries, told, waited = 0, 0, -math.inf
        has_new_region = False
        while True:
            try:
                result = await attempt()
            except Exception as error:
                failure, text = translated(error, address), str(error)
            else:
                self.progress()
                return result
            if not isinstance(failure, PassingError):
                if has_new_region or not (has_new_region := await s3.finds_region(address, text)):
                    raise failure
                continue
            asked = (failure.until or await s3.limited_until(address, text)) - time.monotonic()
            if progressed != self._progressed:
                progressed, told = self._progressed, 0
            tries, told = tries + 1, told + (asked > 0)
            if asked > LONGEST_ASKED * seconds:
                cause = (
                    f"{failure}, and asks for a wait of {asked:,.0f} s, which is over"
                    f" {LONGEST_ASKED} times FASTIO_RETRY_SECONDS ({seconds})"
                )
                raise OSError(errno.ETIMEDOUT, cause, address.name)
            if asked > 0 and told <= _MOST_ASKED:
                await self._wait_as_asked(address, failure, asked)
                waited = time.monotonic()
                continue
            # After such a wait, any other fault has its full time.
            idle = (
                min(self.idle_seconds(), time.monotonic() - waited)
                if asked <= 0
                else self.idle_seconds()
            )
            if idle >= seconds and (tries > 1 or not seconds):
                break
            wait = min(
                _FIRST_WAIT_SECONDS * 2 ** min(tries, 16), _LONGEST_WAIT_SECONDS, seconds / 8
            )
            await asyncio.sleep(max(wait * random.uniform(0.5, 1), asked))
        cause = f"{failure}; gave up after {seconds} s (FASTIO_RETRY_SECONDS) and {tries} tries"
        raise OSError(errno.ETIMEDOUT, cause, address.name)

    async def _wait_as_asked(self, address: Address, failure: Exception, seconds: float) -> None:
        if seconds > _SILENT_SECONDS and not self._has_warned:
            self._has_warned = True
            await self.send(
                "warning", f"{address.name}: {failure}; waiting {seconds:.0f} s, as asked"
            )
        # Not all at the same moment, and never a moment early.
        await asyncio.sleep(seconds + random.uniform(0.05, 0.1 + seconds / 50))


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
