"""Whether a loader state was saved on this data.

The count and the fingerprint, which every state has, must agree. The digests here see more, and
are compared where the state has them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastio._base.extras import imported
from fastio._loading.cursor import other_state
from fastio._views.reader import digest, joined_signatures
from fastio.dataset import Dataset, reader_of

_DIFFERENCES = {
    "shards": "files with other content",
    "shard_order": "the same shards in another order",
    "choices": "another subset of these files",
    "wrapped": "other files or another subset, inside torch's Subset or ConcatDataset",
}


def identity_of(dataset: Any) -> dict[str, Any]:
    reader = reader_of(dataset)
    return {"records": len(reader), "dataset": reader.fingerprint()}


def digests_of(dataset: Any) -> dict[str, str]:
    shards, choices = reader_of(dataset).signature()
    digests = {**_digests_of_shards(shards), "choices": digest(*choices)}
    if wrapped := _inside_wrapper(dataset, digests_of):
        digests["wrapped"] = digest(wrapped)
    return digests


def _digests_of_shards(shards: list[str]) -> dict[str, str]:
    return {"shards": digest(*sorted(shards)), "shard_order": digest(*shards)}


def choices_of(dataset: Any) -> str:
    """A digest of its count and its subsets, which leaves the files' content out."""
    reader = reader_of(dataset)
    return digest(len(reader), reader.signature().choices, _inside_wrapper(dataset, choices_of))


def _inside_wrapper(dataset: Any, describe: Callable[[Any], Any]) -> list[Any]:
    """What tells one of torch's views from another, such as two results of `random_split`."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and type(dataset) is data.Subset:
        sample = dataset.indices[:: len(dataset.indices) // 1024 + 1]
        return [describe(dataset.dataset), list(map(int, sample))]
    if data is not None and type(dataset) is data.ConcatDataset:
        return [(len(member), describe(member)) for member in dataset.datasets]
    return []


def check(state: Mapping[str, Any], dataset: Any) -> None:
    if state.get("records") not in (len(dataset), None):  # The cursor says so, with both counts.
        return
    here = digests_of(dataset)
    if state.get("shard_order", here["shard_order"]) != here["shard_order"]:
        released_shards = imported("fastio._loading.released_samples").released_shards
        released = _digests_of_shards(released_shards(reader_of(dataset)))
        if released["shards"] == state.get("shards"):
            here.update(released)
    for name, value in here.items():
        if state.get(name, value) != value:
            raise other_state("dataset", f"it was saved on {_DIFFERENCES[name]}")


def are_reordered(parts: Iterable[Any], dataset: Any) -> bool:
    """Whether `dataset` joins these very parts, but in another order."""
    listed = joined_signatures(reader_of(p).signature() for p in parts if isinstance(p, Dataset))
    found = reader_of(dataset).signature()
    has_same_shards = sorted(listed.shards) == sorted(found.shards)
    return listed != found and has_same_shards and sorted(listed.choices) == sorted(found.choices)
