"""Which records of several datasets go side by side."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fastio._base.layouts import Hidden, Name
from fastio._views.numbering import Indices, in_stretches, spread
from fastio._views.reader import Reader
from fastio._views.subset import Subset

Members = list[tuple[Name | None, Reader]]

_SAMPLED_KEYS = 64
_without_suffix = re.compile(r"(?s)(?:\./)?(.+?)(?:\.[A-Za-z][A-Za-z0-9]{0,3})*").fullmatch


def paired(members: Members, by: str | None) -> Members:
    """The members in the order that `by` asks for. With None, their keys must not disagree."""
    if by not in (None, "key", "position"):
        raise ValueError(f"by must be 'key' or 'position', not {by!r}")
    keyed = [k for k, (_, reader) in enumerate(members) if reader.has(Hidden.KEY)]
    if by == "key" and len(keyed) < 2:
        raise ValueError("by='key' needs two datasets that have keys")
    if by == "position" or not keyed:
        return members
    first, result = members[keyed[0]][1], list(members)
    for k in keyed[1:]:
        name, other = members[k]
        if by == "key":
            result[k] = name, Subset(other, _places_of_keys(first, other))
        elif first.count == other.count and not _may_be_spared(first, other):
            _require_same_order(first, other)
    return result


def _may_be_spared(first: Reader, other: Reader) -> bool:
    """Whether they are the same records, or lie in a store and a sample of their keys agrees."""
    if first.fingerprint() == other.fingerprint() and first.signature() == other.signature():
        return True
    if not any(files.is_remote for one in (first, other) for files, _ in one.shard_sets()):
        return False
    sample = spread(first.count, _SAMPLED_KEYS)
    return _names(first.hidden(Hidden.KEY, sample)) == _names(other.hidden(Hidden.KEY, sample))


def _require_same_order(first: Reader, other: Reader) -> None:
    """Keys that have nothing in common tell nothing. One key in two places is a mispairing."""
    differing = [np.zeros((0, 3), np.int64)]  # each place, with the hashes of its two keys
    for indices in in_stretches(first.count):
        ours, theirs = (reader.hidden(Hidden.KEY, indices) for reader in (first, other))
        if ours != theirs:
            rows = zip(indices.tolist(), _names(ours), _names(theirs), strict=True)
            found = [(i, hash(a), hash(b)) for i, a, b in rows if a != b and None not in (a, b)]
            differing.append(np.array(found, np.int64).reshape(-1, 3))
    places, our_hashes, their_hashes = np.concatenate(differing).T
    moved = places[np.isin(our_hashes, their_hashes)][:1]
    if len(moved):
        (key,), (wrong,) = (reader.hidden(Hidden.KEY, moved) for reader in (first, other))
        raise ValueError(
            f"record {moved[0]} has the key {key!r} in {first.describe()}, but {wrong!r} in"
            f" {other.describe()}, which has {key!r} elsewhere; by='key' pairs the records by"
            " their keys, and by='position' as they are"
        )


def _places_of_keys(first: Reader, other: Reader) -> Indices:
    """Where `other` has each of the keys of `first`."""
    wanted, offered = (one.hidden(Hidden.KEY, np.arange(one.count)) for one in (first, other))
    if not set(offered).issuperset(wanted):
        wanted, offered = _names(wanted), _names(offered)
    places: dict[Any, int] = {}
    for place, key in enumerate(offered):
        if key is not None and places.setdefault(key, place) != place:
            raise ValueError(f"by='key': {other.describe()} has the key {key!r} twice")
    try:
        return np.fromiter(map(places.__getitem__, wanted), np.int64, len(wanted))
    except KeyError as error:
        raise ValueError(
            f"by='key': {other.describe()} lacks the key {error.args[0]!r} of {first.describe()}"
        ) from None


def _names(keys: list[Any]) -> list[str | None]:
    """The keys as text, without a file's suffixes, so that `7`, `b"7"` and `7.jpg` are one."""
    return [None if key is None else _name(key) for key in keys]


def _name(key: Any) -> str:
    text = key.decode(errors="surrogateescape") if isinstance(key, bytes) else str(key)
    match = _without_suffix(text)
    return match[1] if match else text
