"""What Hugging Face's datasets and pandas write into a schema's metadata."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.promotion import Path
from fastio.errors import CorruptDataError

_NOT_AS_EXPECTED = (ValueError, LookupError, TypeError, RecursionError)


def class_names(schema: Any) -> dict[Path, list[str]]:
    """The names of each ClassLabel, in the order of their numbers."""
    text = (schema.metadata or {}).get(b"huggingface", b"")
    return _class_names(text) if b"ClassLabel" in text else {}


@functools.lru_cache(maxsize=4)
def _class_names(text: bytes) -> dict[Path, list[str]]:
    with contextlib.suppress(*_NOT_AS_EXPECTED):
        return dict(_labels_in(json.loads(text)["info"]["features"], ()))
    return {}


def _labels_in(feature: Any, path: Path) -> Iterator[tuple[Path, list[str]]]:
    if isinstance(feature, list):
        for item in feature:
            yield from _labels_in(item, path)
    elif isinstance(feature, dict):
        kind = feature.get("_type")
        if kind == "ClassLabel":
            yield path, list(map(str, feature.get("names") or ()))
        elif isinstance(kind, str):
            yield from _labels_in(feature.get("feature"), path)
        else:
            for name, member in feature.items():
                yield from _labels_in(member, (*path, name))


def renumbered(numbers: Sequence[int], array: Any) -> Any:
    """Each label `k` becomes `numbers[k]`. A negative one, which stands for no class, stays."""
    labels = array.fill_null(-1).to_numpy()
    if labels.max(initial=-1) >= len(numbers):
        raise CorruptDataError(f"it has the label {labels.max()}, but {len(numbers)} class names")
    labels = np.where(labels < 0, labels, np.array([*numbers, -1])[np.maximum(labels, -1)])
    return pyarrow().array(labels, mask=array.is_null().to_numpy(zero_copy_only=False))


def is_pandas_index(schema: Any, name: str) -> bool:
    """pandas stores its index as a column only where it is no range."""
    with contextlib.suppress(*_NOT_AS_EXPECTED):
        if name in json.loads(schema.metadata[b"pandas"])["index_columns"]:
            return True
    return re.fullmatch(r"__index_level_\d+__", name) is not None
