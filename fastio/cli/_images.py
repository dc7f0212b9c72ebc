"""Fields that hold encoded images: finding them, describing them and checking them."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastio import _formats
from fastio._base.failures import corrupt
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._batching.images import pillow
from fastio._batching.images.libjpeg import jpeg_decoder
from fastio._batching.images.values import encoded_in, is_missing
from fastio._core import permute
from fastio._formats.files import FilesShard
from fastio._views.reader import Reader
from fastio._views.shard_set import ShardSet
from fastio.collate import DecodeImage, collation
from fastio.errors import CorruptDataError, FastioError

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


def image_in(value: Any) -> bytes | None:
    """The value's bytes, if they start as a common kind of image does."""
    if isinstance(value, np.ndarray) and value.ndim == 1:  # which may be long, and is then copied
        start = encoded_in(value[:32])
        if start is None or not _starts_as_image(start):
            return None
    data = encoded_in(value)
    return data if data is not None and _starts_as_image(data) else None


def image_fields(reader: Reader, files: ShardSet) -> list[Name]:
    """Those in which at least half of a sample are images, or files that are named as such."""
    if _formats.load(files.format).has_endless_records:
        return []
    images: Counter[Name] = Counter()
    sample = permute(reader.count, 0, 0, min(reader.count, _SAMPLE))
    for k in range(len(sample)):
        with contextlib.suppress(ValueError, OSError):  # The command comes to it in its turn.
            values = split_record(reader.read(sample[k : k + 1])[0])[1]
            is_named = _NAME_OF_IMAGE(file_of(files, int(sample[k]))[0]) and files.format == "files"
            for name, value in values.items():
                if image_in(value) is not None or (is_named and encoded_in(value) is not None):
                    images[name] += 1
    return [name for name, count in images.items() if 2 * count >= len(sample)]


def file_of(files: ShardSet, index: int) -> tuple[str, int]:
    """The file that a record is in, and its number in its shard."""
    k = int(files.starts.searchsorted(index, "right")) - 1
    shard, number = files.shard(k), index - int(files.starts[k])
    if isinstance(shard, FilesShard):
        return shard.listing.root.child(shard.listing.names(np.array([number]))[0]).path, number
    return shard.path, number


@dataclass
class ImageSummary:
    """What the headers of one field's images say."""

    kinds: Counter[str] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, value: Any) -> None:
        try:
            image = pillow.header_of(encoded_in(value) or b"")
        except CorruptDataError:
            self.kinds["no image"] += 1
            return
        progressive = ", progressive" if image.info.get("progressive") else ""
        self.kinds[f"{image.format} {image.mode}{progressive}"] += 1
        self.sizes[image.size] += 1

    def report(self) -> dict[str, Any]:
        sides = np.array(list(self.sizes.elements()), np.int64).reshape(-1, 2)
        spreads = {
            name: {"min": int(side.min()), "median": int(np.median(side)), "max": int(side.max())}
            for name, side in zip(("width", "height"), sides.T, strict=True)
            if len(side)
        }
        return {"records": self.kinds.total(), **spreads, "kinds": dict(self.kinds.most_common())}


def bad_images(
    reader: Reader, files: ShardSet, name: Name, start: int, stop: int
) -> list[Exception]:
    """An error for each of these records whose image won't decode. Other damage is left out."""
    indices, problems = np.arange(start, stop, dtype=np.int64), []
    with contextlib.suppress(ValueError, OSError):  # Then each is looked at by itself.
        rules = collation(DecodeImage(1, None, decoded="fastio decoded"))
        batch = reader.select((name,)).request(indices, rules).batch()
        indices = indices[~(batch["fastio decoded"] if isinstance(batch, dict) else batch[-1])]
    for index in indices.tolist():
        with contextlib.suppress(ValueError, OSError):
            values = split_record(reader.read(np.array([index]))[0])[1]
            for cause in _faults(values[name]) if name in values else ():
                path, number = file_of(files, index)
                label = f" (field {name!r})" if isinstance(name, str) else ""
                problems.append(corrupt(path, cause + label, number))
    return list(problems)


def _faults(value: Any) -> Iterator[str]:
    data = b"" if is_missing(value) else encoded_in(value)
    if data is None:
        yield "it holds no encoded image"
        return
    try:
        pillow.check_size(len(data))
        pillow.decoded(data)
    except FastioError as error:
        yield error.cause
