"""`Loader(skip_bad=)`: another record in the row of each bad one.

A record is bad if a batch of it alone raises an error that `bad_record` has marked, or if it lacks
a field that most records have. So the verdict does not depend on which others are in its batch.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from fastio._base.failures import bad_record, failure, is_bad_record, place
from fastio._core import Request, as_indices
from fastio._loading.cursor import Pass
from fastio._loading.orders import Job, Order
from fastio._loading.requests import Allocate, OutputName, Requests, Steps
from fastio._views.items import Items
from fastio._views.mapped import Mapped
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio.collate import Collation
from fastio.errors import FastioError

_MOST_TRIES = 256  # for one row
_COMPARED_RECORDS = 15
_TABLES = ("parquet", "arrow", "csv")  # whose records all have the same fields

Found = Iterator[tuple[int, Exception]]  # bad rows, with their errors


class _PlannedError(Exception):
    """A trial has come as far as it can without decoding."""


class Skipping(Requests):
    """A job is mended in whichever thread builds it, and counted when it is handed over."""

    def __init__(
        self,
        reader: Reader,
        collation: Collation,
        of: Pass,
        names: tuple[OutputName, OutputName],
        order: Order,
        most: int,
    ) -> None:
        super().__init__(reader, collation, of, names)
        self._order, self._most = order, most
        self._usual = self._usual_outputs()

    def make(self, job: Job, must_plan: bool = False) -> Request:
        while True:
            try:
                request = super().make(job, must_plan)
            except Exception as error:
                self._mend(job, error, None)
            else:
                request.bad_rows = {}
                return request

    def batch(self, job: Job, request: Request, allocate: Allocate | None = None) -> Any:
        while True:
            before = job.indices
            try:
                return self._checked(request.batch(allocate), job)
            except Exception as error:
                self._mend(job, error, request.bad_rows)
            earlier, request = request, self.make(job)
            request.take_over(earlier, (self._indices(before) == job.indices).tobytes())

    def counted(self, steps: Steps, skipped: dict[int, Exception]) -> Steps:
        for step in steps:
            job = step[1]
            for _, (record, error) in () if job.is_repeat else sorted(job.skipped.items()):
                if record not in skipped and len(skipped) == self._most:
                    why = f"this pass has met more than skip_bad={self._most:,} bad records"
                    raise _extended(error, f"{why}, and loader.skipped lists the others")
                skipped.setdefault(record, error)
            yield step

    def _indices(self, indices: Any) -> Indices:
        return as_indices(indices, self._reader.count)

    def _mend(self, job: Job, error: Exception, known: dict[int, Exception] | None) -> None:
        """Gives the bad rows of a job other records, or raises."""
        if not is_bad_record(error):
            raise error
        indices = self._indices(job.indices)
        found = dict(known or self._bad_among(job, indices, 0, _stop_before_decoding))
        found = found or dict(self._bad_among(job, indices, 0, None))
        if not found or found.keys() & job.skipped.keys():  # The records differ, and none is bad.
            raise error
        for row, cause in found.items():
            job.skipped[row] = int(indices[row]), self._kept(cause, int(indices[row]))
            indices[row] = self._stand_in(job, row)
        job.indices = indices

    def _bad_among(self, job: Job, indices: Indices, row: int, allocate: Allocate | None) -> Found:
        """Tries the records of the rows from `row` on in groups, and then those of a bad group."""
        width = math.isqrt(len(indices)) // 2 if len(indices) > 8 else 1
        for at in range(0, len(indices), width):
            group = indices[at : at + width]
            error = self._error_of(job, group, row + at, allocate if width > 1 else None)
            if error is not None and width > 1:
                yield from self._bad_among(job, group, row + at, allocate)
            elif error is not None:
                yield row + at, error

    def _error_of(
        self, job: Job, indices: Indices, row: int, allocate: Allocate | None
    ) -> Exception | None:
        """That of a bad record, if these raise one in the rows from `row` on."""
        places = job.places + row if np.ndim(job.places) == 0 else job.places[row:][: len(indices)]
        trial = Job(indices, places, 0, False, False)
        try:
            self._checked(super().make(trial).batch(allocate), trial)
        except _PlannedError:
            pass
        except Exception as error:
            if not is_bad_record(error):
                raise
            return error
        return None

    def _stand_in(self, job: Job, row: int) -> int:
        """A bad one that is tried is not counted here, since its own turn comes too."""
        record, error = job.skipped[row]
        tried = {record}
        for attempt in range(_MOST_TRIES):
            found = self._order.stand_in(self._pass.seed, self._pass.epoch, job, row, attempt)
            indices = self._indices([found])
            if int(indices[0]) not in tried and self._error_of(job, indices, row, None) is None:
                return int(indices[0])
            tried.add(int(indices[0]))
        raise _extended(
            error, f"skip_bad= found no sound record for its row in {_MOST_TRIES} tries"
        )

    def _kept(self, error: Exception, record: int) -> Exception:
        """With a `path` and an `index`, and with no traceback, which would hold a batch."""
        error.__traceback__ = error.__cause__ = error.__context__ = None
        if not isinstance(error, FastioError):
            vars(error).update(zip(("path", "index"), self._place_of(record), strict=True))
        return error

    def _place_of(self, record: int) -> tuple[str | None, int]:
        places = self._reader.locate(record)
        return places[0][:2] if places else (None, record)

    def _checked(self, batch: Any, job: Job) -> Any:
        """Records that all lack a field make a batch without it, and no error."""
        if self._usual and (lacking := self._usual.difference(_names_of(batch))):
            where = place(*self._place_of(int(self._indices(job.indices)[0])))
            name = min(lacking, key=repr)
            raise bad_record(ValueError(f"{where} lacks field {name!r}, which most records have"))
        return batch

    def _usual_outputs(self) -> frozenset[Any]:
        """Those that most of the first few records give, unless all must give the same."""
        runs_users_code = any(isinstance(v, Mapped | Items) for v in self._reader.ancestry())
        sets = self._reader.shard_sets()
        if not runs_users_code and all(chosen or files.format in _TABLES for files, chosen in sets):
            return frozenset()
        found = []
        for record in range(min(self._reader.count, _COMPARED_RECORDS)):
            trial = Job(np.array([record]), record, 0, False, False)
            try:
                found.append(_names_of(super().make(trial).batch()))
            except OSError:
                raise
            except Exception:  # It is raised if the pass comes to the record.
                continue
        counts = Counter(name for names in found for name in names)
        return frozenset(name for name, count in counts.items() if 2 * count > len(found))


def _names_of(batch: Any) -> Any:
    return batch.keys() if type(batch) is dict else ()


def _stop_before_decoding(nbytes: int) -> NoReturn:
    raise _PlannedError


def _extended(error: Exception, remark: str) -> Exception:
    """Of the same type and place, but not marked, so that no other loader skips it."""
    if isinstance(error, FastioError):
        return failure(type(error), error.path, error.cause, error.index, f"{error}; {remark}")
    return ValueError(f"{error}; {remark}")
