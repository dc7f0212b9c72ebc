"""The `DecodeImage` rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.dtypes import as_dtype
from fastio._base.keys import IMAGE_VIEWS
from fastio._base.layouts import Name
from fastio._batching.decoding import DecodingRule
from fastio._batching.images.augment import Step, checked_steps, reals
from fastio._batching.images.decoder import Decoder, levels_of
from fastio._batching.images.libraries import jpeg_decoder
from fastio._batching.outputs import Output
from fastio._batching.rule import Context, Rule
from fastio._core import image_limits

_LONGEST_SIDE = 65_535
_DTYPES = ("uint8", "float16", "bfloat16", "float32", "float64")
_OF_THE_CROP = ("crop", "crop_fraction", "scale", "ratio", "flip", "exif")


@dataclass(frozen=True)
class DecodeImage(DecodingRule):
    """Decode a field's images to RGB, crop them, resize them to `size`, and stack them.

        batch = ds.batch([0, 1], {"jpg": fastio.DecodeImage(224, "random", flip=True)})

    16 bits are scaled to 8, and what is transparent lies on white. An image of floats raises.

    Args:
        size: A side, or (height, width).
        crop: "center" for the largest central box of that shape, "random", "pad" for the whole
            image centred on black, or None to stretch it.
        crop_fraction: The share of each side of the central box that is kept.
        scale: The least and the most of the area that a random box has.
        ratio: The least and the most of a random box's width over its height.
        flip: Mirrors half of the images.
        exif: Turns each image upright as its EXIF says, before it is cropped and flipped.
        layout: "CHW" or "HWC".
        dtype: uint8, or a float that holds `(value / 255 - mean) / std`.
        mean: A number, or one for each of R, G and B.
        std: Likewise.
        boxes: Names an int32 output of left, top, right, bottom and flipped, in the upright image.
        decoded: Names a bool output. A bad image then gives zeros and false, instead of an error.
        source: The field, if the output has another name. Of several, each record's first is taken.
        like: Names another DecodeImage, whose crop and flip it takes, as shares of its own size.
        augment: Steps for the resized image, before `mean` and `std`. Each is a `ColorJitter`, or a
            function of a uint8 HWC array and a NumPy generator that returns such an array.
    """

    size: int | Sequence[int]
    crop: str | None = "center"
    _: KW_ONLY
    crop_fraction: float = 1.0
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    flip: bool = False
    exif: bool = True
    layout: str = "CHW"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    boxes: str | int | None = None
    decoded: str | int | None = None
    source: str | int | Sequence[str | int] | None = None
    like: str | int | None = None
    augment: Step | Sequence[Step] | None = ()

    _sources = ("source",)
    _extras: ClassVar = {"boxes": "crops", "decoded": "decoded"}
    _noun = "image"
    _suffixes = ("jpg", "jpeg", "png", "webp", "avif", "gif", "bmp", "tif", "tiff")
    _seed_word = IMAGE_VIEWS

    @property
    def _is_random(self) -> bool:
        return self.flip or self.crop == "random" or bool(self.augment)

    @property
    def _follows(self) -> Name | None:
        return self.like

    @property
    def _key(self) -> Any:
        """A recipe holds the limits too, and two functions may have one repr."""
        options = vars(self)
        functions = [id(step) for step in options["augment"] if callable(step)]
        return options["_key"], *image_limits().values(), *functions

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        check_leader(self, rules)
        jpeg_decoder()

    def _checked(self) -> dict[str, Any]:
        if self.crop not in ("center", "random", "pad", None):
            raise ValueError(f"crop must be 'center', 'random', 'pad' or None, not {self.crop!r}")
        if self.layout not in ("CHW", "HWC"):
            raise ValueError(f"layout must be 'CHW' or 'HWC', not {self.layout!r}")
        fraction = self.crop_fraction
        if not (isinstance(fraction, Real) and 0 < float(fraction) <= 1):
            raise ValueError(f"crop_fraction must be above 0 and at most 1, not {fraction!r}")
        dtype = as_dtype(self.dtype)
        mean, std = _per_color("mean", self.mean), _per_color("std", self.std)
        if dtype.name not in _DTYPES:
            raise ValueError(f"dtype must be uint8 or a float, not {dtype}")
        if dtype == np.uint8 and (mean or std):
            raise ValueError("mean and std need a float dtype, such as dtype='float32'")
        if std and min(std) <= 0:
            raise ValueError(f"std must be above 0, not {std}")
        if (
            dtype != np.uint8
            and not np.isfinite(levels_of(mean, std, dtype).astype(np.float64)).all()
        ):
            raise ValueError(f"{dtype} can't hold the values that this mean and std give")
        options = {
            "size": _size(self.size),
            "crop_fraction": float(fraction),
            "scale": _range("scale", self.scale),
            "ratio": _range("ratio", self.ratio),
            "flip": _switch("flip", self.flip),
            "exif": _switch("exif", self.exif),
            "dtype": dtype,
            "mean": mean,
            "std": std,
            "augment": checked_steps(self.augment),
        }
        for option in _OF_THE_CROP if self.like is not None else ():
            if options.get(option, self.crop) != getattr(DecodeImage, option):
                raise ValueError(f"with like=, {option} is that of {self.like!r}; leave it out")
        return options

    def _outputs(self, context: Context) -> dict[Any, Output]:
        source, extras = context.fields["source"], self._core_extras()
        output = Output(source, "decode", 3, self.dtype, extras=extras, decoder=Decoder(context))
        return {context.name: output}


def check_leader(rule: Rule, rules: dict[Name, Rule]) -> None:
    """`like` must lead to a DecodeImage with a crop of its own."""
    seen: list[Name] = []
    while (like := rule._follows) is not None:
        if like in seen:
            raise ValueError(f"like={like!r} leads in a circle; one rule must choose the crop")
        if not isinstance(rules.get(like), DecodeImage):
            images = [repr(name) for name, one in rules.items() if isinstance(one, DecodeImage)]
            raise ValueError(
                f"like={like!r} must name a DecodeImage in the same dict of rules, which has"
                f" {', '.join(images) or 'none'}"
            )
        seen.append(like)
        rule = rules[like]


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _size(size: Any) -> tuple[int, ...]:
    sides = list(size) if np.iterable(size) else [size, size]
    sides = [checked_int("size", side, 1, of_rule=True) for side in sides]
    if len(sides) != 2 or max(sides) > _LONGEST_SIDE:
        raise ValueError(f"size must be a side or (height, width), up to 65,535, not {size!r}")
    return tuple(sides)


def _range(name: str, value: Any) -> tuple[float, ...]:
    ends = reals(value)
    if len(ends) != 2 or not 0 < ends[0] <= ends[1]:
        raise ValueError(f"{name} must be (least, most), both above 0, not {value!r}")
    return ends


def _per_color(name: str, value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    values = reals(value)
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be a number, or one for each of R, G and B, not {value!r}")
    return values * (3 // len(values))
