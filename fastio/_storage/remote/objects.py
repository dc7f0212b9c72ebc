"""One version of an object, and giving the core the bytes that it lacks of it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Iterator, Sequence
from io import BufferedReader
from typing import Any
from urllib.parse import urlsplit

from fastio._base.extras import imported
from fastio._base.failures import corrupt
from fastio._core import File, next_use
from fastio._storage import cache
from fastio._storage.cache import room, sparse
from fastio._storage.cache.entries import digest
from fastio._storage.cache.holding import Held
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._storage.remote import urls
from fastio._storage.remote.messages import IgnoresRangeError, Ranges, Wanted
from fastio._storage.remote.session import Session
from fastio._storage.remote.settings import flattened
from fastio._storage.streams import FileStream

_STREAK = 3  # fetches in a row, each from the end of the last, before more is fetched than is asked
_MOST_AHEAD_NBYTES = 2**25
_FOLLOWED_STREAKS = 8
_names_server = re.compile("(?i)endpoint|base_url|account_name|profile").search
# Their formats unpack them, and saved states hold the size as it is stored.
_is_read_compressed = re.compile(r"(?i)\.(t?gz|gzip|(nd)?jsonl?|tar|tfrecords?)$").search
_GZIP = b"\x1f\x8b\x08"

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


def prepare_reads(wants: dict[File, Ranges]) -> None:
    """Fetches at once what is about to be read of those files that are in a store."""
    fetched = [file for file in wants if file.is_fetched]
    lacking: dict[RemoteObject, Ranges] = {}
    for file in fetched:
        within = [(max(a, 0), min(b, file.size)) for a, b in wants[file] if a < min(b, file.size)]
        if file.origin.lacks(within):
            lacking.setdefault(file.origin, []).extend(within)
    fetch(lacking)
    for file in fetched:
        file.attach()


class RemoteObject:
    """The `origin` of a File."""

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name = session, name
        self.stat = stat = session.version(name)
        self.address = session.address(name)
        self.size = max(stat.size, 0)
        version = digest(stat.etag.strip('"') if stat.etag else stat.modified)
        self.identity = self.size, int(version[:15], 16)
        where = digest(urls.name_of(name), *_choices(session, self.address.url))
        folder = session.helper.settings["FASTIO_CACHE_DIR"]
        self.entry = os.path.join(folder, f"{os.path.basename(name)[-48:]}-{where}")
        self.copy = os.path.join(self.entry, sparse.name_for(self.identity))
        self._streaks: dict[int, tuple[int, int]] = {}  # by last chunk: their fetches, and bytes
        self._scan_at = self._scan_nbytes = 0  # where a scan has got to, and what it may yet get
        self.is_unpacked = False  # A scan then reads the copy.
        self.ignores_range = False
        self._download: File | None = None
        self._used = 0

    def open(self, io: str, is_whole: bool = False) -> File:
        if is_whole or not self.stat.is_ranged:
            file = self.downloaded(io)
        else:
            file = File(self.copy, io, copy_of=self.name, origin=self)
        if not self._is_gzipped(file):
            return file
        copy = cache.unpacked(file, io, functools.partial(_gunzipped, file), "Content-Encoding")
        copy.origin = self
        return copy

    def _is_gzipped(self, file: File) -> bool:
        """Whether it stands for what it unpacks to, as after `gcloud storage cp -Z`."""
        if not self.name.startswith(("gs://", "http")) or _is_read_compressed(self.name):
            return False
        if self.stat.is_gzipped is False or file.head(len(_GZIP)) != _GZIP:
            return False
        stat = self.stat
        if stat.is_gzipped is None:
            ((stat, _),) = self.session.call("look", self.name, [self.address])
        return bool(stat and stat.is_gzipped)

    def downloaded(self, io: str) -> File:
        """A plain file in the cache, which stays there while it is open."""
        chunked = File(self.copy, "pread", copy_of=self.name, origin=self)
        download = functools.partial(self.session.helper.download, self.address, self.stat)
        file = cache.downloaded(chunked, io, download)
        file.origin = self
        return file

    def lacks(self, ranges: Ranges) -> bool:
        with contextlib.suppress(OSError), sparse.Copy(self.copy) as copy:
            return bool(copy.absent(sparse.chunks_of(ranges)))
        return True

    def supplier(self) -> Supplier:
        return Supplier()

    def prepare_scan(self, file: File) -> None:
        """A scan may go in any order. One of more than the cache can spare is followed instead."""
        if self.is_unpacked:
            return
        if self.size <= room.bound() // 8:
            prepare_reads({file: [(0, self.size)]})
        else:
            self._scan_at, self._scan_nbytes = 0, self.size

    prepare = staticmethod(prepare_reads)  # for the cache, which this module imports

    def widened(self, ranges: Ranges) -> Ranges:
        """With what comes next, for a reader that goes through the object in order."""
        if len(ranges) > _FOLLOWED_STREAKS // 2:
            return ranges
        wider = []
        for start, stop in ranges:
            if self._scan_nbytes > 0 and self._follows_scan(start, stop):
                wider.append((start, self._scan_at))
                continue
            first = start // CHUNK_NBYTES
            near = range(first - 1, stop // CHUNK_NBYTES + 1)
            last = next((k for k in list(self._streaks) if k in near), -1)
            count, nbytes = self._streaks.pop(last, (0, 0))
            more = min(nbytes * 2, _MOST_AHEAD_NBYTES, room.bound() // 8) if count >= _STREAK else 0
            stop = min(stop + more, self.size)
            nbytes += max(stop - start, CHUNK_NBYTES)
            self._streaks[(stop - 1) // CHUNK_NBYTES] = count + 1, nbytes
            wider.append((start, stop))
        for last in list(self._streaks)[:-_FOLLOWED_STREAKS]:
            self._streaks.pop(last, None)
        return wider

    def _follows_scan(self, start: int, stop: int) -> bool:
        """A scan skips what lies between its headers, but a request for each would cost far more.

        One that jumps about, as through a tree, is given no more than the object's size in all.
        """
        nbytes = min(_MOST_AHEAD_NBYTES, room.bound() // 8)
        is_next = self._scan_at < stop and start < self._scan_at + nbytes
        self._scan_at = min(stop + nbytes * is_next, self.size)
        self._scan_nbytes -= nbytes * is_next
        if self._scan_at == self.size:
            self._scan_nbytes = 0
        return is_next

    def read_downloaded(self, ranges: Ranges) -> list[bytes]:
        """For a server that has turned out to ignore Range after the object was opened."""
        if (file := self._download) is None:
            file = self._download = self.downloaded("auto")
            file.origin = None  # A cycle would keep the copy's pin.
            cache.holders.add(self)
        self._used = next_use()
        return [file.read(start, stop - start) for start, stop in ranges]

    def held_copies(self) -> list[Held]:
        release = functools.partial(setattr, self, "_download", None)
        return [] if self._download is None else [(self._used, release)]


def _gunzipped(file: File) -> Iterator[bytes]:
    gzip = imported("gzip")
    try:
        with gzip.GzipFile(fileobj=BufferedReader(FileStream(file), 2**20)) as stream:
            yield from iter(functools.partial(stream.read, 2**20), b"")
    except (gzip.BadGzipFile, EOFError, imported("zlib").error) as error:
        raise corrupt(file.name, f"it is stored with gzip, which is damaged ({error})") from None


def _choices(session: Session, url: str) -> list[object]:
    """What decides, beside its name, which object a request gets."""
    settings = {**session.helper.settings, **flattened(session.options)}
    servers = sorted(str(value) for key, value in settings.items() if _names_server(str(key)))
    choices: list[object] = [urls.lasting_query(url), servers]
    if urls.is_web(url):  # A server may answer each user, or each header, with other bytes.
        headers = (session.options.get("client_options") or {}).get("default_headers") or {}
        choices += filter(None, [urlsplit(url).username, sorted(headers.items())])
    return choices


def _ask(function: str, wants: dict[RemoteObject, Ranges]) -> dict[RemoteObject, Any]:
    """One answer for each object, from one call for each session."""
    by_session: dict[Session, list[RemoteObject]] = {}
    for origin in wants:
        by_session.setdefault(origin.session, []).append(origin)
    answers: dict[RemoteObject, Any] = {}
    for session, origins in by_session.items():
        wanted = [Wanted(o.address, o.stat, o.copy, wants[o]) for o in origins]
        is_ahead = bool(_ahead.get())
        found = session.call(function, origins[0].name, wanted, is_ahead, is_quiet=is_ahead)
        answers.update(zip(origins, found, strict=True))
    return answers


def fetch(wants: dict[RemoteObject, Ranges]) -> bool:
    """Into the cache. False if it could not take them all."""
    global misses
    cache.make_way()
    misses += bool(wants) and not _ahead.get()
    try:
        return all(_ask("fill", wants).values())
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
        if not (self._given or starts & self._fetched or any(o.ignores_range for o in wants)):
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
        buffers = _read(wants)
        given = [(file, offset, next(buffers[file.origin])) for file, offset, _ in lacking]
        self._given += [data for _, _, data in given]
        return given


def _rounded(ranges: Ranges, unit: int, size: int) -> Ranges:
    return list({(start - start % unit, min(stop + -stop % unit, size)) for start, stop in ranges})


def _read(wants: dict[RemoteObject, Ranges]) -> dict[RemoteObject, Iterator[bytes]]:
    while True:
        try:
            found = _ask("read", {o: ranges for o, ranges in wants.items() if not o.ignores_range})
            break
        except IgnoresRangeError as error:
            for origin in wants:
                origin.ignores_range |= origin.name == error.args[0]
    found |= {o: o.read_downloaded(ranges) for o, ranges in wants.items() if o not in found}
    return {origin: iter(buffers) for origin, buffers in found.items()}
