"""The options that say how to open a dataset, which most commands share, and reading it through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import click

import fastio
from fastio import _formats
from fastio._formats.base import Option
from fastio._storage.remote.urls import spelled
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio.dataset import reader_of


class _Path(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        return spelled(value)


PATH = _Path()  # for completion; opening says better what is wrong

_OWN = "format_option_"
_OPTIONS = [
    click.option("--fields", metavar="A,B", multiple=True, help="Only these fields."),
    click.option(
        "--format",
        type=click.Choice(_formats.NAMES),
        metavar="NAME",
        help=f"One of {', '.join(_formats.NAMES)}. Found from the content, unless it is files.",
    ),
    click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out these shards."),
    click.option("--allow-pickle", is_flag=True, help="Let pickles in the data run their code."),
    click.option("--partial", is_flag=True, help="Read what is there of unfinished data."),
]

_NO_CLASSES = click.Option(["--no-classes"], is_flag=True, help="files: records have no labels.")


def _flag(option: Option, formats: list[str]) -> click.Option:
    flag, help = (
        "--" + option.name.replace("_", "-"),
        f"{', '.join(sorted(formats))}: {option.help}",
    )
    if option.kind == "switch":
        return click.Option(
            [f"{flag}/--no-{flag[2:]}", _OWN + option.name], default=None, help=help
        )
    kind: Any = {"text": str, "count": int, "path": PATH, "names": lambda text: text.split(",")}[
        option.kind
    ]
    return click.Option([flag, _OWN + option.name], type=kind, metavar=option.metavar, help=help)


class OpeningCommand(click.Command):
    """Gains the formats' own flags when one may be meant. Importing all formats takes time."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {
            flag for parameter in self.params for flag in parameter.opts + parameter.secondary_opts
        }
        flags = {word.partition("=")[0] for word in args if word.startswith("-")}
        if flags - known or ctx.resilient_parsing:  # The latter is a shell's completion.
            declared = _formats.declared_options()
            added = [*map(_flag, declared, declared.values()), _NO_CLASSES]
            self.params += [flag for flag in added if flag.opts[0] not in known]
        return super().parse_args(ctx, args)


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
    partial: bool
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
            partial=self.partial,
            **self.extra,
        )


def opening(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options to an OpeningCommand, whose function gets them as `opener`."""

    @functools.wraps(function)
    def run(
        fields: list[str],
        format: str | None,
        exclude: list[str],
        allow_pickle: bool,
        partial: bool,
        **rest: Any,
    ) -> Any:
        given = {
            name.removeprefix(_OWN): rest.pop(name) for name in list(rest) if name.startswith(_OWN)
        }
        extra = {name: value for name, value in given.items() if value is not None}
        if rest.pop("no_classes", False) and extra.setdefault("classes", False):
            raise click.UsageError("give --classes or --no-classes, not both")
        names = [name for listed in fields for name in listed.split(",")] or None
        opener = Opener(names, format, list(exclude), allow_pickle, partial, extra)
        return function(opener=opener, **rest)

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
        return _formats.load(files.format).has_whole_lists
    return any(
        layout.form == "single" and layout.fields[0].kind in ("list", "mixed-list")
        for shard in files
        for layout in cast(Any, shard.segment).layouts
    )
