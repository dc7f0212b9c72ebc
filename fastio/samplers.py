"""Orders other than a plain shuffle: in runs, by length, mixed from several parts, or by weight.

Any stretch of an epoch is computed from the seed and the epoch alone, so a resume replays nothing
and a rank computes only its own batches. The orders themselves are in `_loading`.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Sized
from numbers import Integral
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._base.checks import checked_int, shuffle_kind
from fastio._loading.buckets import Buckets
from fastio._loading.mixing import MixedDraws
from fastio._loading.orders import Chunks, WeightedDraws
from fastio._loading.sampling import Sampler
from fastio._views.numbering import Indices
from fastio._views.renumbered import Drawn
from fastio.dataset import Dataset, concat, dataset_of, reader_of

if TYPE_CHECKING:
    from fastio._loading.mixed_shards import MixedShards

__all__ = ["BucketSampler", "ChunkSampler", "MixSampler", "WeightedSampler"]


class ChunkSampler(Sampler[int]):
    """Indices in runs of neighbours: the runs shuffled, and the short one last.

    It suits data that is sorted by size, and disks that seek slowly.

        loader = fastio.Loader(ds, 64, sampler=fastio.ChunkSampler(ds, 64))

    Args:
        data: Anything with a length.
        chunk_size: The records in a run. With the batch size, each batch is one run.
        seed: The random seed of the order.
    """

    def __init__(self, data: Sized, chunk_size: int, *, seed: int = 0) -> None:
        super().__init__(Chunks(len(data), checked_int("chunk_size", chunk_size, 1)), seed)


class MixSampler(Sampler[int]):
    """Indices into `fastio.concat(parts)`, from each part in the share that its weight gives.

    Each epoch goes on from the last. No record of a part comes again until all of that part have.

        sampler = fastio.MixSampler([web, code], [0.8, 0.2])
        loader = fastio.Loader(fastio.concat([web, code]), 64, sampler=sampler)

    Args:
        parts: The datasets, or anything with a length.
        weights: A number of at least 0 for each part. Only their ratios matter.
        size: The draws in an epoch. By default, as many as there are records.
        seed: The random seed of the order.
        shuffle: The order within each part: True, False, "blocks" or "shards", as for `Loader`.
        lanes: With "shards", how many lanes the weights share out, or a list of each part's. By
            default, as for `Loader`.
        start: What `counts` gave, to carry on in each part under other weights.
    """

    _order: MixedDraws | MixedShards

    def __init__(
        self,
        parts: Iterable[Sized],
        weights: ArrayLike,
        *,
        size: int | None = None,
        seed: int = 0,
        shuffle: bool | Literal["blocks", "shards"] = True,
        lanes: int | Iterable[int] | None = None,
        start: Iterable[int] | None = None,
    ) -> None:
        if isinstance(parts, Dataset):
            raise TypeError("MixSampler takes a list of datasets, not one")
        parts, checked = list(parts), _checked_weights(weights, "part")
        begun = [0] * len(parts) if start is None else [checked_int("start", n, 0) for n in start]
        for name, given in (("weights", checked), ("counts in start", begun)):
            if len(given) != len(parts):
                raise ValueError(f"there are {len(parts):,} parts but {len(given):,} {name}")
        for number, (part, weight) in enumerate(zip(parts, checked, strict=True)):
            if weight and not len(part):
                raise ValueError(f"part {number} is empty, but has the weight {weight}")
        size = sum(map(len, parts)) if size is None else checked_int("size", size, 0)
        if (kind := shuffle_kind(shuffle, lanes)) == "shards":
            from fastio._loading.mixed_shards import MixedShards

            inherited = getattr(start, "lanes", None)
            super().__init__(MixedShards(parts, checked, size, begun, lanes, inherited), seed)
        else:
            super().__init__(MixedDraws(parts, checked, size, kind, begun), seed)

    def counts(self, draws: int) -> list[int]:
        """How many records each part has given, `start` included.

        Args:
            draws: After how many draws, counted from the start of epoch 0.
        """
        return self._order.counts(self.seed, checked_int("draws", draws, 0))

    def dataset(self, epoch: int = 0) -> Dataset:
        """An epoch's draws as a view, for a trainer that takes no sampler.

        Args:
            epoch: Which one.
        """
        order, epoch = self._order, checked_int("epoch", epoch, 0)
        parts = reader_of(concat(order.parts))  # type: ignore[arg-type]
        order.begin(None)
        order, identity = copy.copy(order), {**order.identity, **order.choices(None)}
        draw = functools.partial(order.records_at, self.seed, epoch)
        return dataset_of(Drawn(parts, order.size, draw, (identity, self.seed, epoch)))


class WeightedSampler(Sampler[int]):
    """Indices drawn with replacement, each record as often as its weight says.

        labels = ds.column("label")
        balanced = fastio.WeightedSampler(1 / np.bincount(labels)[labels])

    Args:
        weights: A number of at least 0 for each record. Only their ratios matter.
        size: The draws in an epoch. By default, as many as there are records.
        seed: The random seed of the draws.
    """

    def __init__(self, weights: ArrayLike, size: int | None = None, *, seed: int = 0) -> None:
        checked = _checked_weights(weights, "record")
        size = len(checked) if size is None else checked_int("size", size, 0)
        super().__init__(WeightedDraws(checked, size), seed)


def _checked_weights(weights: ArrayLike, noun: str) -> NDArray[np.float64]:
    checked = np.asarray(weights, np.float64)
    if checked.ndim != 1:
        raise ValueError(f"weights must hold one number per {noun}, not have shape {checked.shape}")
    is_sound = np.isfinite(checked) & (checked >= 0)
    if not is_sound.all():
        k = is_sound.argmin()
        raise ValueError(f"{noun} {k} has the weight {checked[k]}; each is finite and at least 0")
    if not checked.any():
        raise ValueError("at least one weight must be above 0")
    return checked


class BucketSampler(Sampler[list[int]]):
    """Batches of records of like length, with other members and in another order each epoch.

    Give `batch_size`, `max_tokens` or both. `len` is the same in every epoch.

        buckets = fastio.BucketSampler(ds.lengths("tokens"), max_tokens=16384)
        loader = fastio.Loader(ds, batch_sampler=buckets)

    Args:
        lengths: Each record's length.
        batch_size: The most rows in a batch. With this alone, only the last batch can be short.
        max_tokens: The most that a batch's rows times its longest record may come to.
        seed: The random seed of the order.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        seed: int = 0,
    ) -> None:
        if batch_size is None and max_tokens is None:
            raise ValueError("BucketSampler needs batch_size, max_tokens or both")
        if batch_size is not None:
            batch_size = checked_int("batch_size", batch_size, 1)
        if max_tokens is not None:
            max_tokens = checked_int("max_tokens", max_tokens, 1)
        sizes = _checked_lengths(lengths, max_tokens)
        super().__init__(Buckets(sizes, batch_size, max_tokens), seed)
        # accelerate takes this for the size of every batch but the last, and drops any other.
        self.batch_size = batch_size if max_tokens is None else None

    @property
    def sampler(self) -> BucketSampler:
        """This object: Lightning and accelerate call `batch_sampler.sampler.set_epoch`."""
        return self


def _checked_lengths(lengths: ArrayLike, max_tokens: int | None) -> Indices:
    # NumPy would read a whole dataset into memory before anything could be said against it.
    if isinstance(lengths, Dataset) and len(lengths) and not isinstance(lengths[0], Integral):
        raise TypeError("BucketSampler takes lengths, not a dataset: pass ds.lengths(field)")
    given = np.asarray(lengths)
    if given.ndim != 1:
        raise ValueError(f"lengths must hold one number per record, not have shape {given.shape}")
    if not given.size:
        return np.empty(0, "<i8")
    if given.dtype.kind not in "iu":
        raise TypeError(f"lengths must be integers, not {given.dtype}")
    sizes = np.ascontiguousarray(given, "<i8")
    shortest, longest = int(sizes.argmin()), int(sizes.argmax())
    if sizes[shortest] < 0:
        raise ValueError(f"record {shortest} has an impossible length, {given[shortest]}")
    if max_tokens is not None and int(sizes[longest]) > max_tokens:
        raise ValueError(
            f"record {longest} has length {sizes[longest]}, past max_tokens={max_tokens}; raise "
            "the budget, or clip the lengths and give the collate rule the same max_length"
        )
    return sizes
