"""Signs that files of arrays are samples, or inputs and labels, and not shards of rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from fastio._base.names import template
from fastio._formats.base import Options, Shard

_LABELS = re.compile(r"(?i)(.*[/_])?(labels?|targets?|class|y)").fullmatch
_ROLES = re.compile(
    r"(?i)(?<![a-z])(x|y|inputs?|targets?|labels?|images?|masks?|features?)(?![a-z])"
)


class ArraysShard(Shard):
    """A shard whose records are a row of each of its arrays."""

    shapes: dict[Any, tuple[int, ...]]  # of a row
    kinds: dict[Any, str]  # of the dtypes
    single_values: dict[str, Any]  # that are numbers, and are in no record


def doubts_of(shards: Sequence[Shard], options: Options) -> list[str]:
    filled = [shard for shard in shards if shard.count and isinstance(shard, ArraysShard)]
    if len(filled) < 2 or options.extra.get("record") is not None:
        return []
    if other := next((shard for shard in filled if _is_other_role(filled[0], shard)), None):
        return [
            f"{filled[0].path} and {other.path} are read end to end, as shards, but look like"
            " fields of the same records; fastio.merge puts them side by side, and record='row'"
            " keeps them as shards"
        ]
    if sign := _sign_of_samples(filled):
        return [
            f"{filled[0].path} and {len(filled) - 1:,} more are cut into rows, but look like a"
            f" sample each: {sign}; choose with record='file' or record='row'"
        ]
    return []


def _is_other_role(one: ArraysShard, other: ArraysShard) -> bool:
    def types(shard: ArraysShard) -> dict[Any, tuple[int, bool]]:
        return {
            name: (len(shape), shard.kinds[name] in "fc") for name, shape in shard.shapes.items()
        }

    if template(one.source.name) == template(other.source.name):
        return False
    if one.shapes.keys() != other.shapes.keys() or (0 in one.shapes and types(one) != types(other)):
        return True
    roles = [{role.lower() for role in _ROLES.findall(s.source.name)} for s in (one, other)]
    return 0 in one.shapes and one.count == other.count and all(roles) and roles[0] != roles[1]


def _sign_of_samples(shards: list[ArraysShard]) -> str | None:
    for name, first in shards[0].single_values.items():
        values = [shard.single_values.get(name) for shard in shards]
        is_bookkeeping = re.search(
            r"(?i)shard|part|chunk|offset|start|seed|mean|std|count|size|version|time", name
        )
        differs = any(value != first for value in values) and values != [s.count for s in shards]
        if _LABELS(name) or (differs and not is_bookkeeping):
            return f"the single value {name!r} is in no record"
    for name, shape in shards[0].shapes.items():
        shapes = [(shard.count, *shard.shapes.get(name, ())) for shard in shards]
        if len(shards) >= 3 and len(shape) == 2 and all(map(_is_image, shapes)):
            return f"the shape {shapes[0]} is that of an image"
    return None


def _is_image(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return False
    first, middle, last = shape
    channels_last = last in (1, 3) and min(first, middle) >= 8 and 0.5 <= first / middle <= 2
    return channels_last or (first in (1, 3) and min(middle, last) >= 8)
