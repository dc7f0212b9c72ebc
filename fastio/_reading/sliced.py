"""What windows and packed rows share: rows of one length that are made of slices of records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import field_names, whole
from fastio._base.failures import place, some_of, warn
from fastio._base.layouts import Name, Selection, layout_of, missing_field
from fastio._base.locks import ProcessLock
from fastio._base.records import join_record, split_record
from fastio._base.traits import type_of
from fastio._batching.conversions import conversion, item
from fastio._batching.fields import batched_dtype, is_listed
from fastio._batching.nested import as_arrays
from fastio._core import Joining, Projection, Recipe, Request, Runs
from fastio._reading.mapped import Mapped
from fastio._reading.numbering import Indices
from fastio._reading.reader import Marks, Place, Reader, digest
from fastio._reading.shard_set import ShardSet
from fastio.collate import Collation, Pack

_Type = tuple[np.dtype[Any], int]  # and rank

_PROBED_RECORDS = 32


class Extras(NamedTuple):
    """The names of the fields that are made, or None for one that is not wanted."""

    positions: str | None
    labels: str | None
    targets: str | None


class _Runs(Collation):
    """Packs each field in the row's dtype, once it is seen to lose nothing by that."""

    def __init__(self, rules: dict[Any, Pack], types: Mapping[Name, _Type]) -> None:
        super().__init__(dict(rules))
        self._types = types

    def compile(self, variants: Sequence[Projection], where: Callable[[int], str]) -> Recipe:
        for k, variant in enumerate(variants):
            outline, *types = variant.traits
            for name, type_ in zip(outline.sorted_names if types else (), types, strict=True):
                dtype, rank = self._types[name]
                is_alike = type_.kind not in ("object", "str") and type_.rank == rank
                if not is_alike or not _fits(batched_dtype(type_), dtype):
                    raise ValueError(
                        f"{where(k)}: field {name!r} does not fit the {dtype} in {rank} dimensions"
                        " that other records have; ds.map can give them all one dtype"
                    )
        return super().compile(variants, where)


def _fits(dtype: np.dtype[Any], row_dtype: np.dtype[Any]) -> bool:
    """Integers are checked value by value, as they are copied."""
    return np.can_cast(dtype, row_dtype) or (dtype.kind in "iu" and row_dtype.kind in "iu")


