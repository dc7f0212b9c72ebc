"""Shards that have a record for each file of a listing."""

from __future__ import annotations

from typing import Any

from fastio._base.failures import failure, reworded
from fastio._base.sequences import LazySequence
from fastio._formats.base import Fields, Format, Numbers, Options, Shard
from fastio._formats.listing import Listing
from fastio.errors import FastioError


class ListedShard(Shard):
    def __init__(self, listing: Listing) -> None:
        super().__init__(listing.root, len(listing))
        self.listing, self.version = listing, listing.sample()
        self.keys = LazySequence(self.count, listing.names)

    def nbytes(self) -> int:
        return int(self.listing.sizes.sum())


class WholeFiles(ListedShard):
    """record="file", in any format that can read a file whole."""

    def __init__(self, format: Format, listing: Listing, options: Options) -> None:
        super().__init__(Listing.kept_or(listing.root, lambda: listing))
        self._format, self._options = format, options

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        records = []
        for name, number in zip(self.listing.names(numbers), numbers.tolist(), strict=True):
            source = self.listing.source(number, name)
            try:
                records.append(self._format.read_file(source, self._options, fields))
            except FastioError as error:
                found = failure(type(error), source.path, error.cause, number)
                raise reworded(error, found) from error
        return records

    def expect(self, numbers: Numbers) -> None:
        if self._format.opens_by_headers:  # Any other is downloaded by itself.
            self.source.prepare(self.listing.names(numbers))
