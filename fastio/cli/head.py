"""`fastio head`."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

import fastio
from fastio import _formats
from fastio._base.failures import place
from fastio._base.records import split_record
from fastio._storage.remote.urls import shown
from fastio.cli._preview import Start, preview
from fastio.cli._sheet import MOST_RECORDS, draw_sheet
from fastio.cli._sources import PATH, Opener, OpeningCommand, files_of, is_number_list, opening
from fastio.cli._terminal import counted, escape, say, to_json
from fastio.dataset import reader_of

_SHOWN_FIELDS = 100


@click.command(cls=OpeningCommand)
@click.argument("path", type=PATH)
@click.option(
    "-n",
    "count",
    type=click.IntRange(0),
    metavar="N",
    help="How many records.  [default: 5, or 25 on a sheet]",
)
@click.option("--start", type=int, default=0, metavar="N", help="The first; -1 is the last record.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of whole records.")
@click.option("--keys", is_flag=True, help="With --json, add each one's index, key and properties.")
@click.option(
    "--sheet",
    type=click.Path(dir_okay=False),
    metavar="OUT.png",
    help="Draw their images and labels into this file instead.",
)
@opening
def head(
    path: str,
    count: int | None,
    start: int,
    as_json: bool,
    keys: bool,
    sheet: str | None,
    opener: Opener,
) -> None:
    """Print the first records.

    \b
    Examples:
      fastio head train.fio -n 3
      fastio head molecules/ --start -1 --json
      fastio head photos/ --format files --sheet first.png
    """
    count = (5 if sheet is None else 25) if count is None else count
    if sheet is not None and (as_json or count > MOST_RECORDS):
        raise click.UsageError(f"--sheet draws up to {MOST_RECORDS:,} records, and prints no JSON")
    with opener(path) as dataset:
        numbers = range(len(dataset))[start:][:count]
        if sheet is not None:
            say(f"{sheet}: {counted(draw_sheet(dataset, numbers, sheet), 'image')}")
            return
        columns = {"key": dataset.keys, "properties": dataset.properties}
        is_cut = not as_json and _formats.load(files_of(dataset).format).has_endless_records
        if as_json:
            say("[")
        for number in numbers:
            record = _start_of(dataset, number) if is_cut else dataset[number]
            about = {name: None if c is None else c[number] for name, c in columns.items()}
            if as_json:
                value = {"index": number, **about, "record": record} if keys else record
                try:
                    text = to_json(value)
                except (RecursionError, ValueError) as error:
                    raise ValueError(
                        f"{place(shown(path), number)}: no JSON holds it: {error}"
                    ) from None
                say(text + ("" if number == numbers[-1] else ","))
            else:
                _show(number, about, record)
        if as_json:
            say("]")


def _start_of(dataset: fastio.Dataset, number: int) -> dict[Any, Any]:
    """What is shown of a record that may not fit in memory."""
    batch = dataset.batch([number], fastio.Pack(max_length=64))
    (shapes,) = reader_of(dataset).shapes(np.array([number]))
    return {name: Start(batch[name], shapes[name][1]) for name in batch}


def _show(number: int, about: dict[str, Any], record: Any) -> None:
    notes = [f"  {name} {preview(v)}" for name, v in about.items() if v is not None and v != []]
    say(f"record {number}{''.join(notes)}")
    form, fields = split_record(record)
    if form == "single" or not 0 < len(fields) <= _SHOWN_FIELDS or is_number_list(record):
        say(f"  {preview(record)}")
        return
    names = [escape(str(name)) for name in fields]
    width = min(max(map(len, names)), 24)
    for name, value in zip(names, fields.values(), strict=True):
        say(f"  {name:{width}}  {preview(value)}")
