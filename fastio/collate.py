"""The rules that say how a field becomes part of a batch."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from fastio._base.checks import whole
from fastio._base.dtypes import as_dtype
from fastio._base.limits import MAX_RANK
from fastio._batching.recipes import compile_recipe
from fastio._core import Projection, Recipe, Recipes, Request


def _settle(rule: Pad | Pack, extras: Iterable[str]) -> None:
    """Check the options that both rules have, and put them in one spelling."""
    if rule.max_length is not None:
        object.__setattr__(
            rule, "max_length", whole("max_length", rule.max_length, 0, of_rule=True)
        )
    object.__setattr__(rule, "axis", whole("axis", rule.axis, -MAX_RANK, of_rule=True))
    if rule.dtype is not None:
        object.__setattr__(rule, "dtype", as_dtype(rule.dtype))
    if not isinstance(rule.shift, numbers.Real) or not abs(rule.shift) < 2**64:
        raise ValueError(f"shift must be a real number below 2**64 in size, not {rule.shift!r}")
    for name in (*extras, "source"):
        if not isinstance(getattr(rule, name), str | int | None):
            raise ValueError(f"{name} must be a name, not {getattr(rule, name)!r}")
    # Recipes are cached by this key. It holds reprs, since 0 == -0.0 and NaN != NaN.
    key = [
        value if isinstance(value, np.dtype) else repr(value)
        for name, value in vars(rule).items()
        if name != "_key"
    ]
    object.__setattr__(rule, "_key", (type(rule).__name__, *key))


@dataclass(frozen=True)
class Pad:
    """Stack a field's arrays, padded with `value` to the largest on every axis.

    `side`, `max_length` (which keeps the start), then `length` or `multiple_of` act on `axis`.
    `length` is a fixed width, or a list of widths of which the smallest that fits is used.
    `dtype`, then `shift`, apply to the data and not to the padding. `lengths` and `mask` name extra
    outputs. `source` builds this output from another field.
    """

    value: Any = 0
    side: str = "right"
    _: KW_ONLY
    max_length: int | None = None
    length: int | Sequence[int] | None = None
    multiple_of: int = 1
    dtype: Any = None
    shift: float = 0
    lengths: str | int | None = None
    mask: str | int | None = None
    source: str | int | None = None
    axis: int = 0
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        object.__setattr__(
            self, "multiple_of", whole("multiple_of", self.multiple_of, 1, of_rule=True)
        )
        if isinstance(self.length, Iterable):
            widths = tuple(sorted(whole("length", width, 0, of_rule=True) for width in self.length))
            if not widths:
                raise ValueError("length must hold at least one width")
            object.__setattr__(self, "length", widths)
        elif self.length is not None:
            object.__setattr__(self, "length", whole("length", self.length, 0, of_rule=True))
        if self.length is not None and self.multiple_of != 1:
            raise ValueError("give length or multiple_of, not both")
        _settle(self, ("lengths", "mask"))


@dataclass(frozen=True)
class Pack:
    """Join a field's arrays along `axis`, with no padding.

    `max_length` keeps the start of each. `dtype`, then `shift`, apply to the data, and `first` then
    replaces each record's first element. `lengths`, `offsets` and `positions` name extra outputs.
    `source` builds this output from another field.
    """

    max_length: int | None = None
    dtype: Any = None
    _: KW_ONLY
    shift: float = 0
    first: Any = None
    lengths: str | int | None = None
    offsets: str | int | None = None
    positions: str | int | None = None
    source: str | int | None = None
    axis: int = 0
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _settle(self, ("lengths", "offsets", "positions"))


@dataclass(frozen=True)
class Offsets:
    """Where each run starts in the flattened batch, and then the total, as int32: `cu_seqlens`.

    `source` is a field of positions, and stays in the batch. A run starts at each 0 in it, and at
    each row's start. `longest` names a Python int: the length of the longest run.
    """

    source: str | int
    longest: str | int | None = None
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | int) or not isinstance(self.longest, str | int | None):
            raise ValueError(
                f"source and longest must be names, not {self.source!r} and {self.longest!r}"
            )
        object.__setattr__(self, "_key", ("Offsets", self.source, self.longest))


Rule = Pad | Pack | Offsets
Rules = Rule | Mapping[Any, Rule] | None


class Collation(Recipes):
    """A `collate=` value, with the recipes that it has needed so far."""

    def __init__(self, rules: Rule | dict[Any, Rule] | None) -> None:
        self.rules = rules

    def __reduce__(self) -> tuple[Any, ...]:
        return collation, (self.rules,)

    def compile(self, variants: Sequence[Projection], where: Callable[[int], str]) -> Recipe:
        return compile_recipe(self.rules, variants, where)


_DEFAULT = Collation(None)
_collations: dict[Any, Collation] = {}


def collation(rules: Rules | Collation) -> Collation:
    """The same object for the same rules, so that they are resolved once and not per batch."""
    if rules is None:
        return _DEFAULT
    if isinstance(rules, Collation):
        return rules
    try:
        if isinstance(rules, Rule):
            key: Any = rules._key
        else:
            key = tuple([(name, rule._key) for name, rule in rules.items()])
    except AttributeError:
        advice = ""
        if isinstance(rules, list):  # DataLoader has called the class with a batch.
            advice = "; DataLoader takes Collate(), not Collate"
        elif callable(rules) and not isinstance(rules, type):
            advice = "; a function of a batch goes in a Loader's transform="
        raise ValueError(
            f"collate must be a Pad, a Pack or a dict of them by field, not {rules!r:.100}{advice}"
        ) from None
    found = _collations.get(key)
    if found is None:
        if isinstance(rules, Rule) and rules.source is not None:
            raise ValueError("a rule with source= needs a name: give it in a dict of rules")
        if len(_collations) >= 256:
            _collations.clear()
        found = Collation(rules if isinstance(rules, Rule) else dict(rules))
        _collations[key] = found
    return found


def from_records(records: Sequence[Any], rules: Collation) -> Request:
    """The request that batches records which are already in memory."""
    request = Request(len(records), rules)
    request.put(records)
    return request


def pad(arrays: Iterable[Any], rule: Rule | None = None) -> Any:
    """One array made of `arrays` by `rule`; a tuple if the rule names extra outputs."""
    rules = collation({0: Pad() if rule is None else rule})
    batch = from_records([(array,) for array in arrays], rules).batch()
    return batch[0] if len(batch) == 1 else batch
