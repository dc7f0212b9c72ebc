"""`fastio convert`."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

import fastio
from fastio._formats.fio.chain import is_shard_name, list_shards
from fastio._saving.copying import Copier
from fastio._saving.destination import Destination
from fastio._saving.job import save
from fastio._storage.local import source_of
from fastio._storage.paths import absolute
from fastio.cli import _options
from fastio.cli._arrays import ArrayCopier
from fastio.cli._options import PATH, Opener, OpeningCommand, pass_opener
from fastio.cli._terminal import counted, say
from fastio.dataset import reader_of


def _field_and_dtype(entry: str) -> tuple[str, Any]:
    name, has_dtype, text = entry.rpartition("=")
    if not has_dtype:
        return entry, None
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if np.dtype(text).kind in "biuf":
            return name, np.dtype(text)
    raise click.BadParameter(f"{text!r} is not a dtype such as float32 or uint16")


@click.command("convert", cls=OpeningCommand)
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1)
@click.argument("dest", type=PATH)
@click.option("--compression", type=click.Choice(["zstd", "none"]), help="Compress each field.")
@_options.shard_size_option
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Decode in N processes."
)
@click.option("--resume", is_flag=True, help="Finish DEST if it was begun, and else begin it.")
@_options.overwrite_option
@click.option(
    "--array",
    type=_field_and_dtype,
    metavar="FIELD[=DTYPE]",
    multiple=True,
    help="Store this field, such as nested lists of numbers, as an array.",
)
@pass_opener
def command(
    opener: Opener,
    sources: Sequence[str],
    dest: str,
    compression: str | None,
    jobs: int,
    array: Sequence[tuple[str, Any]],
    **how: Any,
) -> None:
    """Copy datasets of any format into .fio.

    Order, keys, properties and metadata are kept. Until it is finished, DEST does not open; the
    same command with --resume finishes it. --overwrite keeps the old data until it has succeeded.

    \b
    Examples:
      fastio convert 'train-*.tfrecord' train.fio
      fastio convert molecules/ shards/ --shard-size 1GB --jobs 8 --array X=float32
      fastio convert images/ images.fio --format files --pattern '*.jpg' --resume
    """
    if not sources:
        raise click.UsageError("give a SOURCE and then a DEST, as in: convert data.h5 data.fio")
    destination = Destination(dest, **how)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastio.IncompleteFileWarning)  # It is an error instead.
        reader = reader_of(_open_all(opener, sources))
    compress, dtypes = compression == "zstd", dict(array)
    copier = ArrayCopier(reader, compress, dtypes) if dtypes else Copier(reader, compress)
    options = {
        "compression": compression or "none",
        "fields": reader.shard_sets()[0][0].options.fields,
        "array": sorted(f"{name}={dtype}" for name, dtype in dtypes.items()),
    }
    start = save(reader, copier, destination, options, reader.metadata(), jobs, sources)
    note = ", already complete" if start is None else f", resumed at {start:,}" if start else ""
    say(f"{dest}: {counted(reader.count, 'record')}{note}")


def _open_all(opener: Opener, sources: Sequence[str]) -> fastio.Dataset:
    folder = os.path.dirname(absolute(sources[0]))
    if len(sources) > 1 and is_shard_name(os.path.basename(sources[0])) and os.path.isdir(folder):
        shards = list_shards(source_of(folder))
        if list(map(absolute, sources)) == [shards[key].path for key in sorted(shards)]:
            sources = [folder]  # The shell expanded `folder/*`, which may lack a part.
    # Under mmap, every page that has been read would count as this process's memory.
    try:
        return opener(sources, io="pread")
    except fastio.FormatError:
        if len(sources) == 1:
            raise
    return fastio.concat([opener(source, io="pread") for source in sources])  # of several formats
