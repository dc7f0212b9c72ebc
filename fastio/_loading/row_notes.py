"""The loader's own outputs, `index=` and `valid=`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastio._base.layouts import Name
from fastio._batching.assembly import with_extras
from fastio._core import Request, as_indices
from fastio._loading.orders import Job
from fastio._loading.seeds import Seeded
from fastio.collate import Collation


class RowNotes:
    """Makes a job's request, whose batch will have them. Either name may be None."""

    def __init__(self, seeded: Seeded, index: Name | None, valid: Name | None) -> None:
        self._seeded, self._index, self._valid = seeded, index, valid
        self._reader = reader = seeded.reader
        # A request that decodes blocks is made in the loader's threads, and not in the consumer's.
        self.native = reader.native and not any(
            files.is_decoding(selection) for files, selection in set(reader.shard_sets())
        )

    def request(self, job: Job, collation: Collation) -> Request:
        request = self._seeded.request(job, collation)
        extras: dict[Name, Any] = {}
        if self._index is not None:
            extras[self._index] = as_indices(job.indices, self._reader.count)
        if self._valid is not None:
            extras[self._valid] = np.full(len(job.indices), not job.is_repeat)
        if extras:
            request.extras = functools.partial(with_extras, extras=extras)
        return request
