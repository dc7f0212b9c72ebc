"""Telling data from the notes that are kept beside it, where both are JSON.

A note has a name such as stats.json, or is one value that has little in common with the records.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Set
from typing import Literal, NamedTuple

from fastio._base.names import template
from fastio._formats.base import HEAD_BYTES, Probe
from fastio._formats.text import head_of, starts_array_of_objects

_NOTE_WORDS = re.compile(
    "(?i)args|checksums?|classes|config(uration)?|features|h?params|index|infos?|labels|log|manifest"
    "|map|meta(data)?|provenance|schema|settings|splits|state|stat(istic)?s|summary|tokenizer|version"
    "|vocab"
)
_MOST_NBYTES = 2**20


class Text(NamedTuple):
    """What a file of JSON holds, going by its start."""

    shape: Literal["lines", "array", "value", "unknown"]  # An "array" is one of objects.
    keys: frozenset[str] = frozenset()  # of the first record, if that is an object

    @property
    def has_objects(self) -> bool:
        return self.shape == "array" or (self.shape == "lines" and bool(self.keys))

    def resembles(self, keys: Set[str]) -> bool:
        return 2 * len(self.keys & keys) > len(self.keys)


def has_note_name(path: str) -> bool:
    stem = os.path.basename(path).partition(".")[0]
    return any(map(_NOTE_WORDS.fullmatch, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", stem)))


def text_of(probe: Probe) -> Text:
    for nbytes in (HEAD_BYTES, 16 * HEAD_BYTES, _MOST_NBYTES):
        head, whole = head_of(probe, nbytes)
        text = head.decode(errors="replace").lstrip()
        is_array = starts_array_of_objects(head) is not None
        with contextlib.suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, text.index("{") if is_array else 0)
            keys = frozenset(value if isinstance(value, dict) else ())
            if is_array or text[end:].strip():
                return Text("array" if is_array else "lines", keys)
            if whole:
                return Text("value", keys)
        if whole or not text.startswith(("{", "[", '"')):
            return Text("unknown")
    return Text("array" if is_array else "value")


def data_among(texts: Mapping[str, Text], has_other_files: bool) -> list[str]:
    """The data, in a folder where nothing else is known. `has_other_files` that may be the data."""
    plain = {path: text for path, text in texts.items() if not has_note_name(path)}
    firm = [path for path, text in plain.items() if text.has_objects]
    # A manifest of JSON lines is the dataset itself.
    firm = firm or [
        path for path, text in texts.items() if text.has_objects and text.shape == "lines"
    ]
    if not firm:  # a value to a file, or lines of plain values
        known = {path: text for path, text in plain.items() if text.shape != "unknown"}
        commonest = Counter(text.keys for text in known.values()).most_common(1)
        if not commonest or commonest[0][1] < 2:
            return [] if has_other_files else list(known)
        firm = [path for path, text in known.items() if text.keys == commonest[0][0]]
    keys = {key for path in firm for key in texts[path].keys}
    templates, chosen = {template(path) for path in firm}, set(firm)
    suffixes = {os.path.splitext(path)[1].lower() for path in firm}

    def is_data(path: str, text: Text) -> bool:
        if path in chosen or template(path) in templates:
            return True
        if text.shape == "unknown":  # Opening it says what is wrong.
            return path in plain and os.path.splitext(path)[1].lower() in suffixes
        return (path in plain or text.shape == "lines") and text.resembles(keys)

    return [path for path, text in texts.items() if is_data(path, text)]
