"""netCDF's packed values, which mean `stored * scale_factor + add_offset`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._formats.hdf5.library import h5py
from fastio.errors import FormatError

_SCALES = ("scale_factor", "add_offset")
_FILLS = ("_FillValue", "missing_value")

Unpack = Callable[[Any], Any]  # from stored values to those that are meant


def packing_of(dataset_id: Any, name: str, decode: bool | None) -> Unpack | None:
    """None where the stored values are to be given as they are."""
    h5a = h5py().h5a
    if decode is False or not h5a.get_num_attrs(dataset_id):
        return None
    if not (decode or any(h5a.exists(dataset_id, one.encode()) for one in _SCALES)):
        return None
    attributes, dtype = h5py().Dataset(dataset_id).attrs, dataset_id.dtype
    found = {one: np.ravel(attributes[one]) for one in _SCALES + _FILLS if one in attributes}
    numbers = {one: values for one, values in found.items() if values.dtype.kind in "iuf"}
    scale, offset = numbers.get("scale_factor", [1]), numbers.get("add_offset", [0])
    is_scaled = bool(np.any(np.not_equal(scale, 1)) or np.any(offset))
    if dtype.kind not in "iuf" or not (is_scaled or (decode and dtype.kind == "f")):
        return None
    if len(scale) != 1 or len(offset) != 1:
        raise FormatError(
            f"its {name!r} has several values of scale_factor or add_offset; decode=False gives"
            " the stored values"
        )
    if decode is None:
        raise FormatError(
            f"its {name!r} is packed, with a scale_factor of {scale[0]} and an add_offset of"
            f" {offset[0]}; decode=True gives the values that are meant, and decode=False those"
            " that are stored"
        )
    meant = np.result_type(np.float32, dtype, *(numbers[one] for one in _SCALES if one in numbers))
    fills = [fill for one in _FILLS for fill in numbers.get(one, ())]
    # netCDF 3 has no unsigned types, so an attribute says so.
    is_unsigned = dtype.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower()
    raw_dtype = f"u{dtype.itemsize}" if is_unsigned else dtype

    def unpack(stored: Any) -> Any:
        raw = np.asarray(stored).astype(raw_dtype, copy=False)
        values = raw.astype(meant) * meant.type(scale[0]) + meant.type(offset[0])
        return np.where(np.isin(stored, fills), np.nan, values).astype(meant, copy=False)[()]

    return unpack
