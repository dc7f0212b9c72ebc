"""What fastio's samplers share: epochs and states, as the loader has them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from fastio._base.checks import checked_int
from fastio._base.handles import Handle
from fastio._loading.cursor import Cursor, Pass, saved_integer
from fastio._loading.read_ahead import handed_by_dataloader
from fastio._views.numbering import Indices

Item = TypeVar("Item")

AT_ONCE = 4096  # indices that are computed in one call


class Sampler(Handle, ABC, Generic[Item]):
    _loads = 0  # how many states it has loaded, which a Loader watches as it does `_asked`
    # Where the latest pass was a Loader's: its cursor, and the items for each of its positions.
    _dealer: tuple[Cursor, int] | None = None

    def __init__(self, seed: int, identity: dict[str, Any], settings: dict[str, Any]) -> None:
        self._cursor = Cursor(seed)
        self._identity = identity
        self._settings = settings
        # How often set_epoch was called, and with what. A Loader counts its own epochs, so that
        # several can share a sampler, and watches this to follow the calls.
        self._asked = (0, 0)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _items(self, seed: int, epoch: int, start: int) -> Iterator[Item]: ...

    def __iter__(self) -> Iterator[Item]:
        return SamplerIterator(self)

    @property
    def seed(self) -> int:
        return self._cursor.seed

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. The epoch of a loaded state keeps its position."""
        self._cursor.set_epoch(epoch)
        if self._dealer is not None:
            self._dealer[0].set_epoch(epoch)
        self._asked = (self._asked[0] + 1, int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what the training loop has been handed."""
        return self._saved_state()

    def _saved_state(self) -> dict[str, Any]:
        cursor, items = self._dealer or (self._cursor, 1)
        state = cursor.state(self._identity, self._settings)
        return {**state, "position": state["position"] * items}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from `state`, with its seed.

        state: What `state_dict` gave.
        strict: Whether a state of other records, lengths or weights raises ValueError.
        """
        self._cursor.load(state, self._identity, self._settings, len(self), strict)
        self._loads, self._dealer = self._loads + 1, None


class SamplerIterator(Generic[Item]):
    """A pass that begins at its first item, since DataLoader makes iterators that it never uses.

    It has a state of its own for torchdata, which restores a finished iterator and prefetches
    from it before making the next. With only the sampler's state, that would use up an epoch.
    """

    def __init__(self, sampler: Sampler[Item]) -> None:
        self._pass: Pass | None = None
        self._sampler = sampler
        self._size = len(sampler)
        self._position = 0
        self._items: Iterator[Item] = iter(())

    def __iter__(self) -> SamplerIterator[Item]:
        return self

    def __next__(self) -> Item:
        current = self._pass or self._begin()
        try:
            item = next(self._items)
        except StopIteration:
            current.position, current.running = None, False
            raise
        self._position = position = self._position + 1
        current.position = position if position < self._size else None
        return item

    def _begin(self) -> Pass:
        self._pass = current = self._sampler._cursor.begin()
        self._sampler._dealer = None
        self._position = current.position or 0
        current.behind = handed_by_dataloader(self._sampler, self._position)
        self._items = self._sampler._items(current.seed, current.epoch, self._position)
        return current

    def __del__(self) -> None:
        if self._pass is not None:
            self._pass.running = False

    def state_dict(self) -> dict[str, int]:
        if self._pass is None:
            epoch, position = self._sampler._cursor.upcoming()
        else:
            epoch, position = self._pass.epoch, self._position
        return {"epoch": epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        position = saved_integer(state, "position")
        self._sampler._cursor.seek(saved_integer(state, "epoch"), position)
        self._pass = None
        if position >= self._size:
            self._begin().position = None


class DrawSampler(Sampler[int]):
    """One whose every stretch of indices can be computed, so that a Loader deals it as its own."""

    _in_use_nbytes: int | None = None  # of blocks at a time, if it draws by blocks

    def __init__(self, seed: int, size: int | None, identity: dict[str, Any]) -> None:
        self._size = identity["records"] if size is None else checked_int("size", size, 0)
        super().__init__(seed, {**identity, "size": self._size}, {})

    def __len__(self) -> int:
        return self._size

    @abstractmethod
    def _draws(self, seed: int, epoch: int, start: int, stop: int) -> Indices: ...

    def _draws_and_turns(self, seed: int, epoch: int, start: int, stop: int) -> tuple[Indices, Any]:
        """If it draws by blocks: also what a step is sorted by, to keep each rank to its lanes."""
        raise NotImplementedError

    def _items(self, seed: int, epoch: int, start: int) -> Iterator[int]:
        for first in range(start, self._size, AT_ONCE):
            yield from self._draws(seed, epoch, first, min(first + AT_ONCE, self._size)).tolist()
