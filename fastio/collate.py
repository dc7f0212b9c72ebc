"""The rules that say how a field becomes part of a batch."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.dtypes import as_dtype
from fastio._base.limits import MAX_RANK
from fastio._batching.images.libjpeg import jpeg_decoder
from fastio._batching.images.options import check_levels, checked_options
from fastio._batching.recipes import compile_recipe
from fastio._core import Projection, Recipe, Recipes, Request


def _settle(rule: Pad | Pack, extras: Iterable[str]) -> None:
    """Check the options that both rules have, and put them in one spelling."""
    if rule.max_length is not None:
        object.__setattr__(
            rule, "max_length", checked_int("max_length", rule.max_length, 0, of_rule=True)
        )
    if rule.axis is not None or isinstance(rule, Pack):
        object.__setattr__(rule, "axis", checked_int("axis", rule.axis, -MAX_RANK, of_rule=True))
    if rule.dtype is not None:
        object.__setattr__(rule, "dtype", as_dtype(rule.dtype))
    if not isinstance(rule.shift, numbers.Real) or not abs(rule.shift) < 2**64:
        raise ValueError(f"shift must be a real number below 2**64 in size, not {rule.shift!r}")
    _set_key(rule, extras)


def _set_key(rule: Pad | Pack | DecodeImage, extras: Iterable[str]) -> None:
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
    """Stack a field's arrays, padded to the largest on every axis.

    value: what pads. By default 0, but -100 for integers with "label", "labels" or "tags" as a
        word of their name, unless "mask" is one too. A rule that is given alone, for all fields,
        leaves masks their 0, and labels their -100 unless its value is negative.
    side: "right" or "left": where on `axis` the padding goes.
    max_length: keeps only so many, from the start of `axis`.
    length: a fixed width, or a list of widths of which the smallest that fits is used.
    multiple_of: rounds the width up.
    dtype: converts the data. To an integer, that must be exact.
    shift: is added to the data, after `dtype`, and not to the padding.
    lengths: names an int64 output of each record's length on `axis`.
    mask: names a bool output that is false for the padding on `axis`.
    source: the field to build this output from, if it has another name.
    axis: the one that the options above act on; by default the first. `lengths` and `mask` need
        it where records differ only on another.
    """

    value: Any = None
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
    axis: int | None = None
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        object.__setattr__(
            self, "multiple_of", checked_int("multiple_of", self.multiple_of, 1, of_rule=True)
        )
        if isinstance(self.length, Iterable):
            widths = tuple(
                sorted(checked_int("length", width, 0, of_rule=True) for width in self.length)
            )
            if not widths:
                raise ValueError("length must hold at least one width")
            object.__setattr__(self, "length", widths)
        elif self.length is not None:
            object.__setattr__(self, "length", checked_int("length", self.length, 0, of_rule=True))
        if self.length is not None and self.multiple_of != 1:
            raise ValueError("give length or multiple_of, not both")
        _settle(self, ("lengths", "mask"))


@dataclass(frozen=True)
class Pack:
    """Join a field's arrays along one axis, with no padding.

    max_length: keeps only so many of each, from the start of `axis`.
    dtype: converts the data. To an integer, that must be exact.
    shift: is added to the data, after `dtype`.
    first: replaces each record's first element: -100, for labels.
    lengths: names an int64 output of each record's length.
    offsets: names an int32 output of where each record starts, and then the total.
    positions: names an int64 output that counts from 0 in each record.
    source: the field to build this output from, if it has another name.
    axis: the one to join along. The others must agree.
    shift_by: for graphs, a field whose lengths in the records before are added to the data.
    segments: names an int64 output of each element's record in the batch.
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
    shift_by: str | int | None = None
    segments: str | int | None = None
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.shift_by is not None and self.first is not None:
            raise ValueError("give first or shift_by, not both")
        _settle(self, ("lengths", "offsets", "positions", "shift_by", "segments"))


@dataclass(frozen=True)
class Offsets:
    """Where each run starts in the flattened batch, and then the total, as int32: `cu_seqlens`.

    source: a field of positions, which stays in the batch. A run starts at each 0 in it, and at
        each row's start.
    longest: names a Python int: the length of the longest run.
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


@dataclass(frozen=True)
class DecodeImage:
    """Decode a field's images to RGB, crop them, resize them to `size`, and stack them.

    16 bits are scaled to 8, and what is transparent lies on white. An image of floats raises.

    size: a side, or (height, width).
    crop: "center" for the largest central box of that shape, "random", or None to stretch it all.
    crop_fraction: the share of each side of the central box that is kept.
    scale: the least and the most of the area that a random box has.
    ratio: the least and the most of a random box's width over its height.
    flip: mirrors half of the images.
    exif: turns each image upright as its EXIF orientation says, before it is cropped and flipped.
    layout: "CHW" or "HWC".
    dtype: uint8, or a float that holds `(value / 255 - mean) / std`.
    mean: a number, or one for each of R, G and B.
    std: likewise.
    boxes: names an int32 output of left, top, right, bottom and flipped, in the upright image.
    decoded: names a bool output. A bad image then gives zeros and false, instead of an error.
    source: the field, if the output has another name.
    """

    size: int | Sequence[int]
    crop: str | None = "center"
    _: KW_ONLY
    crop_fraction: float = 1.0
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    flip: bool = False
    exif: bool = True
    layout: str = "CHW"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    boxes: str | int | None = None
    decoded: str | int | None = None
    source: str | int | None = None
    _key: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name, value in checked_options(self).items():
            object.__setattr__(self, name, value)
        check_levels(self)
        _set_key(self, ("boxes", "decoded"))


Rule = Pad | Pack | Offsets | DecodeImage
Rules = Rule | Mapping[Any, Rule] | None


class Collation(Recipes):
    """A `collate=` value, with the recipes that it has needed so far."""

    def __init__(self, rules: Rule | dict[Any, Rule] | None) -> None:
        self.rules = rules
        named = rules if isinstance(rules, dict) else {}
        images = [rule for rule in (rules, *named.values()) if isinstance(rule, DecodeImage)]
        self.decodes = bool(images)
        self.is_random = any(rule.flip or rule.crop == "random" for rule in images)
        if images:
            jpeg_decoder()  # Now, so that no loader thread is the first to import Pillow.
        for rule in named.values():
            counted = named.get(getattr(rule, "shift_by", None))
            if isinstance(counted, Pad | Pack) and counted.max_length is not None:
                raise ValueError("shift_by= counts whole records, so their rule can't cut them")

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
        if isinstance(rules, Pack) and rules.shift_by is not None:
            raise ValueError("a rule with shift_by= needs a name: give it in a dict of rules")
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
    """One array made of several; a tuple if the rule names extra outputs.

    arrays: arrays, tensors or lists of numbers, or encoded images for `DecodeImage`.
    rule: how to join them. By default they are padded with zeros.
    """
    rules = collation({0: Pad() if rule is None else rule})
    batch = from_records([(array,) for array in arrays], rules).batch()
    return batch[0] if len(batch) == 1 else batch
