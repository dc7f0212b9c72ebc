"""`fastio convert --array`: storing fields, such as nested lists of numbers, as arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio._base.field_paths import missing_field
from fastio._base.records import join_record
from fastio._saving.copying import Copier
from fastio._views.reader import Reader

_SEARCHED_RECORDS = 10_000
_COMPARED_ARRAYS = 32


class ArrayCopier(Copier):
    """`dtypes` has each of those fields as a command line spells it, with its dtype or None."""

    def __init__(self, reader: Reader, compress: bool, dtypes: Mapping[str, Any]) -> None:
        super().__init__(reader, compress)
        self._dtypes = dtypes
        self._empties: dict[str, Any] = {}

    def change(self, record: Any) -> Any:
        form, found = self.split(record)
        fields, names = dict(found), {str(name): name for name in found}
        for text, dtype in self._dtypes.items():
            if text not in names:
                raise missing_field(text, fields)
            value = fields[names[text]]
            is_empty = type(value) is list and not value
            fields[names[text]] = self._empty(text) if is_empty else _as_array(text, value, dtype)
        return join_record(form, fields)

    def _empty(self, text: str) -> Any:
        """The array for `[]`, which shows neither dtype nor rank, to batch with the others.

        It goes by the start of the data, so that every job and every restart finds the same.
        """
        if text not in self._empties:
            dtype, shapes = self._dtypes[text], list[tuple[int, ...]]()
            for index in range(min(self.reader.count, _SEARCHED_RECORDS)):
                with contextlib.suppress(ValueError, KeyError):  # That is raised in its turn.
                    fields = self.split(self.reader.read(np.array([index]))[0])[1]
                    value = {str(name): value for name, value in fields.items()}[text]
                    if (array := _as_array(text, value, self._dtypes[text])).size:
                        dtype = dtype if shapes else array.dtype
                        shapes.append(array.shape[1:])
                if len(shapes) == _COMPARED_ARRAYS:
                    break
            inner = [axis[0] if len(set(axis)) == 1 else 0 for axis in zip(*shapes, strict=False)]
            self._empties[text] = np.empty((0, *inner), dtype)
        return self._empties[text]


def _as_array(name: str, value: Any, dtype: np.dtype[Any] | None) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"field {name!r} has rows of different lengths, so is no array") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"field {name!r} holds more than numbers, so is no array")
    if dtype is None:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    kept = np.isfinite(cast) == np.isfinite(array) if dtype.kind == "f" else cast == array
    if not kept.all():
        raise ValueError(f"field {name!r} holds a value that {dtype} can't hold")
    return cast
