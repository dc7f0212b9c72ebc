"""The directory of a .fio file: its schemas, and where its index is."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from typing import Any

from fastio._base.layouts import Layout, layout_from_json
from fastio._base.limits import DEPTH, FIELDS
from fastio._formats.fio.structs import MAX_COLUMNS
from fastio.errors import FormatError

Ranges = list[list[int]]

_MOST_KNOWN = 4096
_known: dict[tuple[str, int, int], Layout] = {}


def _layout_of(schema: Any) -> Layout:
    """Shards share their schemas, so each is checked only once against the same limits."""
    key = repr(schema), FIELDS.get(), DEPTH.get()
    if (layout := _known.get(key)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        layout = _known[key] = layout_from_json(schema)
    return layout


def to_text(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@dataclass(eq=False, repr=False)
class Directory:
    """What a commit says of all the records before it."""

    layouts: list[Layout] = field(default_factory=list)
    # Per schema, the least and greatest of each dimension; None where that is not known.
    ranges: list[Ranges | None] = field(default_factory=list)
    extents: list[int] = field(default_factory=list)
    columns: list[str | int] | None = None  # the fields whose lengths the index holds
    inline: bool = False  # whether some frame carries its own schema
    compressed: bool = False  # whether some field may be compressed
    times: bool = False  # whether some value may be a date, a time or a decimal

    def to_text(self) -> bytes:
        return to_text(
            {
                "requires": ["zstd"] * self.compressed + ["times"] * self.times,
                "schemas": [layout.to_json() for layout in self.layouts],
                "ranges": self.ranges,
                "extents": self.extents,
                "columns": self.columns,
                "inline": self.inline,
            }
        )

    @classmethod
    def from_text(cls, text: bytes) -> Directory:
        """Raises FormatError for a feature that is not known here, and ValueError for damage."""
        try:
            value = json.loads(text.decode())
            unknown = [name for name in value["requires"] if name not in ("zstd", "times")]
            if unknown:
                raise FormatError(f"it needs the feature {unknown[0]!r}; upgrade fastio")
            directory = cls(
                list(map(_layout_of, value["schemas"])),
                value["ranges"],
                value["extents"],
                value["columns"],
                bool(value["inline"]),
                "zstd" in value["requires"],
                "times" in value["requires"],
            )
            if directory._is_sound():
                return directory
        except (TypeError, KeyError, RecursionError):
            pass
        raise ValueError("its directory is malformed")

    def _is_sound(self) -> bool:
        numbers = list(self.extents)
        for layout, ranges in zip(self.layouts, self.ranges, strict=True):
            if ranges is not None:
                if list(map(len, ranges)) != [2] * sum([f.rank for f in layout.fields]):
                    return False
                numbers += itertools.chain(*ranges)
        columns = self.columns or []
        return (
            type(self.extents) is type(self.ranges) is type(columns) is list
            and set(map(type, numbers)) <= {int}
            and (not numbers or 0 <= min(numbers) <= max(numbers) < 2**63)
            and set(map(type, columns)) <= {str, int}
            and len(columns) <= MAX_COLUMNS
        )
