"""Whether what an order needs at one time fits in the cache."""

from __future__ import annotations

from fastio._base.failures import warn
from fastio._loading.orders import Order
from fastio._loading.processes import count_local_ranks
from fastio._storage.cache import room
from fastio._views.reader import Reader


def cached_nbytes(reader: Reader) -> int:
    """About how much an epoch of all its files puts into the cache."""
    return sum(files.cached_nbytes(selection) for files, selection in set(reader.shard_sets()))


def local_ranks(world_size: int) -> int:
    """Those that share this machine's cache: all, unless the launcher says otherwise."""
    return min(count_local_ranks() or world_size, world_size)


def check_fit(reader: Reader, order: Order, world_size: int) -> None:
    """Warns if it does not. An order that neither shuffles all nor goes by blocks is let be."""
    in_use_nbytes = order.in_use_nbytes  # on all nodes together
    needed = cached_nbytes(reader) if order.is_full_shuffle or in_use_nbytes else 0
    if not needed or needed <= (bound := room.bound()):
        return
    per_byte = needed / max(sum(f.blocks().nbytes.sum() for f in dict(reader.shard_sets())), 1)
    if in_use_nbytes is None:
        needed = int(per_byte * reader.blocks().nbytes.sum())
        advice = "shuffle='blocks' needs far less at a time"
    else:
        needed = int(per_byte * in_use_nbytes * local_ranks(world_size) / world_size)
        advice = "FASTIO_CACHE_BYTES and FASTIO_CACHE_DIR can give it more"
    if needed > bound:
        warn(
            f"this order keeps going back to about {needed / 1e6:,.1f} MB of fetched or decoded"
            f" data, but the cache holds {bound / 1e6:,.1f} MB, so it will be slow; {advice}"
        )
