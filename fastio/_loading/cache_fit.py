"""Whether what an order needs at one time fits in the cache."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from fastio._base.failures import size_of, warn
from fastio._base.limits import UNPACKED_BYTES
from fastio._base.partial_reads import LARGE_NBYTES
from fastio._loading.orders import Order, is_by_shards
from fastio._loading.processes import count_local_ranks
from fastio._loading.ranks import Ranks
from fastio._storage.cache import room
from fastio._views.reader import Reader

if TYPE_CHECKING:
    from fastio._loading.by_shards import ByShards

_MORE_ROOM = "FASTIO_CACHE_BYTES and FASTIO_CACHE_DIR can give it more"


def cached_nbytes(reader: Reader) -> int:
    """About how much an epoch of all its files puts into the cache."""
    return sum(files.cached_nbytes(selection) for files, selection in set(reader.shard_sets()))


def local_ranks(world_size: int) -> int:
    """Those that share this machine's cache: all, unless the launcher says otherwise."""
    return min(count_local_ranks() or world_size, world_size)


def is_worth_fetching(reader: Reader, order: Order, reads_parts: bool) -> bool:
    """Records are fetched whole, which is a waste where only parts of large ones are read."""
    remote = [files for files, _ in reader.shard_sets() if files.is_remote]
    if reads_parts:
        remote = [f for f in remote if f.descriptions.nbytes.sum() < LARGE_NBYTES * sum(f.counts)]
    return unpacks(order) or bool(remote)


def unpacks(order: Order) -> bool:
    """Whether it comes to whole shards one after another, which can be unpacked before then."""
    return is_by_shards(order) and any(part.shards.held.any() for part in order.stretches)


def check_fit(
    reader: Reader, order: Order, ranks: Ranks, rows: int, where: tuple[int, int, int]
) -> int:
    """Raises or warns if it does not, for a pass with batches of about `rows` records.

    `where` is its seed, epoch and position. It gives the bytes that a rank has in use, by shards.
    """
    cached = 0 if order.run is None else cached_nbytes(reader)
    if not cached:
        return 0
    sets, bound, local = dict(reader.shard_sets()), room.capacity(), local_ranks(ranks.world_size)
    is_small = cached <= UNPACKED_BYTES.get() and all(files.has_copies for files in sets)
    if is_small and room.CACHE_BYTES.get() < 0:  # On a full disk, the memory takes these.
        bound = max(bound, cached)
    per_byte = cached / max(sum(int(files.descriptions.nbytes.sum()) for files in sets), 1)
    if is_by_shards(order):
        return _check_shards(order, ranks, where, per_byte, bound)
    from fastio._loading.waste import Node, refuse_waste

    refuse_waste(reader, order, Node(local / ranks.world_size, rows * local, bound, per_byte))
    if cached <= bound or not (order.is_full_shuffle or order.in_use_nbytes):
        return 0
    per_byte = cached / max(sum(files.blocks().nbytes.sum() for files in sets), 1)
    if order.in_use_nbytes is None:
        needed = per_byte * reader.blocks().nbytes.sum()
        advice = "shuffle='blocks' needs far less at a time"
    else:
        needed, advice = per_byte * order.in_use_nbytes * local / ranks.world_size, _MORE_ROOM
    _warn_if_slow(needed, bound, advice)
    return 0


def _warn_if_slow(needed: float, bound: int, advice: str) -> None:
    if needed > bound:
        warn(
            f"this order keeps going back to about {size_of(needed)} of fetched or decoded"
            f" data, but the cache holds {size_of(bound)}, so it will be slow; {advice}"
        )


def _check_shards(
    order: ByShards, ranks: Ranks, where: tuple[int, int, int], per_byte: float, bound: int
) -> int:
    """Raises if each batch would unpack files, or decode row groups, that the last one had."""
    local = min(
        count_local_ranks(may_guess=False) or 1, ranks.world_size
    )  # Only what is certain may raise.
    lanes = Counter(order.shards_in_use(*where, ranks, ranks.rank - ranks.rank % local, local))
    least, wanted = {}, 0.0
    for (part, k), count in lanes.items():
        shards = order.stretches[part].shards
        nbytes, grain, held = (int(a[k]) for a in (shards.nbytes, shards.grains, shards.held))
        least[part, k] = held or per_byte * min(count * grain, nbytes)
        wanted += held or per_byte * min(count * max(grain, order.window_nbytes), nbytes)
    if sum(least.values()) > bound:
        part, k = max(least, key=least.__getitem__)
        who = "this rank works" if local == 1 else f"the {local} ranks of this node work"
        raise ValueError(
            f"{order.stretches[part].shards.path_of(k)}: {who} on {len(least):,} shards at a time,"
            f" which take {size_of(sum(least.values()))} of the cache, and this one"
            f" {size_of(least[part, k])}, but it holds {size_of(bound)};"
            f" {room.how_to_hold(3 * wanted)}, or start the run"
            f" with fewer than lanes={sum(order.lanes_on(ranks.world_size))}"
        )
    _warn_if_slow(wanted, bound, _MORE_ROOM)
    return int(wanted) // local