class Sliced(Reader):
    """A subclass lays the rows out from the records' lengths. Pickled, that is done again."""

    _next_role: str  # what `targets` hold

    def __init__(self, parent: Reader, length: int, field: Any, value: Any, extras: Extras) -> None:
        self.parent = parent
        self.length = whole("length", length, 1)
        self.selection: Selection = ()
        self.names, self.extras, self.source = _names(parent, field, extras)
        self._read_names = tuple(
            dict.fromkeys([*self.names, *([] if self.source is None else [self.source])])
        )
        parent.check_fields(self._read_names)
        self.records = parent.select(self._read_names)
        self._forget()
        lengths = self._lengths()
        self.types = self._probe(lengths)
        self.native = self.records.native
        self.fills = {}
        for name in self.names:
            try:
                fill = value.get(name, 0) if isinstance(value, Mapping) else value
                self.fills[name] = (
                    item(fill, self.types[name][0]) if name != self.extras.labels else b""
                )
            except ValueError as error:
                raise ValueError(f"value= does not fit field {name!r}: {error}") from None
        self._laid_out = self._lay_out(lengths)
        self.count = self._laid_out.count

    def _lay_out(self, lengths: Indices) -> Any:
        """Something with a `count` of rows. `lengths` are the caller's no longer."""
        raise NotImplementedError

    def _runs(self, laid_out: Any, indices: Indices) -> Runs:
        raise NotImplementedError

    def _options(self) -> tuple[Any, ...]:
        """Those that decide which elements are in which row."""
        raise NotImplementedError

    def _forget(self) -> None:
        self._laid_out = None
        self._laying_out = ProcessLock()
        self._joining: tuple[Joining, Collation] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_laid_out": None, "_joining": None}

    def _own_name(self, name: Name) -> Name:
        """Selecting positions renumbers them."""
        return self._read_names.index(name) if isinstance(name, int) else name

    def _lengths(self) -> Indices:
        first, *others = self._read_names
        lengths = self.parent.lengths(first)
        for name in others:
            other = self.parent.lengths(name)
            for k in np.flatnonzero(other != lengths)[:1].tolist():
                raise ValueError(
                    f"{where_in(self.parent, k)}: field {name!r} has length {other[k]:,}, but"
                    f" {first!r} has {lengths[k]:,}"
                )
        return lengths

    def _probe(self, lengths: Indices) -> dict[Name, _Type]:
        """Each field's dtype and rank, going by a few records from all over."""
        count = len(lengths)
        spread = np.linspace(0, count - 1, min(count, _PROBED_RECORDS), dtype=np.int64)
        filled = np.union1d(spread[lengths[spread] > 0], [lengths.argmax()]) if count else spread
        described = self.records.shapes(filled)
        if any(field.kind == "object" for fields in described for field, _ in fields.values()):
            self.records = Mapped(self.records, _with_arrays)
            described = self.records.shapes(filled)
        types = {}
        for name in self._read_names:
            fields = [record[self._own_name(name)][0] for record in described]
            for field, k in zip(fields, filled.tolist(), strict=True):
                if field.kind in ("object", "str"):
                    what = (
                        "text; tokenise it first"
                        if field.kind == "str"
                        else "no array or list of numbers"
                    )
                    raise ValueError(f"{where_in(self.parent, k)}: field {name!r} holds {what}")
            dtypes = {batched_dtype(type_of(field)) for field in fields} or {np.dtype(np.int64)}
            if len(dtypes) > 1 and any(dtype.kind not in "biufc" for dtype in dtypes):
                raise ValueError(f"field {name!r} has the dtypes {sorted(map(str, dtypes))}")
            types[name] = np.result_type(*dtypes), fields[0].rank if fields else 1
        if self.source is not None:
            dtype, rank = types[self.source]
            if dtype.kind not in "biu" or rank != 1:
                raise ValueError(
                    "labels and targets are made from one integer for each element, but field"
                    f" {self.source!r} has {dtype} in {rank} dimensions"
                )
        return types

    def _rows(self) -> Any:
        if self._laid_out is None:
            with self._laying_out.get():
                laid_out = self._laid_out or self._lay_out(self._lengths())
                if laid_out.count != self.count:
                    raise ValueError(
                        "the records' lengths have changed since these rows were laid out"
                    )
                self._laid_out = laid_out
        return self._laid_out

    def _row_fields(self) -> dict[Name, tuple[str, np.dtype[Any], int]]:
        """Each one's role, dtype and rank."""
        fields = {name: ("values", *self.types[name]) for name in self.names}
        for role, name in zip(("positions", "labels", self._next_role), self.extras, strict=True):
            if name is not None:
                fields[name] = role, np.dtype(np.int64), 1
        return fields

    def _make_joining(self) -> tuple[Joining, Collation]:
        fields = self._row_fields()
        dtypes = {name: dtype for name, (dtype, _) in self.types.items()}
        int64, source = np.dtype(np.int64), self.source
        if source is not None and not np.can_cast(dtypes[source], int64):
            dtypes[source] = int64  # Its values are checked then, and have the same bits.
        outputs = {name: at for at, name in enumerate(self._read_names)}
        layout = layout_of(
            "dict", [(name, "array", dtype, rank) for name, (_, dtype, rank) in fields.items()]
        )
        made_from = 0 if source is None else outputs[source]
        roles = [
            (role, outputs[name], self.fills[name]) if role == "values" else (role, made_from, b"")
            for name, (role, _, _) in fields.items()
        ]
        widening = conversion(int64 if source is None else dtypes[source], int64, 0)
        rules = {self._own_name(name): Pack(dtype=dtype) for name, dtype in dtypes.items()}
        types = {self._own_name(name): type_ for name, type_ in self.types.items()}
        return Joining(layout, self.selection, self.length, roles, widening), _Runs(rules, types)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        if not len(indices):
            return
        joining, collation = self._joining = self._joining or self._make_joining()
        runs = self._runs(self._rows(), indices)
        numbers = runs.records
        records = Request(len(numbers), collation)
        self.records.fill(records, numbers, None)
        joining.join(request, runs, records, indices, rows)

    def fetch_ahead(self, indices: Indices) -> None:
        if self.native:  # Only the slices, since one record may be all of a file.
            request = Request(len(indices))
            self.fill(request, indices, None)
            request.fetch_ahead()
        else:
            self.records.fetch_ahead(np.unique(self._runs(self._rows(), indices).records))

    def read(self, indices: Indices) -> list[Any]:
        request = Request(len(indices))
        self.fill(request, indices, None)
        return request.records()

    def read_some(self, indices: Indices, nbytes: int) -> list[Any]:
        return self.read(indices[: max(nbytes // (64 * self.length), 1)])

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = object.__new__(type(self))
        vars(selected).update(vars(self), selection=(*self.selection, names), _joining=None)
        return selected

    def fields(self, quickly: bool = False) -> list[Name]:
        return list(self.selection[-1] if self.selection else self._row_fields())

    def check_fields(self, names: Sequence[Name]) -> None:
        for name in set(names).difference(self.fields()):
            raise missing_field(name, self.fields())

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        return np.full(self.count, self.length, np.int64)

    def locate(self, index: int) -> list[Place]:
        places: list[Place] = []
        room = self.length
        for record, start, stop in self._runs(self._rows(), np.array([index], np.int64)).listed():
            stop = min(stop, start + room)  # The element that is only a target is in no run.
            room -= stop - start
            places += _sliced(self.parent.locate(record), start, stop)
        return places

    def metadata(self) -> dict[str, Any]:
        return self.parent.metadata()

    def fingerprint(self) -> str:
        return digest(
            self.parent.fingerprint(), self.count, self.length, self.names, *self._options()
        )

    def marks(self) -> Marks:
        return self.parent.marks()

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return self.records.shard_sets()


def _names(
    parent: Reader, field: Any, extras: Extras
) -> tuple[tuple[Name, ...], Extras, Name | None]:
    """The fields of a row, its extras, and the field that labels and targets are made from."""
    for option, name in extras._asdict().items():
        if not isinstance(name, str | None):
            raise ValueError(
                f"{option} must be a name for the field, such as {option!r}, not {name!r}"
            )
    names = _only_array(parent) if field is None else field_names(field)
    if "labels" in names:
        if extras.labels not in (None, "labels"):
            raise ValueError(
                f"field= lists 'labels', so labels= can't name {extras.labels!r} as well"
            )
        extras = extras._replace(labels="labels")
    made = [name for name in extras if name is not None]
    for name in made:
        if made.count(name) > 1 or (name in names and name != extras.labels):
            raise ValueError(f"the name {name!r} comes twice among a row's fields")
    if extras.targets == "labels":
        warn(
            "targets='labels' are shifted already, and transformers would shift them again;"
            " use labels='labels'"
        )
    if extras.labels is not None and (extras.labels in names or extras.labels in parent.fields()):
        return names, extras, extras.labels
    return names, extras, names[0] if extras.labels or extras.targets else None


def _only_array(parent: Reader) -> tuple[Name, ...]:
    described = parent.shapes(np.arange(min(parent.count, 1)))
    fields = {name: field for record in described for name, (field, _) in record.items()}
    arrays = [
        name for name, field in fields.items() if field.rank and not is_listed(type_of(field))
    ]
    if not parent.count:
        return tuple(parent.fields()[:1]) or ("tokens",)
    if len(arrays) != 1:
        found = f"{some_of(list(map(repr, arrays)), 8)} all hold" if arrays else "no field holds"
        raise ValueError(f"say which field to cut with field=, since {found} arrays or flat lists")
    return (arrays[0],)


def _with_arrays(record: Any) -> Any:
    form, fields = split_record(record)
    return join_record(
        form,
        {
            name: as_arrays(name, [value], lambda _: "a record")[0]
            if isinstance(value, list)
            else value
            for name, value in fields.items()
        },
    )


def _sliced(places: list[Place], start: int, stop: int) -> Iterator[Place]:
    """Elements `start` to `stop` of a record that lies at these places, and may be a row itself."""
    at = 0
    for path, record, first, last in places:
        if first is None or last is None:
            low, high = start, stop
        else:
            low, high = first + max(start - at, 0), min(last, first + stop - at)
            at += last - first
        if low < high:
            yield path, record, low, high


def where_in(reader: Reader, index: int) -> str:
    return next(
        (place(path, record) for path, record, _, _ in reader.locate(index)), place(None, index)
    )
