"""The steps of `DecodeImage(augment=)`: `ColorJitter`, and users' functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import jitter_planes

_MOST_FACTOR = 100  # The core's sums have 16 bits.


@dataclass(frozen=True)
class ColorJitter:
    """Random changes of colour, for `DecodeImage(augment=)`, as torchvision's class draws them.

        jitter = fastio.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8, grey=0.2)
        rule = fastio.DecodeImage(224, "random", flip=True, augment=[jitter])

    The four changes are made in a random order. Each may also be given as (least, most).

    Args:
        brightness: Its factor is drawn from `1 - brightness`, but at least 0, to `1 + brightness`.
        contrast: Likewise.
        saturation: Likewise.
        hue: It is turned by a share of the circle from `-hue` to `hue`, which is at most 0.5.
        p: The chance that an image gets those changes.
        grey: The chance that it is then made grey, whether it got them or not.
    """

    brightness: float | Sequence[float] = 0
    contrast: float | Sequence[float] = 0
    saturation: float | Sequence[float] = 0
    hue: float | Sequence[float] = 0
    _: KW_ONLY
    p: float = 1
    grey: float = 0

    def __post_init__(self) -> None:
        options = vars(self)
        for name in ("brightness", "contrast", "saturation"):
            options[name] = _range(name, options[name], 1, 0, _MOST_FACTOR)
        options["hue"] = _range("hue", self.hue, 0, -0.5, 0.5)
        for name in ("p", "grey"):
            if not (isinstance(options[name], Real) and 0 <= float(options[name]) <= 1):
                raise ValueError(f"{name} must be a chance, from 0 to 1, not {options[name]!r}")
            options[name] = float(options[name])

    def _for_core(self) -> dict[str, Any]:
        """The fields of fio_jitter."""
        ranges = [self.brightness, self.contrast, self.saturation, self.hue]
        return {"ranges": ranges, "chance": self.p, "grey_chance": self.grey}


Step = ColorJitter | Callable[[NDArray[np.uint8], Any], Any]


def reals(value: Any) -> tuple[float, ...]:
    """A number or a list of them, as floats. Empty unless all are finite."""
    listed = value.tolist() if hasattr(value, "tolist") else value
    items = listed if isinstance(listed, list | tuple) else [listed]
    are_finite = all(isinstance(item, Real) and math.isfinite(item) for item in items)
    return tuple(map(float, items)) if are_finite else ()


def _range(name: str, value: Any, middle: float, least: float, most: float) -> tuple[float, ...]:
    ends = reals(value)
    if len(ends) == 1 and ends[0] >= 0:
        ends = max(middle - ends[0], least), middle + ends[0]
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
        raise ValueError(
            f"{name} must be a number from 0 to {most - middle}, or (least, most) from {least} to"
            f" {most}, not {value!r}"
        )
    return tuple(map(float, ends))


def checked_steps(augment: Any) -> tuple[Step, ...]:
    is_list = isinstance(augment, list | tuple)
    steps = tuple(augment) if is_list else () if augment is None else (augment,)
    for step in steps:
        if isinstance(step, type) or not (isinstance(step, ColorJitter) or callable(step)):
            raise ValueError(
                "augment must list ColorJitter(...) objects, and functions of an image and a"
                f" generator, not {step!r}"
            )
    return steps


def after_step(
    step: Step, pixels: NDArray[np.uint8], seed: int, where: Callable[[], str]
) -> NDArray[np.uint8]:
    """What a step makes of an HWC image. `where` names its record."""
    if isinstance(step, ColorJitter):
        planes = pixels.transpose(2, 0, 1).copy()
        jitter_planes(step._for_core(), seed, planes)
        return planes.transpose(1, 2, 0)
    shape, generator = pixels.shape, np.random.Generator(np.random.PCG64(seed))
    try:
        made = step(np.require(pixels, requirements=["C", "W"]), generator)
    except Exception as error:
        if hasattr(error, "add_note"):  # It is the user's own, so it keeps its type.
            error.add_note(f"while augmenting {where()}")
        raise
    found = np.asarray(made)
    if found.shape != shape or found.dtype != np.uint8:
        name = getattr(step, "__name__", type(step).__name__)
        gave = "None" if made is None else f"{found.dtype} of shape {found.shape}"
        raise ValueError(
            f"{where()}: {name}, in augment=, returned {gave}; it must return uint8 of shape"
            f" {shape}, as it was given"
        )
    return found
