"""The order of a sampler that is not fastio's. It can only be iterated, so a resume replays it."""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice, tee
from typing import Any

from fastio._core import crc32c
from fastio._loading.cursor import Replayed
from fastio._loading.orders import NEAR, TRIES_NEAR, Job, Order, stand_in_word
from fastio._loading.ranks import Ranks, Share

_UNKNOWN_SIZE = 2**63  # No position is past it.
_TORCH = "torch.utils.data.sampler"
_DISTRIBUTED = "torch.utils.data.distributed.DistributedSampler"
# Without a generator, these draw from the random state of their process.
_RANDOM = {
    f"{_TORCH}.RandomSampler",
    f"{_TORCH}.SubsetRandomSampler",
    f"{_TORCH}.WeightedRandomSampler",
    "transformers.trainer_pt_utils.LengthGroupedSampler",
    "fastio.compat._binaries.RandomChunkSampler",
}


class _Batch(list[Any]):
    """One that knows the indices around it in the sampler's order."""

    first: int  # the indices that came before it
    around: list[Any]  # from NEAR before it to NEAR after it, where there are as many


class Iterated(Order):
    """An iterable of indices or, without `batch_size`, of batches.

    With `has_stand_ins`, it reads a few indices further ahead.
    """

    counts_batches = True
    is_seeded = False

    def __init__(self, source: Iterable[Any], batch_size: int | None, has_stand_ins: bool) -> None:
        identity = {"order": "batch_sampler" if batch_size is None else "sampler"}
        rows = batch_size or getattr(source, "batch_size", None)
        super().__init__(_UNKNOWN_SIZE, identity, batch_size=rows if type(rows) is int else None)
        self.source, self._batch_size, self._has_begun = source, batch_size, False
        self.is_fixed, self._has_stand_ins = _is_fixed(source), has_stand_ins

    @property
    def share(self) -> Share | None:  # type: ignore[override]
        for layer in _layers_of(self.source):
            if getattr(layer, "num_replicas", 1) > 1:
                is_known = _iterating_class(layer) == _DISTRIBUTED and layer.shuffle
                rank, seed = getattr(layer, "rank", None), int(layer.seed) if is_known else None
                return Share(type(layer).__name__, rank, layer.num_replicas, seed)
        return None

    def check(self, ranks: Ranks) -> None:
        if ranks.world_size == 1:
            return
        if (share := self.share) is not None:
            raise ValueError(
                f"{share.name} already gives each rank its share, which the loader "
                "would split again; drop the sampler, or pass world_size=1"
            )
        for layer in _layers_of(self.source):
            if hasattr(layer, "set_epoch"):  # which may seed what it wraps
                break
            if _iterating_class(layer) in _RANDOM and getattr(layer, "generator", None) is None:
                raise ValueError(
                    f"{type(layer).__name__} has no generator, so each rank may take its share of"
                    " another order, and some records would never come; drop the sampler, since the"
                    " loader shuffles, or use one of fastio's, or give it"
                    " generator=torch.Generator().manual_seed(0) on every rank"
                )

    def count(self, ranks: Ranks) -> int:
        if not isinstance(self.source, Sized):
            raise TypeError("the loader has no length, since its sampler has none")
        full, rest = divmod(len(self.source), self._batch_size or 1)
        return ranks.count_steps(full + (rest > 0 and not ranks.drop_last))

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        for sampler in (self.source, getattr(self.source, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
        batches = self._batches(ranks.drop_last)
        if self._has_stand_ins:
            batches = _with_neighbours(batches)
        checksum = _checksum(islice(batches, start), 0)
        # One state serves all ranks, so a share is known by how it was cut, not by its indices.
        share = self.share
        cut = None if share is None else _checksum([[share.world_size], [share.seed or 0]], 0)
        if isinstance(start, Replayed) and start.checksum not in (cut, checksum):
            raise ValueError(
                "the sampler does not repeat the order that the state was saved in, so the rest of"
                " this epoch would repeat some records and skip others; a sampler must take its"
                " order from set_epoch alone, and load_state_dict(state, strict=False) goes on"
                " without that"
            )
        step = list(islice(batches, ranks.step))
        if not step and self._has_begun and isinstance(self.source, Iterator):
            raise ValueError(
                f"the sampler is a {type(self.source).__name__} that an earlier pass has used up,"
                " so this epoch would be empty; pass a list, or an object with __iter__"
            )
        self._has_begun = True
        rank, full, least = ranks.rank, ranks.step, ranks.least_step
        while (size := len(step)) == full or ranks.takes_part(size):
            own, checksum = rank % size, _checksum(step, checksum)
            position = Replayed.at(start + size, cut or checksum)
            job = Job(step[own], (start + own) << 32, position, False, rank >= size)
            job.neighbours = step[own]
            try:  # One step is read ahead, to know the epoch's last batch when it is handed over.
                start, step = position, list(islice(batches, full))
                job.is_last = len(step) < least
            except Exception:
                yield job
                raise
            yield job

    def stand_in(self, seed: int, epoch: int, job: Job, row: int, attempt: int) -> int:
        """One that the sampler gives too: any other record may be one that it holds out."""
        batch = job.neighbours
        word = stand_in_word(seed, epoch, batch.first + row, attempt)
        at = min(batch.first, NEAR) + row
        near = batch.around[max(at - NEAR, 0) : at + NEAR + 1]
        if self._batch_size is None and attempt < TRIES_NEAR:  # They may be of like length.
            near = batch
        return near[word % len(near)]

    def _batches(self, drop_last: bool) -> Iterator[list[Any]]:
        if self._batch_size is None:
            for batch in self.source:
                if not isinstance(batch, Iterable):
                    raise TypeError(
                        f"batch_sampler must yield lists of indices, not {batch!r}; "
                        "a sampler of single indices goes in sampler="
                    )
                # A copy, since a batch sampler may refill one list.
                yield batch.tolist() if hasattr(batch, "tolist") else list(batch)
            return
        indices = iter(self.source)
        while batch := list(islice(indices, self._batch_size)):
            if len(batch) == self._batch_size or not drop_last:
                yield batch


def _with_neighbours(batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    batches, ahead = tee(batches)
    indices, first, start = chain.from_iterable(ahead), 0, 0
    around: list[Any] = []
    for batch in map(_Batch, batches):
        around, start = around[max(first - NEAR, 0) - start :], max(first - NEAR, 0)
        around += islice(indices, first + len(batch) + NEAR - start - len(around))
        batch.first, batch.around = first, around
        first += len(batch)
        yield batch


def _checksum(batches: Iterable[list[Any]], checksum: int) -> int:
    for batch in batches:
        try:
            checksum = crc32c(array.array("q", batch), checksum)
        except (TypeError, OverflowError):  # Reading the batch says what is wrong.
            continue
    return checksum


def _layers_of(source: Any) -> list[Any]:
    """A sampler, the one that it wraps, and so on."""
    layers: list[Any] = []
    while source is not None and not any(source is layer for layer in layers):
        layers.append(source)
        source = getattr(source, "sampler", getattr(source, "batch_sampler", None))
    return layers


def _is_fixed(source: Any) -> bool:
    """Whether it is a plain list of records, which has one order for all epochs."""
    if _iterating_class(source) == f"{_TORCH}.BatchSampler":
        return not hasattr(source, "set_epoch") and _is_fixed(source.sampler)
    is_list = isinstance(source, Sequence) or hasattr(source, "__array__")
    is_in_order = _iterating_class(source) == f"{_TORCH}.SequentialSampler"
    return (is_list or is_in_order) and not hasattr(source, "set_epoch")


def _iterating_class(sampler: Any) -> str:
    """The full name of the class whose `__iter__` it has, since a subclass may have its own."""
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return f"{owner.__module__}.{owner.__name__}"
