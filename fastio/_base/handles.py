"""Pickles of datasets, loaders and samplers, which work only in the version that made them.

Any other version must still load the checkpoint around one. So the private parts of a handle are
*sealed*: each is pickled apart, into bytes that only the same version unpickles. What belongs to
the user or to another library stays outside the bytes, for the caller's pickler, which may be
cloudpickle or torch's.

Every later version reads what this one writes, so `fastio._unseal`, its arguments and the keys of
the envelope in `Handle.__reduce_ex__` never change.
"""

from __future__ import annotations

import copy
import functools
import io
import os
import pickle
import sys
import weakref
import zlib
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, SupportsIndex

from fastio._base import early_pickles

State = dict[str, Any] | None

_HOLDERS = (dict, list, tuple, set, frozenset, functools.partial)  # which may hold private objects


class Handle:
    """A base class. Pickled by another version, an instance comes back inert."""

    __slots__ = ()

    def _saved_state(self) -> State:
        """What the inert instance's `state_dict` will give."""
        return None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced = super().__reduce_ex__(protocol)
        if isinstance(reduced, str) or len(reduced) < 3 or reduced[2] is None:
            return reduced
        make, arguments, state, *rest = reduced
        if type(state) is dict:
            state = {name: _sealed(v) if _is_private(name) else v for name, v in state.items()}
        else:
            state = _sealed(state)
        envelope = {"fastio version": _version(), "state_dict": self._saved_state(), "state": state}
        return make, arguments, envelope, *rest

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Gets in front of each subclass's `__setstate__`, which knows nothing of versions."""
        super().__init_subclass__(**kwargs)
        own = vars(cls).get("__setstate__")

        def set_state(self: Any, state: Any) -> None:
            if type(self) is cls:
                if isinstance(state, dict) and state.get("fastio version") == _version():
                    state = _unwrapped(state["state"])
                elif _made_inert(self, state):
                    return
            if own is not None:
                own(self, state)
            elif hasattr(super(cls, self), "__setstate__"):
                super(cls, self).__setstate__(state)  # type: ignore[misc]
            else:
                attributes, slots = state if isinstance(state, tuple) else (state, {})
                vars(self).update(attributes or {})
                for name, value in slots.items():
                    setattr(self, name, value)

        cls.__setstate__ = set_state  # type: ignore[attr-defined]


def _version() -> str:
    return f"{sys.modules['fastio'].__version__}+{_source_checksum():08x}"


@functools.cache
def _source_checksum() -> int:
    """Two builds that call themselves the same may still differ in their private parts."""
    checksum = 0
    for folder, inner, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                checksum = zlib.crc32(file.readall(), checksum)
    return checksum


def _is_private(name: Any) -> bool:
    return str(name).startswith("_")


def _is_ours(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    return str(module).startswith("fastio.") and not isinstance(value, Handle)


def _sealed(value: Any) -> Any:
    if not (type(value) in _HOLDERS or _is_ours(value)):
        return value
    return _seals.setdefault(id(value), Sealed(value))


def _unwrapped(state: Any) -> Any:
    """`copy.copy` hands a state over as it is, seals and all."""
    if type(state) is dict:
        return {name: v.value if type(v) is Sealed else v for name, v in state.items()}
    return state.value if type(state) is Sealed else state


class Sealed:
    """A value that is unpickled as None by any other version.

    Each private object within it gets a seal of its own, so that views which share their shards
    still do once they are unpickled. Two private objects must therefore not refer to each other.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        pickler = _Pickler(file, self.value)
        pickler.dump(self.value)
        return _unseal, (_version(), file.getvalue(), pickler.outside)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.value, memo)


# By the value's id. The caller's pickler keeps each seal alive, and writes it only once.
_seals: weakref.WeakValueDictionary[int, Sealed] = weakref.WeakValueDictionary()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, root: Any) -> None:
        super().__init__(file, 5)
        self._root = root
        self.outside: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        """It is not called for numbers, text and the builtin containers."""
        is_plain = isinstance(value, type | FunctionType | MethodType | tuple) and _is_ours(value)
        if value is self._root or is_plain:
            return NotImplemented
        self.outside.append(_sealed(value))
        return _from_outside, (len(self.outside) - 1,)


def _from_outside(number: int) -> Any:
    """Only a name, which `_Unpickler` replaces."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, outside: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._outside = outside

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _from_outside.__name__):
            return self._outside.__getitem__
        return super().find_class(module, name)


def _unseal(version: str, data: bytes, outside: list[Any]) -> Any:
    return _Unpickler(data, outside).load() if version == _version() else None


_unseal.__module__ = "fastio"  # so that pickles do not name this module


def _made_inert(handle: Any, state: Any) -> bool:
    """Makes it inert if `state` is from another version. It keeps its public attributes."""
    attributes = state[0] if isinstance(state, tuple) and state else state  # with __slots__
    if not isinstance(attributes, dict):
        return False
    if "fastio version" in attributes:
        version, attributes = state["fastio version"], state["state"]
        get_state = functools.partial(state.get, "state_dict")
    elif early_pickles.is_early(attributes) and not vars(handle):
        version = early_pickles.VERSION
        get_state = functools.partial(early_pickles.state_of, attributes)
        vars(handle)[early_pickles.ATTRIBUTES] = attributes
    else:
        return False
    if isinstance(attributes, dict):
        vars(handle).update({name: v for name, v in attributes.items() if not _is_private(name)})
    vars(handle)["_origin"] = version, get_state
    handle.__class__ = _inert_class(handle.__class__)
    return True


@functools.cache
def _inert_class(cls: type) -> type:
    class Inert(cls):  # type: ignore[misc]
        __slots__ = ()
        _origin: tuple[str, Callable[[], State]]

        def __getattr__(self, name: str) -> Any:
            """Its private attributes are gone, so any use of it ends here."""
            if _is_private(name) and not name.startswith("__"):
                raise early_pickles.unusable(cls.__name__, self._origin[0])
            raise AttributeError(name)

        def _saved_state(self) -> State:
            return copy.deepcopy(self._origin[1]())

        def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
            public = {name: v for name, v in vars(self).items() if not _is_private(name)}
            version, state = self._origin[0], self._saved_state()
            envelope = {"fastio version": version, "state_dict": state, "state": public}
            return object.__new__, (cls,), envelope

        def __repr__(self) -> str:
            return f"<{cls.__name__}, inert: pickled by fastio {self._origin[0]}>"

    if cls._saved_state is not Handle._saved_state:  # type: ignore[attr-defined]
        Inert.state_dict = Inert._saved_state
    return Inert
