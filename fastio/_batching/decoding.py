"""What the rules that decode share, and the ways in which a record holds an encoded file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastio._base.keys import shuffle_key
from fastio._base.layouts import Name
from fastio._base.traits import FieldType
from fastio._batching.fields import BatchField, Fields, Where
from fastio._batching.rule import Context, Converter, Rule


class DecodingRule(Rule):
    """Its source holds files' bytes, and its output has the mode "decode" and a `Decoder`."""

    _noun: ClassVar[str]  # for one of those files
    _decodes = _hides_source = True

    def _choose(self, fields: Fields) -> list[Name]:
        found = [name for name, field in fields.items() if all(map(_is_encoded, field.types))]
        found = found or [name for name, field in fields.items() if field.has_objects()]
        if len(found) != 1:
            rule, listed = type(self).__name__, ", ".join(map(repr, found or fields))
            raise ValueError(
                f"{rule} can't tell which of {listed} holds the {self._noun}; name it, as in"
                f" collate={{{next(iter(found or fields), 0)!r}: {rule}(...)}}"
            )
        return found

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        if option != "source":
            return super()._converter(option, field)
        return None if all(map(_is_encoded, field.types)) else self._as_bytes

    def _as_bytes(self, name: Name, values: list[Any], where: Where) -> list[Any]:
        """A missing file is an empty one."""
        found = [b"" if is_missing(value) else encoded_in(value) for value in values]
        if None in found:
            row = found.index(None)
            raise ValueError(
                f"{where(row)}: field {name!r} holds {_describe(name, values[row])}, and"
                f" {type(self).__name__} needs the bytes of one encoded {self._noun}"
            )
        return found

    def _stream(self, context: Context) -> int:
        """What sets its random choices apart. Followers and other kinds of rule don't change it."""
        alike = [n for n, rule in context.rules.items() if rule._seed_word == self._seed_word]
        alike.sort(key=lambda name: context.rules[name]._follows is not None)
        return shuffle_key(self._seed_word, alike.index(context.name))


def _is_encoded(type_: FieldType) -> bool:
    is_flat_array = type_.kind == "array" and type_.rank == 1
    return type_.kind == "bytes" or (is_flat_array and type_.dtype == np.dtype(np.uint8))


def encoded_in(value: Any) -> bytes | None:
    """The bytes of a value that may be an encoded file, or None."""
    if isinstance(value, Mapping):  # Hugging Face's
        value = value.get("bytes")
    elif isinstance(value, list | tuple) and len(value) == 1:  # a TFRecord's
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        is_opaque = value.dtype.kind in "SV" and value.size == 1 and value.dtype.names is None
        is_flat = value.dtype == np.uint8 and value.ndim == 1
        return value.tobytes() if is_opaque or is_flat else None
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None


def is_missing(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value and value["bytes"] is None and not value.get("path")
    return value is None or (isinstance(value, list | tuple) and not value)


def _describe(name: Name, value: Any) -> str:
    if isinstance(value, str) or (isinstance(value, Mapping) and value.get("path")):
        field = name if isinstance(value, str) else f"{name}.path"
        return f"text or a path (ds.with_files reads the file that {field!r} names)"
    if isinstance(value, np.ndarray):
        return f"a {value.dtype} array of shape {value.shape}"
    is_list = isinstance(value, list | tuple)
    return f"a list of {len(value)}" if is_list else f"a {type(value).__name__}"
