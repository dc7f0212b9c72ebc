"""How a field's values lie in arrays of Arrow's layout. `fastio.h` has the core's side of it."""

from __future__ import annotations

from typing import NamedTuple

ANY_SIZE = -1
NO_NULLS = -1  # as the place of a node's validity bits


class Level(NamedTuple):
    offset_nbytes: int  # 4 or 8; 0 where each entry has `size`, and there are no offsets
    size: int
    skipped_nodes: int = 0  # those of a struct's earlier members


class Nest(NamedTuple):
    first_node: int  # A node for each level follows, and then one for the items.
    levels: tuple[Level, ...]
    dims: tuple[int, ...]  # of a value; only the first may be ANY_SIZE
    bits: bool = False
    null: bytes | None = None  # the item that a null is in a batch
