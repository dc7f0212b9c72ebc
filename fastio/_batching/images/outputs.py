"""What the core builds under a `DecodeImage` rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastio._base.keys import IMAGE_VIEWS, shuffle_key
from fastio._base.layouts import Name
from fastio._batching.fields import BatchField
from fastio._batching.images.libjpeg import jpeg_decoder
from fastio._batching.images.pillow import ORIENTATION, check_size, decoded
from fastio._batching.images.values import is_encoded
from fastio._batching.outputs import Output
from fastio._core import Libjpeg
from fastio.errors import CorruptDataError, FastioError


def is_image(rule: Any) -> bool:
    return hasattr(rule, "crop")


def holds_encoded(field: BatchField) -> bool:
    return all(map(is_encoded, field.types))


@dataclass
class ImagePlan:
    """The fields of fio_image, and the way for the images that the core leaves."""

    rule: Any
    stream: int
    levels: bytes | None
    library: Libjpeg | None
    marks_failures: bool  # whether a bad image gives a marked row, and no error

    def decode(
        self, read: Callable[[], bytes], nbytes: int
    ) -> tuple[bytes, int, int, int] | FastioError:
        """The pixels and the fields of fio_stance; or else what is wrong with the image."""
        try:
            check_size(nbytes)
        except CorruptDataError as error:
            return error.with_traceback(None)
        data = read()  # Damage to the container is never just a marked row.
        try:
            image = decoded(data)
        except FastioError as error:
            return error.with_traceback(None)
        return image.tobytes("raw", "RGBX"), *image.size, image.info[ORIENTATION]


def levels_of(rule: Any) -> Any:
    """What each byte of each colour becomes in a float dtype."""
    mean, std = np.array(rule.mean or [0.0] * 3), np.array(rule.std or [1.0] * 3)
    with np.errstate(over="ignore"):
        return ((np.arange(256) / 255 - mean[:, None]) / std[:, None]).astype(rule.dtype)


def image_output(source: BatchField, name: Name, rules: dict[Name, Any]) -> Output:
    views = {n: rule for n, rule in rules.items() if is_image(rule)}
    rule = views[name]
    marks_failures = any(
        other.decoded is not None and source.name == (n if other.source is None else other.source)
        for n, other in views.items()
    )
    plan = ImagePlan(
        rule,
        shuffle_key(IMAGE_VIEWS, list(views).index(name)),
        levels_of(rule).tobytes() if rule.dtype.itemsize in (2, 8) else None,
        jpeg_decoder().library,
        marks_failures,
    )
    named = {"boxes": rule.boxes, "decoded": rule.decoded}
    extras = {extra: name for extra, name in named.items() if name is not None}
    return Output(source.name, source.selected, "image", 3, 0, rule.dtype, {}, extras, image=plan)


def only_image_field(fields: dict[Name, BatchField]) -> Name:
    """The field that a rule with no name is for."""
    found = [name for name, field in fields.items() if holds_encoded(field)]
    found = found or [name for name, field in fields.items() if field.has_objects()]
    if len(found) != 1:
        listed = ", ".join(map(repr, found or fields))
        raise ValueError(
            f"DecodeImage can't tell which of {listed} holds the image; name it, as in"
            f" collate={{{next(iter(found or fields), 0)!r}: DecodeImage(...)}}"
        )
    return found[0]
