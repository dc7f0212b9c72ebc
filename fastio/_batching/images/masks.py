"""The `DecodeMask` rule."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import checked_int
from fastio._base.dtypes import as_dtype
from fastio._base.failures import reworded
from fastio._base.layouts import Name
from fastio._batching.decoding import DecodingRule
from fastio._batching.fields import Where
from fastio._batching.images.decoder import Decoder, check_fit, root_of
from fastio._batching.images.libraries import inflater
from fastio._batching.images.modes import as_stored
from fastio._batching.images.pillow import ORIENTATION, bad_image, check_size, decoded
from fastio._batching.images.rule import check_leader
from fastio._batching.outputs import Output
from fastio._batching.rule import Context, Rule
from fastio._core import Job, MaskDecoder
from fastio.errors import CorruptDataError, FastioError, FormatError

_NPY = b"\x93NUMPY\x01\x00"


@dataclass(frozen=True)
class DecodeMask(DecodingRule):
    """Decode a field's masks, crop, resize and flip each as its image is, and stack them.

        rules = {"jpg": fastio.DecodeImage(512, "random"), "png": fastio.DecodeMask(like="jpg")}

    It gives `(height, width)` of the stored values or palette indices, by the nearest centre. A
    mask is an image of one channel, or a 2-d array. It is taken to show the upright image.

    Args:
        like: Names the DecodeImage whose size, crop and flip it takes.
        value: What fills the letterbox of `crop="pad"`, and the row of an image marked as bad.
        dtype: An integer type. A value that it can't hold raises.
        source: The field, if the output has another name. Of several, each record's first is taken.
    """

    like: str | int
    value: int = 255
    _: KW_ONLY
    dtype: Any = "uint8"
    source: str | int | Sequence[str | int] | None = None

    _sources = ("source",)
    _noun = "mask"

    @property
    def _follows(self) -> Name:
        return self.like

    def _checked(self) -> dict[str, Any]:
        if self.like is None:
            raise ValueError("like must name the DecodeImage that the mask follows")
        dtype = as_dtype(self.dtype)
        if dtype.kind not in "iu" or not dtype.isnative:
            raise ValueError(f"dtype must be an integer type, not {dtype}")
        value = checked_int("value", self.value, -(2**63), of_rule=True)
        if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            raise ValueError(f"{dtype} can't hold value={value}; give another dtype= or value=")
        return {"dtype": dtype, "value": value}

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        check_leader(self, rules)
        inflater()

    def _as_bytes(self, name: Name, values: list[Any], where: Where) -> list[Any]:
        return super()._as_bytes(name, list(map(_as_npy, values)), where)

    def _outputs(self, context: Context) -> dict[Any, Output]:
        source, decoder = context.fields["source"], _Decoder(self, context)
        return {context.name: Output(source, "decode", 2, self.dtype, decoder=decoder)}


class _Decoder(MaskDecoder):
    def __init__(self, rule: DecodeMask, context: Context) -> None:
        image: Any = context.rules[rule.like]
        self._dtype, self._like = rule.dtype, rule.like
        self._subject = f"the mask {context.name!r}"
        most = np.iinfo(rule.dtype).max
        super().__init__(image.size, Decoder(root_of(context)), rule.value, most, inflater())

    def decode(self, job: Job) -> None:
        try:
            with bad_image():
                check_size(job.nbytes)
                values, orientation = _values_in(job.read())
        except FastioError as error:
            if error.path is not None:
                raise
            raise reworded(error, type(error)(f"{self._subject}: {error.cause}")) from None
        if values.ndim != 2:
            raise FormatError(
                f"{self._subject} has the shape {values.shape}, as a colour image does, and not one"
                " value for each pixel; save it as a grey or palette PNG, or have ds.map make it a"
                " 2-d array of classes"
            )
        check_fit(self, job, (*values.shape[::-1], orientation), self._subject, self._like)
        for output, decoder in self.sharers(job).items():
            decoder.draw(job, output, decoder._converted(values), orientation)

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):
            converted = np.require(values, self._dtype, ["C", "A"])
        if np.can_cast(values.dtype, self._dtype) or np.array_equal(converted, values):
            return converted
        unfit = values[converted != values]
        advice = "dtype='int64' can" if values.dtype.kind in "iu" else "a mask holds whole numbers"
        raise FormatError(
            f"{self._subject} holds {unfit[0]}, which {self._dtype} can't hold; {advice}"
        )


def _as_npy(value: Any) -> Any:
    """A mask that is decoded already reaches its job as the bytes of a .npy file."""
    is_encoded = isinstance(value, bytes | dict) or value is None
    if is_encoded or np.ndim(array := np.asarray(value)) < 2 or array.dtype.kind not in "biuf":
        return value
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _values_in(data: bytes) -> tuple[NDArray[Any], int]:
    """The mask as it is stored, and its orientation."""
    if not data.startswith(_NPY):
        image = decoded(data, as_stored)
        values = np.asarray(image)
        # Pillow's true is 255, which NumPy would copy as it is.
        return values.view(np.uint8) != 0 if image.mode == "1" else values, image.info[ORIENTATION]
    (file := io.BytesIO(data)).seek(len(_NPY))
    try:
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        values = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
    except Exception as error:  # NumPy's parser raises errors of many types.
        raise CorruptDataError(f"it is no sound .npy file: {error!s:.200}") from None
    if dtype.kind not in "biuf" or not values.size:
        raise CorruptDataError(f"it is a {dtype} array of shape {shape}")
    return values[..., 0] if values.shape[2:] == (1,) else values, 1
