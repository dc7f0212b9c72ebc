"""The options that say how to open a dataset, which most commands share, and reading it through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import click
import numpy as np

import fastio
from fastio import formats
from fastio._stored import ShardSet, Stored
from fastio.dataset import reader_of

PATH = click.Path(readable=False)  # for completion; opening says better what is wrong

_FORMAT_OPTIONS = ("codec", "index", "data", "pattern", "max_length", "gunzip")
_OPTIONS = [
    click.option("--fields", metavar="A,B", multiple=True, help="Only these fields."),
    click.option(
        "--format",
        type=click.Choice(formats.NAMES),
        metavar="NAME",
        help=f"One of {', '.join(formats.NAMES)}. Found from the content, unless it is files.",
    ),
    click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out these shards."),
    click.option("--allow-pickle", is_flag=True, help="Let pickles in the data run their code."),
    click.option(
        "--codec",
        metavar="NAME",
        help="lmdb, tfrecord: pickle, msgpack, raw, example or sequence_example.",
    ),
    click.option("--index", type=PATH, help="gzjson: another index file."),
    click.option("--data", type=PATH, help="gzjson: another data file."),
    click.option("--pattern", metavar="PATTERN", help="files: only these files."),
    click.option("--max-length", type=int, metavar="N", help="files: only the first N bytes."),
    click.option("--gunzip/--no-gunzip", default=None, help="files: unpack gzip (the default)."),
]


def batch_size_option(help: str) -> Callable[..., Any]:
    return click.option(
        "--batch-size",
        type=click.IntRange(1),
        default=256,
        show_default=True,
        metavar="N",
        help=help,
    )


@dataclass
class Opener:
    """`fastio.open`, with the arguments that the command line gave."""

    fields: list[str] | None
    format: str | None
    exclude: list[str]
    allow_pickle: bool
    extra: dict[str, Any]

    def __call__(self, source: str | Sequence[str], io: str = "auto") -> fastio.Dataset:
        try:
            if self.fields and all(name.isascii() and name.isdigit() for name in self.fields):
                positions = self._by_position(source, io, list(map(int, self.fields)))
                if positions is not None:
                    return positions
            return self._open(source, io, self.fields)
        except ValueError as error:
            if isinstance(error, fastio.FastioError):
                raise
            raise click.UsageError(str(error)) from None

    def _by_position(self, source: Any, io: str, fields: list[int]) -> fastio.Dataset | None:
        """None where the numbers can only be names."""
        try:
            dataset = self._open(source, io, fields)
            dataset.read(range(min(len(dataset), 1)))
        except fastio.CorruptDataError:
            raise
        except (ValueError, TypeError):
            return None
        return dataset

    def _open(self, source: Any, io: str, fields: Any) -> fastio.Dataset:
        return fastio.open(
            source,
            self.format,
            fields=fields,
            io=io,
            allow_pickle=self.allow_pickle,
            exclude=self.exclude,
            **self.extra,
        )


def opening(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options to a command, whose function gets them as `opener`."""

    @functools.wraps(function)
    def run(
        fields: list[str], format: str | None, exclude: list[str], allow_pickle: bool, **rest: Any
    ) -> Any:
        given = {name: rest.pop(name) for name in _FORMAT_OPTIONS}
        extra = {name: value for name, value in given.items() if value is not None}
        names = [name for listed in fields for name in listed.split(",")] or None
        return function(opener=Opener(names, format, list(exclude), allow_pickle, extra), **rest)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


def files_of(dataset: fastio.Dataset) -> ShardSet:
    """The shards of a dataset that an Opener made."""
    return cast(Stored, reader_of(dataset)).files


def is_number_list(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {int, float, bool}


def holds_whole_lists(files: ShardSet) -> bool:
    """Whether a record that is a list of numbers is one value, rather than that many fields."""
    if files.options.fields is not None:
        return False
    if files.format != "fio":
        return files.format in ("gzjson", "jsonl")
    return any(
        layout.form == "single" and layout.fields[0].kind in ("list", "mixed-list")
        for shard in files.get()[0]
        for layout in cast(Any, shard.segment).layouts
    )


def weigh(value: Any, seen: set[int] | None = None) -> int:
    """Roughly the bytes of data in a record. A long list is judged by its first item."""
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
        return sum([weigh(item, seen) for item in items])
    return len(value) * weigh(value[0], seen)


class Pace:
    """How many records to take at once, so that they come to about `nbytes`."""

    def __init__(self, nbytes: int, most: int) -> None:
        self.step = 1
        self._nbytes = nbytes
        self._most = most

    def took(self, count: int, nbytes: int) -> None:
        fitting = self._nbytes * count // max(nbytes, 1)
        self.step = max(min(fitting, 2 * self.step, self._most), 1)


def reading_pace(formats: Sequence[str]) -> Pace:
    # HDF5 unpacks a chunk once per read, and its rows are alike. Elsewhere small records may be
    # followed by huge ones.
    return Pace(4 << 20, 4096) if set(formats) == {"hdf5"} else Pace(1 << 20, 64)
