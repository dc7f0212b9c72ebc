"""`fastio info`."""

from __future__ import annotations

import itertools
import os
from typing import Any

import click
import numpy as np

from fastio._base.failures import some_of
from fastio._core import permute
from fastio._storage.paths import common_folder
from fastio._storage.remote.urls import shown
from fastio._views.numbering import Indices
from fastio.cli import _options
from fastio.cli._options import PATH, Opener, OpeningCommand, files_of, pass_opener
from fastio.cli._preview import preview
from fastio.cli._summaries import Summary
from fastio.cli._terminal import counted, escape, in_units, say, to_json
from fastio.samplers import BucketSampler

_BINS = 10
_BAR = 40
_PADDING_SAMPLE = 1 << 16
_SHOWN_FIELDS = 100


@click.command("info", cls=OpeningCommand)
@click.argument("path", type=PATH)
@_options.json_option
@_options.batch_size_option
@click.option("--all", "everything", is_flag=True, help="Read every record rather than a sample.")
@pass_opener
def command(opener: Opener, path: str, as_json: bool, batch_size: int, everything: bool) -> None:
    """Describe a dataset and its fields.

    A field whose length varies gets a histogram, and the share of a batch that would be padding.
    One of encoded images gets their sizes and kinds instead.
    A .fio file answers from its index; in other formats a sample of the records is read.
    An index answers by itself.

    \b
    Examples:
      fastio info train.fio --batch-size 32
      fastio info 'data/*.h5' --json
    """
    with opener(path) as dataset:
        files, summary = files_of(dataset), Summary(dataset, everything)
        fields, tokens, images = {}, {}, summary.images()
        for name in summary.fields:
            field, lengths = summary.describe(name)
            fields[name] = field
            if len(lengths):
                field["lengths"] = _spread(lengths, batch_size)
            if name in images:
                field["images"] = images[name]
            elif summary.is_indexed and (total := summary.total(name)) and _is_flat_integers(field):
                tokens[name] = total
            elif len(lengths) == len(dataset) and _is_flat_integers(field):
                tokens[name] = field["lengths"]["total"]
        report = {
            "path": shown(path),
            "format": files.format,
            "records": len(dataset),
            "tokens": tokens,
            "bytes": int(files.descriptions.sizes.sum()),
            "shards": len(files.paths),
            "complete": not files.descriptions.incomplete and _is_whole(opener, path),
            "keys": dataset.keys is not None,
            "properties": dataset.properties is not None,
            "metadata": dataset.metadata,
            "passed_over": files.passed_over,
            "sampled": summary.sampled,
            "fields": fields,
        }
    if as_json:
        say(to_json(report))
    else:
        _show(report)


def _is_whole(opener: Opener, path: str) -> bool:
    """Whether it opens without --partial."""
    try:
        if opener.options["partial"]:
            opener(path, partial=False).close()
    except (ValueError, OSError, click.UsageError):
        return False
    return True


def _is_flat_integers(field: dict[str, Any]) -> bool:
    dtype, ranks = field["dtype"] or "", [len(shape["min"]) for shape in field["shapes"]]
    return ranks == [1] and "int" in dtype and "float" not in dtype


