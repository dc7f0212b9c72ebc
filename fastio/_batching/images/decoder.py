"""The options of an image for the core, and Python's part in the jobs that the core declines."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from fastio._base.failures import bad_record
from fastio._batching.images.augment import ColorJitter, after_step
from fastio._batching.images.libraries import jpeg_decoder
from fastio._batching.images.pillow import ORIENTATION, bad_image, check_size, decoded
from fastio._batching.rule import Context
from fastio._core import CroppingDecoder, ImageDecoder, Job
from fastio.errors import CorruptDataError


class Decoder(ImageDecoder):
    """For the DecodeImage of this context. With `is_frame` it gives where that one's pixels come
    from, as the nine floats of fio_frame, and no pixels.
    """

    def __init__(self, context: Context, is_frame: bool = False) -> None:
        rule: Any = context.rules[context.name]
        root, steps = root_of(context), () if is_frame else rule.augment
        first = list(itertools.takewhile(lambda step: isinstance(step, ColorJitter), steps))
        self._steps = list(enumerate(steps))[len(first) :]  # those that Python must run
        self._is_marked, self._name, self._like = rule.decoded is not None, context.name, root.name
        super().__init__(
            rule,
            rule._stream(context),
            levels_of(rule.mean, rule.std, rule.dtype).tobytes(),
            jpeg_decoder().library,
            Decoder(root) if is_frame or root is not context else None,
            [jitter._for_core() for jitter in first],
            bool(self._steps),
            root.fields["source"] is not context.fields["source"],
            is_frame,
        )

    def decode(self, job: Job) -> None:
        if not self.is_drawn(job):
            with bad_image():
                check_size(job.nbytes)
                image = decoded(job.read())
            geometry = *image.size, image.info[ORIENTATION]
            check_fit(self, job, geometry, f"the image {self._name!r}", self._like)
            self.draw(job, image.tobytes("raw", "RGBX"), geometry)
        for output, decoder in self.sharers(job).items():
            decoder._finish(job, output)

    def _finish(self, job: Job, output: int) -> None:
        if not self.inner_shape(job, output)[0]:
            if self._is_marked:
                raise CorruptDataError(f"the image that it is like, {self._like!r}, is bad")
        elif self._steps:
            pixels, where = self.staged(job, output), functools.partial(self.where, job)
            for number, step in self._steps:
                pixels = after_step(step, pixels, self.step_seed(job, output, number), where)
            self.store(job, output, pixels)


def root_of(context: Context) -> Context:
    """That of the rule that chooses the crop."""
    return context if context.leader is None else root_of(context.leader)


def check_fit(
    decoder: CroppingDecoder, job: Job, geometry: tuple[int, ...], subject: str, like: Any
) -> None:
    if (sides := decoder.misfit(job, geometry)) is None:
        return
    width, height, their_width, their_height = sides
    cause = (
        f"{subject} is {width:,} x {height:,}, which is not the shape of the image {like!r},"
        f" {their_width:,} x {their_height:,}"
    )
    if decoder.misfit(job, (geometry[1], geometry[0], geometry[2])) is None:
        cause += (
            "; it lies on its side. Targets are taken to be upright, as EXIF turns the image. For"
            f" those that were made on the stored pixels, give {like!r} exif=False"
        )
    raise bad_record(CorruptDataError(cause))


def levels_of(mean: Any, std: Any, dtype: np.dtype[Any]) -> Any:
    """What each byte of each colour becomes in a float dtype."""
    mean, std = np.array(mean or [0.0] * 3), np.array(std or [1.0] * 3)
    with np.errstate(over="ignore"):
        return ((np.arange(256) / 255 - mean[:, None]) / std[:, None]).astype(dtype)
