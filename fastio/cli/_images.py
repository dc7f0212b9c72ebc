"""Fields that hold encoded images: finding them, describing them and checking them."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

import fastio
from fastio._base.failures import corrupt
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._batching.decoding import encoded_in
from fastio._batching.images import pillow
from fastio._batching.images.libraries import jpeg_decoder
from fastio._core import permute
from fastio.cli._options import files_of, may_exceed_memory
from fastio.collate import DecodeImage, collation
from fastio.dataset import reader_of

_starts_as_image = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|....ftypavi[fs]"
    rb"|\0\0\0\x0cjP  |P[56]\s+\d+\s+\d+\s",
    re.DOTALL,
).match
_SAMPLE = 32
_NAME_OF_IMAGE = re.compile(r"(?i)\.(jpe?g|png|gif|webp|bmp|tiff?|avif)$").search


def describe_decoder() -> str:
    try:
        return jpeg_decoder().description
    except ModuleNotFoundError:
        return "none; pip install pillow"


def why_not_decoded() -> str | None:
    try:
        pillow.pillow()
    except ModuleNotFoundError as error:
        return f"its images were not looked into, since {error}"
    return None


def image_fields(dataset: fastio.Dataset) -> list[Name]:
    """Those in which at least half of a sample are images, or files that are named as such."""
    if may_exceed_memory(dataset):
        return []
    images: Counter[Name] = Counter()
    sample = permute(len(dataset), 0, 0, min(len(dataset), _SAMPLE)).tolist()
    is_files = files_of(dataset).format == "files"
    for index in sample:
        with contextlib.suppress(ValueError, OSError):  # The command comes to it in its turn.
            is_named = is_files and _NAME_OF_IMAGE(cast(Any, dataset.keys)[index])
            for name, value in split_record(dataset[index])[1].items():
                data = encoded_in(value)
                if data is not None and (is_named or _starts_as_image(data)):
                    images[name] += 1
    return [name for name, count in images.items() if 2 * count >= len(sample)]


def kind_and_size(value: Any) -> tuple[str, tuple[int, int] | None]:
    """What an image's header says."""
    try:
        image = pillow.header_of(encoded_in(value) or b"")
    except fastio.CorruptDataError:
        return "no image", None
    progressive = ", progressive" if image.info.get("progressive") else ""
    return f"{image.format} {image.mode}{progressive}", image.size


def describe(headers: list[tuple[str, tuple[int, int] | None]]) -> dict[str, Any]:
    sides = np.array([size for _, size in headers if size]).T
    spreads = {
        name: {"min": int(side.min()), "median": int(np.median(side)), "max": int(side.max())}
        for name, side in zip(("width", "height"), sides, strict=False)
    }
    kinds = Counter(kind for kind, _ in headers)
    return {"records": len(headers), **spreads, "kinds": dict(kinds.most_common())}


def bad_images(dataset: fastio.Dataset, name: Name, run: range) -> Iterator[Exception]:
    """An error for each of these records whose image won't decode. Other damage is left out."""
    field, suspects = reader_of(dataset).select((name,)), np.array(run)

    def decode(indices: Any, decoded: str | None = None) -> Any:
        return field.request(indices, collation(DecodeImage(1, None, decoded=decoded))).batch()

    with contextlib.suppress(ValueError, OSError):  # Then each is looked at by itself.
        batch = decode(suspects, "fastio decoded")
        suspects = suspects[~(batch["fastio decoded"] if isinstance(batch, dict) else batch[-1])]
    label = f" (field {name!r})" if isinstance(name, str) else ""
    for index in suspects.tolist():
        with contextlib.suppress(ValueError, OSError):
            if name not in split_record(dataset[index])[1]:
                continue
            try:
                decode([index])
            except fastio.FastioError as error:
                yield corrupt(str(error.path), error.cause + label, error.index)
            except ValueError:
                path, number = dataset.locate(index)[0][:2]
                yield corrupt(path, f"it holds no encoded image{label}", number)
