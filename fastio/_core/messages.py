"""The one table from a status of the core to an exception."""

from __future__ import annotations

import os
from typing import Any

from fastio._base import limits
from fastio._base.failures import REPLACED, bad_record, corrupt, reworded, unsupported
from fastio._base.layouts import Hidden, Name
from fastio._core import status as statuses
from fastio.errors import FastioError, FormatError

DAMAGE = {
    statuses.REPLACED: REPLACED,
    statuses.SHRUNK: "the file was cut short after it was opened, or its disk failed",
    statuses.OUT_OF_BOUNDS: "the data runs past the end of the file, which is cut short or damaged",
    statuses.BAD_HEADER: "the record's header or its index entry is damaged",
    statuses.BAD_OFFSETS: "its offsets point outside their buffer, so the file is damaged",
    statuses.BAD_CHECKSUM: "the data does not match its checksum",
}
_MISFITS = {
    statuses.SHAPES_DIFFER: "has shape {shape} where {other} has {other_shape};"
    " {output.shape_advice}",
    statuses.LENGTH_DIFFERS: "has shape {shape}, and another length than when its rows were"
    " laid out",
    statuses.NO_FILL: "needs padding, and {output.fill_problem}",
    statuses.WRONG_AXIS: "has shape {shape} where {other} has {other_shape}, so a mask or lengths"
    " of axis 0 would not show the padding; say which axis is meant with axis=",
    statuses.TOO_LONG: "has length {length:,}, more than length={widest}; max_length= would cut it",
    statuses.UNFIT_VALUE: "holds a value that {output.dtype} can't hold{output.unfit_note}",
    statuses.OFFSETS_OVERFLOW: "packs to more elements than int32 offsets can count",
}


def file_error(
    status: int,
    errno: int,
    path: str | None,
    index: int | None = None,
    detail: str = "",
    is_copy: bool = False,
) -> Exception:
    """For a read that failed. With `is_copy`, what was read is the cache's copy of `path`."""
    if is_copy and status in (statuses.OS_ERROR, statuses.REPLACED, statuses.SHRUNK):
        detail += " (in the cache's copy of it; open it again)"
    if status == statuses.OS_ERROR:
        return OSError(errno, os.strerror(errno) + detail, path)
    if status == statuses.NO_MEMORY:
        return MemoryError()
    if status == statuses.NOT_A_FILE:
        return unsupported(path, "not a regular file")
    return corrupt(path or "an array in memory", DAMAGE[status] + detail, index)


def misfit_error(
    status: int,
    output: Any,
    where: str,
    shape: tuple[int, ...],
    other: str,
    other_shape: tuple[int, ...],
) -> ValueError:
    """For a sound record that does not fit an output. `other` is the batch's first record."""
    subject = f"{where}: field {output.source.name!r}"
    if status == statuses.TOO_LARGE:
        return ValueError(limits.BATCH_BYTES.refusal(f"{subject} makes a batch that"))
    predicate = _MISFITS[status].format(
        output=output,
        widest=max(output.widths, default=0),
        shape=shape,
        length=shape[output.axis] if output.rank else 0,
        other=other,
        other_shape=other_shape,
    )
    return ValueError(f"{subject} {predicate}")


def undecodable(path: str, index: int, error: Exception | str, detail: str = "") -> FastioError:
    """For stored bytes that make no value: a refusal stays one, and anything else is damage."""
    if isinstance(error, FormatError):
        return reworded(error, unsupported(path, error.cause + detail, index))
    found = corrupt(path, f"{getattr(error, 'cause', error)}{detail}", index)
    return bad_record(found) if isinstance(error, UnicodeDecodeError) else reworded(error, found)


def field_label(name: Name) -> str:
    return name.name.lower() if isinstance(name, Hidden) else f"field {name!r}"
