"""Epochs, positions and saved states, for the loader and the samplers alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastio._base.checks import checked_int

STATE_VERSION = 1


class Replayed(int):
    """A position in a user's sampler, with the checksum of the indices that lie before it."""

    checksum: int

    @classmethod
    def at(cls, position: int, checksum: int) -> Replayed:
        self = cls(position)
        self.checksum = checksum
        return self


@dataclass
class Pass:
    """One walk through an epoch."""

    seed: int
    epoch: int
    position: int | None  # what has been handed over; None once that is everything
    running: bool = True
    handed: int = 0  # `position`, also once that is None
    # Where `position` runs ahead of the training loop: from it to the loop's own.
    behind: Callable[[int | None], int | None] | None = None

    def resumes_at(self) -> int | None:
        return self.position if self.behind is None else self.behind(self.position)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has no iterator that could end it.
        return Pass, (self.seed, self.epoch, self.resumes_at(), False)


class Cursor:
    """Which epoch comes next, and how far the latest pass has got."""

    def __init__(self, seed: int, epoch: int = 0) -> None:
        self.seed = checked_int("seed", seed)
        self._next = epoch
        self._loaded: tuple[int, int] | None = None  # epoch and position, until a pass begins
        self._latest: Pass | None = None

    @property
    def epoch(self) -> int:
        latest = self._latest
        return latest.epoch if latest is not None and latest.running else self._next

    @property
    def position(self) -> int:
        """In the running pass, else where a state that is taken now would resume."""
        latest = self._latest
        if latest is not None and (latest.running or latest.position is not None):
            return int(latest.handed if latest.position is None else latest.position)
        return int(self.upcoming()[1])

    def set_epoch(self, epoch: int) -> None:
        self._next = checked_int("epoch", epoch, 0)
        if self._latest is not None and not self._latest.running:
            self._latest = None

    @property
    def is_loaded(self) -> bool:
        """Whether a state has been loaded since the latest pass began."""
        return self._loaded is not None

    def upcoming(self) -> tuple[int, int]:
        """The epoch and position at which the next pass begins."""
        if self._loaded is not None and self._loaded[0] == self._next:
            return self._loaded
        return self._next, 0

    def begin(self) -> Pass:
        epoch, position = self.upcoming()
        self._latest = Pass(self.seed, epoch, position, handed=position)
        self._next += 1
        self._loaded = None
        return self._latest

    def seek(self, epoch: int, position: int) -> None:
        self._next = epoch
        self._loaded = epoch, position
        self._latest = None

    def state(self, identity: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
        """`identity` says what is walked; `settings` are the options that give a position meaning.

        A pass that was left early still counts, so that a checkpoint written after a `break` or
        an exception resumes where training stopped.
        """
        latest = self._latest
        if latest is not None and (reached := latest.resumes_at()) is not None:
            epoch, position = latest.epoch, reached
        else:
            epoch, position = self.upcoming()
        place = {"seed": self.seed, "epoch": epoch, "position": int(position)}
        if isinstance(position, Replayed):
            place["replay"] = position.checksum
        return {"version": STATE_VERSION, **identity, **settings, **place}

    def load(
        self,
        state: Mapping[str, Any],
        identity: Mapping[str, Any],
        settings: Mapping[str, Any],
        end: int | None,
        strict: bool,
    ) -> None:
        """Check `state` and go to it. `end` is the last valid position, where it is known.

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
        if state.get("order") != identity["order"]:
            raise ValueError(
                f"the state is of another order: {_differs(state, 'order', identity['order'])};"
                " shuffle= or the sampler must be as it was, or use set_epoch instead of the state"
            )
        for name, value in sorted(
            identity.items(), key=lambda entry: entry[0] not in ("records", "dataset")
        ):
            # The state of an early pickle has None for what that does not tell.
            if strict and state.get(name, ...) not in (value, None):
                what = "dataset" if name in ("records", "dataset", "lengths", "parts") else "order"
                raise other_state(what, _differs(state, name, value))
        for name, value in settings.items():
            if position and state.get(name) != value:
                raise ValueError(
                    f"a sampler resumes in mid-epoch only with the same {name}: "
                    + _differs(state, name, value)
                )
        if end is not None and position > end:
            if strict:
                raise ValueError(
                    f"the state's position, {position}, is past the epoch's end, {end}"
                )
            epoch, position = epoch + 1, 0
        if strict and "replay" in state:
            position = Replayed.at(position, saved_integer(state, "replay"))
        self.seed = seed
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
