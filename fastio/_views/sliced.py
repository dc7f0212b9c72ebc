"""What windows and packed rows share: rows of one length that are made of slices of records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.checks import checked_int
from fastio._base.layouts import Field, Name, Selection, layout_of
from fastio._base.locks import ProcessLock
from fastio._base.records import join_record, split_record
from fastio._base.shards import Shards
from fastio._base.traits import type_of
from fastio._batching.attention import LABELS, POSITIONS, TOKENS
from fastio._batching.conversions import Conversion, conversion, item
from fastio._batching.fields import batched_dtype
from fastio._batching.fills import default_fill, meaning_of
from fastio._batching.nested import as_arrays
from fastio._core import Joining, Projection, Recipe, Request, Runs
from fastio._storage.cache import arrays
from fastio._views.collators import check_collator, flash_is_loaded
from fastio._views.lengths import Lengths
from fastio._views.loss_masks import find_loss_masks
from fastio._views.mapped import Mapped
from fastio._views.numbering import Indices, spread
from fastio._views.reader import Place, Reader, digest, require_fields
from fastio._views.row_fields import (
    PROBED_RECORDS,
    Extras,
    check_lengths,
    check_names,
    check_options,
    lengths_of,
    stored_names,
    tokens_among,
    where_in,
)
from fastio._views.shard_set import ShardSet
from fastio.collate import Collation, Pack

_Type = tuple[np.dtype[Any], int]  # and rank

_INT64 = np.dtype(np.int64)
_LEAST_SHARED_NUMBERS = 2**20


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


def _is_flat(type_: _Type, kinds: str = "biu") -> bool:
    dtype, rank = type_
    return dtype.kind in kinds and dtype.itemsize <= 8 and rank == 1


class Sliced(Reader):
    """A subclass lays the rows out from the records' lengths. Pickled, that is done again."""

    _next_role: str  # what `targets` hold
    _labels_bring_positions = False
    keeps_keys = False

    records: Reader  # the parent's fields that are read
    source: Name | None = None  # the field that labels are made from
    _targets_source: Name | None = None
    _ignoring: Mapping[Name, int] = {}  # by field: the value that keeps a token out of both
    _under_flash = False

    across = True  # whether a row may reach into other records than its first

    def __init__(self, parent: Reader, length: int, field: Any, value: Any, extras: Extras) -> None:
        check_options(extras)
        super().__init__(0, parent)
        self.parent = parent
        self.length = checked_int("length", length, 1)
        self.selection: Selection = ()
        self.names = stored_names(parent, field, extras)
        parent.check_fields(self.names)
        self._forget()
        first, *others = self.names
        lengths = lengths_of(parent, first)
        for name in others:
            check_lengths(parent, name, parent.stretches(name), first, lengths)
        self._choose_fields(parent, self.names, lengths)
        self.extras = self._completed(extras)
        check_names(self.names, self.extras)
        if self.extras.labels or self.extras.targets:
            self._choose_sources(lengths)
        self.native = self.records.native
        self._laid_out = self._lay_out(lengths)
        self.count = self._laid_out.count
        self.fills = {name: self._fill_of(name, value) for name in self.names}

    def _completed(self, extras: Extras) -> Extras:
        """With those that the others imply."""
        tokens = tokens_among(self.names)
        # Beside tokens, that is. The labels of a series of measurements are a field like any other.
        if LABELS in self.names and all(_is_flat(self.types[n]) for n in (tokens, LABELS)):
            if extras.labels not in (None, LABELS):
                raise ValueError(
                    f"field= lists 'labels', so labels= can't name {extras.labels!r} as well"
                )
            extras = extras._replace(labels=LABELS)
        is_taken = POSITIONS in (*self.names, *extras)
        if self._labels_bring_positions and extras.labels and not (extras.positions or is_taken):
            extras = extras._replace(positions=POSITIONS)
        return extras

    def _choose_sources(self, lengths: Lengths) -> None:
        tokens, (_, labels, targets) = tokens_among(self.names), self.extras
        records, ignoring = find_loss_masks(self.parent, tokens, lengths, labels)
        if ignoring:
            self._choose_fields(records, tuple(dict.fromkeys([*self.names, *ignoring])), lengths)
        self.source = labels if labels in ignoring else tokens
        self._targets_source = tokens if targets else None
        for name in (self.source, self._targets_source, *ignoring):
            kinds = "biu" if name in (self.source, self._targets_source) else "biuf"
            if name is not None and not _is_flat(self.types[name], kinds):
                dtype, rank = self.types[name]
                raise ValueError(
                    "labels and targets are made from one integer for each element, but field"
                    f" {name!r} has {dtype} in {rank} dimensions"
                )
        if not targets:
            ignoring.pop(self.source, None)  # Labels that are copied keep their own -100.
        for name, value in ignoring.items():
            if name not in self.names and name != self.source and _is_flat(self.types[name]):
                self.types[name] = np.dtype(np.int64 if value else np.uint8), 1
        self._ignoring = {
            name: value
            for name, value in ignoring.items()
            if not value or self.types[name][0].kind in "if"
        }

    def _fill_of(self, name: Name, value: Any) -> bytes:
        dtype = self.types[name][0]
        if name == self.extras.labels:
            return b""
        if isinstance(value, Mapping) and name in value:
            fill = given = value[name]
        else:
            given = None if isinstance(value, Mapping) else value
            fill = default_fill(meaning_of(name), dtype.kind in "iu", given)
        try:
            return item(fill, dtype)
        except ValueError as error:
            if fill is given:
                raise ValueError(f"value= does not fit field {name!r}: {error}") from None
            if not self._has_padding():
                return item(0, dtype)
            raise ValueError(
                f"field {name!r} holds labels, which are padded with {fill}, but {error}; choose"
                f" what pads it with value={{{name!r}: ...}}"
            ) from None

    def _has_padding(self) -> bool:
        raise NotImplementedError

    def _lay_out(self, lengths: Lengths) -> Any:
        """Something with a `count` of rows."""
        raise NotImplementedError

    def _shared(
        self, lengths: Lengths, size: int, make: Callable[[], Iterable[Indices]]
    ) -> Indices:
        """A layout of about `size` numbers. A large one is made once on a machine, and mapped."""
        if size < _LEAST_SHARED_NUMBERS:
            return arrays.joined(make())
        return arrays.shared("layouts", (lengths.key(), self.length, self._options()), make)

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
        under_flash = self._under_flash or flash_is_loaded()
        return {**vars(self), "_laid_out": None, "_joining": None, "_under_flash": under_flash}

    def _own_name(self, name: Name) -> Name:
        """Selecting positions renumbers them."""
        return self._read_names.index(name) if isinstance(name, int) else name

    def _probed(self, lengths: Lengths) -> dict[int, dict[Name, Field]]:
        """The fields of a few records from all over, by their numbers."""
        known = self.records.field_types()
        if known and not any(field.kind in ("object", "str") for field in known.values()):
            return {0: known}
        some = spread(lengths.n_records, PROBED_RECORDS)
        if len(some):
            some = np.union1d(some[lengths.at(some) > 0], [lengths.longest_record()])
        described = self.records.shapes(some)
        if any(field.kind == "object" for fields in described for field, _ in fields.values()):
            self.records = Mapped(self.records, _with_arrays)
            described = self.records.shapes(some)
        each = ({name: field for name, (field, _) in fields.items()} for fields in described)
        return dict(zip(some.tolist(), each, strict=True))

    def _choose_fields(self, records: Reader, names: tuple[Name, ...], lengths: Lengths) -> None:
        """Reads these of `records`, and finds their dtypes and ranks."""
        self._read_names, self.records = names, records.select(names)
        probed = self._probed(lengths)
        self.types: dict[Name, _Type] = {}
        for name in self._read_names:
            fields = [record[self._own_name(name)] for record in probed.values()]
            for field, k in zip(fields, probed, strict=True):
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
            self.types[name] = np.result_type(*dtypes), fields[0].rank if fields else 1

    def _rows(self) -> Any:
        if self._laid_out is None:
            with self._laying_out.get():
                laid_out = self._laid_out or self._lay_out(self.parent.stretches(self.names[0]))
                if laid_out.count != self.count:
                    raise ValueError(
                        "the records' lengths have changed since these rows were laid out"
                    )
                self._laid_out = laid_out
        return self._laid_out

    def _row_fields(self) -> dict[Name, tuple[str, Name, _Type]]:
        """Each one's role, the stored field that it is made from, and its type."""
        fields = {name: ("values", name, self.types[name]) for name in self.names}
        positions, labels, targets = self.extras
        if self.extras.are_for_transformers and TOKENS in fields:
            type_ = self.types[TOKENS]
            if _is_flat(type_, "iu") and type_[0] != np.int32:  # An embedding takes no others.
                fields[TOKENS] = "values", TOKENS, (_INT64, 1)
        for name, role, source in (
            (positions, "positions", self.names[0]),
            (labels, "labels", self.source),
            (targets, self._next_role, self._targets_source),
        ):
            if name is not None and source is not None:
                fields[name] = role, source, (_INT64, 1)
        return fields

    def _make_joining(self) -> tuple[Joining, Collation]:
        fields = self._row_fields()
        dtypes = {name: dtype for name, (dtype, _) in self.types.items()}
        outputs = {name: at for at, name in enumerate(self._read_names)}
        roles = []
        for role, source, (dtype, _) in fields.values():
            widening = Conversion()
            if role == "positions":
                if self.length <= 2**16:  # Fewer bytes are then written, and read again.
                    widening = conversion(np.dtype(np.uint16), dtype, 0)
            else:
                if not np.can_cast(dtypes[source], dtype) and dtype == _INT64:
                    dtypes[source] = dtype  # A uint64 is checked then, and has the same bits.
                if dtypes[source].itemsize != dtype.itemsize:
                    widening = conversion(dtypes[source], dtype, 0)
            roles.append((role, outputs[source], self.fills.get(source, b""), widening))
        masks = [(outputs[n], item(value, dtypes[n])) for n, value in self._ignoring.items()]
        layout = layout_of("dict", [(n, "array", *type_) for n, (_, _, type_) in fields.items()])
        rules = {self._own_name(name): Pack(dtype=dtype) for name, dtype in dtypes.items()}
        types = {self._own_name(name): type_ for name, type_ in self.types.items()}
        return Joining(layout, self.selection, self.length, roles, masks), _Runs(rules, types)

    def joins_like(self, other: Sliced) -> bool:
        """Whether its runs can be read and joined in one request with those of the other."""
        # Fields that go by position may be in records of different forms.
        are_named = all(isinstance(name, str) for name in self._read_names)
        return are_named and self._joined_by() == other._joined_by()

    def _joined_by(self) -> tuple[Any, ...]:
        """All that `_make_joining` depends on."""
        reading = self._read_names, self.types, self._ignoring
        return self.length, self.selection, self.fills, list(self._row_fields().items()), reading

    def runs(self, indices: Indices) -> Runs:
        return self._runs(self._rows(), indices)

    def join(
        self, request: Request, runs: Runs, records: Reader, indices: Indices, rows: Indices | None
    ) -> None:
        """Fills the rows from these runs of `records`. Errors call the rows `indices`."""
        joining, collation = self._joining = self._joining or self._make_joining()
        joining.join(request, runs, records.filled(runs.records, collation), indices, rows)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        if len(indices):
            self.join(request, self.runs(indices), self.records, indices, rows)

    def fetch_ahead(self, indices: Indices) -> None:
        if self.native:  # Only the slices, since one record may be all of a file.
            self.filled(indices).fetch_ahead()
        else:
            self.records.fetch_ahead(np.unique(self.runs(indices).records))

    def _first_records(self) -> Indices:
        """The lowest record of each row."""
        raise NotImplementedError

    def _first_rows(self, bounds: Indices) -> Indices:
        """Where the rows are cut, if the records are cut at these bounds."""
        raise NotImplementedError

    def blocks(self) -> Blocks:
        blocks = self.parent.blocks()
        if blocks.order is not None:
            return blocks.of_view(self._first_records())
        return blocks.of_rows(self._first_rows(blocks.bounds))

    def shards(self) -> Shards:
        shards = self.parent.shards()
        if shards.order is not None:
            return shards.of_view(self._first_records())._replace(spills=True)
        return shards.of_rows(self._first_rows, self.across)

    def read(self, indices: Indices) -> list[Any]:
        if self.extras.are_for_transformers and POSITIONS in self.fields():
            check_collator(self._under_flash)
        return self.filled(indices).records()

    def read_some(self, indices: Indices, nbytes: int) -> list[Any]:
        return self.read(indices[: max(nbytes // (64 * self.length), 1)])

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = object.__new__(type(self))
        vars(selected).update(vars(self), selection=(*self.selection, names), _joining=None)
        return selected

    def check_fields(self, names: Sequence[Name]) -> None:
        require_fields(names, self.fields())

    def fields(self, quickly: bool = False) -> list[Name]:
        return list(self.selection[-1] if self.selection else self._row_fields())

    def lengths(self, name: Name) -> Indices:
        if name not in self.fields():  # A path, or else an error.
            self.check_fields([name])
            return super().lengths(name)
        return np.full(self.count, self.length, np.int64)

    def locate(self, index: int) -> list[Place]:
        places: list[Place] = []
        room = self.length
        for record, start, stop in self.runs(np.array([index], np.int64)).listed():
            stop = min(stop, start + room)  # The element that is only a target is in no run.
            room -= stop - start
            places += _sliced(self.parent.locate(record), start, stop)
        return places

    def fingerprint(self) -> str:
        return digest(
            self.parent.fingerprint(), self.count, self.length, self.names, *self._options()
        )

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return self.records.shard_sets()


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
