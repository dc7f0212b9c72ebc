"""Requests whose random choices depend on the seed, the epoch, and each row's record and place."""

from __future__ import annotations

import contextlib

import numpy as np
from numpy.typing import NDArray

from fastio._base.keys import row_seeds
from fastio._base.randomness import NeedsSeeds, begin_row, in_loader
from fastio._core import Request, as_indices
from fastio._loading.orders import Job, Order, RecordOrder
from fastio._views.reader import Reader
from fastio.collate import Collation


class Seeded:
    """Makes the requests of one pass."""

    def __init__(self, reader: Reader, order: Order, seed: int, epoch: int) -> None:
        self.reader, self._seed, self._epoch = reader, seed, epoch
        self._deals_batches = not isinstance(order, RecordOrder)
        self._has_random_map = False  # which only reading can show

    def request(self, job: Job, collation: Collation) -> Request:
        if self.reader.native:
            request = self.reader.request(job.indices, collation)
        else:
            with in_loader():
                request = self._through_python(job, collation)
        if collation.is_random:
            request.seed(self._seeds(job))
        return request

    def _through_python(self, job: Job, collation: Collation) -> Request:
        if not self._has_random_map:
            with contextlib.suppress(NeedsSeeds):
                return self.reader.request(job.indices, collation)
            self._has_random_map = True
        indices = as_indices(job.indices, self.reader.count)
        request, rows = Request(len(indices), collation), np.arange(len(indices))
        for row, seed in enumerate(self._seeds(job).tolist()):
            begin_row(seed)
            self.reader.fill(request, indices[row : row + 1], rows[row : row + 1])
        return request

    def _seeds(self, job: Job) -> NDArray[np.uint64]:
        indices, places = as_indices(job.indices, self.reader.count), job.places
        if np.ndim(places) == 0:
            first = int(places) << 32 if self._deals_batches else int(places)
            places = np.arange(len(indices), dtype=np.uint64) + np.uint64(first % 2**64)
        return row_seeds(self._seed, self._epoch, indices, places)
