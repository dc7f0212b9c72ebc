"""`fastio info`."""

from __future__ import annotations

import dataclasses
import itertools
import os
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import some_of
from fastio._core import permute
from fastio._storage.paths import common_folder
from fastio._storage.remote.urls import shown
from fastio._views.shard_set import ShardSet
from fastio.cli._preview import preview
from fastio.cli._sources import PATH, Opener, OpeningCommand, batch_size_option, files_of, opening
from fastio.cli._survey import Summary, Survey
from fastio.cli._terminal import counted, escape, in_units, say, to_json
from fastio.samplers import BucketSampler

_BINS = 10
_BAR = 40
_PADDING_SAMPLE = 1 << 16
_SHOWN_FIELDS = 100


@click.command(cls=OpeningCommand)
@click.argument("path", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@batch_size_option("For the padding figures.")
@click.option("--all", "everything", is_flag=True, help="Read every record rather than a sample.")
@opening
def info(path: str, as_json: bool, batch_size: int, everything: bool, opener: Opener) -> None:
    """Describe a dataset and its fields.

    A field whose length varies gets a histogram, and the share of a batch that would be padding.
    One of encoded images gets their sizes and kinds instead.
    A .fio file answers from its index; in other formats a sample of the records is read.

    \b
    Examples:
      fastio info train.fio --batch-size 32
      fastio info 'data/*.h5' --json
    """
    with opener(path) as dataset:
        files, survey = files_of(dataset), Survey(dataset, everything)
        fields = {}
        for name, summary in survey.fields.items():
            lengths = survey.lengths(name)
            fields[name] = _describe(summary)
            if lengths is not None:
                fields[name]["lengths"] = _spread(lengths, batch_size)
        for name, images in survey.images(everything).items():
            fields[name]["images"] = images.report()
        report = {
            "path": shown(path),
            "format": files.format,
            "records": len(dataset),
            "tokens": {
                name: field["lengths"]["total"]
                for name, field in fields.items()
                if _holds_tokens(field) and field["lengths"]["records"] == len(dataset)
            },
            "bytes": _size_on_disk(files),
            "shards": len(files.paths),
            "complete": all(shard.incomplete is None for shard in files)
            and not (opener.partial and _lacks_shards(opener, path)),
            "keys": dataset.keys is not None,
            "properties": dataset.properties is not None,
            "metadata": dataset.metadata,
            "passed_over": files.passed_over,
            "sampled": survey.sampled,
            "fields": fields,
        }
    if as_json:
        say(to_json(report))
    else:
        _show(report)


def _lacks_shards(opener: Opener, path: str) -> bool:
    try:
        dataclasses.replace(opener, partial=False)(path).close()
    except (ValueError, OSError, click.UsageError):
        return True
    return False


def _size_on_disk(files: ShardSet) -> int:
    return sum(one.nbytes for one in files.descriptions)


def _holds_tokens(field: dict[str, Any]) -> bool:
    is_flat = [len(shape["min"]) for shape in field["shapes"]] == [1]
    return (
        "lengths" in field
        and "images" not in field
        and is_flat
        and "int" in (field["dtype"] or "")
        and "float" not in field["dtype"]
    )


def _describe(summary: Summary) -> dict[str, Any]:
    shapes = [shape for _, shape in sorted(summary.shapes.items())]
    return {
        "kind": " or ".join(summary.kinds),
        "dtype": " or ".join(summary.dtypes) or None,
        "shapes": [
            {"min": [a for a, _ in shape], "max": [b for _, b in shape]} for shape in shapes
        ],
        "optional": summary.optional,
    }


def _spread(lengths: NDArray[np.int64], batch_size: int) -> dict[str, Any]:
    least, greatest = int(lengths.min()), int(lengths.max())
    width = (greatest - least) // _BINS + 1
    counts = np.zeros((greatest - least) // width + 1, np.int64)
    for start in range(0, len(lengths), 1 << 16):  # in pieces that stay in the cache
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
        "padding": {"batch_size": batch_size, **_padding(lengths, batch_size, least == greatest)},
    }


def _padding(lengths: NDArray[np.int64], batch_size: int, equal: bool) -> dict[str, float]:
    """The share of all batches' places, along the first axis, that no record fills."""
    if equal:
        return {"random": 0.0, "bucketed": 0.0}
    count = min(len(lengths), max(_PADDING_SAMPLE, 256 * batch_size))
    shuffled = lengths[permute(len(lengths), 0, 0, count)]
    random = [shuffled[start : start + batch_size] for start in range(0, count, batch_size)]
    bucketed = [shuffled[batch] for batch in BucketSampler(shuffled, batch_size)]

    def waste(batches: list[NDArray[np.int64]]) -> float:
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
    for side in ("width", "height") if "width" in images else ():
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
