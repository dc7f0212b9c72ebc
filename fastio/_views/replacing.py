"""What `with_files`, `stack` and `frames` share: fields of each record give way to new ones."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastio._base.field_paths import missing_field, top_field, top_fields
from fastio._base.layouts import Field, Layout, Name, Selection, layout_of
from fastio._core import Merging, Request, add_array
from fastio._views.merged import member_of
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, require_fields


class Replacing(Reader):
    """The fields `outputs` take the place of `inputs`. A subclass writes `_made` and `describe`."""

    def __init__(self, parent: Reader, inputs: Sequence[Name], outputs: Sequence[Name]) -> None:
        parent.check_fields(inputs)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.selection: Selection = ()
        if any("." in str(name) for name in inputs):  # A path becomes a field of its own.
            names = dict.fromkeys(parent.fields())
            if not names.keys() >= set(inputs):
                parent = parent.select(tuple({**names, **dict.fromkeys(inputs)}))
        super().__init__(parent.count, parent)
        self.parent, self.native = parent, parent.native
        if parent.native:
            replaced_names(dict.fromkeys(parent.fields(quickly=True)), self.inputs, self.outputs)

    def _made(self, records: Request, indices: Indices) -> list[Any]:
        """For each of `outputs`, rows of a single value. `records` has those of the parent."""
        raise NotImplementedError

    def passes(self, names: Collection[Name]) -> bool:
        """Whether these fields of its parent's are nothing to it."""
        return not self.selection and {*self.inputs, *self.outputs}.isdisjoint(names)

    def place_of(self, index: int) -> tuple[str | None, int]:
        """A record's file and its number there, for an error."""
        places = self.parent.locate(int(index))
        return places[0][:2] if places else (None, int(index))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_merging"}

    @functools.cached_property
    def _merging(self) -> Merging:
        return Merging(functools.partial(_layout_with, self.inputs, self.outputs), self.selection)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        if len(indices):
            records = member_of(request, self.parent, indices)
            self._merging.merge(request, [records, *self._made(records, indices)], None, rows)

    def read(self, indices: Indices) -> list[Any]:
        return self.filled(indices).records()

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        if self.parent.native or len(indices) == 1:
            return super().read_some(indices, nbytes)
        # The parent knows how many fit. A request for each would cost far more than its record.
        found = list(self.parent.read_some(indices, nbytes))
        records, request, indices = Request(len(found)), Request(len(found)), indices[: len(found)]
        records.put(found, None, None, indices, self.parent)
        self._merging.merge(request, [records, *self._made(records, indices)], None)
        return request.stream(nbytes)

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = copy.copy(self)
        selected.selection = (*self.selection, names)
        if self.selection or set(names) & set(self.inputs) - set(self.outputs):
            return selected
        kept = [name for name in names if top_field(name, self.outputs) not in self.outputs]
        if len(kept) == len(names):
            return self.parent.select(names)
        if all(isinstance(name, str) for name in names):  # Positions would be numbered anew.
            selected.parent = self.parent.select(tuple(dict.fromkeys([*kept, *self.inputs])))
            selected.parents = (selected.parent,)
        return selected

    def fields(self, quickly: bool = False) -> list[Name]:
        if self.selection:
            names = self.selection[-1]
            return [k if isinstance(name, int) else name for k, name in enumerate(names)]
        return replaced_names(dict.fromkeys(self.parent.fields(quickly)), self.inputs, self.outputs)

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.native or self.selection:
            require_fields(names, self.fields())

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        if self.selection or top_fields([name], self.outputs)[0] in self.outputs:
            return super().lengths(name)
        return self.parent.lengths(name)


def single_values(values: Any) -> Request:
    """Rows of one value each: those of an array, or the items of a list."""
    rows = Request(len(values))
    if isinstance(values, np.ndarray):
        add_array(rows, np.ascontiguousarray(values), np.arange(len(values)))
    else:
        rows.put([(value,) for value in values])
    return rows


def replaced_names(
    names: dict[Name, Any], inputs: Sequence[Name], outputs: Sequence[Name]
) -> list[Any]:
    """The outputs stand where the earliest of the inputs did."""
    gone = set(inputs)
    for name in outputs:
        if name in names and name not in gone:
            raise ValueError(f"the field {name!r} would come twice; ds.select can leave one out")
    kept = [name for name in names if name not in gone]
    at = next((k for k, name in enumerate(names) if name in gone), len(kept))
    return [*kept[:at], *outputs, *kept[at:]]


def _layout_with(
    inputs: Sequence[Name],
    outputs: Sequence[Name],
    layouts: list[Layout],
    numbers: list[dict[Name, int]],
) -> tuple[Layout, list[tuple[int, int]]]:
    form, own = layouts[0].form, numbers[0]
    for name in inputs:
        if name not in own:
            raise missing_field(name, own)
    if form != "dict" and inputs != outputs:
        raise ValueError(
            "it is no dict; fastio.merge({'name': ds}) gives a dataset's values a name"
        )
    origins = {name: (0, f) for name, f in own.items()}
    origins |= {name: (member, 0) for member, name in enumerate(outputs, 1)}
    places = {name: origins[name] for name in replaced_names(own, inputs, outputs)}
    fields: list[Field] = [layouts[m].fields[f]._replace(name=n) for n, (m, f) in places.items()]
    return layout_of(form, fields), list(places.values())
