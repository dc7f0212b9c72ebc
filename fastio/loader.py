"""Epochs of batches, read ahead in threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import whole
from fastio._base.extras import require
from fastio._base.failures import warn
from fastio._core import as_indices
from fastio._loading import same_data
from fastio._loading.cache_fit import check_fit
from fastio._loading.epochs import Cursor
from fastio._loading.fetching_ahead import FetchingAhead
from fastio._loading.orders import choose_order
from fastio._loading.prefetch import prefetch as read_ahead
from fastio._loading.ranks import Ranks, find_rank
from fastio._loading.row_notes import RowNotes
from fastio._loading.seeds import Seeded
from fastio.collate import collation
from fastio.dataset import Dataset, reader_of

__all__ = ["Loader"]

Step = Callable[[Any], Any]


class _Replaceable:
    """A property that a subclass may assign to, as one written before it was added might."""

    def __init__(self, getter: Callable[[Any], int]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, loader: Any, owner: Any = None) -> Any:
        return property(self._getter) if loader is None else self._getter(loader)


class Loader:
    """Batches of `dataset`, an epoch per pass, in an order that depends on seed and epoch alone.

    `batch_size` is per rank. `shuffle="blocks"` is for data that is fetched or decoded in blocks.
    `sampler` (indices) or `batch_sampler` (lists of them) overrides
    `shuffle` and `seed`. `collate` is what `Dataset.batch` takes. `threads` read up to `prefetch`
    batches ahead, apply `transform` to each and copy it to `device`, which implies
    `output="torch"`. `rank` and `world_size` default to those of `torch.distributed`. With `even`,
    a rank that would have nothing in the last step repeats a record, so that none hangs in a
    collective; evaluation wants `even=False`, or `valid`, which names an output that is false for
    what was repeated. `index` names one that holds each row's number in `dataset`.
    """

    _row_note_names: tuple[str | int | None, str | int | None] = (None, None)  # for old pickles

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
        even: bool = True,
        index: str | int | None = None,
        valid: str | int | None = None,
    ) -> None:
        reader_of(dataset)  # refuses what is not a dataset
        if output not in ("numpy", "torch"):
            raise ValueError(f"output must be 'numpy' or 'torch', not {output!r}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r}")
        if batch_sampler is None:
            batch_size = whole("batch_size", batch_size, 1)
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
        self._threads = None if threads is None else whole("threads", threads, 0)
        self._depth = None if prefetch is None else whole("prefetch", prefetch, 0)
        self._rank, self._world_size = rank, world_size
        self._even, self._drop_last = bool(even), bool(drop_last)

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
        return _EpochSetter(self) if self._order.sampler is None else self._order.sampler

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor().epoch

    @_Replaceable
    def position(self) -> int:
        """The records, or a sampler's batches, that all ranks have been handed in this epoch."""
        return self._cursor().position

    def indices(self, epoch: int, step: int) -> NDArray[np.int64]:
        """This rank's record numbers in that batch of an unbroken epoch. Nothing is read."""
        ranks, step = self._ranks(), whole("step", step)
        start = max(step, 0) * self._order.width * ranks.world_size
        job = next(
            self._order.jobs(self._cursor().seed, whole("epoch", epoch, 0), start, ranks), None
        )
        if job is None or step < 0:
            raise IndexError(f"an epoch has no step {step} on this rank")
        return as_indices(job.indices, len(self._dataset))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. The epoch of a loaded state keeps its position."""
        self._cursor().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over; the same on every rank."""
        identity = {**self._identity(), **same_data.digests_of(reader_of(self._dataset))}
        return self._cursor().state(identity, self._order.settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, with its seed."""
        doubt = same_data.difference(state, reader_of(self._dataset))
        self._cursor().load(state, self._identity(), self._order.settings, self._order.end())
        if doubt is not None:
            warn(doubt)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._order.count(self._ranks())

    def __iter__(self) -> Generator[Any, None, None]:
        ranks, reader = self._ranks(), reader_of(self._dataset)
        build, finish = self._stages()
        if self._order.is_full_shuffle or self._order.in_use_nbytes:
            check_fit(reader, self._order.in_use_nbytes, ranks.world_size)
        current = self._cursor().begin()
        jobs = self._order.jobs(current.seed, current.epoch, current.position or 0, ranks)
        ahead = None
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
                current.handed, current.position = (
                    job.position,
                    None if job.is_last else job.position,
                )
                if ahead is not None:
                    ahead.advance()
                yield batch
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
        return Ranks(*find_rank(self._rank, self._world_size), self._even, self._drop_last)

    def _cursor(self) -> Cursor:
        """The cursor, after any `set_epoch` that the sampler got since the last look."""
        ours = self._order.sampler
        if ours is not None and ours._asked != self._followed:
            self._followed = ours._asked
            self._own_cursor.set_epoch(ours._asked[1])
        return self._own_cursor

    def _identity(self) -> dict[str, Any]:
        reader = reader_of(self._dataset)
        return {"records": len(reader), "dataset": reader.fingerprint(), **self._order.identity}


class _EpochSetter:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch
