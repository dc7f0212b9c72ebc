"""The dataset: one interface over every format and every view."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastio._base.checks import checked_int, field_names
from fastio._base.extras import imported
from fastio._base.handles import Handle
from fastio._base.layouts import Hidden, Name
from fastio._base.sequences import LazySequence
from fastio._core import as_index, as_indices
from fastio._views.items import Items
from fastio._views.numbering import Indices, in_stretches
from fastio._views.reader import Reader
from fastio._views.shard_set import CLOSED, ShardSet
from fastio._views.subclasses import NotForwarded, is_inside_override, marking, respect_getitem
from fastio._views.table_fields import for_rules
from fastio._views.unread import Records
from fastio.collate import Rules, collation

if TYPE_CHECKING:
    from concurrent.futures import Executor

Self = TypeVar("Self", bound="Dataset")


def _explained(error: TypeError, index: Any) -> TypeError:
    """For the ways of indexing that other libraries' datasets have."""
    if isinstance(index, str):
        advice = f"ds.select([{index!r}]) gives a field, and ds.index_of finds a key"
    elif isinstance(index, slice | list):
        advice = "ds.read, ds.batch and ds.subset take a list or a range of them"
    else:
        return error
    return TypeError(f"a dataset is indexed by one record number, not {index!r:.40}; {advice}")


