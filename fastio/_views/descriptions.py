"""What is known of all the shards of a dataset without opening them, with no object for each.

docs/indexes.md specifies `to_value`, since indexes store it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Int64s
from fastio._base.layouts import Hidden, layout_from_json
from fastio._formats.base import Description, Traits

VERSION = 1  # of indexes, and of what the cache keeps
PROBED_RECORDS = 32  # of a shard with no schema, whose layouts an index notes

_COLUMNS = ("counts", "nbytes", "sizes", "grains", "held", "stamps", "kinds")
_MOST_TOTAL = 2**62


class Descriptions(NamedTuple):
    """The members of `Description`, a column each, and what holds for all shards together."""

    paths: list[str]
    versions: list[str]
    counts: Int64s
    nbytes: Int64s
    sizes: Int64s
    grains: Int64s
    held: Int64s
    stamps: Int64s
    kinds: Int64s  # each one's place in `traits`
    traits: list[Traits]
    files: Mapping[int, list[str]]  # of those that are not just their own path
    incomplete: Mapping[int, str]
    examples: list[int] | None = None  # the shards that `Format.metadata` needs; None for all
    metadata: bytes | None = None  # encoded, where it is known
    # What reading a field puts into the cache, for each stored byte. The first is for all fields.
    costs: Sequence[tuple[Any, float]] = ()

    @classmethod
    def of(cls, rows: Sequence[Description]) -> Descriptions:
        kinds: dict[Traits, int] = {}
        numbers = [(*row[2:8], kinds.setdefault(row.traits, len(kinds))) for row in rows]
        table = np.array(numbers, np.int64).reshape(-1, len(_COLUMNS)).T.copy()
        # By number: iterating over an array ends with an IndexError, which is slow to word.
        columns: dict[str, Any] = {name: table[k] for k, name in enumerate(_COLUMNS)}
        return cls(
            paths=[row.path for row in rows],
            versions=[row.version for row in rows],
            traits=list(kinds),
            files={k: row.files for k, row in enumerate(rows) if row.files != [row.path]},
            incomplete={k: row.incomplete for k, row in enumerate(rows) if row.incomplete},
            **columns,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        table = np.stack([getattr(self, name) for name in _COLUMNS]).tobytes()
        return _unpickled, (table, *(value for value in self if not isinstance(value, np.ndarray)))

    def traits_of(self, k: int) -> Traits:
        return self.traits[self.kinds[k]]

    def traits_with_records(self) -> list[Traits]:
        """In the order of their first shards. Where no shard has records, those of all."""
        if len(self.traits) == 1:
            return self.traits
        kinds, firsts = np.unique(self.kinds[self.counts > 0], return_index=True)
        return [self.traits[kind] for kind in kinds[firsts.argsort()].tolist()] or self.traits

    def files_of(self, k: int) -> list[str]:
        return self.files.get(k, [self.paths[k]])

    def without_last(self) -> Descriptions:
        last = len(self.paths) - 1
        columns = {name: getattr(self, name)[:last] for name in ("paths", "versions", *_COLUMNS)}
        return self._replace(
            files={k: paths for k, paths in self.files.items() if k < last},
            incomplete={k: cause for k, cause in self.incomplete.items() if k < last},
            examples=self.examples and [k for k in self.examples if k < last],
            **columns,
        )

    def to_value(self) -> dict[str, Any]:
        """Plain values, as a .fio file takes them."""
        return {
            **self._asdict(),
            "paths": os.fsencode("\0".join(self.paths)),
            "versions": "\0".join(self.versions),
            "traits": list(map(_traits_to_value, self.traits)),
            "costs": list(self.costs),
        }

    @classmethod
    def from_value(cls, value: Mapping[str, Any]) -> Descriptions:
        """Raises ValueError, TypeError or LookupError for what `to_value` can't have given."""
        paths = os.fsdecode(value["paths"]).split("\0")
        versions = str(value["versions"]).split("\0")
        columns = {
            name: np.asarray(value[name]).astype(np.int64, casting="safe") for name in _COLUMNS
        }
        traits = list(map(_traits_from_value, value["traits"]))
        files = {int(k): list(map(str, some)) for k, some in dict(value["files"]).items()}
        incomplete = {int(k): str(cause) for k, cause in dict(value["incomplete"]).items()}
        examples = None if value["examples"] is None else list(map(int, value["examples"]))
        is_sound = (
            {column.shape for column in columns.values()} == {(len(paths),)}
            and len(paths) == len(versions)
            and all(column.min() >= 0 for column in columns.values())
            and all(columns[name].sum(dtype=float) < _MOST_TOTAL for name in _COLUMNS[:5])
            and columns["kinds"].max() < len(traits)
            and all(0 <= k < len(paths) for k in (*files, *incomplete, *(examples or ())))
            and isinstance(value["metadata"], bytes | None)
        )
        if not is_sound:
            raise ValueError("its descriptions do not fit each other")
        return cls(
            paths=paths,
            versions=versions,
            traits=traits,
            files=files,
            incomplete=incomplete,
            examples=examples,
            metadata=value["metadata"],
            costs=[(name, min(abs(float(cost)), 2**20)) for name, cost in value["costs"]],
            **columns,
        )


def _unpickled(table: bytes, paths: list[str], versions: list[str], *rest: Any) -> Descriptions:
    columns = np.frombuffer(table, np.int64).reshape(len(_COLUMNS), -1)
    return Descriptions._make([paths, versions, *columns, *rest])


def _traits_to_value(traits: Traits) -> dict[str, Any]:
    return {
        **traits._asdict(),
        "hidden": [name.value for name in traits.hidden],
        "layouts": traits.layouts and [layout.to_json() for layout in traits.layouts],
    }


def _traits_from_value(value: Mapping[str, Any]) -> Traits:
    fields, layouts = value["fields"], value["layouts"]
    if not all(isinstance(name, str | int) for name in fields or ()):
        raise ValueError("a field's name is neither text nor a number")
    return Traits(
        None if fields is None else tuple(fields),
        tuple(map(layout_from_json, layouts)) if layouts else None,
        tuple(map(Hidden, value["hidden"])),
        *(bool(value[flag]) for flag in Traits._fields[3:]),
    )
