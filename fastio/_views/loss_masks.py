"""The stored fields that keep some tokens, such as a prompt's, out of labels and targets."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._batching.attention import LABELS, MASK
from fastio._batching.fills import IGNORED
from fastio._views.lengths import Lengths
from fastio._views.mapped import Mapped
from fastio._views.numbering import spread
from fastio._views.reader import Reader
from fastio._views.row_fields import LOSS_MASKS, PROBED_RECORDS, check_lengths
from fastio.errors import FastioError

_SEARCHED_RECORDS = 1024  # for their names, where no schema lists them


class LossMasks(NamedTuple):
    records: Reader  # all of which have the fields
    ignoring: dict[Name, int]  # by field: the value that keeps a token out


def find_loss_masks(
    parent: Reader, tokens: Name, lengths: Lengths, labels: str | None
) -> LossMasks:
    """`lengths` are those of `tokens`. `labels` is the name that the rows' labels will have."""
    present = set(parent.fields())
    if not parent.native and parent.field_types() is None:
        for record in parent.iterate(spread(parent.count, _SEARCHED_RECORDS)):
            present.update(split_record(record)[1])
    ignoring: dict[Name, int] = {
        name: 0 if name in (*LOSS_MASKS, MASK) else IGNORED
        for name in (*LOSS_MASKS, MASK, LABELS, labels)
        if name in present and name != tokens
    }
    records = parent
    for name, value in list(ignoring.items()):
        samples = _samples(parent, name)
        arrays = [array for array in samples if array.ndim and array.dtype.kind in "biuf"]
        is_used = any((array == value).any() for array in arrays)
        is_class = value == IGNORED and samples and not arrays
        # An attention mask is nearly always all ones, and then not worth reading.
        if is_class or (name == MASK and not is_used):
            del ignoring[name]
            continue
        try:
            own = parent.stretches(name)
        except FastioError:
            raise
        except ValueError:  # Some records lack it.
            records = Mapped(records, _Completing(name, tokens, value == IGNORED))
            own = records.stretches(name)
        is_as_long = own.first_difference(lengths) is None
        is_per_token = is_as_long and all(array.ndim == 1 for array in arrays)
        if name == LABELS and name != labels and not (is_per_token or is_used):
            del ignoring[name]  # such as a list of classes, or a translation
            continue
        advice = "; to make labels and targets without it, leave it out with ds.select"
        check_lengths(parent, name, own, tokens, lengths, advice)
    return LossMasks(records, ignoring)


def _samples(parent: Reader, name: Name) -> list[Any]:
    """The field as an array, in those of a few records from all over that have something in it."""
    selected, samples = parent.select((name,)), []
    for index in spread(parent.count, PROBED_RECORDS).reshape(-1, 1):
        with contextlib.suppress(ValueError):  # Damage is raised when its row is read.
            value = selected.read(index)[0][name]
            if value is not None and (array := np.asarray(value)).size:
                samples.append(array)
    return samples


class _Completing:
    """Gives a record that lacks the field one which keeps no token out."""

    def __init__(self, name: Name, tokens: Name, is_labels: bool) -> None:
        self._name, self._tokens, self._is_labels = name, tokens, is_labels

    def __call__(self, record: Any) -> Any:
        if record.get(self._name) is not None:
            return record
        tokens: Sequence[int] = record[self._tokens]
        made = np.asarray(tokens, np.int64) if self._is_labels else np.ones(len(tokens), bool)
        return {**record, self._name: made}
