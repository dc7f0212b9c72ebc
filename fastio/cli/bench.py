"""`fastio bench`."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Iterable

import click

import fastio
from fastio._base.failures import unsupported
from fastio._base.machine import count_cores
from fastio._base.progress import progress
from fastio._storage.remote.urls import shown
from fastio.cli import _options
from fastio.cli._options import PATH, Opener, OpeningCommand, files_of, pass_opener
from fastio.cli._summaries import nbytes_of
from fastio.cli._terminal import counted, say

_THREADS = ",".join(str(count) for count in (1, 2, 4, 8, 16) if count <= max(count_cores(), 4))


def _thread_counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9][0-9]{0,2}(,[1-9][0-9]{0,2})*", text):
        raise click.BadParameter(f"{text!r} is not a list of thread counts such as 1,2,8")
    return sorted(set(map(int, text.split(","))))


@click.command("bench", cls=OpeningCommand)
@click.argument("path", type=PATH)
@_options.batch_size_option
@click.option(
    "--threads", type=_thread_counts, default=_THREADS, metavar="N,N", help="Thread counts to try."
)
@click.option(
    "--seconds", type=click.FloatRange(0, 86_400), default=1, metavar="S", help="Of each try (1)."
)
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffled (the default), or in order.")
@click.option("--cold", is_flag=True, help="Drop the data from the page cache before each setting.")
@pass_opener
def command(
    opener: Opener,
    path: str,
    batch_size: int,
    threads: list[int],
    seconds: float,
    shuffle: bool,
    cold: bool,
) -> None:
    """Time a Loader on this data and disk.

    Each io mode is tried with each thread count. Gigabytes are those of the batches, padding and
    all. Data that fits in memory is soon read from the page cache; --cold times the disk instead.

    \b
    Examples:
      fastio bench train.fio
      fastio bench 'data/*.h5' --batch-size 32 --threads 1,8 --cold
    """
    if cold and not hasattr(os, "posix_fadvise"):
        raise click.UsageError("--cold needs posix_fadvise, which this system lacks")
    with opener(path) as dataset:
        if not len(dataset):
            raise unsupported(shown(path), "it has no records to time")
        files, batch_size = files_of(dataset), min(batch_size, len(dataset))
        size = f"{counted(len(dataset), 'record')} in batches of {batch_size:,}"
        say(f"{shown(path)}: {files.format}, {size}, {'shuffled' if shuffle else 'in order'}")

    def measure(io: str, count: int, as_lists: bool) -> tuple[float, float]:
        with opener(path, io=io) as dataset:
            if cold:
                _evict(files.paths)
            # As one nested value, a record is never padded or compared with another.
            source = dataset.map(lambda record: [{"record": record}]) if as_lists else dataset
            loader = fastio.Loader(
                source, batch_size, shuffle=shuffle, drop_last=True, threads=count, world_size=1
            )
            return _time([loader] if cold else itertools.repeat(loader), seconds)

    def measure_all(as_lists: bool) -> dict[tuple[str, int], tuple[float, float]]:
        rates = {}
        with progress("Timing", 2 * len(threads), " settings") as advance:
            for io, count in itertools.product(("mmap", "pread"), threads):
                rates[io, count] = measure(io, count, as_lists)
                advance(1)
        return rates

    try:
        rates = measure_all(as_lists=False)
    except fastio.FastioError:
        raise
    except ValueError as error:
        say(f"Timing lists of records, since these make no batch: {error}")
        rates = measure_all(as_lists=True)
    say(f"{'io':6}{'threads':>8}{'records/s':>14}{'GB/s':>10}")
    for (io, count), (batches, nbytes) in rates.items():
        say(f"{io:6}{count:>8}{batches * batch_size:>14,.0f}{nbytes / 1e9:>10.3f}")
    io, count = max(rates, key=lambda setting: rates[setting])
    say(f"fastest: io={io!r}, threads={count}")


def _evict(paths: list[str]) -> None:
    for path in paths:
        inside = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
        for file in filter(os.path.isfile, itertools.chain([path], inside)):
            with open(file, "rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _time(epochs: Iterable[fastio.Loader], seconds: float) -> tuple[float, float]:
    """Batches and bytes a second."""
    batches = nbytes = 0
    began = now = time.perf_counter()
    for batch in itertools.chain.from_iterable(epochs):
        batches, nbytes = batches + 1, nbytes + nbytes_of(batch)
        if (now := time.perf_counter()) - began >= seconds:
            break
    return batches / (now - began), nbytes / (now - began)
