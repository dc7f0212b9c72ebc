"""Epochs, positions and saved states, for the loader and the samplers alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastio._base.checks import checked_int
from fastio._loading.orders import Order

STATE_VERSION = 1


class Replayed(int):
    """A position in a user's sampler, with the checksum of the indices that lie before it."""

    checksum: int

    @classmethod
    def at(cls, position: int, checksum: int) -> Replayed:
        self = cls(position)
        self.checksum = checksum
        return self


@dataclass(slots=True, eq=False, repr=False)
class Pass:
    """One walk through an epoch."""

    seed: int
    epoch: int
    position: int  # what has been handed over
    is_finished: bool = False  # whether that is everything
    is_running: bool = True
    # Where a DataLoader draws ahead: from `position` to the loop's own, or None at the end.
    to_handed: Callable[[int], int | None] | None = None

    def resumes_at(self) -> int | None:
        if self.to_handed is not None:
            return self.to_handed(self.position)
        return None if self.is_finished else self.position

    def __reduce__(self) -> tuple[Any, ...]:
        position = self.resumes_at()
        # It is not running, since a copy has no iterator that could end it.
        return Pass, (self.seed, self.epoch, position or 0, position is None, False)


class Cursor:
    """Which epoch comes next, and how far the latest pass has got."""

    def __init__(self, seed: int, epoch: int = 0) -> None:
        self.seed = checked_int("seed", seed)
        self.has_loaded = False  # a state, since the latest pass began
        self._next = epoch
        self._sought = epoch, 0  # where the next pass begins, if that is its epoch
        self._latest: Pass | None = None

    @property
    def epoch(self) -> int:
        latest = self._latest
        return latest.epoch if latest is not None and latest.is_running else self._next

    @property
    def position(self) -> int:
        """In the running pass, else where a state that is taken now would resume."""
        latest = self._latest
        if latest is not None and (latest.is_running or not latest.is_finished):
            return int(latest.position)
        return int(self.upcoming()[1])

    def set_epoch(self, epoch: int) -> None:
        self._next = checked_int("epoch", epoch, 0)
        if self._latest is not None and not self._latest.is_running:
            self._latest = None

    def upcoming(self) -> tuple[int, int]:
        """The epoch and position at which the next pass begins."""
        return self._sought if self._sought[0] == self._next else (self._next, 0)

    def begin(self) -> Pass:
        current = Pass(self.seed, *self.upcoming())
        self.seek(current.epoch + 1, 0)
        self._latest, self.has_loaded = current, False
        return current

    def seek(self, epoch: int, position: int) -> None:
        self._next, self._sought, self._latest = epoch, (epoch, position), None

    def state(
        self, identity: Mapping[str, Any], order: Order, world_size: int | None
    ) -> dict[str, Any]:
        """A pass that was left early still counts, so that a checkpoint that is written after a
        `break` or an exception resumes where training stopped.
        """
        latest = self._latest
        if latest is not None and (reached := latest.resumes_at()) is not None:
            epoch, position = latest.epoch, reached
        else:
            epoch, position = self.upcoming()
        place = {"seed": self.seed, "epoch": epoch, "position": int(position)}
        if isinstance(position, Replayed):
            place["replay"] = position.checksum
        of_order = {**order.identity, **order.settings, **order.choices(world_size)}
        return {"version": STATE_VERSION, **identity, **of_order, **place}

    def load(self, state: Any, identity: Mapping[str, Any], order: Order, strict: bool) -> None:
        """Checks `state` and goes to it. `identity` is that of the data.

        Without `strict`, only what gives the position its unit must agree.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"a state is the dict from state_dict(), not {type(state).__name__}")
        version = saved_integer(state, "version")
        if version != STATE_VERSION:
            raise ValueError(
                f"the state has version {version}; this release of fastio reads {STATE_VERSION}"
            )
        seed = saved_integer(state, "seed", signed=True)
        epoch, position = saved_integer(state, "epoch"), saved_integer(state, "position")
        if state.get("order") != (kind := order.identity["order"]):
            raise ValueError(
                f"the state is of another order: {_differs(state, 'order', kind)};"
                " shuffle= or the sampler must be as it was, or use set_epoch instead of the state"
            )
        for name, value in {**identity, **order.identity}.items():
            # The state of an early pickle has None for what that does not tell.
            if strict and state.get(name, ...) not in (value, None):
                what = "dataset" if name in ("records", "dataset", "lengths", "parts") else "order"
                raise other_state(what, _differs(state, name, value))
        for name, value in order.settings.items():
            if position and state.get(name) != value:
                cause = _differs(state, name, value)
                raise ValueError(
                    f"a sampler resumes in mid-epoch only with the same {name}: {cause}"
                )
        if position > order.size:
            if strict:
                raise ValueError(f"the state's position, {position}, is past the end, {order.size}")
            epoch, position = epoch + 1, 0
        if strict and "replay" in state:
            position = Replayed.at(position, saved_integer(state, "replay"))
        order.restore(state, strict)
        self.seed, self.has_loaded = seed, True
        self.seek(epoch, position)


def other_state(what: str, cause: str) -> ValueError:
    return ValueError(
        f"the state is of another {what}: {cause}, so records would be repeated and skipped;"
        " load_state_dict(state, strict=False) goes on from its epoch and position all the same"
    )


def saved_integer(state: Mapping[str, Any], name: str, signed: bool = False) -> int:
    value = state.get(name)
    if type(value) is not int or (value < 0 and not signed):
        raise ValueError(f"this is not a state from state_dict(): its {name!r} is {value!r}")
    return value


def _differs(state: Mapping[str, Any], name: str, value: Any) -> str:
    return f"it was saved with {name}={state.get(name)!r}, and here {name}={value!r}"
