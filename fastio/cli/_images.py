"""Fields that hold encoded images: finding them, describing them and checking them."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from typing import Any

import numpy as np

import fastio
from fastio._base.failures import corrupt
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._batching.images import pillow
from fastio._batching.images.libjpeg import jpeg_decoder
from fastio._batching.images.values import encoded_in, is_missing
from fastio._core import permute
from fastio._formats.files import FilesShard
from fastio.cli._options import files_of, may_exceed_memory
from fastio.collate import collation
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
            is_named = is_files and _NAME_OF_IMAGE(_file_of(dataset, index)[0])
            for name, value in split_record(dataset[index])[1].items():
                data = encoded_in(value)
                if data is not None and (is_named or _starts_as_image(data)):
                    images[name] += 1
    return [name for name, count in images.items() if 2 * count >= len(sample)]


def _file_of(dataset: fastio.Dataset, index: int) -> tuple[str, int]:
    """The file that a record is in, and its number in its shard."""
    files = files_of(dataset)
    k = int(files.starts.searchsorted(index, "right")) - 1
    shard, number = files.shard(k), index - int(files.starts[k])
    if isinstance(shard, FilesShard):
        return shard.listing.root.child(shard.listing.names(np.array([number]))[0]).path, number
    return shard.path, number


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


def bad_images(dataset: fastio.Dataset, name: Any, run: range) -> list[Exception]:
    """An error for each of these records whose image won't decode. Other damage is left out."""
    suspects, problems = np.array(run), list[Exception]()
    with contextlib.suppress(ValueError, OSError):  # Then each is looked at by itself.
        rules = collation(fastio.DecodeImage(1, None, decoded="fastio decoded"))
        batch = reader_of(dataset).select((name,)).request(suspects, rules).batch()
        suspects = suspects[~(batch["fastio decoded"] if isinstance(batch, dict) else batch[-1])]
    for index in suspects.tolist():
        with contextlib.suppress(ValueError, OSError):
            values = split_record(dataset[index])[1]
            if name in values and (cause := _why_bad(values[name])):
                path, number = _file_of(dataset, index)
                label = f" (field {name!r})" if isinstance(name, str) else ""
                problems.append(corrupt(path, cause + label, number))
    return problems


def _why_bad(value: Any) -> str | None:
    data = b"" if is_missing(value) else encoded_in(value)
    if data is None:
        return "it holds no encoded image"
    try:
        pillow.check_size(len(data))
        pillow.decoded(data)
    except fastio.FastioError as error:
        return error.cause
    return None
