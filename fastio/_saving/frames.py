"""Records as .fio frames in memory. Any process can make them, and a writer only copies them in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastio._base.layouts import Layout
from fastio._codecs import zstd
from fastio._core import FrameWriter
from fastio._formats.fio.structs import MAX_COLUMNS
from fastio.saver import Writer

ENCODED_BYTES = 256 << 10  # about how many an `Encoded` should hold
MOST_RECORDS = 4096  # in a run; each might need a schema number, of which a frame has 65,535


class Encoded(NamedTuple):
    frames: bytes  # end to end
    layouts: Sequence[Layout]  # what their schema numbers stand for
    records: int = 0  # how many of the source's they were made from

    def write_to(self, writer: Writer) -> None:
        done = 0
        while done < len(self.frames):
            if writer.frames.position >= writer.due:
                writer.maintain()
            done = writer.frames.splice(self.frames, done, self.layouts, writer.due)


# Gives what is saved for a run of the source's records, in order, and accounts for all of them.
Encode = Callable[[range], Iterator[Encoded]]


class FrameBuffer:
    """Append records to `frames`, and `take` them when enough are there. It serves one run."""

    def __init__(self, compress: bool) -> None:
        chunks: list[bytes] = []
        numbers: dict[Layout, int] = {}
        self._chunks, self._numbers = chunks, numbers
        # The callbacks hold no `self`: in a cycle, the memory would wait for a collection.
        self.frames = FrameWriter(
            lambda offset, data: chunks.append(bytes(data)),
            lambda layout: numbers.setdefault(layout, len(numbers)),
            zstd.compressor() if compress else None,
            salt=0,
            position=0,
            count=0,
            columns=[],
            column_crcs=[0] * (1 + MAX_COLUMNS),
        )

    def take(self, records: int) -> Encoded:
        """The frames since the last call, which were made from so many of the source's records."""
        self.frames.drain()
        frames = b"".join(self._chunks)
        self._chunks.clear()
        return Encoded(frames, list(self._numbers), records)


def runs_of(numbers: range, size: int = MOST_RECORDS) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))
