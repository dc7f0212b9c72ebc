"""The index: a line for each record, with its id, start, end and properties."""

from __future__ import annotations

import numpy as np

from fastio._base.failures import corrupt, errors_in
from fastio._codecs import lines
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_MAX_DIGITS = 18  # which int64 always holds


class Index:
    """An index file. Record i is `data[starts[i]:ends[i]]`.

    The text is kept, as one object, because people edit these files while a job reads them.
    """

    def __init__(self, source: Source) -> None:
        self.path = source.path
        with source.stream() as stream:
            self._text = text = stream.read()
        with errors_in(self.path):
            if lines.is_utf16(text):
                self._text = text = b"".join(lines.from_utf16([text]))
            if b"\n" not in text and b"\r" in text.strip():
                raise self._bad_line(0, "it holds carriage returns, but only \\n ends a line")
            parsed = [self._parse(block) for block in lines.blocks(self._read, len(text))]
        columns = zip(np.zeros((4, 0), np.int64), *parsed, strict=True)
        line_starts, line_ends, self.starts, self.ends = map(np.concatenate, columns)
        # A memoryview gives Python ints, and is quicker than NumPy at one item.
        self._line_starts, self._line_ends = line_starts.data, line_ends.data

    def id_of(self, number: int) -> str:
        start = self._line_starts[number]
        return self._text[start : self._text.index(b"\t", start)].decode()

    def properties_of(self, number: int) -> list[str]:
        row = self._text[self._line_starts[number] : self._line_ends[number]].decode().split("\t")
        # The classic writer ends a line that has no properties in a tab. With a space before that
        # tab, create_mmap marks a line whose one property is empty.
        return [] if len(row) == 4 and not row[3] and not row[2].endswith(" ") else row[3:]

    def check_against(self, data: File) -> None:
        beyond = np.flatnonzero(self.ends > data.size)
        if len(beyond):
            row = int(beyond[0])
            line = lines.Counter(self._read).number_at(self._line_starts[row])
            raise corrupt(
                data.name,
                f"line {line} of {self.path} ends at byte {self.ends[row]:,} but the file has "
                f"{data.size:,}; it is cut short, or the index is another file's",
                row,
            )

    def _read(self, offset: int, nbytes: int) -> bytes:
        return self._text[offset : offset + nbytes]

    def _parse(self, block: lines.Block) -> tuple[Numbers, ...]:
        try:
            block.text.decode()
        except UnicodeDecodeError as error:
            cause = "it is not UTF-8; save the file in that encoding"
            raise self._bad_line(block.offset + error.start, cause) from None
        codes = np.frombuffer(block.text, np.uint8)
        tabs = np.append(np.flatnonzero(codes == ord("\t")), [len(codes)] * 3)
        first = np.searchsorted(tabs, block.starts)
        after_id, after_start, after_end = (
            np.minimum(tabs[first + k], block.ends) for k in range(3)
        )
        starts = _numbers(codes, after_id + 1, after_start)
        ends = _numbers(codes, after_start + 1, after_end)
        for row in np.flatnonzero((starts < 0) | (ends < starts)).tolist():
            line = block.text[block.starts[row] : block.ends[row]]
            starts[row], ends[row] = self._parse_line(line, block.offset + int(block.starts[row]))
        return block.offset + block.starts, block.offset + block.ends, starts, ends

    def _parse_line(self, line: bytes, offset: int) -> tuple[int, int]:
        """The slow way, which allows spaces around a number and says what is wrong."""
        cells = [cell.strip() for cell in line.split(b"\t", 3)[1:3]]
        if len(cells) < 2:
            found = line.decode()[:80]
            raise self._bad_line(offset, f"{found!r} is not id, start and end, separated by tabs")
        for cell in cells:
            if not cell.isdigit() or len(cell) > _MAX_DIGITS:
                raise self._bad_line(offset, f"{cell.decode()[:40]!r} is not a byte offset")
        start, end = map(int, cells)
        if end < start:
            raise self._bad_line(offset, f"its end, {end}, is before its start, {start}")
        return start, end

    def _bad_line(self, offset: int, cause: str) -> CorruptDataError:
        return lines.bad_line(self.path, self._read, offset, cause)


def _numbers(codes: np.ndarray, starts: Numbers, ends: Numbers) -> Numbers:
    """The decimal number in each range of `codes`, or -1 where there is anything else."""
    widths = ends - starts
    bad = (widths < 1) | (widths > _MAX_DIGITS)
    numbers = np.zeros(len(starts), np.int64)
    for place in range(min(int(widths.max(initial=0)), _MAX_DIGITS)):
        digits = (codes.take(ends - 1 - place, mode="clip") - np.uint8(ord("0"))) * (place < widths)
        bad |= digits > 9
        numbers += digits.astype(np.int64) * 10**place
    numbers[bad] = -1
    return numbers
