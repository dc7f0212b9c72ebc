"""One version of an object, and giving the core the bytes that it lacks of it."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from fastio._core import File
from fastio._storage import cache
from fastio._storage.cache import room, sparse
from fastio._storage.cache.entries import digest
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._storage.remote import urls
from fastio._storage.remote.messages import IgnoresRangeError, Ranges, Wanted
from fastio._storage.remote.session import Session
from fastio._storage.remote.settings import flattened

_STREAK = 3  # fetches in a row, each from the end of the last, before more is fetched than is asked
_MOST_AHEAD_NBYTES = 2**25
_FOLLOWED_RUNS = 8

Lacking = Sequence[tuple[File, int, int]]  # an offset and a size


class NoRoomError(Exception):
    """Fetching ahead is of no use, since the cache can't keep it."""


misses = 0  # grows whenever a read has to wait for a store
_ahead: contextvars.ContextVar[int] = contextvars.ContextVar("ahead", default=0)


@contextlib.contextmanager
def fetching_ahead(unit_nbytes: int) -> Iterator[None]:
    """This thread's fetches give way to others, and are rounded out to whole units."""
    token = _ahead.set(unit_nbytes)
    try:
        yield
    finally:
        _ahead.reset(token)


class RemoteObject:
    """The `origin` of a File."""

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name = session, name
        self.stat = stat = session.version(name)
        self.address = session.address(name)
        self.size = stat.size
        version = digest(stat.etag.strip('"') if stat.etag else stat.modified)
        self.identity = stat.size, int(version[:15], 16)
        where = digest(urls.name_of(name), *_choices(session, self.address.url))
        self.entry = os.path.join(
            session.helper.settings["FASTIO_CACHE_DIR"], f"{os.path.basename(name)[-48:]}-{where}"
        )
        self.copy = os.path.join(self.entry, sparse.name_for(self.identity))
        self._runs: dict[int, tuple[int, int]] = {}  # by last chunk: their fetches, and bytes
        self._whole: File | None = None

    def open(self, io: str) -> File:
        if not self.stat.is_ranged:
            return self.whole(io)
        return File(self.copy, io, copy_of=self.name, origin=self)

    def whole(self, io: str) -> File:
        """A plain file in the cache, which stays there while it is open."""
        file = cache.downloaded(
            File(self.copy, "pread", copy_of=self.name, origin=self),
            io,
            lambda: self.session.helper.download(self.name, self.address, self.stat),
        )
        file.origin = self
        return file

    def lacks(self, ranges: Ranges) -> bool:
        with contextlib.suppress(OSError), contextlib.closing(sparse.Copy(self.copy)) as copy:
            return bool(copy.absent(sparse.runs_of(ranges)))
        return True

    def supplier(self) -> Supplier:
        return Supplier()

    def prepare_scan(self, file: File) -> None:
        """A scan may go in any order. One of more than the cache can spare is followed instead."""
        if file.is_fetched and self.size <= room.bound() // 8:
            self.prepare({file: [(0, self.size)]})

    @staticmethod
    def prepare(wants: dict[File, Ranges]) -> None:
        """Fetches at once what is about to be read, as far as the files have it."""
        lacking: dict[RemoteObject, Ranges] = {}
        for file, ranges in wants.items():
            within = [(max(a, 0), min(b, file.size)) for a, b in ranges if a < min(b, file.size)]
            if file.origin.lacks(within):
                lacking.setdefault(file.origin, []).extend(within)
        if lacking:
            fetch(lacking)
        for file in wants:
            file.attach()

    def widened(self, ranges: Ranges) -> Ranges:
        """With what comes next, for a reader that goes through the object in order."""
        if len(ranges) > _FOLLOWED_RUNS // 2:
            return ranges
        wider = []
        for start, stop in ranges:
            first = start // CHUNK_NBYTES
            last = next((k for k in list(self._runs) if first - 1 <= k <= stop // CHUNK_NBYTES), -1)
            count, nbytes = self._runs.pop(last, (0, 0))
            more = min(nbytes * 2, _MOST_AHEAD_NBYTES, room.bound() // 8) if count >= _STREAK else 0
            stop = min(stop + more, self.size)
            self._runs[(stop - 1) // CHUNK_NBYTES] = (
                count + 1,
                nbytes + max(stop - start, CHUNK_NBYTES),
            )
            wider.append((start, stop))
        for last in list(self._runs)[:-_FOLLOWED_RUNS]:
            self._runs.pop(last, None)
        return wider


def _choices(session: Session, url: str) -> list[object]:
    """What decides, beside its name, which object a request gets."""
    settings = {**session.helper.settings, **flattened(session.options)}
    servers = sorted(
        str(value) for key, value in settings.items() if _names_server(str(key).lower())
    )
    choices: list[object] = [urls.lasting_query(url), servers]
    if urls.is_web(url):  # A server may answer each user, or each header, with other bytes.
        headers = (session.options.get("client_options") or {}).get("default_headers") or {}
        choices += filter(None, [urlsplit(url).username, sorted(headers.items())])
    return choices


def _names_server(setting: str) -> bool:
    return any(word in setting for word in ("endpoint", "base_url", "account_name"))


def _ask(function: str, wants: dict[RemoteObject, Ranges]) -> list[tuple[RemoteObject, object]]:
    """One answer for each object, from one call for each session."""
    by_session: dict[Session, list[RemoteObject]] = {}
    for origin in wants:
        by_session.setdefault(origin.session, []).append(origin)
    answers: list[tuple[RemoteObject, object]] = []
    for session, origins in by_session.items():
        wanted = [Wanted(o.address, o.stat, o.copy, wants[o]) for o in origins]
        is_ahead = bool(_ahead.get())
        found = session.call(function, origins[0].name, wanted, is_ahead, is_quiet=is_ahead)
        answers += zip(origins, found, strict=True)
    return answers


def fetch(wants: dict[RemoteObject, Ranges]) -> bool:
    """Into the cache. False if it could not take them all."""
    global misses
    misses += not _ahead.get()
    try:
        return all(stored for _, stored in _ask("fill", wants))
    except IgnoresRangeError:
        return False


class Supplier:
    """Serves one read until it lacks nothing.

    Bytes go through the cache. If that can't keep them until they are read, since it is too small,
    too busy or on a full disk, they are handed over in memory. So every round makes progress.
    """

    def __init__(self) -> None:
        self._fetched: set[tuple[int, int]] = set()
        self._given: list[bytes] = []

    def __call__(self, lacking: Lacking) -> list[tuple[File, int, bytes]]:
        wants: dict[RemoteObject, Ranges] = {}
        for file, offset, nbytes in lacking:
            wants.setdefault(file.origin, []).append((offset, offset + nbytes))
        starts = {(id(file), offset) for file, offset, _ in lacking}
        unit = _ahead.get()
        if not (self._given or starts & self._fetched or any(o._whole for o in wants)):
            self._fetched |= starts
            wider = {
                origin: _rounded(ranges, unit, origin.size) if unit else origin.widened(ranges)
                for origin, ranges in wants.items()
            }
            if fetch(wider):
                for file in {file for file, _, _ in lacking}:
                    file.attach()
                return []
        if unit:
            raise NoRoomError
        pieces = _read(wants)
        given = [(file, offset, next(pieces[file.origin])) for file, offset, _ in lacking]
        self._given += [data for _, _, data in given]
        return given


def _rounded(ranges: Ranges, unit: int, size: int) -> Ranges:
    return list({(start - start % unit, min(stop + -stop % unit, size)) for start, stop in ranges})


def _read(wants: dict[RemoteObject, Ranges]) -> dict[RemoteObject, Iterator[bytes]]:
    while True:
        try:
            found: dict[RemoteObject, list[bytes]] = dict(
                _ask("read", {o: ranges for o, ranges in wants.items() if o._whole is None})  # type: ignore[arg-type]
            )
            break
        except IgnoresRangeError as error:
            for origin in wants:
                if origin.name == error.args[0]:
                    origin._whole = origin.whole("auto")
                    origin._whole.origin = None  # or neither would go before the collector runs
    for origin, ranges in wants.items():
        if origin._whole is not None:
            found[origin] = [origin._whole.read(start, stop - start) for start, stop in ranges]
    return {origin: iter(pieces) for origin, pieces in found.items()}
