"""What a job is, as digests: to tell whether it is the one that began some data.

The function's code must be the same. What the code refers to, such as a constant or a model's
weights, may change harmlessly, as a device's number does. So a change there only has the job
compute a batch again, and compare.
"""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import os
import re
import sysconfig
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fastio._core import crc32c, encode_object
from fastio._saving.tokenizing import Tokenize
from fastio._storage.remote.urls import is_url
from fastio._views.items import Items
from fastio._views.merged import ArrayRows
from fastio._views.reader import Reader, digest

_PLAIN = (str, bytes, int, float, complex, os.PathLike, enum.Enum, np.generic, np.dtype, range)
_SAMPLED_RECORDS = 64
_DEEPEST = 12
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


def _text_of(value: Any) -> str | None:
    """Of a value that can't change, and is spelt the same in every process; else None."""
    if value is None or value is Ellipsis or isinstance(value, _PLAIN):
        return ascii(value)
    if isinstance(value, re.Pattern | slice):
        return ascii(value if isinstance(value, slice) else (value.pattern, value.flags))
    if isinstance(value, CodeType):
        return digest(value.co_code.hex(), value.co_names, *map(_text_of, value.co_consts))
    if isinstance(value, tuple | frozenset):
        items = [str(_text_of(item)) for item in value]
        return str(items if isinstance(value, tuple) else sorted(items))
    return None


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


class _Walk:
    """From a function through all that its code names. It does not look into lists and dicts."""

    def __init__(self, function: Any, skipped: frozenset[str] = frozenset()) -> None:
        self.code: list[str] = []
        self.values: dict[str, str] = {}
        self.assigned: set[str] = set()  # such as counters, and models that load at first use
        self._skipped, self._seen = skipped, set[int]()
        root = inspect.unwrap(getattr(function, "func", function))
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self.code.append(getattr(root, "__qualname__", "") * (not self._is_followed(root)))
        self._visit("function", function, {"__call__", "forward"}, 0)

    def _is_followed(self, function: Any) -> bool:
        """Whether it is the user's own. A library may be upgraded between two runs."""
        if not isinstance(function, FunctionType):
            return False
        is_beside = str(function.__module__).partition(".")[0] == self._package != "fastio"
        return is_beside or not function.__code__.co_filename.startswith(_LIBRARIES)

    def _note(self, name: str, *facts: Any) -> None:
        self.values[name] = digest(self.values.get(name, ""), *facts)

    def _visit(self, name: str, value: Any, names: set[str], depth: int) -> None:
        """`names` are the attributes that the code may ask it for."""
        if name in self._skipped or depth > _DEEPEST:
            return
        if (text := _text_of(value)) is not None:
            self._note(name, text)
        elif isinstance(value, Tokenize):
            self.code.append(value._identity)
        elif isinstance(value, functools.partial):
            for own, item in [*enumerate([value.func, *value.args]), *value.keywords.items()]:
                self._visit(own if isinstance(own, str) else name, item, names, depth + 1)
        elif isinstance(value, MethodType):
            self._visit_object(name, value.__self__, names | {value.__name__}, depth)
        elif isinstance(value, FunctionType):
            self._visit_function(value, depth)
        elif not isinstance(value, dict | list | set):
            self._visit_object(name, value, names, depth)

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
        self.code.append(str(_text_of(code)))
        for step in (step for one in _codes_in(code) for step in dis.get_instructions(one)):
            is_shared = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            is_attribute = step.opname == "STORE_ATTR" and code.co_name != "__init__"
            if is_shared or is_attribute or step.opname == "STORE_GLOBAL":
                self.assigned.add(step.argval)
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
            if str(vars(value).get("__file__") or _LIBRARIES[0]).startswith(_LIBRARIES):
                return
        elif kind is not value:
            self._seen.add(id(value))
            with contextlib.suppress(Exception):  # It may only look like one of these.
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
        attributes = {k: v for k, v in members.items() if _text_of(v) and not k.startswith("__")}
        if kind is not value:
            attributes.update(getattr(value, "__dict__", {}))
        for own in sorted(names & attributes.keys()):
            self._visit(own, attributes[own], names, depth + 1)


