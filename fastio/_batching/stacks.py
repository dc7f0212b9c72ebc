"""Columns of numbers as the rows of one array, for `ds.stack`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import unsupported
from fastio.errors import FormatError

Numbers = tuple[NDArray[Any], NDArray[np.bool_] | None]  # a column, and where it is null
Place = Callable[[int], tuple[str | None, int]]  # a row's file, if that is known, and record


class Stack(NamedTuple):
    """What to stack. In the selection of a table, it stands for the field that it makes."""

    name: str
    columns: tuple[str, ...]
    dtype: np.dtype[Any]
    fill: Any  # None for NaN

    def rows_of(self, columns: Sequence[Numbers], place: Place) -> NDArray[Any]:
        """Raises FormatError for a value that does not fit."""
        count = len(columns[0][0])
        # Columns that lie an even number of cache lines apart take ten times as long to transpose.
        line = 64 // self.dtype.itemsize
        by_column = np.empty((len(columns), (count // line + 1 | 1) * line), self.dtype)[:, :count]
        for k, (values, is_null) in enumerate(columns):
            if (unfit := self._convert(values, is_null, by_column[k])) is not None:
                row = int(unfit.argmax())
                value = None if is_null is not None and is_null[row] else values[row].item()
                raise self._refusal(self.columns[k], value, *place(row))
        rows = by_column.T.copy()
        if self.fill is not None and self.dtype.kind == "f":
            np.putmask(rows, np.isnan(rows), self.fill)
        return rows

    def _convert(self, values: NDArray[Any], is_null: Any, out: NDArray[Any]) -> Any:
        """None, or which values do not fit."""
        with np.errstate(all="ignore"):
            out[:] = values
        if self.dtype.kind == "f":
            if is_null is not None:
                out[is_null] = np.nan
            if values.dtype == self.dtype or not (unfit := np.isinf(out)).any():
                return None
            unfit &= ~np.isinf(values)
        else:
            is_null = values != values if is_null is None else is_null | (values != values)
            unfit = (out != values) | ((out < 0) != (values < 0)) | is_null
            if self.fill is not None:
                out[is_null] = self.fill
                unfit &= ~is_null
        return unfit if unfit.any() else None

    def _refusal(self, column: str, value: Any, path: str | None, number: int) -> FormatError:
        if value is None or value != value:
            cause = f"has a null, which {self.dtype} can't hold; fill= says what stands for it"
        else:
            cause = f"holds {value}, which {self.dtype} can't hold; dtype= can widen it"
        return unsupported(path, f"for stack, field {column!r} {cause}", number)
