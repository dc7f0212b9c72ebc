"""Refusing a pass that would fetch, or unpack, far more than it uses.

It goes by the shards' descriptions alone. A node takes *runs* of neighbouring records from all
over the data, and each costs a *unit*: a row group, a whole file, or the chunks that hold it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import BLOCK_NBYTES
from fastio._base.failures import size_of
from fastio._base.shards import Shards
from fastio._loading.orders import Order
from fastio._storage.cache import room
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._views.numbering import spread
from fastio._views.reader import Reader

_MOST_TIMES = 10
_LEAST_GAIN = 3  # of the order by shards, or there is nothing to advise
# Less is a small job. What is fetched only once may serve every later epoch, so it gets more room.
_SMALL_NBYTES, _SMALL_ONCE_NBYTES = 2**26, 2**32
_SAMPLED_SHARDS = 8


class Node(NamedTuple):
    """The ranks that share a cache."""

    share: float  # of all ranks
    rows: int  # that they take in a step
    bound: int  # of the cache
    per_byte: float  # what a stored byte puts there, once fields are chosen and decoded


class _Estimate(NamedTuple):
    used: float
    fetched: float
    needed: float  # in the cache, to fetch nothing twice
    is_refused: bool


def refuse_waste(reader: Reader, order: Order, node: Node) -> None:
    shards = reader.shards()
    counts = np.diff(shards.bounds)
    units = np.maximum(shards.grains, shards.used / counts + CHUNK_NBYTES)
    touched = np.minimum(shards.nbytes, counts * units) * _are_costly(reader, shards)
    if not touched.any() or not _estimate(shards, touched, order, node).is_refused:
        return
    found = _estimate(shards, _narrowed(shards, touched), order, node)
    if not found.is_refused:
        return
    is_remote = any(files.is_remote for files, _ in reader.shard_sets())
    advice = "a Loader with shuffle='shards'"
    if order.identity["order"] == "mix":
        advice = "MixSampler(shuffle='shards')"
    other_way = "copy the data to a disk"
    if found.needed > node.bound:
        other_way = f"{room.how_to_hold(found.needed)}; it holds {size_of(node.bound)}"
    raise ValueError(
        f"{shards.path_of(int(touched.argmax()))}: this order would"
        f" {'fetch' if is_remote else 'unpack'} about {size_of(found.fetched)} of"
        f" {reader.describe()} on each node, {found.fetched / found.used:,.0f} times the"
        f" {size_of(found.used)} that it uses; take {advice}, or {other_way}"
    )


def _are_costly(reader: Reader, shards: Shards) -> Any:
    """Which are fetched or unpacked."""
    places = {files.is_remote for files, _ in reader.shard_sets()}
    if len(places) < 2:
        return (shards.held > 0) | any(places)
    return (shards.held > 0) | ["://" in shards.path_of(k) for k in range(len(shards.held))]


def _narrowed(shards: Shards, touched: Any) -> Any:
    """A subset's records may lie close together, which only a shard's blocks can show."""
    sparse = np.flatnonzero(touched > 2 * shards.used)
    if not len(sparse):
        return touched
    some = sparse[spread(len(sparse), _SAMPLED_SHARDS)]
    blocks = np.array([len(shards.blocks_in(k).nbytes) for k in some.tolist()])
    found = np.minimum(touched[some], blocks * np.maximum(shards.grains[some], BLOCK_NBYTES))
    narrowed = touched.copy()
    narrowed[sparse] *= found.sum() / touched[some].sum()
    return narrowed


def _estimate(shards: Shards, touched: Any, order: Order, node: Node) -> _Estimate:
    """`touched` has the bytes of each shard that reading all of its records would fetch."""
    counts = np.diff(shards.bounds)
    chances = None if shards.order is not None else order.chances(shards.bounds)
    total = counts.sum() if order.counts_batches else order.size
    rows = total * node.share * (counts / counts.sum() if chances is None else np.diff(chances))
    steps = max(rows.sum() / node.rows, 1)
    kept = touched > 0
    rows, touched, counts, grains = (a[kept] for a in (rows, touched, counts, shards.grains))
    record = np.maximum(shards.used[kept] / counts, 1)

    def distinct(draws: Any, units: Any, among: Any = touched) -> float:
        return float((among * -np.expm1(-draws * units / among)).sum())

    run = record * (order.run or node.rows)
    unit = np.maximum(grains, run + CHUNK_NBYTES)
    if order.in_use_nbytes:  # Where nodes outnumber the lanes, several take from each block.
        block = np.maximum(np.where(shards.held[kept] > 0, 0, grains), BLOCK_NBYTES)
        run, unit = block * min(node.share * order.n_lanes, 1), np.maximum(grains, block)
    draws = rows * record / run
    once, again = distinct(draws, unit), steps * distinct(draws / steps, unit)
    needed = once * node.per_byte
    if order.in_use_nbytes and not shards.held.any():  # It goes back only to the blocks in use.
        in_use = touched * min(order.in_use_nbytes * node.share / touched.sum(), 1)
        again = steps * distinct(rows / steps, np.maximum(grains, record + CHUNK_NBYTES), in_use)
        needed = float(in_use.sum()) * node.per_byte
    misses = max(1 - node.bound / max(needed, 1), 0) if order.run else 0
    fetched, used = max(once, again * misses), float((rows * record).sum())
    least = float((rows * touched / counts).sum() + grains.max())
    chosen = min(node.per_byte, 1)  # the share of the columns
    is_large = fetched * chosen > (_SMALL_NBYTES if fetched > 2 * once else _SMALL_ONCE_NBYTES)
    is_refused = is_large and fetched > max(_MOST_TIMES * used, _LEAST_GAIN * least)
    return _Estimate(used * chosen, fetched * chosen, needed if misses else 0, is_refused)