def _content_of(value: Any) -> Any:
    """What tells one tokenizer, one model of torch or one array from another."""
    kind = type(value)
    if hasattr(kind, "get_vocab"):
        return digest(ascii(sorted(value.get_vocab().items())))
    if hasattr(kind, "named_parameters"):
        return [weights.detach().flatten()[:4].tolist() for weights in value.parameters()]
    if hasattr(kind, "__array__") and hasattr(kind, "tolist"):
        return value.shape, value.reshape(-1)[:16].tolist()
    return kind.__qualname__


def _functions_in(value: Any) -> tuple[Any, list[Any]]:
    """Rules as plain values, and the functions that they hold."""
    functions: list[Any] = []

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value)]
            return type(value).__name__, [plain(getattr(value, name)) for name in fields]
        if isinstance(value, Mapping):
            return [(plain(name), plain(item)) for name, item in value.items()]
        if isinstance(value, list | tuple | np.ndarray):
            return list(map(plain, value.tolist() if isinstance(value, np.ndarray) else value))
        if callable(value) and not isinstance(value, type):
            return functions.append(value)
        return _text_of(value) or getattr(value, "__name__", None)

    return plain(value), functions


def of_code(reader: Reader, function: Any, rules: Any) -> tuple[dict[str, str], dict[str, str]]:
    """Digests of the code that the job runs, and by name those of the values that it refers to."""
    collate, functions = _functions_in(rules)
    functions += [one.function for one in reader.ancestry() if hasattr(one, "function")]
    functions += [one.items.__getitem__ for one in reader.ancestry() if isinstance(one, Items)]
    code, values = [], dict[str, str]()
    for one in [function] * (function is not None) + functions:
        walk = _Walk(one, frozenset(_Walk(one).assigned))
        code.append(walk.code)
        values |= {name: digest(values.get(name), own) for name, own in walk.values.items()}
    return {"function": digest(ascii(code)), "collate": digest(ascii(collate))}, values


def of_value(value: Any) -> str:
    return str(crc32c(encode_object(value)))


def of_data(reader: Reader) -> str:
    """The same for the same records, also in a copy of their files on another machine."""
    facts: list[Any] = [reader.fingerprint(), *reader.signature()]
    for files, selection in reader.shard_sets():
        facts += [files.format, selection]
    for one in reader.ancestry():
        facts += [type(one).__name__, getattr(one, "selection", getattr(one, "_selection", ()))]
        facts += [getattr(one, name, None) for name in ("inputs", "outputs", "_stack")]
        is_plain = isinstance(one, Items) and isinstance(one.items, list | tuple | np.ndarray)
        if one.count and (is_plain or isinstance(one, ArrayRows)):
            with contextlib.suppress(TypeError, ValueError):
                places = np.linspace(0, one.count - 1, _SAMPLED_RECORDS).astype(np.int64)
                facts.append(of_value(one.read(places)))
    return digest(ascii(facts))


def of_files(reader: Reader) -> str:
    """Stays the same only while the same files are read in the same way."""
    templates = [one.template for one in reader.ancestry() if hasattr(one, "template")]
    facts: list[Any] = [(one.folder, one.names(["0"])) for one in templates]
    for files, _ in reader.shard_sets():
        facts += sorted(files.options.extra.items())
        facts += [path if is_url(path) else os.path.realpath(path) for path in files.paths]
        if files.format == "fio":  # The others' signatures have only a sample of their content.
            continue
        if files.is_remote or files.index is not None:
            facts.append(files.descriptions.stamps.tobytes())
        else:  # A stamp also changes with a file's owner or links, which must not cost a job.
            paths = (
                path for k in range(len(files.paths)) for path in files.descriptions.files_of(k)
            )
            facts += [
                file.identity() for file in map(files.options.source_of, paths) if file.is_file()
            ]
    return digest(ascii(facts))
