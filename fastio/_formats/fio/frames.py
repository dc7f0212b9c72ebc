"""Records as .fio frames in memory. Any process can make them, and a writer only copies them in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fastio._base.layouts import Layout
from fastio._codecs import zstd
from fastio._core import FrameWriter
from fastio._formats.fio.directory import to_text
from fastio._formats.fio.part_writer import PartWriter
from fastio._formats.fio.structs import MAX_COLUMNS
from fastio._formats.fio.writer import MAX_SCHEMAS, FileWriter


class Encoded(NamedTuple):
    frames: bytes  # end to end
    layouts: Sequence[Layout]  # what their schema numbers stand for
    has_times: bool  # whether they may hold a date, a time or a decimal

    @property
    def nbytes(self) -> int:
        return len(self.frames)

    def write_to(self, writer: FileWriter | PartWriter) -> None:
        done = 0
        while done < len(self.frames):
            if writer.frames.position >= writer.due:
                writer.maintain()
            writer.frames.has_times |= self.has_times
            done = writer.frames.splice(self.frames, done, self.layouts, writer.due)


class FrameBuffer:
    """Append records to `frames`, and `take` them when enough are there."""

    def __init__(self, compress: bool) -> None:
        chunks: list[bytes] = []
        numbers: dict[Layout, int] = {}
        self._chunks, self._numbers = chunks, numbers

        def register(layout: Layout) -> int | bytes:
            if len(numbers) < MAX_SCHEMAS or layout in numbers:
                return numbers.setdefault(layout, len(numbers))
            return to_text(layout.to_json())

        # The callbacks hold no `self`: in a cycle, the memory would wait for a collection.
        self.frames = FrameWriter(
            lambda offset, data: chunks.append(bytes(data)),
            register,
            zstd.compressor() if compress else None,
            salt=0,
            position=0,
            count=0,
            columns=[],
            column_crcs=[0] * (1 + MAX_COLUMNS),
        )

    def take(self) -> Encoded:
        """The frames since the last call."""
        self.frames.drain()
        self.frames.clear_index()
        frames = b"".join(self._chunks)
        self._chunks.clear()
        return Encoded(frames, list(self._numbers), self.frames.has_times)
