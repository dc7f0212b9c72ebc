"""Epochs of batches, read ahead in threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import checked_int
from fastio._base.extras import require
from fastio._base.handles import Handle
from fastio._core import as_indices
from fastio._loading import same_data
from fastio._loading.agreement import Agreement, is_dealt_to_group, twins_name
from fastio._loading.cache_fit import check_fit
from fastio._loading.cursor import Cursor
from fastio._loading.fetching_ahead import FetchingAhead
from fastio._loading.launchers import count_workers
from fastio._loading.orders import choose_order
from fastio._loading.prefetch import prefetch as read_ahead
from fastio._loading.ranks import (
    Ranks,
    check_not_in_workers,
    check_not_launched,
    find_rank,
    process_rank,
)
from fastio._loading.row_notes import RowNotes
from fastio._loading.sampling import Sampler
from fastio._loading.seeds import Seeded
from fastio.collate import collation
from fastio.dataset import Dataset, reader_of

__all__ = ["Loader"]

Step = Callable[[Any], Any]


class Loader(Handle):
    """Batches of `dataset`, an epoch per pass, in an order that depends on seed and epoch alone.

    dataset: A fastio dataset, or anything with `__len__` and `__getitem__`.
    batch_size: The records in a batch, on each rank.
    shuffle: True, False, or "blocks" for data that is fetched or decoded in blocks.
    seed: The random seed of the order. It is the same on every rank.
    drop_last: Whether to drop a short last step.
    sampler: An iterable of indices, which overrides `shuffle` and `seed`.
    batch_sampler: An iterable of lists of indices, which overrides `batch_size` too.
    collate: The rules that `Dataset.batch` takes.
    transform: A function of a whole batch. It runs in the loader's threads.
    threads: How many threads read. With 0, the caller's does.
    prefetch: How many batches they read ahead.
    output: "numpy" or "torch".
    device: Where the tensors go. It implies `output="torch"`.
    rank: Which share of each step to read. By default, the rank in `torch.distributed`.
    world_size: How many shares there are; likewise. With 1, this process reads everything.
    even: Whether a rank that would have nothing in the last step repeats a record, so that none
        hangs in a collective. By default it does, but an order that is not shuffled raises on
        several ranks unless this, `valid` or `drop_last` is given.
    index: The name of an extra output that holds each row's number in `dataset`.
    valid: The name of an extra output that is false for the rows that `even` repeated.

        for batch in fastio.Loader(ds, 64, collate={"tokens": fastio.Pad(mask="mask")}):
            ...
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks"] = True,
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
    ) -> None:
        reader_of(dataset)  # refuses what is not a dataset
        if output not in ("numpy", "torch"):
            raise ValueError(f"output must be 'numpy' or 'torch', not {output!r}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r}")
        if batch_sampler is None:
            batch_size = checked_int("batch_size", batch_size, 1)
        find_rank(rank, world_size)
        for option, name in (("index", index), ("valid", valid)):
            if isinstance(name, bool) or not isinstance(name, str | int | None):
                raise ValueError(
                    f"{option} must be a name for the output, such as {option!r}, not {name!r}"
                )
        if index is not None and index == valid:
            raise ValueError(f"the name {index!r} comes twice in the batch")

        self._dataset = dataset
        self._batch_size = batch_size if batch_sampler is None else None
        self._batch_sampler = batch_sampler
        self._order = choose_order(dataset, batch_size, shuffle, sampler, batch_sampler)
        self._collation = collation(collate)
        self._row_note_names = index, valid
        self._transform = transform
        self._threads = None if threads is None else checked_int("threads", threads, 0)
        self._depth = None if prefetch is None else checked_int("prefetch", prefetch, 0)
        self._rank, self._world_size = rank, world_size
        self._even, self._drop_last = None if even is None else bool(even), bool(drop_last)
        self._twins = twins_name()
        self._is_from_worker = count_workers() > 0

        self._tensors = output == "torch" or device is not None
        self._device = None
        if self._tensors:
            require("torch", "Loader(output='torch')" if device is None else "Loader(device=...)")
        if device is not None:
            from fastio._loading.devices import checked_device

            checked = checked_device(device)
            self._device = None if checked.type == "cpu" else checked

        ours = self._order.sampler
        self._own_cursor = Cursor(seed) if ours is None else Cursor(ours.seed, ours.epoch)
        self._followed = None if ours is None else ours._asked
        self._followed_loads, self._has_own_state = 0, False

    @property
    def dataset(self) -> Any:
        return self._dataset

    @property
    def batch_size(self) -> int | None:
        """Records per batch and rank; None with a batch sampler."""
        return self._batch_size

    @property
    def batch_sampler(self) -> Iterable[Iterable[int]] | None:
        return self._batch_sampler

    @property
    def sampler(self) -> Any:
        """Something whose `set_epoch` is this loader's, since frameworks call that."""
        return (
            SimpleNamespace(set_epoch=self.set_epoch)
            if self._order.sampler is None
            else self._order.sampler
        )

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor().epoch

    @property
    def position(self) -> int:
        """The records, or a sampler's batches, that all ranks have been handed in this epoch."""
        return self._cursor().position

    def indices(self, epoch: int, step: int) -> NDArray[np.int64]:
        """This rank's record numbers in that batch of an unbroken epoch. Nothing is read."""
        ranks, step = self._ranks(), checked_int("step", step)
        self._order.check(ranks)
        start = max(step, 0) * self._order.width * ranks.world_size
        job = next(
            self._order.jobs(self._cursor().seed, checked_int("epoch", epoch, 0), start, ranks),
            None,
        )
        if job is None or step < 0:
            raise IndexError(f"an epoch has no step {step} on this rank")
        return as_indices(job.indices, len(self._dataset))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. The epoch of a loaded state keeps its position."""
        self._cursor().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over; the same on every rank."""
        return self._saved_state()

    def _saved_state(self) -> dict[str, Any]:
        identity = {**self._identity(), **same_data.digests_of(self._dataset)}
        state = self._cursor().state(identity, self._order.settings)
        if "replay" in state and (rank := self._replay_rank()):
            state["replay_rank"] = rank
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from `state`, with its seed.

        state: What `state_dict` gave, on any rank.
        strict: Whether a state of other data raises ValueError, as does the next pass if its
            sampler does not repeat the saved order. With False, the pass goes on from the state's
            epoch and position, and may repeat or skip records.
        """
        if isinstance(state, Mapping):
            if strict:
                same_data.check(state, self._dataset)
            if "replay" in state and state.get("replay_rank", 0) != self._replay_rank():
                state = {name: value for name, value in state.items() if name != "replay"}
        order = self._order
        self._cursor().load(state, self._identity(), order.settings, order.end(), strict)
        self._has_own_state = True

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._order.count(self._ranks())

    def __iter__(self) -> Generator[Any, None, None]:
        ranks, reader = self._ranks(), reader_of(self._dataset)
        self._check_sharing(ranks)
        build, finish = self._stages()
        if self._order.is_full_shuffle or self._order.in_use_nbytes:
            check_fit(reader, self._order.in_use_nbytes, ranks.world_size)
        current = self._cursor().begin()
        self._has_own_state = False
        jobs = self._order.jobs(current.seed, current.epoch, current.position or 0, ranks)
        if self._order.sampler is not None:
            self._order.sampler._dealer = self._own_cursor, self._order.items_per_position
        must_agree = self._twins and is_dealt_to_group(self._order, ranks)
        agreement = ahead = None
        if self._depth != 0 and any(files.is_remote for files, _ in reader.shard_sets()):
            ahead = FetchingAhead(reader, self._order, jobs, ranks.world_size)
            jobs = ahead.jobs()
        batches = read_ahead(
            RowNotes(
                Seeded(reader, self._order, current.seed, current.epoch), *self._row_note_names
            ),
            self._collation,
            ((job, job) for job in jobs),
            build,
            self._threads,
            self._depth,
        )
        try:
            for batch, job in batches:
                if finish is not None:
                    batch = finish(batch)
                if must_agree and agreement is None:
                    checks_data = self._world_size is None
                    agreement = Agreement(
                        self._twins, self._dataset, self._order, current, job, checks_data
                    )
                    agreement.check_start()
                current.handed, current.position = (
                    job.position,
                    None if job.is_last else job.position,
                )
                if ahead is not None:
                    ahead.advance()
                yield batch
                if agreement is not None and not agreement.is_settled:
                    agreement.check_step()
                if ahead is not None:
                    ahead.wait()
            current.position = None
        finally:
            current.running = False
            if ahead is not None:
                ahead.close()
            batches.close()

    def __repr__(self) -> str:
        cursor, ranks, order = self._cursor(), self._ranks(), self._order
        try:
            batches = f"{order.count(ranks):,} batches"
        except (TypeError, ValueError):  # Its sampler has no length, or its dataset is closed.
            batches = "batches"
        size = "" if self._batch_size is None else f" of {self._batch_size:,}"
        rank = f", rank {ranks.rank} of {ranks.world_size}" if ranks.world_size > 1 else ""
        data = (
            repr(self._dataset)
            if isinstance(self._dataset, Dataset)
            else f"a {type(self._dataset).__name__}"
        )
        return (
            f"<{type(self).__name__}: {batches}{size}, order {order.identity['order']},"
            f" seed {cursor.seed}{rank}, epoch {cursor.epoch}, position {cursor.position:,};"
            f" from {data}>"
        )

    def _stages(self) -> tuple[Step | None, Step | None]:
        """What a loader thread makes of a request, and what the consumer's thread does after.

        Without the first, batches are read by threads that never take the GIL.
        """
        transform = self._transform
        if not self._tensors:
            return (None if transform is None else lambda request: transform(request.batch())), None

        from fastio._loading.tensors import adopt, to_tensors

        def on_host(request: Any, allocate: Any = None) -> Any:
            batch = to_tensors(request.batch(allocate))
            return batch if transform is None else adopt(transform(batch))

        if self._device is None:
            return (None, to_tensors) if transform is None else (on_host, None)

        from fastio._loading.devices import copier_for

        copier = copier_for(self._device)

        def on_device(request: Any) -> Any:
            return copier.send(lambda allocate: on_host(request, allocate))

        return on_device, copier.receive

    def _ranks(self) -> Ranks:
        # Asked anew each time: frameworks start the process group after the loader is made.
        rank, world_size = find_rank(self._rank, self._world_size)
        return Ranks(rank, world_size, self._even is not False, self._drop_last)

    def _check_sharing(self, ranks: Ranks) -> None:
        """Raises if the processes of a job would not get each record once between them."""
        counts_only_ranks = is_dealt_to_group(self._order, ranks) and not self._is_from_worker
        if self._world_size is None or counts_only_ranks:
            check_not_in_workers()
        if self._world_size is None and self._order.share is None:
            check_not_launched()
        self._order.check(ranks)
        valid = self._row_note_names[1]
        is_settled = self._even is not None or valid is not None or ranks.drop_last
        if ranks.world_size > 1 and self._order.is_fixed and not is_settled:
            raise ValueError(
                f"rank {ranks.rank} of {ranks.world_size} would get only its share of this"
                " unshuffled order, and perhaps a record that another rank has too; say what is"
                " meant: world_size=1 reads everything here, even=False gives each record to one"
                " rank, valid='valid' marks the repeats that keep the ranks in step, even=True"
                " leaves them unmarked, and drop_last=True drops a short last step"
            )

    def _replay_rank(self) -> int:
        """Whose indices a state's checksum is of: with world_size=1, a process may have its own."""
        return process_rank() if self._world_size == 1 and self._order.share is None else 0

    def _cursor(self) -> Cursor:
        """The cursor, after any state or `set_epoch` that the sampler got since the last look."""
        ours = self._order.sampler
        if ours is not None and ours._loads != self._followed_loads:
            self._followed_loads = ours._loads
            if ours._cursor.is_loaded and not self._has_own_state:
                self._followed = ours._asked
                self._resume_as(ours)
        if ours is not None and ours._asked != self._followed:
            self._followed = ours._asked
            self._own_cursor.set_epoch(ours._asked[1])
        return self._own_cursor

    def _resume_as(self, sampler: Sampler[Any]) -> None:
        epoch, items = sampler._cursor.upcoming()
        position, rest = divmod(items, self._order.items_per_position)
        if rest:
            raise ValueError(
                f"the sampler's state is {items:,} records into its epoch, which is not a whole"
                " number of batches; it resumes in mid-epoch only with the same batch_size"
            )
        self._own_cursor.seed = sampler.seed
        self._own_cursor.seek(epoch, position)

    def _identity(self) -> dict[str, Any]:
        reader = reader_of(self._dataset)
        return {"records": len(reader), "dataset": reader.fingerprint(), **self._order.identity}
