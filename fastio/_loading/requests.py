"""From a job to its request, with the rows' random seeds and the outputs `index=` and `valid=`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.keys import row_seeds
from fastio._base.randomness import NeedsSeeds, begin_row, in_loader
from fastio._batching.assembly import with_extras
from fastio._core import Request, as_indices
from fastio._loading.cursor import Pass
from fastio._loading.orders import Job
from fastio._views.reader import Reader
from fastio._views.table_fields import for_rules
from fastio.collate import Collation

OutputName = str | int | None
Steps = Generator[tuple[Any, Job], None, None]  # each batch, with its job
Allocate = Callable[[int], NDArray[np.uint8]]


class Requests:
    """Makes those of one pass. `names` are those of the outputs `index=` and `valid=`."""

    def __init__(
        self, reader: Reader, collation: Collation, of: Pass, names: tuple[OutputName, OutputName]
    ) -> None:
        reader = for_rules(reader, collation)
        self._reader, self.collation, self._pass = reader, collation, of
        self._index, self._valid = names
        self._has_random_map = False  # which only reading can show
        # A request that decodes blocks is made in the loader's threads, and not in the consumer's.
        self.are_native = reader.native and not any(
            files.is_decoding(selection) for files, selection in set(reader.shard_sets())
        )

    def make(self, job: Job, must_plan: bool = False) -> Request:
        if self._reader.native:
            request = self._reader.request(job.indices, self.collation)
        else:
            with in_loader():
                request = self._through_python(job)
        if self.collation.is_random:
            request.seed(self._seeds(job))
        if self._index is not None or self._valid is not None:
            request.extras = functools.partial(with_extras, extras=self._extras(job))
        if must_plan:
            request.plan()
        return request

    def batch(self, job: Job, request: Request, allocate: Allocate | None = None) -> Any:
        return request.batch(allocate)

    def counted(self, steps: Steps, skipped: dict[int, Exception]) -> Steps:
        """Passes `steps` on, and notes their bad records in `skipped`, each once."""
        return steps

    def _extras(self, job: Job) -> dict[Any, Any]:
        extras: dict[Any, Any] = {}
        if self._index is not None:
            extras[self._index] = as_indices(job.indices, self._reader.count)
        if self._valid is not None:
            extras[self._valid] = np.full(len(job.indices), not job.is_repeat)
            if job.skipped:
                extras[self._valid][list(job.skipped)] = False
        return extras

    def _through_python(self, job: Job) -> Request:
        if not self._has_random_map:
            with contextlib.suppress(NeedsSeeds):
                return self._reader.request(job.indices, self.collation)
            self._has_random_map = True
        indices = as_indices(job.indices, self._reader.count)
        request, rows = Request(len(indices), self.collation), np.arange(len(indices))
        for row, seed in enumerate(self._seeds(job).tolist()):
            begin_row(seed)
            self._reader.fill(request, indices[row : row + 1], rows[row : row + 1])
        return request

    def _seeds(self, job: Job) -> NDArray[np.uint64]:
        """They depend on the seed, the epoch, and each row's record and place."""
        indices, places = as_indices(job.indices, self._reader.count), job.places
        if np.ndim(places) == 0:
            places = np.arange(len(indices), dtype=np.uint64) + np.uint64(places % 2**64)
        return row_seeds(self._pass.seed, self._pass.epoch, indices, places)
