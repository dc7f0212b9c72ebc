"""`fastio.open` of a table in memory: pandas, Polars, Arrow, datasets and their kin."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio import _formats
from fastio._base.extras import imported, require
from fastio._base.field_paths import top_fields
from fastio._formats.base import Fields, Options
from fastio._storage.local import LocalSource
from fastio._views.reader import Reader
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio._views.subset import Subset
from fastio.dataset import Dataset, dataset_of


def _is_a(value: Any, module: str, *names: str) -> bool:
    """It imports nothing: whoever made the value has."""
    classes = (getattr(sys.modules.get(module), name, ()) for name in names)
    return isinstance(value, tuple(classes))


def is_table(source: Any) -> bool:
    """A single column is not: it is a list of paths."""
    if _is_a(source, "pandas", "DataFrame") or _is_a(source, "datasets", "Dataset", "DatasetDict"):
        return True
    is_column = hasattr(type(source), "dtype") or _is_a(source, "pyarrow", "ChunkedArray")
    values = source.values() if isinstance(source, Mapping) else ()
    if any(isinstance(value, list | np.ndarray) for value in values):
        raise TypeError("fastio.open takes no dict; pyarrow.table(columns) makes a table of one")
    is_series = is_column and hasattr(source, "to_frame")
    if is_series and not isinstance(next(iter(source), ""), str | bytes | os.PathLike):
        raise TypeError("a Series is taken for a list of paths; its to_frame() is a table")
    return hasattr(type(source), "__arrow_c_stream__") and not is_column


def open_table(source: Any, format: str | None, fields: Fields, extra: dict[str, Any]) -> Dataset:
    if isinstance(source, Dataset):
        raise TypeError(f"{source!r} is open already")
    for option in {*extra, *["format"] * (format is not None)} - {"classes"}:
        raise ValueError(f"a table in memory has no option {option!r}; it has fields and classes")
    pa = require("pyarrow", "a table in memory")
    held = imported("fastio._formats.memory").Held
    name, order = f"<{type(source).__module__.partition('.')[0]}.{type(source).__name__}>", None
    if _is_a(source, "datasets", "DatasetDict"):
        raise TypeError(f"a DatasetDict has several datasets; open one of {', '.join(source)}")
    if _is_a(source, "datasets", "Dataset"):
        fields, order = _as_datasets_shows(source, fields)
        table = held(name, source.data, source.features.arrow_schema.metadata)
    elif _is_a(source, "pandas", "DataFrame"):
        # From version 3 on, pandas copies what another frame shares before it changes it.
        frame = source.copy(deep=int(sys.modules["pandas"].__version__.split(".")[0]) < 3)
        table = held(name, _from_pandas(pa, frame, fields), owner=frame)
    else:
        table = held(name, source if isinstance(source, pa.Table) else pa.table(source))
    options = Options(fields=fields, extra={**extra, "table": table})
    shards = [_formats.open_shard(_formats.IN_MEMORY, LocalSource(name), options)]
    _formats.load(_formats.IN_MEMORY).check(shards, options)
    files = ShardSet.of(_formats.IN_MEMORY, options, shards)
    reader: Reader = Stored(files, () if fields is None else (fields,))
    return dataset_of(reader if order is None else Subset(reader, order), owns=files)


def _as_datasets_shows(source: Any, fields: Fields) -> tuple[Fields, Any]:
    """The columns that its format keeps, and the rows that a shuffle or a filter has chosen."""
    shown = source.format
    if shown["type"] == "custom":
        raise ValueError(
            "this dataset has a transform, which only datasets can run; open"
            " dataset.with_format(None), and give the function to ds.map or a Loader's transform="
        )
    if fields is None and not shown["output_all_columns"]:
        kept = tuple(name for name in source.column_names if name in shown["columns"])
        fields = kept if len(kept) < len(source.column_names) else None
    chosen = source._indices
    return fields, None if chosen is None else chosen.column(0).to_numpy().astype(np.int64)


def _from_pandas(pa: Any, frame: Any, fields: Fields) -> Any:
    """An index that has a name is a column too."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns))
    wanted = set(top_fields(fields or names, set(names)))
    arrays = []
    for k, name in enumerate(names):
        try:
            arrays.append(pa.array(frame.iloc[:, k]) if name in wanted else pa.nulls(len(frame)))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise ValueError(
                f"the DataFrame's column {name!r} is of no one type that Arrow has ({error});"
                " convert it with astype, or leave it out with fields="
            ) from None
    return pa.table(arrays, names=names)
