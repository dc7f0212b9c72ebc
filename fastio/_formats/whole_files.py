"""record="file": a record for each file, in any format that can read one whole."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import failure
from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._formats.base import Format, Options, Shard
from fastio._formats.listing import Listing
from fastio.errors import FastioError


class WholeFiles(Shard):
    def __init__(self, format: Format, listing: Listing, options: Options) -> None:
        super().__init__(listing.root, len(listing))
        self.version = listing.sample()
        self.keys = LazySequence(len(listing), listing.names)
        self._format, self._listing, self._options = format, listing, options

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        records = []
        for name, number in zip(self._listing.names(numbers), numbers.tolist(), strict=True):
            source = self.source.child(name)
            try:
                records.append(self._format.read_file(source, self._options, fields))
            except FastioError as error:
                raise failure(type(error), source.path, error.cause, number) from error
        return records

    def expect(self, numbers: NDArray[np.int64]) -> None:
        if self._format.opens_by_headers:  # Any other is downloaded by itself.
            self.source.prepare(self._listing.names(numbers))

    def nbytes(self) -> int:
        return int(self._listing.sizes.sum())
