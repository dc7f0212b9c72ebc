"""Walk the pages of an LMDB file, a level at a time, checking each number before it is used.

The LMDB library trusts its file, needs a lock file to read safely, and can't be opened twice in
a process or used across a fork. This reads the two page formats that 64-bit little-endian builds
write: LMDB 0.9's and LMDB 1.0's.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, refused, unsupported
from fastio._base.sequences import LazySequence
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._formats.columns import Items
from fastio._formats.ranges import ByteRanges
from fastio.errors import CorruptDataError

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_VERSIONS = {16: 1, 24: 3}  # by the size of a page's header, after which a meta page has the magic
# Magic, version, page size, file flags; the main tree's flags, depth, entries, root; the commit.
_META = struct.Struct("<4sI16xIH42x4xHH24xQQ8xQ")
_NO_PAGE = 2**64 - 1
_MAX_DEPTH = 32
_NODE_NBYTES = 8
_GROUP_NBYTES = 2**22

_BRANCH, _LEAF, _PAGE_KINDS = 0x01, 0x02, 0x6F
_OVERFLOWS, _NAMED_DATABASE = 0x01, 0x02  # a node's flags
_DUPLICATES = 0x04  # a tree's
_ENCRYPTED = 0x2000  # the file's


class Entries(NamedTuple):
    """Where the keys and values are, in key order. A named database has a value size of -1."""

    key_offsets: Numbers
    key_sizes: Numbers
    offsets: Numbers
    sizes: Numbers

    def take(self, rows: Any) -> Entries:
        return Entries(*(column[rows] for column in self))


def is_lmdb(head: bytes) -> bool:
    """True also for the files of 32-bit and big-endian builds, so that they are refused by name."""
    magics = (_MAGIC, _MAGIC[::-1])
    return head[:4] == bytes(4) and any(head[at : at + 4] in magics for at in (12, 16, 24))


class Tree:
    """The main database, as of the newest commit when it was opened."""

    def __init__(self, file: File) -> None:
        self.file = file
        head = file.head(32)
        if not is_lmdb(head):
            raise refused(file.name, "is not an LMDB file")
        self._header_nbytes = head.find(_MAGIC)
        if self._header_nbytes not in _VERSIONS:
            raise refused(file.name, "is from a 32-bit or big-endian build of LMDB")
        _, version, page_nbytes, file_flags, *_ = _META.unpack(self._read_meta(0))
        if version != _VERSIONS[self._header_nbytes]:
            raise unsupported(file.name, f"LMDB data version {version} is not supported")
        if page_nbytes.bit_count() != 1 or not 256 <= page_nbytes <= 65536:
            raise self._damaged(f"its page size is {page_nbytes:,}")
        self._page_nbytes: int = page_nbytes
        self._is_1_0 = version == 3
        self.metas = self._read_metas()
        metas = [_META.unpack(meta) for meta in self.metas]
        if metas[0][:3] != metas[1][:3]:
            raise self._damaged("its two meta pages disagree")
        newest = max(metas, key=lambda meta: meta[-1])
        flags, self._depth, self._count, self._root, _ = newest[4:]
        if self._is_1_0 and file_flags & _ENCRYPTED:
            raise unsupported(file.name, "encrypted databases are not supported")
        if flags & _DUPLICATES:
            raise unsupported(file.name, "databases with dupsort are not supported")

    def check_unchanged(self) -> None:
        """Call this after reading: a writer reuses a commit's pages only after later commits."""
        if self._read_metas() != self.metas:
            cause = "the database was written to after it was opened; open it again"
            raise corrupt(self.file.name, cause)

    def entries(self) -> Entries:
        try:
            entries = self._walk()
        finally:
            self.check_unchanged()
        if named := self.keys(entries, entries.sizes < 0)[:5]:
            names = ", ".join(repr(name.rstrip(b"\0").decode(errors="replace")) for name in named)
            predicate = f"holds named databases ({names}), which are not supported"
            raise refused(self.file.name, predicate)
        return entries

    def keys(self, entries: Entries, rows: Any = slice(None)) -> LazySequence[bytes]:
        ranges = _Checked(self, entries.key_offsets[rows], entries.key_sizes[rows])
        return LazySequence(len(ranges.sizes), ranges.read)

    def values(self, entries: Entries) -> ByteRanges:
        return _Checked(self, entries.offsets, entries.sizes)

    def _read_meta(self, offset: int) -> bytes:
        return self.file.read(offset + self._header_nbytes, _META.size)

    def _read_metas(self) -> tuple[bytes, bytes]:
        return self._read_meta(0), self._read_meta(self._page_nbytes)

    def _damaged(self, cause: str) -> CorruptDataError:
        return corrupt(self.file.name, f"the database is damaged: {cause}")

    def _walk(self) -> Entries:
        if self._root == _NO_PAGE and not self._count:
            return Entries(*np.zeros((4, 0), np.int64))
        if not 1 <= self._depth <= _MAX_DEPTH or self._root >= 2**48:
            raise self._damaged("its tree has no sound root")
        page_nbytes = self._page_nbytes
        pages = Items(self.file, 0, page_nbytes, self.file.size // page_nbytes)
        level = np.array([self._root], np.int64)
        visited = np.arange(2)  # the meta pages
        for depth in range(1, self._depth + 1):
            self._check_within((level.max() + 1) * page_nbytes)
            visited = np.sort(np.append(visited, level))
            if (visited[1:] == visited[:-1]).any():
                raise self._damaged("a page is in its tree twice")
            parse = self._children if depth < self._depth else self._leaves
            step = _GROUP_NBYTES // page_nbytes
            groups = (level[at : at + step] for at in range(0, len(level), step))
            level = np.concatenate([parse(group, pages.fetch(group)) for group in groups], axis=-1)
        entries = Entries(*level)
        if len(entries.sizes) != self._count:
            raise self._damaged(f"it has {len(entries.sizes):,} entries but lists {self._count:,}")
        self._check_overflows(entries, visited)
        return entries

    def _check_within(self, end: int) -> None:
        if end > self.file.size:
            sizes = f"it needs {end:,} bytes but has {self.file.size:,}"
            raise corrupt(self.file.name, f"the database is cut short or damaged: {sizes}")

    def _nodes(self, numbers: Numbers, data: NDArray[np.uint8], kind: int) -> tuple[Numbers, ...]:
        """For each node of the pages in `data`: its page's row, its offset, and its four words."""
        words = data.view("<u2").reshape(len(numbers), -1)
        header_words = self._header_nbytes // 2
        flags, lower, upper = words[:, header_words - 3 : header_words].astype(np.int64).T
        # LMDB 1.0 counts offsets from the end of the header, 0.9 from the start of the page.
        base = self._header_nbytes if self._is_1_0 else 0
        counts = (lower + base - self._header_nbytes) // 2
        sound = (words[:, :4].copy().view("<i8")[:, 0] == numbers) & (flags & _PAGE_KINDS == kind)
        sound &= (counts > 0) & (lower <= upper)
        sound &= upper + base + counts * _NODE_NBYTES <= self._page_nbytes
        self._check_pages(numbers, sound)
        rows = np.repeat(np.arange(len(numbers)), counts)
        nodes = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        at = words[rows, header_words + nodes].astype(np.int64) + base
        is_within = (at >= upper[rows] + base) & (at + _NODE_NBYTES <= self._page_nbytes)
        self._check_pages(numbers[rows], is_within & (at % 2 == 0))
        return rows, at, *(words[rows, at // 2 + word].astype(np.int64) for word in range(4))

    def _check_pages(self, numbers: Numbers, sound: NDArray[np.bool_]) -> None:
        if not sound.all():
            raise self._damaged(f"page {numbers[sound.argmin()]:,} is not as its tree needs it")

    def _children(self, numbers: Numbers, data: NDArray[np.uint8]) -> Numbers:
        rows, _, low, middle, high, _ = self._nodes(numbers, data, _BRANCH)
        self._check_pages(numbers[rows], high < 2**14)  # so that no offset overflows
        return low | middle << 16 | high << 32

    def _leaves(self, numbers: Numbers, data: NDArray[np.uint8]) -> Numbers:
        rows, at, low, high, flags, key_sizes = self._nodes(numbers, data, _LEAF)
        page_nbytes = self._page_nbytes
        sizes = low | high << 16
        keys_at = at + _NODE_NBYTES
        values_at = keys_at + key_sizes + (key_sizes % 2 if self._is_1_0 else 0)
        large = flags == _OVERFLOWS  # then the node holds the number of the value's first page
        fits = values_at + np.where(large, 8, sizes) <= page_nbytes
        self._check_pages(numbers[rows], fits & (flags <= _NAMED_DATABASE))
        offsets = numbers[rows] * page_nbytes + values_at
        pointers = (rows * page_nbytes + values_at)[large]
        first_pages = data[pointers[:, None] + np.arange(8)].view("<i8")[:, 0]
        self._check_pages(numbers[rows[large]], (first_pages >= 2) & (first_pages < 2**46))
        offsets[large] = first_pages * page_nbytes + self._header_nbytes
        sizes[flags == _NAMED_DATABASE] = -1
        return np.stack([numbers[rows] * page_nbytes + keys_at, key_sizes, offsets, sizes])

    def _check_overflows(self, entries: Entries, tree_pages: Numbers) -> None:
        """LMDB has no checksums, but a changed size or page number mostly lands on another page."""
        ends = entries.offsets + entries.sizes
        self._check_within(int(ends.max()))
        page_nbytes = self._page_nbytes
        large = entries.offsets % page_nbytes == self._header_nbytes  # where no node's value starts
        firsts = np.sort(np.append(entries.offsets[large] // page_nbytes, tree_pages))
        lasts = np.sort(np.append((ends[large] - 1) // page_nbytes, tree_pages))
        if (lasts[:-1] >= firsts[1:]).any():
            raise self._damaged("a value overlaps another page")


class _Checked(ByteRanges):
    """Every read is followed by a check, so its segment must not be a shard's."""

    def __init__(self, tree: Tree, offsets: Numbers, sizes: Numbers) -> None:
        super().__init__(tree.file, offsets, sizes)
        self._tree = tree

    def read(self, numbers: Numbers) -> list[bytes]:
        stored = self.catalog.read(numbers)
        self._tree.check_unchanged()
        return stored
