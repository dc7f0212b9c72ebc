"""What a database's keys say about its records."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastio._base.names import natural_key, template
from fastio._formats.base import Numbers


class Parts(NamedTuple):
    """A key, cut around what it has in common with the other keys of its sample."""

    before: bytes
    id: bytes
    after: bytes

    @property
    def field(self) -> str:
        return (self.before + self.after).strip(b"-_./: ").decode("utf-8", "surrogateescape")


Split = Callable[[bytes], Parts | None]

_numbered = re.compile(rb"(?s)([^0-9]*)([0-9]{1,18})([^0-9]*)|(.*[^0-9])([0-9]{1,18})()").fullmatch
_suffixed = re.compile(rb"(?s)()(.+)([-_./:][A-Za-z]+)").fullmatch
_prefixed = re.compile(rb"(?s)([A-Za-z]+[-_./:])(.+)()").fullmatch
_is_usual_field = re.compile(
    r"(?i)(image|img|label|cls|class|mask|input|target|caption|text|txt|jpe?g|png|json|npy|x|y)s?"
).fullmatch


def by_number(key: bytes) -> Parts | None:
    """As in image-000000001."""
    match = _numbered(key)
    return match and Parts(*(match.group(1, 2, 3) if match[2] else match.group(4, 5, 6)))


def _by_suffix(key: bytes) -> Parts | None:
    """As in alice.jpg."""
    return (match := _suffixed(key)) and Parts(*match.groups())


def _by_prefix(key: bytes) -> Parts | None:
    """As in image/alice."""
    return (match := _prefixed(key)) and Parts(*match.groups())


SPLITS = (by_number, _by_suffix, _by_prefix)


def spread(count: int) -> Numbers:
    """A few numbers from all over range(count), the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, 64)).astype(np.int64))


def pairing(keys: Sequence[bytes]) -> tuple[Split, bytes, bytes] | None:
    """How to split these sorted keys, and two of one id, if most ids have keys of two kinds."""

    def is_there(key: bytes) -> bool:
        return keys[bisect.bisect_left(keys, key) % len(keys)] == key

    # With its neighbour, since the fields of one sample may take turns.
    rows = np.union1d(spread(len(keys)), np.maximum(spread(len(keys)) - 1, 0))
    sample = [keys[row] for row in rows.tolist()]
    for split in SPLITS:
        found = list(filter(None, map(split, sample)))
        kinds = list({(parts.before, parts.after): parts for parts in found}.values())
        # Any two words may share an ending, so these take a field's usual name too.
        is_likely = split is by_number or any(_is_usual_field(kind.field) for kind in kinds)
        if not is_likely or len(kinds) > max(len(found) // 2, 2) or 2 * len(found) <= len(sample):
            continue
        pairs = []
        for parts in found:
            own = b"".join(parts)
            others = (kind.before + parts.id + kind.after for kind in kinds)
            if other := next((key for key in others if key != own and is_there(key)), None):
                pairs.append((own, other))
        if 4 * len(pairs) > 3 * len(found):
            return split, *pairs[0]
    return None


def misordered(keys: Sequence[bytes], sizes: Numbers) -> tuple[bytes, bytes] | None:
    """Two keys whose numbers have no leading zeros, and so come in the wrong order."""
    if not len(sizes) or sizes.min() == sizes.max():
        return None
    rows = spread(len(sizes))
    for size in {*sizes[rows].tolist(), int(sizes.min())}:
        rows = np.union1d(rows, np.flatnonzero(sizes == size)[-1:])
    for pair in itertools.pairwise(keys[row] for row in rows.tolist()):
        first, second = (key.decode("latin1") for key in pair)
        if template(first) == template(second) and natural_key(first) > natural_key(second):
            is_hash = len(re.findall("[0-9]+", first)) > 3 or not first.isprintable()
            return None if is_hash else pair
    return None
