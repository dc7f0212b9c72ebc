"""A function's code, and the values that it refers to, as digests.

To resume, the code must be the same. A value may change harmlessly, as a device's number does. So a
change there only has the job compute a batch again, and compare.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import dataclasses
import dis
import enum
import functools
import inspect
import json
import os
import re
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fastio._core import crc32c
from fastio._core.conversions import tensor_values
from fastio._saving.tokenizing import Tokenize
from fastio._views.reader import digest

Digests = dict[str, str | None]  # by name; None for what the function itself changes

_PLAIN = (str, bytes, int, float, complex, os.PathLike, enum.Enum, np.generic, np.dtype, range)
_DEEPEST = 12
_FILE = "file "
_LIBRARIES = (
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


def _is_library(path: str) -> bool:
    return path.startswith(_LIBRARIES) or bool(re.search(r"/(site|dist)-packages/", path))


def text_of(value: Any) -> str | None:
    """Of a value that can't change, and is spelt the same in every process; else None."""
    if value is None or value is Ellipsis or isinstance(value, _PLAIN):
        return ascii(value)
    if isinstance(value, re.Pattern | slice):
        return ascii(value if isinstance(value, slice) else (value.pattern, value.flags))
    if isinstance(value, CodeType):
        return digest(value.co_code.hex(), value.co_names, *map(text_of, value.co_consts))
    if isinstance(value, tuple | frozenset):
        items = list(map(text_of, value))
        if None not in items:
            return str(items if isinstance(value, tuple) else sorted(map(str, items)))
    return None


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


