"""Which fields the rows of `windows` and `packed` have, and what those must agree on."""

from __future__ import annotations

from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import field_names
from fastio._base.failures import place, some_of
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._base.traits import type_of
from fastio._batching.attention import LABELS, MASK, MASK_JOINS, POSITIONS
from fastio._batching.fields import is_listed
from fastio._batching.fills import meaning_of
from fastio._views.field_types import is_array
from fastio._views.lengths import Lengths
from fastio._views.numbering import spread
from fastio._views.reader import Reader

PROBED_RECORDS = 32
LOSS_MASKS = ("completion_mask", "assistant_masks")  # as TRL and chat templates name them


class Extras(NamedTuple):
    """The names of the fields that are made, or None for one that is not wanted."""

    positions: str | None
    labels: str | None
    targets: str | None

    @property
    def are_for_transformers(self) -> bool:
        return self.labels is not None and self.positions == POSITIONS


def check_options(extras: Extras) -> None:
    for option, name in extras._asdict().items():
        if not isinstance(name, str | None):
            raise ValueError(
                f"{option} must be a name for the field, such as {option!r}, not {name!r}"
            )
    if extras.targets == LABELS:
        raise ValueError(
            "targets='labels' would be shifted here, and again by a model of transformers; give"
            " labels='labels' for such a model, or else give the targets another name"
        )


def check_names(names: tuple[Name, ...], extras: Extras) -> None:
    made = [name for name in extras if name is not None]
    for name in made:
        if made.count(name) > 1 or (name in names and name != extras.labels):
            raise ValueError(f"the name {name!r} comes twice among a row's fields")
    if MASK in names and extras.are_for_transformers:
        raise ValueError(f"{MASK_JOINS}, and these rows need none; leave it out of field=")


def stored_names(parent: Reader, field: Any, extras: Extras) -> tuple[Name, ...]:
    """The stored fields that a row has."""
    if field is not None:
        return field_names(field)
    if not parent.count:
        return tuple(parent.fields()[:1]) or ("tokens",)
    fields = parent.field_types()
    if fields is None or not any(map(is_array, fields.values())):  # Decoding may give one.
        (first,) = parent.shapes(np.zeros(1, np.int64))
        fields = {name: field for name, (field, _) in first.items()}
    arrays = [name for name, field in fields.items() if is_array(field)]
    if extras.labels or extras.targets:
        honoured = (*LOSS_MASKS, MASK, LABELS, extras.labels)
        arrays = [name for name in arrays if name not in honoured] or arrays
    if len(arrays) == 1:
        return (arrays[0],)
    if len(fields) == 1 and not any(f.rank or is_listed(type_of(f)) for f in fields.values()):
        raise _single_numbers(parent, *fields)
    found = f"{some_of(list(map(repr, arrays)), 8)} all hold" if arrays else "no field holds"
    raise ValueError(f"say which field to cut with field=, since {found} arrays or flat lists")


def tokens_among(names: tuple[Name, ...]) -> Name:
    return next((name for name in names if meaning_of(name) is None), names[0])


def lengths_of(parent: Reader, name: Name) -> Lengths:
    try:
        return parent.stretches(name)
    except ValueError:
        for record in parent.select((name,)).read(spread(parent.count, 1)):
            if any(isinstance(value, Number) for value in split_record(record)[1].values()):
                raise _single_numbers(parent, name) from None
        raise


def _single_numbers(parent: Reader, name: Name) -> ValueError:
    formats = {files.format for files, _ in parent.shard_sets()}
    advice = (
        "open the data with record='file', so that each whole array is one record"
        if formats and formats <= {"npy", "npz", "hdf5"}
        else f"fastio.concat([[ds.column({name!r})]]) makes one record of them all"
    )
    return ValueError(
        f"{where_in(parent, 0)}: field {name!r} is a single number, and rows are cut from arrays;"
        f" {advice}, and {frames_advice(name, 16)}"
    )


def frames_advice(name: Name, length: int) -> str:
    return f"ds.frames({{{name!r}: range({length})}}) stacks neighbouring records"


def check_lengths(
    parent: Reader, name: Name, own: Lengths, first: Name, lengths: Lengths, advice: str = ""
) -> None:
    """Raises unless field `name`, of lengths `own`, is as long as field `first` in every record."""
    if (k := own.first_difference(lengths)) is not None:
        here, there = (int(one.at(np.array([k]))[0]) for one in (own, lengths))
        raise ValueError(
            f"{where_in(parent, k)}: field {name!r} has length {here:,}, but {first!r} has"
            f" {there:,}{advice}"
        )


def where_in(reader: Reader, index: int) -> str:
    return next(
        (place(path, record) for path, record, _, _ in reader.locate(index)), place(None, index)
    )
