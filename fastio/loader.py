"""Epochs of batches, read ahead in threads."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal, TypeGuard, cast

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import checked_int, shuffle_kind
from fastio._base.extras import imported, require
from fastio._base.failures import is_bad_record
from fastio._base.handles import Handle
from fastio._core import as_indices
from fastio._loading import agreement, processes, same_data
from fastio._loading.cache_fit import check_fit, is_worth_fetching
from fastio._loading.cursor import Cursor, Pass
from fastio._loading.orders import Order, Permutation
from fastio._loading.prefetch import prefetch
from fastio._loading.ranks import Ranks
from fastio._loading.requests import Requests
from fastio._loading.sampling import LoaderCursor, Sampler, order_of
from fastio.collate import collation
from fastio.dataset import Dataset, reader_of
from fastio.errors import FastioError

__all__ = ["Loader"]


class Loader(Handle):
    """Batches of a dataset, read ahead in threads. Each pass over the loader is the next epoch.

    The order depends on the seed and the epoch alone, and is dealt out among the ranks.
    `state_dict` and `load_state_dict` resume it exactly, also on another number of ranks.

        loader = fastio.Loader(ds, 64, collate={"tokens": fastio.Pad(mask="mask")}, output="torch")
        while loader.epoch < 3:
            for batch in loader:
                train(batch["tokens"], batch["mask"])

    Args:
        dataset: A fastio dataset, or anything with `__len__` and `__getitem__`, which is slower.
        batch_size: The records in a batch, on each rank.
        shuffle: True gives each epoch a new permutation of all records, and False the stored
            order. "blocks" shuffles about 2 GiB at a time, for data that must be fetched from a
            store or decompressed, and does not fit in the cache. "shards" gives each rank a few
            shards at a time, for any number of shards and nodes.
        lanes: With "shards", how many are read at a time by all ranks together. By default 16 for
            each rank of the first pass, or fewer where shards are large and must be fetched whole.
            A state keeps the number.
        seed: The random seed of the order, of `DecodeImage`'s crops and of `map(rng=True)`. Give
            every rank the same.
        drop_last: Whether to drop a short last step.
        sampler: An iterable of indices, in place of `shuffle`. It must give the same order on
            every rank. One of fastio's brings its own seed; any other gets `set_epoch` calls.
        batch_sampler: An iterable of lists of indices, in place of `batch_size` too.
        collate: How records become a batch, as for `Dataset.batch`: a rule such as `Pad`, `Pack`
            or `DecodeImage`, or a dict of rules by field.
        transform: A function of a whole batch. It runs in the loader's threads, several at once,
            before the copy to `device`. With torch output, it gets tensors.
        threads: How many threads read. By default this rank's share of the cores, up to 4, or 16
            for images. With 0, the caller's thread reads. The batches are the same with any.
        prefetch: How many batches are read ahead. By default, three more than the threads.
        output: "numpy" for arrays, or "torch" for tensors over the same memory.
        device: Where the tensors go, such as "cuda". It implies `output="torch"`.
        rank: Which share of each step this process reads. By default, its rank in
            `torch.distributed` when a pass begins.
        world_size: How many shares there are. By default, the size of that process group. With 1,
            this process reads everything.
        even: Whether a rank that would have nothing in the last step repeats a record, so that
            none hangs in a collective. By default it does, but an unshuffled order on several
            ranks raises ValueError unless `even`, `valid` or `drop_last` says what is meant.
        index: The name of an extra int64 output: each row's record number in `dataset`.
        valid: The name of an extra bool output, which is false for the rows that `even` repeated,
            and for those whose record `skip_bad` replaced.
        skip_bad: How many bad records a pass may meet on this rank: images or clips that won't
            decode, missing fields or files, and text or JSON that won't parse. Another record takes
            each one's row, and `skipped` lists the errors.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks", "shards"] = True,
        lanes: int | None = None,
        seed: int = 0,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate: Any = None,
        transform: Callable[[Any], Any] | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        output: Literal["numpy", "torch"] = "numpy",
        device: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool | None = None,
        index: str | int | None = None,
        valid: str | int | None = None,
        skip_bad: int = 0,
    ) -> None:
        reader_of(dataset)  # refuses what is not a dataset
        if output not in ("numpy", "torch"):
            raise ValueError(f"output must be 'numpy' or 'torch', not {output!r}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r}")
        if sampler is not None and batch_sampler is not None:
            raise ValueError("give sampler or batch_sampler, not both")
        if lanes is not None and not (sampler is None and batch_sampler is None):
            raise ValueError("a sampler has its own order; give lanes= to a MixSampler instead")
        processes.find_rank(rank, world_size)
        for option, name in (("index", index), ("valid", valid)):
            if isinstance(name, bool) or not isinstance(name, str | int | None):
                raise ValueError(f"{option} must be a name, such as {option!r}, not {name!r}")
        if index is not None and index == valid:
            raise ValueError(f"the name {index!r} comes twice in the batch")

        self._dataset, self._shuffle_kind = dataset, shuffle_kind(shuffle, lanes)
        self._batch_size = (
            checked_int("batch_size", batch_size, 1) if batch_sampler is None else None
        )
        self._collation, self._transform = collation(collate), transform
        self._extra_names = index, valid
        self._most_skipped = checked_int("skip_bad", skip_bad, 0)
        self._skipped: dict[int, Exception] = {}  # by record
        self._threads = None if threads is None else checked_int("threads", threads, 0)
        self._depth = None if prefetch is None else checked_int("prefetch", prefetch, 0)
        self._rank, self._world_size = rank, world_size
        self._even, self._drop_last = None if even is None else bool(even), bool(drop_last)
        self._twins = agreement.twins_name()
        self._is_from_worker = processes.count_workers() > 0

        self._has_tensors, self._device = output == "torch" or device is not None, None
        if self._has_tensors:
            require("torch", "Loader(output='torch')" if device is None else "Loader(device=...)")
        if device is not None:
            from fastio._loading.devices import checked_device

            self._device = checked_device(device)

        source = batch_sampler if sampler is None else sampler
        self._own_sampler = source if _has_own_order(source) else None
        self._fixed_order: Order | None = None
        if source is not None:
            self._fixed_order = _order_of_sampler(source, dataset, self._batch_size, skip_bad > 0)
        elif self._shuffle_kind == "shards":
            from fastio._loading.by_shards import ByShards

            self._fixed_order = ByShards(reader_of(dataset), lanes)
        elif self._shuffle_kind == "blocks":
            block_lanes = imported("fastio._loading.lanes").BlockLanes
            self._fixed_order = block_lanes(reader_of(dataset).blocks())
        self._stored_cursor: Any = (
            Cursor(seed)
            if self._own_sampler is None
            else LoaderCursor(self._own_sampler, self._order.items_per_position)
        )

    @property
    def dataset(self) -> Any:
        """The dataset, as it was given."""
        return self._dataset

    @property
    def batch_size(self) -> int | None:
        """Records per batch and rank; None with a batch sampler."""
        return self._batch_size

    @property
    def batch_sampler(self) -> Iterable[Iterable[int]] | None:
        """The batch sampler, if one was given."""
        if self._batch_size is not None:
            return None
        return cast(Any, self._order).source if self._own_sampler is None else self._own_sampler

    @property
    def sampler(self) -> Any:
        """Something whose `set_epoch` is this loader's, since frameworks call that."""
        return (
            SimpleNamespace(set_epoch=self.set_epoch)
            if self._own_sampler is None
            else self._own_sampler
        )

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor.epoch

    @property
    def position(self) -> int:
        """The records, or a sampler's batches, that all ranks have been handed in this epoch."""
        return self._cursor.position

    @property
    def skipped(self) -> list[Exception]:
        """The errors of the bad records that this rank has met in the running or latest pass."""
        return list(self._skipped.values())

    def indices(self, epoch: int, step: int) -> NDArray[np.int64]:
        """This rank's record numbers in one batch of an unbroken epoch. No record is read.

        They are those of the order, before `skip_bad` replaces any.

        Args:
            epoch: The epoch, from 0.
            step: The batch's number in it, from 0.
        """
        ranks, epoch, step = (
            self._ranks(),
            checked_int("epoch", epoch, 0),
            checked_int("step", step),
        )
        self._order.check(ranks)
        jobs = self._order.jobs(self._cursor.seed, epoch, step * ranks.step, ranks)
        if step < 0 or (job := next(jobs, None)) is None:
            raise IndexError(f"an epoch has no step {step} on this rank")
        return as_indices(job.indices, len(self._dataset))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch.

        Args:
            epoch: From 0. If a loaded state is in this epoch, its position is kept.
        """
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over; the same on every rank."""
        return self._saved_state()

    def _saved_state(self) -> dict[str, Any]:
        identity = same_data.identity_of(self._dataset) | same_data.digests_of(self._dataset)
        state = self._cursor.state(identity, self._order, self._world_size)
        if "replay" in state and (rank := self._replay_rank()):
            state["replay_rank"] = rank
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from a state, with its seed.

        Args:
            state: What `state_dict` gave, on any rank.
            strict: Whether a state of other data raises ValueError, as does the next pass if its
                sampler does not repeat the saved order. With False, the pass goes on from the
                state's epoch and position, and may repeat or skip records.
        """
        if isinstance(state, Mapping):
            if strict:
                same_data.check(state, self._dataset)
            if state.get("replay_rank", 0) != self._replay_rank():
                state = {name: value for name, value in state.items() if name != "replay"}
        self._cursor.load(state, same_data.identity_of(self._dataset), self._order, strict)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._order.count(self._ranks())

    def __iter__(self) -> Generator[Any, None, None]:
        order, ranks, reader = self._order, self._ranks(), reader_of(self._dataset)
        is_dealt_to_group = agreement.is_dealt_to_group(order, ranks)
        self._check_sharing(order, ranks, is_dealt_to_group)
        build, finish = self._stages()
        where = self._cursor.seed, *self._cursor.upcoming()
        in_use = check_fit(reader, order, ranks, self._batch_size or 1, where)
        order.begin(ranks.world_size)
        current = self._cursor.begin()
        if self._own_sampler is not None:
            self._stored_cursor.report_to(self._own_sampler)
        requests, self._skipped = self._requests(order, current), {}
        jobs = order.jobs(current.seed, current.epoch, current.position, ranks)
        reads_parts = requests.collation.reads_parts
        fetches = self._depth != 0 and is_worth_fetching(reader, order, reads_parts)
        if fetches:
            jobs, coming = itertools.tee(jobs)
        steps = fetched = read = prefetch(requests, jobs, build, self._threads, self._depth)
        if fetches:
            steps = fetched = imported("fastio._loading.fetching_ahead").fetching_ahead(
                read, coming, reader, order, ranks.world_size, in_use, reads_parts
            )
        steps = requests.counted(steps, self._skipped)
        if is_dealt_to_group:
            deal_of = functools.partial(
                agreement.deal_of, self._dataset, order, self._batch_size, copy.copy(current)
            )
            steps = agreement.in_agreement(steps, self._twins, deal_of, self._world_size is None)
        try:
            for batch, job in steps:
                if finish is not None:
                    batch = finish(batch)
                current.position, current.is_finished = job.position, job.is_last
                yield batch
            current.is_finished = True
        except FastioError as error:
            if is_bad_record(error) and not self._most_skipped:
                error.args = (f"{error.args[0]}; Loader(skip_bad=n) skips up to n such records",)
            raise
        finally:
            current.is_running = False
            fetched.close()
            read.close()

    def __repr__(self) -> str:
        name, cursor = type(self).__name__, self._cursor
        data = self._dataset if isinstance(self._dataset, Dataset) else None
        try:
            order, ranks = self._order, self._ranks()
        except ValueError:  # Its dataset is closed.
            return f"<{name} of {data!r}>"
        batches = "batches"
        with contextlib.suppress(TypeError):  # Its sampler has no length.
            batches = f"{order.count(ranks):,} batches"
        size = "" if self._batch_size is None else f" of {self._batch_size:,}"
        rank = f", rank {ranks.rank} of {ranks.world_size}" if ranks.world_size > 1 else ""
        source = f"a {type(self._dataset).__name__}" if data is None else repr(data)
        return (
            f"<{name}: {batches}{size}, order {order.identity['order']}, seed {cursor.seed}{rank},"
            f" epoch {cursor.epoch}, position {cursor.position:,}; from {source}>"
        )

    @property
    def _order(self) -> Order:
        """A plain shuffle follows a dataset whose length changes between epochs."""
        return self._fixed_order or Permutation(len(self._dataset), bool(self._shuffle_kind))

    @property
    def _cursor(self) -> Cursor:
        if self._own_sampler is not None:
            self._stored_cursor.follow(self._own_sampler)
        return self._stored_cursor

    def _ranks(self) -> Ranks:
        """They are found anew each time: frameworks start the group after the loader is made."""
        rank, world_size = processes.find_rank(self._rank, self._world_size)
        counts_batches = self._fixed_order and self._fixed_order.counts_batches
        width = 1 if counts_batches else self._batch_size or 1
        return Ranks(rank, world_size, width * world_size, self._even is not False, self._drop_last)

    def _requests(self, order: Order, of: Pass) -> Requests:
        options = reader_of(self._dataset), self._collation, of, self._extra_names
        if not self._most_skipped:
            return Requests(*options)
        from fastio._loading.skipping import Skipping

        return Skipping(*options, order, self._most_skipped)

    def _stages(self) -> tuple[Any, Any]:
        """What a loader's thread does with what gives a batch, and the consumer's thread after."""
        transform = self._transform
        if self._has_tensors:
            from fastio._loading.devices import stages

            return stages(transform, self._device)
        return None if transform is None else lambda batch_of: transform(batch_of()), None

    def _check_sharing(self, order: Order, ranks: Ranks, is_dealt_to_group: bool) -> None:
        """Raises if the processes of a job would not get each record once between them."""
        if self._world_size is None or (is_dealt_to_group and not self._is_from_worker):
            processes.check_not_in_workers()
        if self._world_size is None and order.share is None:
            processes.check_not_launched()
        order.check(ranks)
        is_settled = self._even is not None or self._extra_names[1] is not None or ranks.drop_last
        if ranks.world_size > 1 and order.is_fixed and not is_settled:
            raise ValueError(
                f"rank {ranks.rank} of {ranks.world_size} would get only its share of this"
                " unshuffled order, and perhaps a record that another rank has too; say what is"
                " meant: world_size=1 reads everything here, even=False gives each record to one"
                " rank, valid='valid' marks the repeats that keep the ranks in step, even=True"
                " leaves them unmarked, and drop_last=True drops a short last step"
            )

    def _replay_rank(self) -> int:
        """Whose indices a state's checksum is of: with world_size=1, a process may have its own."""
        return (
            processes.process_rank() if self._world_size == 1 and self._order.share is None else 0
        )


def _has_own_order(source: Any) -> TypeGuard[Sampler[Any]]:
    """Whether it is one of fastio's. A subclass with an `__iter__` of its own has another order."""
    return isinstance(source, Sampler) and type(source).__iter__ is Sampler.__iter__


def _order_of_sampler(source: Any, dataset: Any, batch_size: int | None, skips: bool) -> Order:
    """Without `batch_size`, it is a batch sampler."""
    name = type(source).__name__
    if not (hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
        raise TypeError(f"a sampler must be iterable, not {name}")
    if not _has_own_order(source):
        return imported("fastio._loading.other_samplers").Iterated(source, batch_size, skips)
    order = order_of(source)
    if order.counts_batches and batch_size is not None:
        raise ValueError(f"a {name} yields whole batches: pass it as batch_sampler=")
    if not order.counts_batches and batch_size is None:
        raise ValueError(f"a {name} yields single indices: pass it as sampler=")
    if (count := order.identity["records"]) != len(dataset):
        raise ValueError(
            f"the {name} was made for {count:,} records, but the dataset has {len(dataset):,}"
        )
    return order.for_loader(dataset, batch_size or 1)
