"""The `Boxes` rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import bad_record
from fastio._base.layouts import Name
from fastio._batching.fields import BatchField, Unlisted, Where, stored_dtype
from fastio._batching.images.decoder import Decoder
from fastio._batching.images.rule import check_leader
from fastio._batching.nested import describe
from fastio._batching.outputs import Output, array_output
from fastio._batching.rule import Batch, Context, Converter, Finisher, Rule, add_output


@dataclass(frozen=True)
class Boxes(Rule):
    """Move each record's boxes as its image is cropped, resized and flipped, and stack them.

        rules = {"jpg": fastio.DecodeImage(640, "pad"), "bbox": fastio.Boxes("jpg", "xywh")}

    It gives float32 `(batch, most, 4)` of left, top, right and bottom in the output, clipped to the
    image. Each box keeps its place, so padded labels line up. Padding, and boxes that the crop has
    removed, are zeros.

    Args:
        like: Names the DecodeImage. The boxes are `(n, 4)`, in the pixels of its upright image.
        format: "xyxy" for left, top, right and bottom, or "xywh" for left, top, width and height.
        valid: Names a bool output that is false for those zeros.
        source: The field, if the output has another name. Of several, each record's first is taken.
    """

    like: str | int
    format: str
    _: KW_ONLY
    valid: str | int | None = None
    source: str | int | Sequence[str | int] | None = None

    _sources = ("source",)
    _extras: ClassVar = {"valid": None}
    _hides_source = True

    @property
    def _follows(self) -> Name:
        return self.like

    def _checked(self) -> dict[str, Any]:
        if self.like is None:
            raise ValueError("like must name the DecodeImage that the boxes follow")
        if self.format not in ("xyxy", "xywh"):
            raise ValueError(f"format must be 'xyxy' or 'xywh', not {self.format!r}")
        return {}

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        check_leader(self, rules)

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        are_tables = all(t.rank == 2 and stored_dtype(t).kind in "iuf" for t in field.types)
        return None if are_tables else _as_tables

    def _outputs(self, context: Context) -> dict[Any, Output]:
        assert context.leader is not None
        name, image = context.name, context.leader.fields["source"]
        boxes = array_output(context.fields["source"], "pad", np.dtype(np.float32))
        boxes.fill = np.float32("nan").tobytes()  # which shows a record's missing columns too
        boxes.extras = {"mask": Unlisted((name, "present"))}  # type: ignore[dict-item]
        decoder = Decoder(context.leader, is_frame=True)
        frames = Output(image, "decode", 1, np.dtype(np.float64), decoder=decoder)
        return {name: boxes, Unlisted((name, "frames")): frames}

    def _finisher(self, name: Name) -> Finisher:
        return functools.partial(self._move, name)

    def _move(self, name: Name, batch: Batch, where: Where) -> None:
        frames, present = batch[Unlisted((name, "frames"))], batch[Unlisted((name, "present"))]
        corners = self._corners(batch[name], present, lambda row: f"{where(row)}: {name!r}")
        # The axes are the row, the box, which corner, and x or y.
        crops, inner = frames[:, :4].reshape(-1, 1, 2, 2), frames[:, 5:].reshape(-1, 1, 2, 2)
        start, stop = inner[:, :, :1], inner[:, :, 1:]
        with np.errstate(invalid="ignore"):  # The frame of an image marked as bad is all zeros.
            moved = (corners - crops[:, :, :1]) * (stop - start) / np.diff(crops, axis=2)
        moved = np.minimum(np.maximum(moved + start, start), stop)
        flipped = frames[:, 4] > 0
        moved[flipped, :, :, 0] = (start + stop - moved)[flipped, :, ::-1, 0]
        if batch[name].shape[2] != 4:  # An empty array may have any width.
            batch[name] = np.empty((*present.shape, 4), np.float32)
        boxes = batch[name]
        boxes[...] = moved.reshape(boxes.shape)
        present &= (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        boxes[~present] = 0
        if self.valid is not None:
            add_output(batch, self.valid, present)

    def _corners(self, padded: NDArray[Any], present: NDArray[Any], where: Where) -> NDArray[Any]:
        """Two of each box, as x and y. Those of the padding are NaN."""
        boxes = np.full((*present.shape, max(padded.shape[2], 4)), np.nan)
        boxes[..., : padded.shape[2]] = padded

        def refuse(is_wrong: NDArray[Any], cause: str) -> None:
            if is_wrong.any():
                row, k = np.argwhere(is_wrong)[0].tolist()
                known = np.flatnonzero(~np.isnan(boxes[row, k]))
                shown = ", ".join(f"{x:g}" for x in boxes[row, k, : known.max(initial=-1) + 1])
                raise bad_record(ValueError(f"{where(row)} has the box [{shown}], {cause}"))

        is_whole = np.isfinite(boxes[..., :4]).all(2) & np.isnan(boxes[..., 4:]).all(2)
        refuse(present & ~is_whole, "and Boxes needs (n, 4) finite numbers")
        corners = boxes[..., :4].reshape(*present.shape, 2, 2).copy()
        advice = "if its last two numbers are a width and a height, give format='xywh'"
        if self.format == "xywh":
            corners[:, :, 1] += corners[:, :, 0]
            advice = "its width and height can't be negative"
        sides = corners[:, :, 1] - corners[:, :, 0]
        refuse((sides < 0).any(2), f"which ends before it starts; {advice}")
        are_shares = ~(np.abs(boxes) > 1).any((1, 2))[:, None] & ((sides > 0) & (sides < 1)).any(2)
        refuse(are_shares, "in shares of the image; Boxes takes pixels, which ds.map can make")
        return corners


def _as_tables(name: Name, values: list[Any], where: Where) -> list[Any]:
    tables = []
    for row, value in enumerate(values):
        try:
            table = np.asarray(value)
        except ValueError:
            table = np.asarray(None)
        if not table.size:
            table = np.empty((0, 4))
        is_numeric = table.dtype.kind in "iuf"
        if not is_numeric or table.ndim != 2:
            found = f"has shape {table.shape}" if is_numeric else f"holds {describe(value)}"
            cause = f"{name!r} {found}, and Boxes needs (n, 4) numbers, or an empty list"
            raise bad_record(ValueError(f"{where(row)}: {cause}"))
        tables.append(table.astype(np.float64))
    return tables
