"""Signs that files of arrays are samples, or inputs and labels, and not shards of rows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fastio._base.failures import unsupported
from fastio._base.names import template
from fastio._formats.base import Options, Shard
from fastio._formats.columns import ArraysShard


def _words(text: str) -> set[str]:
    """In lower case and without a plural's s. `trainX_labels` has train, x and label."""
    found = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    return {word.lower().removesuffix("s") for word in found}


_LABELS = _words("label target class y category caption transcript text")
_ROLES = _LABELS | _words(
    "x input output feature data image img mask seg depth audio noisy clean source src tgt"
    " lr hr gt truth embedding token question answer observation obs action reward state"
)
# What a shard says of itself, in a single value beside its rows.
_BOOKKEEPING = _words(
    "shard part chunk rank offset start stop end first last seed mean std min max scale sum total"
    " n num count size length version time timestamp created date ignore pad"
)


def is_label(name: str) -> bool:
    words = _words(name.rpartition("/")[2])
    return bool(words & _LABELS) and not words & _BOOKKEEPING


def require_rows(shards: Sequence[Shard], options: Options) -> None:
    """Raises unless these are plainly shards of rows, or `record=` says that they are."""
    filled = [shard for shard in shards if shard.count and isinstance(shard, ArraysShard)]
    if not filled or options.extra.get("record") is not None:
        return
    first = filled[0]
    for other in filled[1:]:
        if _is_other_role(first, other):
            raise unsupported(
                other.path,
                f"it and {first.path} look like fields of the same records, not like shards;"
                " open each, and fastio.merge puts them side by side, or pass record='row' to"
                " read them end to end",
            )
    if sign := _sign_of_samples(filled):
        raise unsupported(
            first.path,
            f"it looks like one sample, not like rows of samples: {sign}; record='file' reads a"
            " record from each file, and record='row' cuts the files into rows",
        )


def _is_other_role(one: ArraysShard, other: ArraysShard) -> bool:
    if template(one.path) == template(other.path):
        return False
    if one.columns.keys() != other.columns.keys():
        return True
    arrays = [shard.columns[0] for shard in (one, other) if 0 in shard.columns]  # of .npy files
    if len({(len(array.shape), array.dtype.kind in "fc") for array in arrays}) > 1:
        return True
    if one.count != other.count:
        return False
    # The files' own names are compared, then those of their folders, as in X/train/0.npy.
    for steps in zip(one.path.split("/")[:-4:-1], other.path.split("/")[:-4:-1], strict=False):
        ours, theirs = (_words(step) & _ROLES for step in steps)
        if ours - theirs and theirs - ours:
            return True
    return False


def _sign_of_samples(shards: list[ArraysShard]) -> str | None:
    for name, first in shards[0].single_values.items():
        values = [shard.single_values.get(name) for shard in shards]
        differs = any(value != first for value in values) and values != [s.count for s in shards]
        if is_label(name) or (differs and not _words(name) & _BOOKKEEPING):
            return f"its single value {name!r} would be in no row"
    for name, column in shards[0].columns.items():
        shapes = [(shard.count, *shard.columns.get(name, column).shape) for shard in shards]
        subject = "its shape" if name == 0 else f"the shape of its {name!r}"
        for shard, other in zip(shards, shapes, strict=True):
            if other[1:] != column.shape:
                return f"{subject} is {shapes[0]}, but in {shard.path} it is {other}"
        if _are_images(shapes):
            return f"{subject}, {shapes[0]}, is that of an image"
    return None


def _are_images(shapes: list[tuple[int, ...]]) -> bool:
    """They differ only in their first axis. Two short shards are not yet channels."""
    if len(shapes) < 2 or len(shapes[0]) != 3:
        return False
    firsts, (_, middle, last) = [shape[0] for shape in shapes], shapes[0]
    if last in (1, 3):
        return middle >= 8 and all(max(8, middle / 2) <= first <= 2 * middle for first in firsts)
    return len(shapes) >= 3 and min(middle, last) >= 8 and set(firsts) <= {1, 3}