def _spread(lengths: Indices, batch_size: int) -> dict[str, Any]:
    least, greatest = int(lengths.min()), int(lengths.max())
    width = (greatest - least) // _BINS + 1
    counts = np.zeros((greatest - least) // width + 1, np.int64)
    for start in range(0, len(lengths), 1 << 16):  # in slices that stay in the CPU's cache
        bins = (lengths[start : start + (1 << 16)] - least) // width
        counts += np.bincount(bins, minlength=len(counts))
    histogram = [
        {"min": low, "max": min(low + width - 1, greatest), "records": count}
        for low, count in zip(itertools.count(least, width), counts.tolist())
    ]
    return {
        "records": len(lengths),
        "total": int(lengths.sum()),
        "min": least,
        "mean": float(lengths.mean()),
        "max": greatest,
        "histogram": histogram,
        "padding": {"batch_size": batch_size, **_padding(lengths, batch_size)},
    }


def _padding(lengths: Indices, batch_size: int) -> dict[str, float]:
    """The share of all batches' places, along the first axis, that no record fills."""
    if lengths.min() == lengths.max():
        return {"random": 0.0, "bucketed": 0.0}
    count = min(len(lengths), max(_PADDING_SAMPLE, 256 * batch_size))
    shuffled = lengths[permute(len(lengths), 0, 0, count)]
    random = [shuffled[start : start + batch_size] for start in range(0, count, batch_size)]
    bucketed = [shuffled[batch] for batch in BucketSampler(shuffled, batch_size)]

    def waste(batches: list[Indices]) -> float:
        places = sum(len(batch) * int(batch.max()) for batch in batches)
        return 1 - int(shuffled.sum()) / places if places else 0.0

    return {"random": waste(random), "bucketed": waste(bucketed)}


def _show(report: dict[str, Any]) -> None:
    beside = [name for name in ("keys", "properties") if report[name]]
    say(f"path      {report['path']}")
    say(f"format    {report['format']}" + ("" if report["complete"] else ", incomplete"))
    say(f"records   {report['records']:,}" + (f", with {' and '.join(beside)}" if beside else ""))
    for name, total in report["tokens"].items():
        say(f"tokens    {total:,}" + ("" if name == "tokens" else f" in {name}"))
    say(f"size      {in_units(report['bytes'])}")
    say(f"shards    {report['shards']:,}")
    if report["passed_over"]:
        base = common_folder([os.path.dirname(path) for path in report["passed_over"]])
        names = [os.path.relpath(path, base) for path in report["passed_over"]]
        say(f"passed over {some_of(names, 10)}")
    say("metadata" + ("" if report["metadata"] else "  none"))
    for name, value in report["metadata"].items():
        say(f"  {name}: {preview(value)}")

    fields, sampled = report["fields"], report["sampled"]
    note = f"    from {counted(sampled, 'record')}; --all reads them all" if sampled else ""
    say("fields" + (note if fields else "    none"))
    shown = list(itertools.islice(fields.items(), _SHOWN_FIELDS))
    rows = [(escape(str(name)), _type_text(field), _shape_text(field)) for name, field in shown]
    widths = [max((len(row[k]) for row in rows), default=0) for k in range(2)]
    for name, kind, shape in rows:
        say(f"  {name:{widths[0]}}  {kind:{widths[1]}}  {shape}".rstrip())
    if len(fields) > len(shown):
        say(f"  and {len(fields) - len(shown):,} more; --json lists them")
    for name, field in shown:
        if "images" in field:
            _show_images(name, field["images"])
        elif "lengths" in field and field["lengths"]["min"] < field["lengths"]["max"]:
            _show_lengths(name, field["lengths"])


def _type_text(field: dict[str, Any]) -> str:
    if field["dtype"] is None:
        return field["kind"]
    return field["dtype"] + ("" if field["kind"] == "number" else f" {field['kind']}")


def _shape_text(field: dict[str, Any]) -> str:
    texts = []
    for shape in field["shapes"]:
        pairs = zip(shape["min"], shape["max"], strict=True)
        sizes = ", ".join(str(a) if a == b else f"{a}..{b}" for a, b in pairs)
        texts.append(f"{sizes} bytes" if field["kind"] in ("str", "bytes") else f"[{sizes}]")
    text = " or ".join(text for text in texts if text != "[]" or "array" in field["kind"])
    return (text + (" (not in every record)" if field["optional"] else "")).strip()


def _show_images(name: Any, images: dict[str, Any]) -> None:
    say()
    say(f"images in {name}, from the headers of {counted(images['records'], 'record')}")
    for side in filter(images.get, ("width", "height")):
        say("  {:6}  {min:,}..{max:,}, median {median:,}".format(side, **images[side]))
    digits = len(f"{max(images['kinds'].values()):,}")
    for kind, count in images["kinds"].items():
        say(f"  {count:>{digits},}  {kind}")


def _show_lengths(name: Any, spread: dict[str, Any]) -> None:
    say()
    say(f"lengths of {name}, in {counted(spread['records'], 'record')}: mean {spread['mean']:,.1f}")
    tallest = max(row["records"] for row in spread["histogram"])
    digits, count_digits = len(str(spread["max"])), len(f"{tallest:,}")
    for row in spread["histogram"]:
        bar = "#" * -(-_BAR * row["records"] // tallest)
        bounds = f"{row['min']:>{digits}}..{row['max']:<{digits}}"
        say(f"  {bounds}  {row['records']:>{count_digits},}  {bar}".rstrip())
    padding = spread["padding"]
    say(
        f"  padding in batches of {padding['batch_size']:,}:"
        f" {padding['random']:.1%} if random, {padding['bucketed']:.1%} if bucketed"
    )
