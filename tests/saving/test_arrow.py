"""Handing a dataset to other libraries, and saving their columns."""

import datetime as dt
import json
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._saving.arrow import TableCopier
from tests.saving.support import records

ROWS = [
    {
        "n": n,
        "text": None if n == 1 else f"é{n}",
        "ids": list(range(n)),
        "day": dt.date(2024, 2, 27 + n),
        "price": Decimal(f"{n}.25"),
        "chat": [{"role": "user", "content": "x" * n}],
    }
    for n in range(3)
]


@pytest.fixture(params=["fio", "parquet"])
def rows(request, save, tmp_path):
    if request.param == "fio":
        return fastio.open(save({**row, "ids": np.array(row["ids"], "u2")} for row in ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    return fastio.open(tmp_path / "rows.parquet")


def test_pandas_polars_duckdb_and_datasets_take_any_view(rows):
    import datasets
    import duckdb

    view, expected = rows.subset([2, 0, 1]), [ROWS[2], ROWS[0], ROWS[1]]
    assert view.to_arrow().to_pylist() == pa.table(view).to_pylist() == expected
    assert pl.DataFrame(view).to_dicts() == expected
    assert list(datasets.Dataset(view.to_arrow())) == expected
    assert view.to_arrow().to_pandas()["price"].tolist() == [row["price"] for row in expected]
    query = "select sum(price), max(day), count(text), sum(len(ids)) from view_"
    found = duckdb.connect().register("view_", view).sql(query).fetchall()
    assert found == [(Decimal("3.75"), dt.date(2024, 2, 29), 2, 3)]


def test_a_tables_types_are_kept_even_with_no_rows(tmp_path):
    types = [pa.int8(), pa.float32(), pa.timestamp("ns", "UTC"), pa.decimal128(9, 3), pa.bool_()]
    columns = {
        f"c{k}": pa.array([1, None], pa.int64()).cast(t, False) for k, t in enumerate(types[:3])
    }
    columns |= {"d": pa.array([None, Decimal("1.5")], types[3]), "b": pa.array([None, True])}
    columns |= {"v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2))}
    columns |= {"s": pa.array([{"a": 1}, None], pa.struct({"a": pa.int16()}))}
    columns |= {"f": pa.array([[0.5, None], None], pa.list_(pa.float32()))}
    pq.write_table(table := pa.table(columns), tmp_path / "a.parquet")
    ds = fastio.open(tmp_path / "a.parquet")
    ds.save(tmp_path / "b.parquet")
    for found in (ds.to_arrow(), pa.table(ds), pq.read_table(tmp_path / "b.parquet")):
        assert found.equals(table)
    assert ds.subset([]).to_arrow().equals(table[:0])


@pytest.mark.parametrize("kept_nbytes", [0, 1 << 20])
def test_late_fields_and_wider_types_are_found(tmp_path, monkeypatch, kept_nbytes):
    monkeypatch.setattr("fastio._saving.arrow._ROWS_AT_ONCE", 1)
    monkeypatch.setattr("fastio._saving.arrow._KEPT_NBYTES", kept_nbytes)
    source = [{"x": 1, "y": []}] * 40 + [{"x": 0.5, "y": ["a"], "z": "late"}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, source)))
    ds = fastio.open(tmp_path / "a.jsonl")
    for table in (ds.to_arrow(), pa.table(ds)):
        assert table.to_pylist() == [{"z": None, **record} for record in source]


def test_records_without_names_and_arrays_of_any_rank(tmp_path):
    np.save(tmp_path / "a.npy", array := np.arange(12, dtype=">i2").reshape(2, 3, 2))
    table = fastio.open(tmp_path / "a.npy").to_arrow()
    assert table.to_pydict() == {"0": array.tolist()}
    assert table.schema.types == [pa.list_(pa.list_(pa.int16()))]


@pytest.mark.parametrize("values", [[1, "a"], [b"a", "a"], [1j, 2j], [2**53 + 1, 0.5]])
def test_values_that_no_column_holds_are_refused_by_name(save, values):
    with pytest.raises(ValueError, match=r"records 0 to 1.*'x'"):
        fastio.open(save({"x": value} for value in values)).to_arrow()


@pytest.mark.parametrize("kind", [dict, pa.table, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_save_batch_takes_any_columns(tmp_path, kind, compression):
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    with fastio.Saver(tmp_path / "out", shard_size=1, compression=compression) as saver:
        saver.save(ROWS[2])
        saver.save_batch(kind(columns))
        saver.save_batch({"n": []})
        saver.save(ROWS[0])
        assert len(saver) == 5
    assert records(fastio.open(tmp_path / "out")) == [ROWS[2], *ROWS, ROWS[0]]


def test_save_batch_keeps_dtypes_and_adds_all_or_nothing(tmp_path):
    import torch

    vectors = torch.arange(6.0, requires_grad=True).reshape(3, 2).half()
    with fastio.Saver(tmp_path / "out.fio") as saver:
        with pytest.raises(ValueError, match="'a' has 2, 'b' has 1"):
            saver.save_batch({"a": [1, 2], "b": [1]})
        with pytest.raises(TypeError, match="row 1 of the batch"):
            saver.save_batch({"a": [1, object()]})
        saver.save_batch({"vector": vectors, "id": np.arange(3, dtype=np.int8)})
    batch = fastio.open(tmp_path / "out.fio").batch(range(3))
    assert (batch["vector"].dtype, batch["id"].dtype) == (np.float16, np.int8)
    assert batch["vector"].tolist() == vectors.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_tables_give_the_same_past_the_cache_as_through_it(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("fastio._base.blocks._MOST_MERGED_ROWS", 7)
    rng = np.random.default_rng(seed)
    for k in range(3):
        count = rng.integers(0, 30)
        numbers, nulls = rng.integers(0, 99, count), rng.random(count) < seed % 2 / 3
        columns = {
            "n": pa.array(numbers, pa.int8() if k else pa.int64(), mask=nulls),
            "x": pa.array(numbers / 7, mask=nulls).cast(pa.float32()),
            "text": pa.array(numbers.astype(str), pa.string(), mask=nulls).dictionary_encode(),
            "odd": pa.array(numbers % 2 == 1, mask=nulls),
        }
        (tmp_path / f"data/year={k}").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / f"data/year={k}/a.parquet", 3)
    ds = fastio.open(tmp_path / "data")
    views = [ds, ds.split([0.5, 0.5])[0], fastio.concat([ds, ds]).select(["text", "n"])]
    view, given = views[seed % 3], []
    found = [view.to_arrow(), pa.table(view), view.save(tmp_path / "copy.parquet").to_arrow()]
    view.save(tmp_path / "out", lambda batch: given.append(batch) or {}, batch_size=11)
    assert not list(tmp_path.glob("cache/**/piece-*"))
    expected = records(view)
    assert [table.to_pylist() for table in found] == [expected] * 3
    assert repr(given) == repr(
        [
            {name: [one[name] for one in expected[k : k + 11]] for name in expected[0]}
            for k in range(0, len(expected), 11)
        ]
    )


def test_damage_in_a_table_names_its_record(tmp_path):
    texts = pa.array([b"a", b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    ds = fastio.open(tmp_path / "a.parquet")
    for use in (ds.to_arrow, lambda: ds.save(tmp_path / "out", dict)):
        with pytest.raises(fastio.CorruptDataError, match=r"a\.parquet, record 1"):
            use()


def test_a_table_that_is_rewritten_meanwhile_is_an_error(tmp_path):
    def write(first):
        table = pa.table({"n": np.arange(first, first + 99)})
        pq.write_table(table, tmp_path / "a.parquet", compression="none")

    write(0)
    ds = fastio.open(tmp_path / "a.parquet")
    write(100)
    time.sleep(1.1)  # A file is looked at once a second.
    with pytest.raises(fastio.FastioError, match=r"a\.parquet"):
        ds.to_arrow()


def test_a_shuffled_table_becomes_arrow_with_no_python_for_each_row(monkeypatch):
    table, order = pa.Table.from_pylist(ROWS), [2, 0, 2, 1]
    monkeypatch.setattr(TableCopier, "_table", None)
    assert fastio.open(table).subset(order).to_arrow().equals(table.take(order))


def test_repeated_rows_that_could_overflow_a_lists_offsets_are_not_left_to_take(monkeypatch):
    table, made = pa.table({"bits": [[True] * 800, []]}), []
    by_row = TableCopier._table
    monkeypatch.setattr(TableCopier, "_table", lambda *given: made.append(1) or by_row(*given))
    monkeypatch.setattr("fastio._saving.arrow._MOST_OFFSET", 2000)
    for order, overflows in ([1, 0], False), ([1, 0, 0, 0], True):
        found = fastio.open(table).subset(order).to_arrow()
        assert found.to_pylist() == table.take(order).to_pylist()
        assert bool(made) == overflows


@pytest.mark.parametrize("names", [["f", "text", "n", "gap", "flag", "big"], ["flag", "f", "n"]])
def test_numbers_of_a_fio_file_become_columns_in_their_places(save, names):
    rows = [
        {"f": np.float32(n / 2), "text": str(n), "n": n, "gap": n / 4 or None, "flag": n > 2}
        | {"big": 2**63 + n}
        for n in range(5)
    ]
    ds = fastio.open(save(rows)).select(names).subset([4, 0, 1])
    types = {"f": "float32", "text": "str", "n": "i8", "gap": "f8", "flag": "bool", "big": "u8"}
    schema = pa.schema([(name, types[name]) for name in names])
    assert ds.to_arrow().equals(pa.Table.from_pylist([rows[4], rows[0], rows[1]], schema))


def test_a_function_gets_flat_and_nested_columns_of_a_table_in_their_order(tmp_path):
    table, seen = pa.Table.from_pylist(ROWS), []
    fastio.open(table).save(tmp_path / "out", lambda batch: seen.append(batch) or {"n": batch["n"]})
    assert [list(batch.items()) for batch in seen] == [list(table.to_pydict().items())]
    assert type(seen[0]["n"][0]) is type(seen[0]["ids"][1][0]) is int
