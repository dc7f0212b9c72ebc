"""What a dataset's fields hold: from the directory and index of .fio, or from a sample."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

import fastio
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Field, Hidden, Name
from fastio._base.progress import progress
from fastio._base.records import split_record
from fastio._core import permute
from fastio._saving.copying import Copier
from fastio._views.descriptions import PROBED_RECORDS
from fastio._views.lengths import LONGEST
from fastio._views.numbering import Indices, spread
from fastio.cli import _images
from fastio.cli._options import files_of, may_exceed_memory
from fastio.cli._terminal import complain
from fastio.dataset import reader_of

SAMPLE_RECORDS = 10_000
SAMPLE_IMAGES = 2_000
SAMPLE_BYTES = 256 << 20
_SAMPLE_LENGTHS, _SAMPLE_STRETCHES = 2**23, 64  # the most that are read of an index
_MOST_FIELDS = 4096  # of a sample, whose records may each have names of their own
_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}

Shape = tuple[int, ...]


class FieldSummary:
    """Its kinds are array, list (flat, of numbers), number, bytes, str and object."""

    def __init__(self) -> None:
        # How often each (kind, dtype, least shape, greatest shape) was seen. None is unknown.
        self.seen: Counter[tuple[str, str | None, Shape | None, Shape | None]] = Counter()
        self.sampled_lengths: list[int] = []

    def describe(self, total: int) -> dict[str, Any]:
        kinds, dtypes, *_ = zip(*self.seen, strict=True)
        by_rank: dict[int, list[Shape]] = defaultdict(list)
        for kind, _, least, most in self.seen:
            if kind != "object" and least is not None and most is not None:
                by_rank[len(least)] += least, most
        return {
            "kind": " or ".join(dict.fromkeys(kinds)),
            "dtype": " or ".join(filter(None, dict.fromkeys(dtypes))) or None,
            "shapes": [
                {"min": np.min(shapes, 0).tolist(), "max": np.max(shapes, 0).tolist()}
                for _, shapes in sorted(by_rank.items())
            ],
            "optional": self.seen.total() < total,
        }

    @property
    def may_hold_images(self) -> bool:
        return any(
            kind in ("bytes", "object") or (dtype == "uint8" and len(shape or ()) == 1)
            for kind, dtype, shape, _ in self.seen
        )

    @property
    def is_padded(self) -> bool:
        return any(kind != "str" and shape for kind, _, shape, _ in self.seen)


class Summary:
    """`sampled` is how many records the fields were found from, or None if they hold for all."""

    def __init__(self, dataset: fastio.Dataset, everything: bool) -> None:
        self.fields: dict[Name, FieldSummary] = defaultdict(FieldSummary)
        self.sampled: int | None = None
        self._seen = 0  # records or schemas
        self._reader, self._files = reader_of(dataset), files_of(dataset)
        self._dataset, self._everything = dataset, everything
        self.is_indexed = not everything and self._add_index()
        if self.is_indexed:
            return
        if may_exceed_memory(dataset):
            self._add_headers()
        elif self._files.format != "fio" or not self._add_directories():
            self._add_sample()

    def describe(self, name: Name) -> tuple[dict[str, Any], Indices]:
        """The field, and its first dimension in as many records as need no more reading."""
        summary = self.fields[name]
        described, lengths = summary.describe(self._seen), np.array(summary.sampled_lengths, int)
        is_known = len(lengths) and self.sampled is None
        if summary.is_padded and not is_known and len(listed := self._listed_lengths(name)):
            lengths = listed
            if len(shapes := described["shapes"]) == 1:  # A sample may have missed the extremes.
                low, high = shapes[0]["min"], shapes[0]["max"]
                low[0], high[0] = min(low[0], int(listed.min())), max(high[0], int(listed.max()))
        return described, lengths

    def total(self, name: Name) -> int:
        """Of a field's lengths, if an index has them."""
        return self._reader.stretches(name).total if self._reader.lists_lengths(name) else 0

    def _add_index(self) -> bool:
        """False, with nothing added, unless there is one, and it has the records' layouts."""
        index, traits = self._files.index, self._files.descriptions.traits_with_records()
        if index is None or not all(one.layouts for one in traits):
            return False
        ((_, selection),) = self._reader.shard_sets()
        chosen = top_fields(selection[-1], traits[0].fields or ()) if selection else None
        for layout in {layout: None for one in traits for layout in one.layouts or ()}:
            self._seen += 1
            for name, f in layout.field_numbers().items():
                if chosen is None or name in chosen:
                    unknown: Shape | None = None if layout.fields[f].rank else ()
                    least, most = unknown, unknown
                    if name in index.shapes:
                        least, most = map(tuple, index.shapes[name])
                    self.fields[name].seen[(*_describe_stored(layout.fields[f]), least, most)] += 1
        if not index.summaries and any(one.fields is None for one in traits):
            sampled = int(np.minimum(self._files.counts, PROBED_RECORDS).sum())
            self.sampled = sampled if sampled < self._reader.count else None
        return True

    def _add_directories(self) -> bool:
        """False, with nothing added, if they don't cover every record."""
        shards: list[Any] = [shard for shard in self._files if shard.count]
        directories, chosen = [s.contents.directory for s in shards], self._files.options.fields
        if any(directory.inline or None in directory.ranges for directory in directories):
            return False
        for directory in directories:
            for layout, ranges in zip(directory.layouts, directory.ranges, strict=True):
                if any(least > most for least, most in ranges):
                    continue  # No record has this schema.
                self._seen += 1
                bounds = iter(ranges)
                for entry in layout.fields:
                    pairs, name = list(itertools.islice(bounds, entry.rank)), entry.name
                    if not isinstance(name, Hidden) and (chosen is None or name in chosen):
                        least, most = tuple(a for a, _ in pairs), tuple(b for _, b in pairs)
                        self.fields[name].seen[(*_describe_stored(entry), least, most)] += 1
        return True

    def _add_headers(self) -> None:
        """Each shard's first record, without its values. `describe` finds the other lengths."""
        for record in self._reader.shapes(self._files.starts[np.flatnonzero(self._files.counts)]):
            for name, (entry, shape) in record.items():
                self.fields[name].seen[(*_describe_stored(entry), tuple(shape), tuple(shape))] += 1

    def _add_sample(self) -> None:
        split = Copier(self._reader).split  # so that a source and its copy are described alike
        for record in self._sample("Reading", SAMPLE_RECORDS):
            self._seen += 1
            for name, value in split(record)[1].items():
                if name in self.fields or len(self.fields) < _MOST_FIELDS:
                    kind, dtype, shape = _describe_value(value)
                    self.fields[name].seen[kind, dtype, shape, shape] += 1
                    if shape and kind != "str":
                        self.fields[name].sampled_lengths.append(shape[0])
        self.sampled = self._seen if self._seen < self._reader.count else None

    def _sample(self, title: str, most: int) -> Iterator[Any]:
        indices = np.arange(self._reader.count) if self._everything else self._shuffled[:most]
        nbytes = 0
        with progress(title, len(indices)) as advance:
            for records in map(list, self._reader.read_ahead(indices)):
                yield from records
                advance(len(records))
                if (nbytes := nbytes + nbytes_of(records)) >= SAMPLE_BYTES and not self._everything:
                    return

    @functools.cached_property
    def _shuffled(self) -> Indices:
        """The records to sample, so that a sample that stops early is still a fair one."""
        if self._files.cached_nbytes(()) <= SAMPLE_BYTES:
            return permute(self._reader.count, 0, 0, min(self._reader.count, SAMPLE_RECORDS))
        # A sample from all over would decode or fetch much, so it is from a few blocks.
        bounds, nbytes, _ = self._reader.blocks()
        order = permute(len(nbytes), 0, 0, len(nbytes))
        chosen = order[: max(nbytes[order].cumsum().searchsorted(SAMPLE_BYTES // 4), 1)]
        among = np.concatenate([np.arange(*bounds[k : k + 2])[: 10**6] for k in chosen])
        return among[permute(len(among), 0, 0, min(len(among), SAMPLE_RECORDS))]

    def images(self) -> dict[Name, dict[str, Any]]:
        """A description of each field that holds encoded images, from a sample of their own."""
        if self.is_indexed:
            return {}
        names = [name for name, summary in self.fields.items() if summary.may_hold_images]
        found = _images.image_fields(self._dataset) if names else []
        headers: dict[Name, list[Any]] = {name: [] for name in found if name in names}
        if not headers:
            return {}
        if cause := _images.why_not_decoded():
            complain(cause)
            return {}
        for record in self._sample("Reading images", SAMPLE_IMAGES):
            values = split_record(record)[1]
            for name in headers.keys() & values.keys():
                headers[name].append(_images.kind_and_size(values[name]))
        return {name: _images.describe(some) for name, some in headers.items() if some}

    def _listed_lengths(self, name: Name) -> Indices:
        files, none = self._files, np.empty(0, np.int64)
        if self.is_indexed:
            if not self._reader.lists_lengths(name):
                return none
            stretches = self._reader.stretches(name)
            count = len(stretches.summaries)
            most = min(_SAMPLE_LENGTHS * count // stretches.n_records + 1, _SAMPLE_STRETCHES)
            some = np.union1d(spread(count, most), stretches.summaries[:, LONGEST].argmax())
            return np.concatenate(list(map(stretches.of, some.tolist())))
        if files.format == "fio":
            known = [found for shard in files if (found := shard.lengths(name)) is not None]
            lengths = known[0] if len(known) == 1 else np.concatenate([none, *known])
            return lengths if lengths.min(initial=0) >= 0 else lengths[lengths >= 0]
        is_costly = self.sampled is not None and files.cached_nbytes(((name,),)) > SAMPLE_BYTES
        if files.has_segments and not is_costly and files.format != "files":  # It would open each.
            with contextlib.suppress(ValueError):  # Some record lacks the field.
                return self._reader.lengths(name)
        return none


def _describe_stored(entry: Field) -> tuple[str, str | None]:
    dtype = None if entry.dtype is None else str(entry.dtype)
    if entry.kind.endswith(("list", "tuple")):
        # Lists of small ints are stored in 32 bits, but batch as all Python ints do.
        return "list", "int64" if dtype == "int32" and "mixed" not in entry.kind else dtype
    return "number" if entry.kind == "scalar" else entry.kind, dtype


def _describe_value(value: Any) -> tuple[str, str | None, Shape]:
    if isinstance(value, np.ndarray | np.generic):
        return "array" if isinstance(value, np.ndarray) else "number", str(value.dtype), value.shape
    if type(value) in _NUMBERS:
        return "number", _NUMBERS[type(value)], ()
    if isinstance(value, bytes):
        return "bytes", None, (len(value),)
    if isinstance(value, str):
        return "str", None, (len(value.encode("utf-8", "surrogatepass")),)
    if isinstance(value, list | tuple):
        types = set(map(type, value))
        if all(kind in _NUMBERS or issubclass(kind, np.number | np.bool_) for kind in types):
            return "list", str(np.result_type(*types)) if types else None, (len(value),)
    return "object", None, ()


def nbytes_of(value: Any, seen: set[int] | None = None) -> int:
    """Roughly the bytes of data in a record or batch. A long list is judged by its first item."""
    if isinstance(value, np.ndarray | np.generic):
        return value.nbytes
    if isinstance(value, bytes | str):
        return len(value)
    seen = set() if seen is None else seen
    # A pickled container may be shared many times over, or hold itself.
    if not isinstance(value, dict | list | tuple) or id(value) in seen:
        return 8
    seen.add(id(value))
    if isinstance(value, dict) or len(value) <= 16:
        items = value.values() if isinstance(value, dict) else value
        return sum([nbytes_of(item, seen) for item in items])
    return len(value) * nbytes_of(value[0], seen)
