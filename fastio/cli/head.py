"""`fastio head`."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

import fastio
from fastio._base.failures import place
from fastio._base.records import split_record
from fastio._saving.copying import is_number_list
from fastio._storage.remote.urls import shown
from fastio.cli._options import PATH, Opener, OpeningCommand, may_exceed_memory, pass_opener
from fastio.cli._preview import Start, preview
from fastio.cli._sheet import MOST_RECORDS, draw_sheet
from fastio.cli._terminal import counted, escape, say, to_json
from fastio.dataset import reader_of

_SHOWN_FIELDS = 100


@click.command("head", cls=OpeningCommand)
@click.argument("path", type=PATH)
@click.option("-n", type=click.IntRange(0), metavar="N", help="How many: 5, or 25 on a sheet.")
@click.option("--start", type=int, default=0, metavar="N", help="The first; -1 is the last record.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of whole records.")
@click.option("--keys", is_flag=True, help="With --json, add each one's index, key and properties.")
@click.option("--sheet", type=PATH, metavar="OUT.png", help="Draw their images into this file.")
@pass_opener
def command(
    opener: Opener,
    path: str,
    n: int | None,
    start: int,
    as_json: bool,
    keys: bool,
    sheet: str | None,
) -> None:
    """Print the first records.

    \b
    Examples:
      fastio head train.fio -n 3
      fastio head molecules/ --start -1 --json
      fastio head photos/ --format files --sheet first.png
    """
    count = (5 if sheet is None else 25) if n is None else n
    if sheet is not None and (as_json or count > MOST_RECORDS):
        raise click.UsageError(f"--sheet draws up to {MOST_RECORDS:,} records, and prints no JSON")
    with opener(path) as dataset:
        numbers = range(len(dataset))[start:][:count]
        if sheet is not None:
            say(f"{sheet}: {counted(draw_sheet(dataset, numbers, sheet), 'image')}")
        elif as_json:
            _show_json(dataset, numbers, keys, shown(path))
        else:
            for number in numbers:
                _show(dataset, number)


def _about(dataset: fastio.Dataset, number: int) -> dict[str, Any]:
    columns = {"key": dataset.keys, "properties": dataset.properties}
    return {name: None if column is None else column[number] for name, column in columns.items()}


def _show_json(dataset: fastio.Dataset, numbers: range, with_keys: bool, path: str) -> None:
    say("[")
    for number in numbers:
        value = dataset[number]
        if with_keys:
            value = {"index": number, **_about(dataset, number), "record": value}
        try:
            text = to_json(value)
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{place(path, number)}: no JSON holds it: {error}") from None
        say(text + ("" if number == numbers[-1] else ","))
    say("]")


def _start_of(dataset: fastio.Dataset, number: int) -> dict[Any, Any]:
    """What is shown of a record that may not fit in memory."""
    batch = dataset.batch([number], fastio.Pack(max_length=64))
    (shapes,) = reader_of(dataset).shapes(np.array([number]))
    return {name: Start(batch[name], shapes[name][1]) for name in batch}


def _show(dataset: fastio.Dataset, number: int) -> None:
    record = _start_of(dataset, number) if may_exceed_memory(dataset) else dataset[number]
    about = _about(dataset, number)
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
