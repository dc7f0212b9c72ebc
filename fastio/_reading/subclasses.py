"""Honouring a subclass's own `__getitem__` on the paths that would bypass it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any


class _Overriding(threading.local):
    """The datasets whose own `__getitem__` this thread is inside of. They see the plain records."""

    datasets: tuple[int, ...] = ()


_inside = _Overriding()


def is_inside_override(dataset: Any) -> bool:
    return id(dataset) in _inside.datasets


def marking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an overriding method, so that its calls of `self.batch` do not come back to it."""

    @functools.wraps(method)
    def marked(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = _inside.datasets
        _inside.datasets = (*before, id(self))
        try:
            return method(self, *args, **kwargs)
        finally:
            _inside.datasets = before

    return marked


def respect_getitem(cls: Any) -> None:
    """Turn `__getitems__` off in a class that overrides only `__getitem__`."""
    # By the method order rather than the class's own body, which would miss a mixin's.
    item, items = (
        next(k for k, base in enumerate(cls.__mro__) if name in vars(base))
        for name in ("__getitem__", "__getitems__")
    )
    if item < items:
        cls.__getitems__ = None
