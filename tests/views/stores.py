"""The same columns in tables, in other formats, and behind other views."""

import numpy as np
import pyarrow as pa

import fastio
from tests.views.test_field_paths import STORES


def _halves(folder, records):
    ds = fastio.open(STORES["parquet"](folder, records))
    return fastio.concat(
        [ds.subset(range(len(ds) // 2)), ds.subset(np.arange(len(ds))[len(ds) // 2 :])]
    )


OPENERS = {
    **{
        name: lambda folder, records, name=name: fastio.open(STORES[name](folder, records))
        for name in ("parquet", "arrow", "fio", "zstd", "jsonl")
    },
    "memory": lambda folder, records: fastio.open(pa.Table.from_pylist(records)),
    "concat": _halves,
    "map": lambda folder, records: _halves(folder, records).map(dict),
}