class Dataset(Handle):
    """Records by number, one at a time or as batches. `fastio.open` makes one.

        ds = fastio.open("train.fio")
        record, batch = ds[0], ds.batch([3, 1, 4], fastio.Pad(mask="mask"))

    What it gives is writable and your own. Its views, such as `subset` and `map`, are lazy, and are
    datasets too. It is safe across threads and fork, and pickles as a handle for workers.

    Args:
        source: For a subclass, the open dataset to stand for. An overridden `__getitem__` is then
            used for batches too.
    """

    _overridden = False

    def __init__(self, source: Dataset) -> None:
        self._begin(reader_of(source), None)

    def _begin(self, reader: Reader, owns: ShardSet | None) -> None:
        self._open_reader: Reader | None = reader
        self._files = owns  # which `close` releases; a view has none
        self._key_table: tuple[Indices, Indices] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        respect_getitem(cls)
        cls._overridden = any(
            getattr(cls, name) is not getattr(Dataset, name) for name in ("__getitem__", "__len__")
        )
        for name in ("__getitem__", "__getitems__", "__len__"):
            method = getattr(cls, name)
            if method not in (None, getattr(Dataset, name)):
                marked = marking(method)
                setattr(cls, name, NotForwarded(marked) if name == "__getitems__" else marked)

    @property
    def _reader(self) -> Reader:
        if self._open_reader is None:
            raise ValueError(CLOSED)
        return self._open_reader

    def __len__(self) -> int:
        return self._reader.count

    def __getitem__(self, index: int) -> Any:
        if (reader := self._open_reader) is None:
            raise ValueError(CLOSED)
        if type(index) is not int:
            try:
                index = as_index(index, reader.count)
            except TypeError as error:
                raise _explained(error, index) from None
        return reader.item(index)

    @NotForwarded
    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        """The records, read only when looked at: `fastio.torch.Collate` never does."""
        reader = self._reader
        try:
            return Records(reader, as_indices(indices, reader.count))
        except TypeError as error:
            if isinstance(indices, int):
                advice = "a sampler of single indices goes in sampler="
            elif isinstance(indices, list) and isinstance(indices[0], list):
                advice = "a sampler of batches goes in batch_sampler="
            else:
                raise
            raise TypeError(f"{error}; {advice}") from None

    def __iter__(self) -> Iterator[Any]:
        reader = reader_of(self)
        for indices in in_stretches(reader.count):
            yield from reader.iterate(indices)

    def read(self, indices: Any) -> list[Any]:
        """A list of records.

        Args:
            indices: Their numbers, in any order and with any repeats.
        """
        reader = reader_of(self)
        return reader.read(as_indices(indices, reader.count))

    def batch(self, indices: Any, collate: Rules = None) -> Any:
        """The records as one batch: a dict, a tuple or an array, as they are.

            ds.batch([0, 1], {"tokens": fastio.Pad(dtype="int64", mask="attention_mask")})

        Args:
            indices: The records' numbers: a list, a range, an array or a tensor.
            collate: A dict of rules by field, or one rule for all fields that hold arrays.
        """
        reader, rules = reader_of(self), collation(collate)
        if collate is not None:
            reader = for_rules(reader, rules)
        return reader.request(indices, rules).batch()

    def lengths(self, field: str | int, axis: int = 0) -> NDArray[np.int64]:
        """A field's size in every record, from the index where that has it.

        Args:
            field: Its name or position.
            axis: The dimension to give.
        """
        reader = reader_of(self)
        if checked_int("axis", axis) == 0:
            return reader.lengths(field)
        reader.check_fields([field])
        return reader.measure(field, range(reader.count), max(-64, min(axis, 64)))

    def durations(
        self, field: str | int | tuple[str, ...], fill: float | None = None
    ) -> NDArray[np.float64]:
        """The seconds of every record's audio, from its headers. They are kept in the cache.

            fastio.BucketSampler((ds.durations("audio") * 16000).astype(int), max_tokens=3_200_000)

        Args:
            field: Its name or position; or several names, of which a record has one.
            fill: What a bad clip gets. With None, it raises.
        """
        return imported("fastio._views.durations").durations_of(reader_of(self), field, fill)

    @property
    def fields(self) -> list[Any]:
        """The fields' names, or their positions."""
        return reader_of(self).fields()

    @property
    def metadata(self) -> dict[str, Any]:
        """A dict of your own. Over several shards, each key has its first value."""
        return self._reader.metadata()

    @property
    def keys(self) -> Sequence[Any] | None:
        """Each record's key, or None where the data has no keys."""
        return self._hidden(Hidden.KEY)

    @property
    def properties(self) -> Sequence[Any] | None:
        """Each record's list of strings, or None where the data has none."""
        return self._hidden(Hidden.PROPERTIES)

    def _hidden(self, name: Hidden) -> Sequence[Any] | None:
        reader = reader_of(self)
        if not reader.has(name):
            return None
        return LazySequence(reader.count, functools.partial(reader.hidden, name))

    def index_of(self, key: Any) -> int:
        """The number of the first record with a key, or KeyError.

        Args:
            key: One of `keys`.
        """
        keys = self.keys
        if keys is None or key is None:
            raise KeyError(key)
        if self._key_table is None:  # Hashes, so as to keep no object per record.
            hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
            order = hashes.argsort(kind="stable")
            self._key_table = hashes[order], order
        hashes, order = self._key_table
        wanted = hash(key)
        for index in order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]:
            if keys[index] == key:
                return int(index)
        raise KeyError(key)

    def subset(self, indices: Any) -> Dataset:
        """A view of some records.

        Args:
            indices: Their numbers, in the order that the view has them.
        """
        reader, view = reader_of(self), imported("fastio._views.subset").Subset
        if isinstance(indices, range) and len(indices) > 1:
            ends = [indices[0], indices[-1]]
            if as_indices(ends, reader.count).tolist() == ends:
                return dataset_of(view(reader, indices))
        return dataset_of(view(reader, as_indices(indices, reader.count)))

    def select(self, fields: Iterable[str | int] | str | int) -> Dataset:
        """A view of some fields. The others are not read.

        Args:
            fields: A name or a list of names. Positions are numbered anew, from 0.
        """
        reader, names = reader_of(self), field_names(fields)
        reader.check_fields(names)
        return dataset_of(reader.select(names))

    def map(self, function: Callable[..., Any], rng: bool = False) -> Dataset:
        """A view that changes each record whenever it is read.

            ds.map(lambda record, rng: {**record, "noise": rng.normal()}, rng=True)

        Args:
            function: Takes a record, and returns the new one.
            rng: Whether `function` also takes a NumPy generator. Under a Loader that depends only
                on the random seed, the epoch, and the record's number and place in the epoch.
        """
        if not callable(function):
            raise TypeError(f"map needs a function, not {function!r}")
        views = imported("fastio._views.mapped")
        return dataset_of(
            (views.RandomlyMapped if rng else views.Mapped)(reader_of(self), function)
        )

    def column(self, field: str | int) -> Any:
        """A field in every record: one array if that holds them all exactly, else a list.

        Args:
            field: Its name or position.
        """
        (name,) = field_names([field])
        return imported("fastio._views.choosing").column_of(reader_of(self), name)

    def filter(self, keep: Any) -> Dataset:
        """A view of the records that pass a test.

            ds.filter(ds.lengths("tokens") <= 2048)

        Args:
            keep: A boolean for each record, or a function of a record, which is run once, now.
        """
        if callable(keep):
            keep = np.fromiter((bool(keep(record)) for record in Dataset.__iter__(self)), bool)
        return dataset_of(imported("fastio._views.choosing").filtered(reader_of(self), keep))

    def split(self, shares: Iterable[float], seed: int = 0) -> list[Dataset]:
        """Disjoint views that cover this one, chosen at random, each in stored order.

            train, val = ds.split([0.9, 0.1])

        Args:
            shares: How much of the records each gets. They sum to 1, and one above 0 must get some.
            seed: The random seed that decides which.
        """
        splits_of = imported("fastio._views.choosing").splits_of
        return [dataset_of(subset) for subset in splits_of(reader_of(self), shares, seed)]

    def locate(self, index: int) -> list[tuple[str, int, int | None, int | None]]:
        """The stored records that a record comes from, as (path, record, start, stop).

        The last two are None outside windows and packed rows.

        Args:
            index: The record's number in this dataset.
        """
        reader = reader_of(self)
        return reader.locate(as_index(index, reader.count))

    def windows(
        self,
        length: int,
        field: str | int | Iterable[str | int] | None = None,
        *,
        stride: int | None = None,
        across: bool = True,
        tail: str = "drop",
        value: Any = 0,
        positions: str | None = None,
        labels: str | None = None,
        targets: str | None = None,
    ) -> Dataset:
        """A view of the records end to end, as rows of one length.

            rows = fastio.open("train.bin", "tokens", dtype="uint16").windows(2048, targets="y")

        Args:
            length: The length of a row.
            field: The field to cut, or a list. By default, the only one that holds arrays, apart
                from the stored labels and masks that `labels` and `targets` honour.
            stride: From one row's start to the next; by default `length`.
            across: If False, no row leaves its record.
            tail: "drop" what is left over, or "pad" it into a last row.
            value: What pads, or a dict by field. Masks and labels are padded as under `Pad`.
            positions: Names an int64 field that counts from 0 in each record's part of the row.
            labels: Names an int64 field for models that shift by themselves, as transformers' do.
                With `positions="position_ids"`, batches keep their attention within each record.
            targets: Names an int64 field of each token's next.
        """
        extras = imported("fastio._views.row_fields").Extras(positions, labels, targets)
        view = imported("fastio._views.windows").Windows
        return dataset_of(view(reader_of(self), length, field, stride, across, tail, value, extras))

    def packed(
        self,
        length: int,
        field: str | int | Iterable[str | int] | None = None,
        *,
        too_long: str = "error",
        value: Any = 0,
        positions: str | None = None,
        labels: str | None = None,
        targets: str | None = None,
    ) -> Dataset:
        """A view of whole records packed into rows of one length.

            for batch in fastio.Loader(ds.packed(2048, labels="labels"), 8, output="torch"):
                loss = model(**batch).loss

        Args:
            length: The length of a row.
            field: The field to pack, or a list. By default, the only one that holds arrays, apart
                from the stored labels and masks that `labels` and `targets` honour.
            too_long: For a record longer than a row: "error", "truncate", "split" or "drop".
            value: What pads, or a dict by field. Masks and labels are padded as under `Pad`.
            positions: Names an int64 field that counts from 0 in each record. With `labels` it is
                "position_ids" by default.
            labels: Names an int64 field for models that shift by themselves. With "labels", a batch
                has all that a model of transformers needs to keep the records apart.
            targets: Names an int64 field of each token's next in its record.
        """
        extras = imported("fastio._views.row_fields").Extras(positions, labels, targets)
        view = imported("fastio._views.packed").Packed
        return dataset_of(view(reader_of(self), length, field, too_long, value, extras))

    def with_files(
        self,
        field: str | int,
        template: str | os.PathLike[str],
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """A view in which a field is replaced by the bytes of the file that it names.

            ds = fastio.open("train.csv").with_files("image_id", "train/{}.jpg")

        Args:
            field: The name or position of a field of text or integers.
            template: A path or a URL, with `{}` for the value, or `{:06d}` to pad an integer. A
                value that leads out of its folder, or names no file, raises CorruptDataError.
            storage_options: For a URL. By default this dataset's, if it is in the same bucket.
        """
        (name,) = field_names([field])
        view = imported("fastio._views.with_files").WithFiles
        return dataset_of(view(reader_of(self), name, template, storage_options))

    def save(
        self,
        path: str | os.PathLike[str],
        function: Callable[[Any], Any] | None = None,
        *,
        batch_size: int = 1000,
        collate: Rules = None,
        format: str | None = None,
        jobs: int = 1,
        executor: Executor | None = None,
        part: tuple[int, int] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        shard_size: int | str | None = None,
        compression: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Any:
        """Save what a function makes of the records, or a copy of them, and return that, opened.

            tokens = ds.save("tokens", fastio.Tokenize("openai-community/gpt2"), jobs=8)

        The records and their order are the same for any `jobs`, `executor` and `part`. What is
        unfinished does not open.

        Args:
            path: One file if it ends in .fio or .parquet, and else a folder of shards. It may be a
                URL: s3://, gs:// or az://.
            function: Takes a batch as a dict of lists, and returns columns of any one length by
                name: lists, arrays, tensors or Arrow arrays. Only those are saved.
            batch_size: How many neighbouring records the function gets.
            collate: Rules. The function then gets what `batch` gives.
            format: "parquet" for a folder of Parquet, instead of .fio.
            jobs: How many processes compute; one is this one. With `executor`, how many workers
                that has, if there may be more than it would keep busy.
            executor: Any `concurrent.futures.Executor`, such as Dask's `client.get_executor()`.
                Its workers read their shares and write their own shards.
            part: `(k, n)`, to save only the kth of n shares into the folder, and return None.
            resume: Begin, finish or just open it, if the source, options and function are the same.
            overwrite: Replace the old data, once the new is whole.
            shard_size: Bytes, or text such as "1GB", after which a shard ends. By default 256 MB.
            compression: None or "zstd". Parquet otherwise has Snappy.
            metadata: Any values that a field can hold. A copy also keeps the source's.
            storage_options: For a URL: obstore's options, such as keys and an endpoint.
        """
        job = imported("fastio._saving.job")
        how = {"overwrite": bool(overwrite), "resume": bool(resume), "part": part}
        destination = job.destination_of(path, format, shard_size, storage_options, **how)
        job.save(
            reader_of(self),
            destination,
            function,
            batch_size=batch_size,
            collate=collate,
            jobs=jobs,
            executor=executor,
            shard_size=shard_size,
            compression=compression,
            metadata=metadata,
        )
        if part is not None:
            return None
        opened = imported("fastio").open
        return opened(destination.place.path, destination.format, storage_options=storage_options)

    def to_arrow(self) -> Any:
        """All the records as a `pyarrow.Table`, in memory, with a column for each field.

        frame = ds.to_arrow().to_pandas()
        """
        return imported("fastio._saving.arrow").to_arrow(reader_of(self))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """The same a little at a time, for Polars, DuckDB and others that take Arrow's streams."""
        stream = imported("fastio._saving.arrow").to_stream(reader_of(self))
        return stream.__arrow_c_stream__(requested_schema)

    def stack(
        self,
        name: str,
        columns: Iterable[str] | str,
        *,
        dtype: DTypeLike = "float32",
        fill: float | None = None,
    ) -> Dataset:
        """A view in which columns of numbers are replaced by one vector.

            ds.stack("x", ["age", "f_*"], fill=0)

        Args:
            name: That of the new field.
            columns: Names, or patterns with `*`, in the order of the vector. The columns that a
                pattern matches keep their own order.
            dtype: That of the vector. To an integer, the conversion must be exact.
            fill: What a null or NaN becomes. Without it a null is NaN, or raises among integers.
        """
        stacked = imported("fastio._views.stacked").stacked
        return dataset_of(stacked(reader_of(self), name, columns, dtype, fill))

    def frames(
        self,
        offsets: Mapping[str, Iterable[int]],
        within: str | Iterable[str] | None = None,
        *,
        edge: str = "repeat",
    ) -> Dataset:
        """A view in which a field is the rows around each record, stacked. Other fields stay.

            ds.frames({"state": [-1, 0], "action": range(16)}, within="episode_index")

        Args:
            offsets: By field, the rows to take, counted from the record's own.
            within: A field, or several. Rows never cross a change in its value.
            edge: "repeat" repeats the row at an episode's edge, and adds a bool field
                `<field>_is_pad`. "drop" keeps only the records that have all their rows.
        """
        framed = imported("fastio._views.frames").framed
        return dataset_of(framed(reader_of(self), offsets, within, edge))

    def close(self) -> None:
        """Release the files. Views of this dataset end with it; closing a view ends only that."""
        self._open_reader = self._key_table = None
        if self._files is not None:
            self._files.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open_reader": self._reader, "_key_table": None}

    def __repr__(self) -> str:
        name, reader = type(self).__name__, self._open_reader
        if reader is None:
            return f"<{name}, closed>"
        summary = f"{reader.count:,} records, {reader.describe()}"
        if reader.native:  # Anything else would have to decode a record, or run the user's code.
            try:
                names = reader.fields(quickly=True)
            except (ValueError, OSError) as error:
                return f"<{name}: {summary}; {error}>"
            shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
            summary += f"; fields {shown or 'none'}"
        return f"<{name}: {summary}>"


def dataset_of(reader: Reader, owns: ShardSet | None = None) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._begin(reader, owns)
    return dataset


def reader_of(source: Any) -> Reader:
    """The reader that gives what `source[i]` does."""
    if isinstance(source, Dataset):
        if source._overridden and not is_inside_override(source):
            return Items(source, source._reader)
        reader = source._open_reader
        return source._reader if reader is None else reader  # which raises
    if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")) or isinstance(
        source, str | bytes
    ):
        raise TypeError(f"expected a dataset, not {source!r}; fastio.open makes one from a path")
    return Items(source, None)


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of datasets end to end.

    Args:
        datasets: Datasets, or any objects with `__len__` and `__getitem__`.
    """
    view = imported("fastio._views.concat").Concat
    return dataset_of(view.of([reader_of(dataset) for dataset in datasets]))


def merge(parts: Mapping[Any, Any] | Iterable[Any], by: str | None = None) -> Dataset:
    """A view of datasets or arrays side by side, whose records are dicts.

        fastio.merge([ds, {"weight": weights}])

    Args:
        parts: In a dict, each one's whole record becomes the field of that name. In a list, a
            dataset gives its own fields, and a dict is as above.
        by: "key" puts each dataset that has keys into the order of the first, and "position" pairs
            them as they are. By default they are paired by position, and keys that disagree raise.
    """
    if isinstance(parts, Dataset):
        raise TypeError("merge takes a dict or a list of datasets, not one dataset")
    members: list[tuple[Name | None, Reader]] = []
    for entry in [parts] if isinstance(parts, Mapping) else parts:
        for name, data in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            members.append((name, _member_of(data)))
    if not members:
        raise ValueError("merge needs at least one dataset or array")
    reader = imported("fastio._views.merged").Merged(
        imported("fastio._views.pairing").paired(members, by)
    )
    reader.check_names()
    return dataset_of(reader)


def _member_of(data: Any) -> Reader:
    if not (hasattr(data, "__array__") and hasattr(data, "shape")):
        return reader_of(data)
    array = np.asarray(data)
    if array.ndim and array.dtype.kind in "biufc":
        return imported("fastio._views.merged").ArrayRows(array)
    return reader_of(array)
