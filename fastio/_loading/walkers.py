"""A pass's way through one lane of `shuffle="shards"`, with its next records at hand."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fastio._loading.orders import Need
from fastio._loading.shard_lanes import Line, Piece
from fastio._views.numbering import Indices

_STEPS_AT_ONCE, _MOST_AT_ONCE = 256, 8192  # that records are computed for


@dataclass(slots=True)
class Taken:
    """What the lanes have given to a batch."""

    records: list[Indices] = field(default_factory=list)
    places: list[Indices] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)


class Walker:
    """`first_record` is added to each record, and `first_place` to each place in the line."""

    def __init__(
        self, line: Line, lane: int, lap: int, first_record: int, first_place: int
    ) -> None:
        self._line, self._lane, self.lap = line, lane, lap
        self._first_record, self._first_place = first_record, first_place + line.start_of(lane)
        self._start = self._stop = 0  # of the places at hand
        self._needed_until = 0

    def take(self, start: int, stop: int, taken: Taken) -> None:
        while start < stop:
            if not self._start <= start < self._stop:
                self._compute(start, max(min(_STEPS_AT_ONCE * (stop - start), _MOST_AT_ONCE), 1))
            chosen = slice(start - self._start, stop - self._start)
            taken.records.append(self._records[chosen])
            taken.places.append(self._places[chosen])
            taken.needs.append(self._need)
            start = self._stop

    def _compute(self, start: int, count: int) -> None:
        window = self._line.window_at(self._lane, self.lap, start)
        piece, shift = window.piece, window.shift
        self._start, self._stop = start, min(start + count, window.stop)
        self._records = piece.shuffled_run(window.number, start - shift, self._stop - shift)
        self._records += self._first_record
        self._places = np.arange(start, self._stop) + self._first_place
        if start < self._needed_until:
            return
        shards = self._line.stretches.shards
        if held := int(shards.held[piece.shard]):  # One record brings all of the shard.
            self._needed_until = shift + int(piece.windows[-1])
            self._need = self._need_of(piece, 0, 1, held + int(shards.nbytes[piece.shard]))
        else:
            self._needed_until, nbytes = window.stop, int(piece.window_nbytes[window.number])
            self._need = self._need_of(piece, window.start - shift, window.stop - shift, nbytes)

    def _need_of(self, piece: Piece, start: int, stop: int, nbytes: int) -> Need:
        first = self._first_record
        return Need(lambda: piece.stored(np.arange(start, stop)) + first, nbytes)
