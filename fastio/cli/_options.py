"""The options that several commands share, and opening a dataset as they say."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import click

import fastio
from fastio import _formats
from fastio._formats.base import Option
from fastio._storage.remote.urls import spelled
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio.dataset import reader_of
from fastio.saver import parse_size


class _Path(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        return spelled(value)


PATH = _Path()  # for completion; opening says better what is wrong


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a size such as 500MB or 1GiB") from None


def _names(text: str) -> list[str]:
    return text.split(",")


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the .fio data at DEST.")
shard_size_option = click.option(
    "--shard-size", type=_size, metavar="SIZE", help="Make DEST a folder of shards."
)
batch_size_option = click.option(
    "--batch-size", type=click.IntRange(1), default=256, metavar="N", help="In records (256)."
)


class Opener:
    """`fastio.open`, with the options that the command line gave."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = {}

    def __call__(
        self, source: Any, open: Callable[..., fastio.Dataset] = fastio.open, **changes: Any
    ) -> fastio.Dataset:
        options = self.options | changes
        fields = [name for names in options.pop("fields", ()) for name in names]
        if options.pop("no_classes", False) and options.setdefault("classes", False):
            raise click.UsageError("give --classes or --no-classes, not both")
        if fields and all(name.isascii() and name.isdigit() for name in fields):
            try:
                dataset = open(source, fields=list(map(int, fields)), **options)
                dataset.read(range(min(len(dataset), 1)))
                return dataset
            except fastio.CorruptDataError:
                raise
            except (ValueError, TypeError):
                pass  # They are no positions, but may be names.
        try:
            return open(source, fields=fields or None, **options)
        except fastio.FastioError:
            raise
        except ValueError as error:
            raise click.UsageError(str(error)) from None


pass_opener = click.make_pass_decorator(Opener, ensure=True)


def _open_flag(flag: str, help: str, **settings: Any) -> click.Option:
    """One whose value goes to the command's Opener."""

    def keep(context: click.Context, option: click.Parameter, value: Any) -> None:
        if value is not None:
            context.ensure_object(Opener).options[str(option.name)] = value

    return click.Option([flag], help=help, callback=keep, expose_value=False, **settings)


def _format_flag(option: Option, formats: list[str]) -> click.Option:
    name, help = option.name.replace("_", "-"), f"{', '.join(sorted(formats))}: {option.help}"
    if option.kind == "switch":
        return _open_flag(f"--{name}/--no-{name}", help, default=None)
    kind = {"text": str, "count": int, "path": PATH, "names": _names}[option.kind]
    return _open_flag(f"--{name}", help, type=kind, metavar=option.metavar)


_FORMAT_HELP = f"One of {', '.join(_formats.NAMES)}. Found from the content, unless it is files."
_OPEN_FLAGS = [
    _open_flag("--fields", "Only these fields.", type=_names, metavar="A,B", multiple=True),
    _open_flag("--format", _FORMAT_HELP, type=click.Choice(_formats.NAMES), metavar="NAME"),
    _open_flag("--exclude", "Leave out these shards.", metavar="PATTERN", multiple=True),
    _open_flag("--allow-pickle", "Let pickles in the data run their code.", is_flag=True),
    _open_flag("--partial", "Read what is there of unfinished data.", is_flag=True),
    _open_flag("--no-classes", "files: records have no labels.", is_flag=True),
]


class OpeningCommand(click.Command):
    """Takes the options of `fastio.open` too. `pass_opener` gives them to its function."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += _OPEN_FLAGS

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {flag for one in self.params for flag in one.opts + one.secondary_opts}
        given = {word.partition("=")[0] for word in args if word.startswith("-")}
        # Importing all formats takes time, so only an unknown flag or a shell's completion does.
        if given - known or ctx.resilient_parsing:
            flags = [_format_flag(*declared) for declared in _formats.declared_options().items()]
            self.params += [flag for flag in flags if flag.opts[0] not in known]
        return super().parse_args(ctx, args)


def files_of(dataset: fastio.Dataset) -> ShardSet:
    """The shards of a dataset that an Opener made."""
    return cast(Stored, reader_of(dataset)).files


def may_exceed_memory(dataset: fastio.Dataset) -> bool:
    """Whether one record may be a whole corpus. It is then a dict of one flat array."""
    return files_of(dataset).format == "tokens"
