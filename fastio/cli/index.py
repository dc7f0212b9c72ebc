"""`fastio index`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from fastio._opening.opening import make_index
from fastio.cli._options import PATH, Opener, OpeningCommand, files_of, pass_opener
from fastio.cli._terminal import counted, say


@click.command("index", cls=OpeningCommand)
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1)
@click.argument("path", type=PATH)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Read in N processes."
)
@pass_opener
def command(opener: Opener, sources: Sequence[str], path: str, jobs: int) -> None:
    """Describe every shard once, so that the data opens at once.

    PATH is one file, on a disk or in a bucket, which then stands for the data in every command and
    in fastio.open. It replaces an earlier index, but nothing else.

    \b
    Examples:
      fastio index s3://bucket/fineweb fineweb.index --jobs 8
      fastio index imagenet/train train.index --format files
    """
    if not sources:
        raise click.UsageError("give a SOURCE and then a PATH, as in: index shards/ shards.index")

    def make(source: Any, **options: Any) -> Any:
        return make_index(source, path, jobs, None, True, **options)

    with opener(sources, make) as dataset:
        files = files_of(dataset)
        assert files.index is not None
        shards = counted(len(files.paths), "shard")
        say(f"{files.index.path}: {counted(len(dataset), 'record')} in {shards}")
