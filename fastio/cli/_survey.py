"""What a dataset's fields hold: from the directory and index of .fio, or from a sample."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

import fastio
from fastio import _formats
from fastio._base.layouts import Field, Hidden, Name
from fastio._base.records import split_record
from fastio._core import permute
from fastio._formats.fio import FioShard
from fastio.cli._images import ImageSummary, image_fields, why_not_decoded
from fastio.cli._sizes import Pace, weigh
from fastio.cli._sources import files_of, holds_whole_lists, is_number_list
from fastio.cli._terminal import complain, progress
from fastio.dataset import reader_of

SAMPLE_RECORDS = 10_000
SAMPLE_IMAGES = 2_000
SAMPLE_BYTES = 256 << 20
_MOST_FIELDS = 4096  # of a sample, whose records may each have names of their own
_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}

Shape = list[list[int]]  # the least and the greatest of each dimension


@dataclass
class Summary:
    """One field. Its kinds are array, list (flat, of numbers), number, bytes, str and object."""

    kinds: dict[str, None] = field(default_factory=dict)
    dtypes: dict[str, None] = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)  # by rank
    seen: int = 0
    optional: bool = False
    sampled_lengths: list[int] = field(default_factory=list)

    def add(self, kind: str, dtype: str | None, shape: Shape) -> None:
        self.seen += 1
        self.kinds[kind] = None
        if dtype is not None:
            self.dtypes[dtype] = None
        if kind != "object":
            pairs = zip(self.shapes.get(len(shape), shape), shape, strict=True)
            self.shapes[len(shape)] = [[min(a[0], b[0]), max(a[1], b[1])] for a, b in pairs]

    @property
    def may_hold_images(self) -> bool:
        is_flat_uint8 = "uint8" in self.dtypes and 1 in self.shapes
        return is_flat_uint8 or bool(self.kinds.keys() & {"bytes", "object"})

    @property
    def is_padded(self) -> bool:
        return bool(self.kinds.keys() & {"array", "list", "bytes"}) and max(self.shapes) > 0


class Survey:
    """`sampled` is how many records the fields were found from, or None if they hold for all."""

    def __init__(self, dataset: fastio.Dataset, everything: bool) -> None:
        self.fields: dict[Name, Summary] = {}
        self.sampled: int | None = None
        self._dataset, self._files = dataset, files_of(dataset)
        self._shards = [shard for shard in self._files if shard.count]
        if _formats.load(self._files.format).has_endless_records:
            self._read_lengths()
        elif not (self._files.format == "fio" and self._read_directories()):
            self._read_sample(everything)

    def _summary(self, name: Name) -> Summary:
        return self.fields.get(name) or self.fields.setdefault(name, Summary())

    def _read_directories(self) -> bool:
        directories = [cast(FioShard, shard).contents.directory for shard in self._shards]
        if any(directory.inline or None in directory.ranges for directory in directories):
            return False
        chosen, schemas = self._files.options.fields, 0
        for directory in directories:
            for layout, ranges in zip(directory.layouts, cast(Any, directory.ranges), strict=True):
                if any(least > greatest for least, greatest in ranges):
                    continue  # No record has it.
                schemas += 1
                bounds = iter(ranges)
                for entry in layout.fields:
                    shape = list(itertools.islice(bounds, entry.rank))
                    if not isinstance(entry.name, Hidden) and entry.name in (
                        chosen or [entry.name]
                    ):
                        self._summary(entry.name).add(*_describe_stored(entry), shape)
        for summary in self.fields.values():
            summary.optional = summary.seen < schemas
        return True

    def _read_lengths(self) -> None:
        reader = reader_of(self._dataset)
        for record in reader.shapes(self._files.starts[np.array(self._files.counts) > 0]):
            for name, (entry, _) in record.items():
                self._summary(name).add(*_describe_stored(entry), [[2**63, 0]])
        for name, summary in self.fields.items():
            lengths = reader.lengths(name)
            summary.shapes[1] = [[int(lengths.min()), int(lengths.max())]]

    def _read_sample(self, everything: bool) -> None:
        count = len(self._dataset)
        among = None if everything else self._affordable()
        wanted = (
            count if everything else min(count if among is None else len(among), SAMPLE_RECORDS)
        )
        whole_lists, pace = holds_whole_lists(self._files), Pace(4 << 20, 64)
        done = nbytes = 0
        with progress("Reading", wanted) as advance:
            while done < wanted and (everything or nbytes < SAMPLE_BYTES):
                stop = min(done + pace.step, wanted)
                # In shuffled order, so that a sample that stops early is still a fair one.
                indices = range(done, stop) if everything else permute(count, 0, done, stop)
                if among is not None:
                    indices = among[permute(len(among), 0, done, stop)]
                records = self._dataset.read(indices)
                for record in records:
                    whole = whole_lists and is_number_list(record)
                    self._add_values({0: record} if whole else split_record(record)[1])
                pace.took(len(records), weight := weigh(records))
                advance(len(records))
                done, nbytes = stop, nbytes + weight
        self.sampled = done if done < count else None
        for summary in self.fields.values():
            summary.optional = summary.seen < done

    def _affordable(self) -> NDArray[np.int64] | None:
        """The records of a few blocks, where a sample from all over would decode or fetch much."""
        if self._files.cached_nbytes(()) <= SAMPLE_BYTES:
            return None
        bounds, nbytes, _ = reader_of(self._dataset).blocks()
        order = permute(len(nbytes), 0, 0, len(nbytes))
        chosen = order[: max(nbytes[order].cumsum().searchsorted(SAMPLE_BYTES // 4), 1)]
        return np.concatenate(
            [np.arange(*bounds[k : k + 2])[: 100 * SAMPLE_RECORDS] for k in chosen]
        )

    def _add_values(self, values: Any) -> None:
        for name, value in values.items():
            if name not in self.fields and len(self.fields) >= _MOST_FIELDS:
                continue
            kind, dtype, shape = _describe_value(value)
            summary = self._summary(name)
            summary.add(kind, dtype, [[size, size] for size in shape])
            if shape and kind != "str":
                summary.sampled_lengths.append(shape[0])

    def images(self, everything: bool) -> dict[Name, ImageSummary]:
        """The fields that hold encoded images, from a sample of their own."""
        names = [name for name, summary in self.fields.items() if summary.may_hold_images]
        reader = reader_of(self._dataset)
        found = image_fields(reader, self._files) if names else []
        if found and (cause := why_not_decoded()):
            complain(cause)
            return {}
        summaries = {name: ImageSummary() for name in found if name in names}
        wanted = reader.count if everything else min(reader.count, SAMPLE_IMAGES)
        order = range(wanted) if everything else permute(reader.count, 0, 0, wanted)
        nbytes = 0
        with progress("Reading images", wanted if summaries else 0) as advance:
            for index in order if summaries else ():
                values = split_record(record := self._dataset[index])[1]
                for name in summaries.keys() & values.keys():
                    summaries[name].add(values[name])
                advance(1)
                if (nbytes := nbytes + weigh([record])) > SAMPLE_BYTES and not everything:
                    break
        return {name: summary for name, summary in summaries.items() if summary.kinds}

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        """The field's first dimension, in as many records as can be had without reading more."""
        summary = self.fields[name]
        if not summary.is_padded:
            return None
        if summary.sampled_lengths and self.sampled is None:
            return np.array(summary.sampled_lengths, np.int64)
        lengths = self._listed_lengths(name)
        if lengths is None or not len(lengths):
            return np.array(summary.sampled_lengths, np.int64) if summary.sampled_lengths else None
        if self.sampled is not None and len(summary.shapes) == 1:
            next(iter(summary.shapes.values()))[0] = [int(lengths.min()), int(lengths.max())]
        return lengths

    def _listed_lengths(self, name: Name) -> NDArray[np.int64] | None:
        files = self._files
        if files.format == "fio":
            columns = [shard.lengths(name) for shard in self._shards]
            known = [column for column in columns if column is not None]
            if not known:
                return None
            lengths = known[0] if len(known) == 1 else np.concatenate(known)
            return lengths if lengths.min() >= 0 else lengths[lengths >= 0]
        if files.cached_nbytes(((name,),)) > SAMPLE_BYTES and self.sampled is not None:
            return None
        if files.has_segments and files.format != "files":  # whose every file would be opened
            with contextlib.suppress(ValueError):  # Some record lacks the field.
                return self._dataset.lengths(cast(Any, name))
        return None


def _describe_stored(entry: Field) -> tuple[str, str | None]:
    dtype = None if entry.dtype is None else str(entry.dtype)
    if entry.kind.endswith(("list", "tuple")):
        # Lists of small ints are stored in 32 bits, but batch as all Python ints do.
        return "list", "int64" if dtype == "int32" and "mixed" not in entry.kind else dtype
    return "number" if entry.kind == "scalar" else entry.kind, dtype


def _describe_value(value: Any) -> tuple[str, str | None, Sequence[int]]:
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
