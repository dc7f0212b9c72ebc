"""Keeping released pickles loadable when an attribute is renamed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def renaming(**new_names: str) -> Callable[[Any, Any], None]:
    """A `__setstate__` that gives each old attribute its new name."""

    def restore(self: Any, state: Any) -> None:
        # A subclass with __slots__ pickles as a pair.
        attributes, slotted = state if isinstance(state, tuple) else (state, {})
        vars(self).update({new_names.get(name, name): value for name, value in attributes.items()})
        for name, value in slotted.items():
            setattr(self, name, value)

    return restore
