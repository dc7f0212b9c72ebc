"""The shards' signatures in states of release 0.1, which differ for files and Hive's partitions."""

from __future__ import annotations

import re

import numpy as np

from fastio._base.names import is_litter
from fastio._formats.base import Shard
from fastio._formats.files import FilesShard
from fastio._formats.listing import Listing
from fastio._views.reader import Reader


def released_shards(reader: Reader) -> list[str]:
    """`reader.signature().shards`, as that release would have given it."""
    released = {}
    for files in dict(reader.shard_sets()):
        for shard, count in zip(files, files.counts, strict=True):
            entry = f"{count} {shard.version}"
            if isinstance(shard, FilesShard):
                released[entry] = _of_files(shard)
            elif files.options.partitions:
                released[entry] = [_without_zeros(shard, count)]
    return [old for entry in reader.signature().shards for old in released.get(entry, [entry])]


def _of_files(shard: FilesShard) -> list[str]:
    """A file that a glob or a list named was a shard, and each folder numbered its own classes."""
    root, sizes = shard.listing.root, shard.listing.sizes.tolist()
    files = list(zip(shard.listing.names(np.arange(len(sizes))), sizes, strict=True))
    if shard.has_own_blocks:
        sources = [(root.child(name), size) for name, size in files]
        listings = [Listing(file.parent, [(file.name, 0, size)]) for file, size in sources]
    else:
        classes = sorted(name for name in root.subfolders() if not is_litter(name))
        labels = {name: label for label, name in enumerate(classes)}
        labelled = ((name, labels.get(name.partition("/")[0], 0), size) for name, size in files)
        listings = [Listing(root, labelled)]
    return [f"{len(listing)} {listing.sample()}" for listing in listings]


def _without_zeros(shard: Shard, count: int) -> str:
    """Hive's `month=01` was the number 1."""
    return f"{count} " + re.sub(r" 0+(?=[0-9]+( |$))", " ", shard.version)
