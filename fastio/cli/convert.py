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
from fastio._base.extras import imported
from fastio._formats.fio.chain import is_shard_name, list_shards
from fastio._saving.tokenizing import Tokenize
from fastio._storage.local import source_of
from fastio._storage.paths import absolute
from fastio.cli import _options
from fastio.cli._arrays import ArrayCopier
from fastio.cli._destinations import destination_of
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
@click.option(
    "--tokenizer",
    metavar="NAME",
    help="Save the token ids of the field text, or of the first of --fields, with the others.",
)
@click.option("--end", type=click.IntRange(0), metavar="ID", help="End each text with this id.")
@click.option("--no-end", is_flag=True, help="Append no end-of-text id.")
@pass_opener
def command(
    opener: Opener,
    sources: Sequence[str],
    dest: str,
    compression: str | None,
    shard_size: int | None,
    jobs: int,
    array: Sequence[tuple[str, Any]],
    tokenizer: str | None,
    end: int | None,
    no_end: bool,
    **how: Any,
) -> None:
    """Copy or tokenise datasets of any format, into .fio or Parquet.

    Order, keys, properties and metadata are kept. Until it is finished, DEST does not open; the
    same command with --resume finishes it. --overwrite keeps the old data until it has succeeded.

    \b
    Examples:
      fastio convert 'train-*.tfrecord' train.fio
      fastio convert molecules/ shards/ --shard-size 1GB --jobs 8 --array X=float32
      fastio convert images/ images.fio --format files --pattern '*.jpg' --resume
      fastio convert corpus/ tokens.fio --tokenizer openai-community/gpt2 --jobs 8
    """
    if not sources:
        raise click.UsageError("give a SOURCE and then a DEST, as in: convert data.h5 data.fio")
    if tokenizer and array:
        raise click.UsageError("give --tokenizer or --array, not both")
    if (end is not None) + no_end > bool(tokenizer):
        raise click.UsageError("give one of --end and --no-end, and only with --tokenizer")
    format = "parquet" if dest.rstrip("/").endswith(".parquet") else "fio"
    destination = destination_of(dest, format, shard_size, **how)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastio.IncompleteFileWarning)  # It is an error instead.
        reader = reader_of(_open_all(opener, sources))
    fields, dtypes = reader.shard_sets()[0][0].options.fields, dict(array)
    function = None
    if tokenizer:
        text, *keep = map(str, fields or ["text"])
        function = Tokenize(tokenizer, text, end=not no_end if end is None else end, keep=keep)
    start = imported("fastio._saving.job").save(
        reader,
        destination,
        function,
        jobs=jobs,
        shard_size=shard_size,
        compression=None if compression == "none" else compression,
        copier=ArrayCopier(reader, compression == "zstd", dtypes) if dtypes else None,
        options={"fields": fields, "array": sorted(f"{n}={dtype}" for n, dtype in dtypes.items())},
        named=sources,
        may_fork=function is None,
    )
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