class Walk:
    """From a function through all that its code names."""

    def __init__(self, function: Any, skipped: frozenset[str] | None = None) -> None:
        """Without the names that are to be `skipped`, it only finds those that are `assigned`."""
        self.code: list[str] = []
        self.values: dict[str, str] = {}
        self.assigned: set[str] = set()  # such as counters, and models that load at first use
        self.watched: list[tuple[str, Callable[[], Any], Any]] = []  # with what each gave at first
        self._skipped, self._seen, self._is_inside = skipped, set[int](), False
        root = inspect.unwrap(getattr(function, "func", function))
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self.code.append(getattr(root, "__qualname__", "") * (not self._is_followed(root)))
        self._visit("function", function, {"__call__", "forward"}, 0)

    def _is_followed(self, function: Any) -> bool:
        """Whether it is the user's own. A library may be upgraded between two runs."""
        if not isinstance(function, FunctionType):
            return False
        is_beside = str(function.__module__).partition(".")[0] == self._package != "fastio"
        return is_beside or not _is_library(function.__code__.co_filename)

    def _note(self, name: str, *facts: Any) -> None:
        self.values[name] = digest(self.values.get(name, ""), *facts)

    def _watch(self, name: str, look: Callable[[], Any]) -> None:
        if self._skipped is not None:
            self.watched.append((name, look, first := look()))
            self._note(name, first)

    def _watch_file(self, path: Any) -> None:
        if not self._is_inside and isinstance(path, str | os.PathLike) and os.path.isfile(path):
            self._watch(_FILE + os.fsdecode(path), functools.partial(_stamp_of, os.fsdecode(path)))

    def _contents(self, value: Any, names: set[str], depth: int) -> str:
        """Code that lies in a container counts as a value, since a cache may hold it."""
        inner = copy.copy(self)
        inner.code, inner.values, inner.watched = [], {}, []
        inner._seen, inner._is_inside = {id(value)}, True
        inner._visit_items(value, names, depth)
        return digest(ascii([inner.code, inner.values]))

    def _visit_items(self, value: Any, names: set[str], depth: int) -> None:
        items = _items_of(value)
        with contextlib.suppress(TypeError, ValueError, RecursionError):  # Plain data is quicker.
            self._note("", json.dumps(items))
            return
        for item in items:
            self._visit("", item, names, depth + 1)

    def _visit(self, name: str, value: Any, names: set[str], depth: int) -> None:
        """`names` are the attributes that the code may ask it for."""
        if name in (self._skipped or ()) or depth > _DEEPEST:
            return
        if (text := text_of(value)) is not None:
            self._note(name, text)
            self._watch_file(value)
        elif isinstance(value, Tokenize):
            self.code.append(value._identity)
        elif isinstance(value, functools.partial):
            for own, item in [*enumerate([value.func, *value.args]), *value.keywords.items()]:
                self._visit(own if isinstance(own, str) else name, item, names, depth + 1)
        elif isinstance(value, MethodType):
            self._visit_object(name, value.__self__, names | {value.__name__}, depth)
        elif isinstance(value, FunctionType):
            self._visit_function(value, depth)
        elif not isinstance(value, dict | list | set | tuple | frozenset):
            self._visit_object(name, value, names, depth)
        elif not self._is_inside:
            self._watch(name, functools.partial(self._contents, value, names, depth))
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            self._visit_items(value, names, depth)

    def _visit_function(self, function: FunctionType, depth: int) -> set[str]:
        """Returns the names in its code."""
        names: set[str] = set()
        if isinstance(wrapped := vars(function).get("__wrapped__"), FunctionType):
            names = self._visit_function(wrapped, depth + 1)
        if not self._is_followed(function):
            return names
        code = function.__code__
        names.update(name for one in _codes_in(code) for name in one.co_names)
        if id(function) in self._seen:
            return names
        self._seen.add(id(function))
        self.code.append(str(text_of(code)))
        for step in (step for one in _codes_in(code) for step in dis.get_instructions(one)):
            is_shared = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            is_attribute = step.opname == "STORE_ATTR" and code.co_name != "__init__"
            if is_shared or is_attribute or step.opname == "STORE_GLOBAL":
                self.assigned.add(step.argval)
        for constant in (constant for one in _codes_in(code) for constant in one.co_consts):
            self._watch_file(constant)
        found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        arguments = reversed(code.co_varnames[: code.co_argcount])
        found.update(zip(arguments, reversed(function.__defaults__ or ()), strict=False))
        found.update(function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is empty.
                found[name] = cell.cell_contents
        for name in sorted(found):
            self._visit(name, found[name], names | {"__call__", "forward"}, depth + 1)
        return names

    def _visit_object(self, name: str, value: Any, names: set[str], depth: int) -> None:
        kind = value if isinstance(value, type) else type(value)
        if id(value) in self._seen:
            return
        if isinstance(value, ModuleType):
            if _is_library(str(vars(value).get("__file__") or _LIBRARIES[0])):
                return
        elif kind is not value:
            self._seen.add(id(value))
            if _items_of(value) is not None and self._is_inside:
                self._visit_items(value, names, depth)
            elif _items_of(value) is not None:
                self._watch(name, functools.partial(self._contents, value, names, depth))
            elif _is_array(value):  # which may be the function's own buffer
                self._watch(name, functools.partial(_content_of, value))
            elif self._skipped is not None:
                self._note(name, _content_of(value))
        members = {k: v for base in reversed(kind.__mro__) for k, v in vars(base).items()}
        names, pending = set(names), sorted(names)
        for own in pending:  # A method may name further attributes.
            member = members.get(own)
            member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if isinstance(member, FunctionType):
                further = self._visit_function(member, depth + 1) - names
                names |= further
                pending += sorted(further)
        attributes = {k: v for k, v in members.items() if text_of(v) and not k.startswith("__")}
        if kind is not value:
            attributes.update(getattr(value, "__dict__", {}))
        for own in sorted(names & attributes.keys()):
            self._visit(own, attributes[own], names, depth + 1)


def _items_of(value: Any) -> Any:
    """Those of a container, or of settings that may be passed on whole; else None."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=ascii)
    is_dataclass = dataclasses.is_dataclass(type(value))
    if is_dataclass or isinstance(value, argparse.Namespace | SimpleNamespace):
        names = [one.name for one in dataclasses.fields(value)] if is_dataclass else vars(value)
        return [*names, *(getattr(value, name, None) for name in names)]
    return value if isinstance(value, list | tuple) else None


def checksum_of(array: Any) -> Any:
    """Of all of an array, a tensor or a table of pandas, but only the start of a mapped file."""
    if hasattr(array, "detach"):
        array = tensor_values(array.detach().cpu())
    array = np.asarray(array.reshape(-1)[:65536] if isinstance(array, np.memmap) else array)
    if array.dtype.hasobject:
        return digest(ascii(array.tolist()))
    return array.shape, array.dtype.str, crc32c(array.ravel().view(np.uint8))


def _is_array(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, np.ndarray) or hasattr(kind, "iloc") or hasattr(kind, "data_ptr")


def _content_of(value: Any) -> Any:
    """What tells one tokenizer, one model of torch or one array from another."""
    kind = type(value)
    with contextlib.suppress(Exception):  # It may only look like one of these.
        if hasattr(kind, "get_vocab"):
            return digest(ascii(sorted(value.get_vocab().items())))
        if hasattr(kind, "named_parameters"):
            return list(map(checksum_of, value.parameters()))
        if _is_array(value):
            return checksum_of(value)
    return kind.__qualname__


def _stamp_of(path: str) -> str:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


class Values:
    """What a job's functions refer to. Their logs and caches are told by changing as they run."""

    def __init__(self, walks: list[Walk]) -> None:
        self._digests: Digests = {}
        self._watched = [one for walk in walks for one in walk.watched]
        for name, own in (pair for walk in walks for pair in walk.values.items()):
            self._digests[name] = digest(self._digests.get(name), own)

    def __getstate__(self) -> dict[str, Any]:
        """What another process changes is only its copy, unless it is a file."""
        files = [one for one in self._watched if one[0].startswith(_FILE)]
        return {**vars(self), "_watched": files}

    def steady(self) -> Digests:
        changed = [name for name, look, first in self._watched if look() != first]
        return {**self._digests, **dict.fromkeys(changed)}

    def first_change(self, old: Mapping[str, str | None]) -> str | None:
        """The name of a value that was another when the job began."""
        for name in sorted({*old, *self._digests}):
            absent = None if name.startswith(_FILE) else ""  # A file may be a mere flag.
            pair = {old.get(name, absent), self._digests.get(name, absent)}
            if len(pair) == 2 and None not in pair:
                return name
        return None
