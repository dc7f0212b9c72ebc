"""`fastio head --sheet`: records' images side by side, with their labels."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import fastio
from fastio._base.extras import imported
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._batching.decoding import encoded_in
from fastio._batching.images.pillow import pillow, upright
from fastio.cli._images import image_fields
from fastio.cli._preview import preview

MOST_RECORDS = 1024
_SIDE = 192
_GAP = 8
_LINES, _LINE_HEIGHT = 3, 13


def draw_sheet(dataset: fastio.Dataset, numbers: range, path: str) -> int:
    """Returns how many images it drew. A bad one is a tile that says what is wrong."""
    names = image_fields(dataset)
    if not names or not numbers:
        raise ValueError("there is nothing to draw: no record has a field of encoded images")
    count = len(numbers) * len(names)
    columns = len(names) * math.ceil(math.sqrt(count) / len(names))
    width, height = _SIDE + _GAP, _SIDE + _LINES * _LINE_HEIGHT + _GAP
    size = (columns * width + _GAP, math.ceil(count / columns) * height + _GAP)
    sheet = pillow().new("RGB", size, "white")
    for k, tile in enumerate(_tiles(dataset, numbers, names)):
        sheet.paste(tile, (_GAP + k % columns * width, _GAP + k // columns * height))
    sheet.save(path)
    return count


def _tiles(dataset: fastio.Dataset, numbers: range, names: list[Name]) -> Iterator[Any]:
    keys, classes = dataset.keys, dataset.metadata.get("classes")
    for number in numbers:
        values = split_record(dataset[number])[1]
        labels = [_label(n, v, classes) for n, v in values.items() if n not in names]
        title = f"#{number}" + ("" if keys is None else f"  {keys[number]}")
        for name in names:
            yield _tile(encoded_in(values.get(name)) or b"", [*labels[: _LINES - 1], title])


def _label(name: Name, value: Any, classes: Any) -> str:
    text = value if isinstance(value, str) else preview(value)
    is_class = name in (1, "label") and type(value) is int and isinstance(classes, list)
    if is_class and 0 <= value < len(classes):
        text = f"{classes[value]} ({value})"
    return f"{name}: {text}" if isinstance(name, str) else text


def _tile(data: bytes, lines: list[str]) -> Any:
    tile = pillow().new("RGB", (_SIDE, _SIDE + _LINES * _LINE_HEIGHT), "white")
    pen = imported("PIL.ImageDraw").Draw(tile)
    try:
        image = upright(data)
    except fastio.FastioError as error:
        pen.rectangle((0, 0, _SIDE - 1, _SIDE - 1), "mistyrose", "red")
        pen.text((_GAP, _GAP), textwrap.fill(_drawable(error.cause), 30), "darkred")
    else:
        zoom = _SIDE / max(image.size)
        image = image.resize([max(1, round(side * zoom)) for side in image.size])
        tile.paste(image, ((_SIDE - image.width) // 2, _SIDE - image.height))
    for k, line in enumerate(lines):
        pen.text((0, _SIDE + 1 + k * _LINE_HEIGHT), _drawable(line[:80]), "black")
    return tile


def _drawable(text: str) -> str:
    """Pillow's own font has little more than ASCII."""
    return " ".join(text.encode("ascii", "backslashreplace").decode().split())
