"""The one pass over a file that finds its blocks and its columns' types."""

from __future__ import annotations

import contextlib
import functools
import json
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastio._base.failures import failure
from fastio._base.field_paths import missing_field
from fastio._base.machine import count_cores
from fastio._core import File
from fastio._formats.csv.blocks import Block, block_at
from fastio._formats.csv.cells import Census, joined
from fastio._formats.csv.dialect import Dialect, LineError, count_lines
from fastio._formats.csv.header import Header, header_of
from fastio._formats.csv.parsing import Parsed, censuses, parse
from fastio._formats.csv.settings import Settings
from fastio._storage.streams import buffers_of
from fastio.errors import FormatError

# The size of a block, and what a wide table adds to it. Saved states depend on them.
_BLOCK_NBYTES, _COLUMN_NBYTES = 2**21, 2**12
_MOST_THREADS = 8

# Is given the names, a block's number, its first record's, its arrays, and the kinds so far.
Keep = Callable[[list[str], int, int, list[Any], list[str]], None]


class Stretch(NamedTuple):
    """Where a block that has rows is in the text."""

    start: int
    stop: int
    count: int  # type: ignore[assignment]
    is_untidy: bool


class Scan(NamedTuple):
    header: Header
    blocks: list[Stretch]
    columns: list[Census]

    def packed(self) -> np.ndarray:
        text = json.dumps(self).encode()
        return np.frombuffer(text + b" " * (-len(text) % 8), np.int64)

    @classmethod
    def unpacked(cls, numbers: np.ndarray) -> Scan:
        (names, line, start, dialect), blocks, columns = json.loads(numbers.tobytes())
        header = Header(names, line, start, Dialect(*dialect))
        return cls(header, [Stretch(*one) for one in blocks], [Census(*one) for one in columns])


@contextlib.contextmanager
def lines_from(text: File, start: int) -> Iterator[None]:
    """Gives a LineError, of the block that starts there, the file and its line in that."""
    try:
        yield
    except LineError as error:
        line, last = error.line + 1, b""
        for buffer in buffers_of(text, 0, start):
            line += count_lines(buffer) - (last + buffer[:1] == b"\r\n")
            last = buffer[-1:]
        message = f"{text.name}, line {line}: {error.cause}"
        raise failure(
            FormatError, text.name, f"line {line}: {error.cause}", None, message
        ) from None


def scan_text(text: File, settings: Settings, is_tsv: bool, keep: Keep) -> Scan:
    with lines_from(text, 0):
        header = header_of(text, settings, is_tsv)
    scanner = _Scanner(text, header, settings, keep)
    blocks = _blocks(text, header)
    # The first block goes alone, to tell the others which columns are text.
    if first := next(blocks, None):
        scanner.add(*scanner.parsed(*first))()
    n_threads = min(count_cores(), _MOST_THREADS)
    parsing: deque[Future[Any]] = deque()
    keeping: deque[Future[None]] = deque()
    with ThreadPoolExecutor(n_threads, "fastio_csv") as pool:
        while (found := next(blocks, None)) or parsing:
            if found:
                parsing.append(pool.submit(scanner.parsed, *found))
            if len(parsing) > n_threads or not found:
                keeping.append(pool.submit(scanner.add(*parsing.popleft().result())))
            while len(keeping) > (n_threads if parsing else 0):
                keeping.popleft().result()
    return Scan(header, scanner.blocks, scanner.columns)


def _blocks(text: File, header: Header) -> Iterator[tuple[int, Block]]:
    start, nbytes = header.start, _BLOCK_NBYTES + _COLUMN_NBYTES * len(header.names)
    while start < text.size:
        with lines_from(text, start):
            block = block_at(text, start, nbytes, header.dialect)
        yield start, block
        start += len(block.text)


class _Scanner:
    """Any thread may call `parsed`. What it finds does not depend on how many blocks were added."""

    def __init__(self, text: File, header: Header, settings: Settings, keep: Keep) -> None:
        self._keep = keep
        self._text, self._names, self._dialect = text, header.names, header.dialect
        types = dict(settings.types)
        for name in types if self._names else ():
            if name not in self._names:
                raise FormatError(f"for types=, {missing_field(name, self._names)}")
        self._given = {k: (n, types[n]) for k, n in enumerate(self._names) if n in types}
        self.columns = [Census(types.get(name, "null")) for name in self._names]
        self.blocks: list[Stretch] = []
        self._kinds, self._count = [column.kind for column in self.columns], 0

    def parsed(self, start: int, block: Block) -> tuple[Stretch, Parsed, list[Census]]:
        given = {k: kind for k, (_, kind) in self._given.items()}
        with lines_from(self._text, start):
            parsed = parse(block, self._dialect, self._kinds, given)
            found = censuses(parsed, block, self._dialect, self._given)
        return (
            Stretch(start, start + len(block.text), parsed.count, parsed.is_untidy),
            parsed,
            found,
        )

    def add(self, stretch: Stretch, parsed: Parsed, found: list[Census]) -> Callable[[], None]:
        """Gives what keeps the block, which any thread may call."""
        if not stretch.count:
            return lambda: None
        self.columns = list(map(joined, self.columns, found))
        self._kinds = [column.kind for column in self.columns]
        self.blocks.append(stretch)
        first, self._count = self._count, self._count + stretch.count
        group = len(self.blocks) - 1
        return functools.partial(self._keep, self._names, group, first, parsed.arrays, self._kinds)
