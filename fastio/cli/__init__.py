"""The `fastio` command, a module per subcommand. Its Python names are private."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Sequence

import click

import fastio
from fastio._core import instruction_set
from fastio._saving.destination import DestinationError
from fastio._storage.remote.urls import shown
from fastio.cli import bench, cache, convert, head, index, info, repair, verify
from fastio.cli._images import describe_decoder
from fastio.cli._terminal import BAD_DATA, BAD_USAGE, ClosedPipe, complain, explain, tell


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(f"fastio {fastio.__version__} ({instruction_set()})")
        click.echo(f"image decoder: {describe_decoder()}")
        context.exit()


@click.group(
    "fastio",
    commands=[
        module.command for module in (info, head, convert, index, verify, repair, bench, cache)
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
@click.pass_context
def command(context: click.Context) -> None:
    """Look at, convert, check and time datasets, in any format that fastio reads.

    Exits with 0 for success, 1 for bad data or a failing disk, and 2 for bad usage.

    \b
    Examples:
      fastio info train.fio
      fastio convert molecules/ molecules.fio --jobs 8
      fastio verify shards/
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(BAD_USAGE)


def _without_secrets(message: str, arguments: Sequence[str] | None) -> str:
    """A message may repeat any argument, and so a URL that was given where none is taken."""
    for word in sorted(sys.argv[1:] if arguments is None else arguments, key=len, reverse=True):
        value = word.partition("=")[2] if word.startswith("--") else word
        if (name := shown(value)) != value.rstrip("/"):
            message = message.replace(value, name).replace(repr(value)[1:-1], name)
    return message


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.simplefilter("always", fastio.IncompleteFileWarning)
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            return command.main(arguments, "fastio", standalone_mode=False) or 0
    except ClosedPipe:
        # Otherwise Python's last flush of the stream would print an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (click.Abort, KeyboardInterrupt):
        tell("fastio: interrupted")
        return 128 + signal.SIGINT
    except (click.UsageError, DestinationError, FileExistsError) as error:
        complain(_without_secrets(explain(error), arguments))
        return BAD_USAGE
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RecursionError) as error:
        complain(_without_secrets(explain(error), arguments))
        return BAD_DATA
