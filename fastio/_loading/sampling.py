"""What fastio's samplers share: an order, with epochs and states as a loader has them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from fastio._base.handles import Handle
from fastio._loading.cursor import Cursor, Pass, saved_integer
from fastio._loading.orders import Order
from fastio._loading.read_ahead import handed_by_dataloader

Item = TypeVar("Item")

_AT_ONCE = 4096  # indices that are computed in one call


class Sampler(Handle, Generic[Item]):
    """A subclass checks its arguments, and calls `__init__` with the order that they give."""

    def __init__(self, order: Order, seed: int) -> None:
        self._order, self._cursor = order, Cursor(seed)
        # For `LoaderCursor`: how many states it has loaded; how many epochs were set, and the last.
        self._loads, self._epoch_calls = 0, (0, 0)
        self._drawn_by: LoaderCursor | None = None  # if the latest pass was a loader's

    def __len__(self) -> int:
        return self._order.size

    def __iter__(self) -> Iterator[Item]:
        return SamplerIterator(self)

    @property
    def seed(self) -> int:
        """The random seed: the one given, or that of a loaded state."""
        return self._cursor.seed

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch.

        Args:
            epoch: From 0. If a loaded state is in this epoch, its position is kept.
        """
        self._cursor.set_epoch(epoch)
        if self._drawn_by is not None:
            self._drawn_by.set_epoch(epoch)
        self._epoch_calls = self._epoch_calls[0] + 1, int(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what the training loop has been handed."""
        return self._saved_state()

    def _saved_state(self) -> dict[str, Any]:
        state = (self._drawn_by or self._cursor).state({}, self._order, None)
        if self._drawn_by is not None:
            state["position"] *= self._drawn_by.items_per_position
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from a state, with its seed.

        Args:
            state: What `state_dict` gave.
            strict: Whether a state of other records, lengths or weights raises ValueError.
        """
        self._cursor.load(state, {}, self._order, strict)
        self._loads, self._drawn_by = self._loads + 1, None


def order_of(sampler: Sampler[Any]) -> Order:
    return sampler._order


class LoaderCursor(Cursor):
    """A loader counts its own epochs, so that several can share a sampler."""

    def __init__(self, sampler: Sampler[Any], items_per_position: int) -> None:
        super().__init__(sampler.seed, sampler.epoch)
        self.items_per_position = items_per_position
        self._loads, self._epoch_calls = 0, sampler._epoch_calls

    def follow(self, sampler: Sampler[Any]) -> None:
        """Takes over a state or an epoch that the sampler got since the last call."""
        has_new_state, self._loads = self._loads != sampler._loads, sampler._loads
        if has_new_state and sampler._cursor.has_loaded and not self.has_loaded:
            epoch, items = sampler._cursor.upcoming()
            if items % self.items_per_position:
                raise ValueError(
                    f"the sampler's state is {items:,} records into its epoch, which is not a whole"
                    " number of batches; it resumes in mid-epoch only with the same batch_size"
                )
            self.seed = sampler.seed
            self.seek(epoch, items // self.items_per_position)
        elif self._epoch_calls != sampler._epoch_calls:
            self.set_epoch(sampler._epoch_calls[1])
        self._epoch_calls = sampler._epoch_calls

    def report_to(self, sampler: Sampler[Any]) -> None:
        """Makes the sampler's state that of this loader's pass."""
        sampler._drawn_by = self


class SamplerIterator(Generic[Item]):
    """A pass that begins at its first item, since DataLoader makes iterators that it never uses.

    It has a state of its own for torchdata, which restores a finished iterator and prefetches
    from it before making the next. With only the sampler's state, that would use up an epoch.
    """

    def __init__(self, sampler: Sampler[Item]) -> None:
        self._pass: Pass | None = None
        self._sampler, self._size = sampler, len(sampler)

    def __iter__(self) -> SamplerIterator[Item]:
        return self

    def __next__(self) -> Item:
        current = self._pass or self._begin()
        try:
            item = next(self._items)
        except StopIteration:
            current.is_finished, current.is_running = True, False
            raise
        current.position = position = current.position + 1
        if position == self._size:
            current.is_finished = True
        return item

    def _begin(self) -> Pass:
        sampler = self._sampler
        self._pass = current = sampler._cursor.begin()
        sampler._drawn_by = None
        sampler._order.begin(None)
        current.to_handed = handed_by_dataloader(sampler, current.position)
        self._items = _items(sampler._order, current.seed, current.epoch, current.position)
        return current

    def __del__(self) -> None:
        if self._pass is not None:
            self._pass.is_running = False

    def state_dict(self) -> dict[str, int]:
        if self._pass is not None:
            return {"epoch": self._pass.epoch, "position": self._pass.position}
        epoch, position = self._sampler._cursor.upcoming()
        return {"epoch": epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        position = saved_integer(state, "position")
        self._sampler._cursor.seek(saved_integer(state, "epoch"), position)
        self._pass = None
        if position >= self._size:
            self._begin().is_finished = True


def _items(order: Order, seed: int, epoch: int, start: int) -> Iterator[Any]:
    if order.counts_batches:
        for position in range(start, order.size):
            yield order.records(seed, epoch, position, position + 1).tolist()
    else:
        for first in range(start, order.size, _AT_ONCE):
            yield from order.records(seed, epoch, first, min(first + _AT_ONCE, order.size)).tolist()
