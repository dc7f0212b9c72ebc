"""The ClassLabels of Hugging Face's datasets, whose names are in a schema's metadata."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from fastio._base.failures import some_of, unsupported
from fastio._formats.tables.promotion import Labels, Path
from fastio.errors import FormatError

ClassNames = dict[Path, list[str]]  # each ClassLabel's, in the order of their numbers


def class_names(schema: Any) -> ClassNames:
    return _class_names((schema.metadata or {}).get(b"huggingface", b""))


@functools.lru_cache(maxsize=4)
def _class_names(text: bytes) -> ClassNames:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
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


def new_labels(stored: ClassNames, classes: Any, count: int) -> tuple[ClassNames, Labels]:
    """Each ClassLabel whose names are all among `classes` takes their order."""
    if classes is None:
        return stored, {}
    if not isinstance(classes, list | tuple) or len(set(classes)) < len(classes):
        raise ValueError(f"classes must be a list of names, each once, not {classes!r:.80}")
    numbers = {name: number for number, name in enumerate(classes)}
    listed = {path: names for path, names in stored.items() if numbers.keys() >= set(names)}
    if count and not stored:
        cause = "classes= renumbers a ClassLabel of Hugging Face's datasets, but it has none"
        raise FormatError(cause)
    if count and not listed:
        lacking = ([repr(n) for n in names if n not in numbers] for names in stored.values())
        raise FormatError(f"classes= does not list {some_of(min(lacking, key=len))}")
    changed = {path: own for path, own in listed.items() if own != list(classes[: len(own)])}
    labels = {path: [numbers[name] for name in names] for path, names in changed.items()}
    return stored | {path: list(classes) for path in listed}, labels


def common_class_names(shards: Sequence[Any]) -> ClassNames:
    """Raises unless each label has one name in all shards. Some may lack the last classes."""
    longest: dict[Path, Any] = {}
    for shard in [shard for shard in shards if shard.count] or shards[:1]:
        for path, names in shard.class_names.items():
            first = longest.setdefault(path, shard)
            known = first.class_names[path]
            if names[: len(known)] != known[: len(names)]:
                k = next(k for k, name in enumerate(names) if name != known[k])
                every = {n: None for one in shards for n in one.class_names.get(path, ())}
                raise unsupported(
                    shard.path,
                    f"in its {'.'.join(path)!r}, the label {k} is {names[k]!r}, but in"
                    f" {first.path} it is {known[k]!r}; classes= takes all the names"
                    f" ({some_of(list(map(repr, every)), 10)}), and numbers them in that order",
                )
            if len(names) > len(known):
                longest[path] = shard
    return {path: shard.class_names[path] for path, shard in longest.items()}
