"""Honouring a subclass's own `__getitem__` on the paths that would bypass it."""

from __future__ import annotations

import functools
import inspect
import sys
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


def overrides_only_getitem(cls: Any) -> bool:
    # By the method order rather than the class's own body, which would miss a mixin's.
    item, items = (
        next((k for k, base in enumerate(cls.__mro__) if name in vars(base)), len(cls.__mro__))
        for name in ("__getitem__", "__getitems__")
    )
    return item < items


def respect_getitem(cls: Any) -> None:
    """Turn `__getitems__` off in a class that overrides only `__getitem__`."""
    if overrides_only_getitem(cls):
        cls.__getitems__ = None
    elif inspect.isfunction(vars(cls).get("__getitems__")):
        cls.__getitems__ = NotForwarded(cls.__getitems__)


class NotForwarded:
    """A `__getitems__` that a wrapper's `__getattr__` does not find.

    torch prefers `__getitems__` to `__getitem__`. Through a wrapper that forwards attributes, it
    would call the inner dataset's with the wrapper's indices, and get other records.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, dataset: Any, owner: Any = None) -> Any:
        if dataset is not None and _is_forwarding(sys._getframe(1)):
            raise AttributeError("__getitems__ is not forwarded, since it would bypass the wrapper")
        return self._function.__get__(dataset, owner)


def _is_forwarding(frame: Any) -> bool:
    if "__getitems__" in frame.f_code.co_names or "__getitems__" in frame.f_code.co_consts:
        return False  # It was asked for by name.
    for _ in range(4):  # `__getattr__` may go through a helper, or be a function of another name.
        code = frame.f_code
        if code.co_name in ("__getattr__", "__getattribute__"):
            return True
        subject = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if getattr(getattr(type(subject), "__getattr__", None), "__code__", None) is code:
            return True
        if (frame := frame.f_back) is None:
            break
    return False
