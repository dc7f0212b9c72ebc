""" "a.b" names a field inside a dict or a struct, wherever a field can be named."""

import functools
import io
import json
import pickle
import tarfile

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import DecodeImage, Pack, Pad
from tests.images.support import jpeg
from tests.oracles import assert_same

IDS = [[1, 2, 3], [4], [5, 6]]
RECORDS = [{"cls": k, "json": {"ids": ids, "meta": {"n": 10 * k}}} for k, ids in enumerate(IDS)]
PADDED = np.array([[1, 2, 3], [4, 0, 0], [5, 6, 0]])


def in_fio(folder, records, **options):
    with fastio.Saver(folder / "a.fio", **options) as saver:
        for record in records:
            saver.save(record)
    return folder / "a.fio"


def in_jsonl(folder, records):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder / "a.jsonl"


def in_parquet(folder, records):
    pq.write_table(pa.Table.from_pylist(records), folder / "a.parquet", row_group_size=2)
    return folder / "a.parquet"


def in_arrow(folder, records):
    table = pa.Table.from_pylist(records)
    with pa.ipc.new_stream(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, 2)
    return folder / "a.arrow"


def in_tar(folder, records):
    with tarfile.open(folder / "a.tar", "w") as archive:
        for number, record in enumerate(records):
            for name, value in record.items():
                member = tarfile.TarInfo(f"{number}.{name}")
                member.size = len(content := json.dumps(value).encode())
                archive.addfile(member, io.BytesIO(content))
    return folder / "a.tar"


def in_lmdb(folder, records):
    with lmdb.open(str(folder / "db")) as env, env.begin(write=True) as transaction:
        for number, record in enumerate(records):
            transaction.put(b"%04d" % number, pickle.dumps(record))
    return folder / "db"


STORES = {
    "fio": in_fio,
    "zstd": functools.partial(in_fio, compression="zstd"),
    "jsonl": in_jsonl,
    "parquet": in_parquet,
    "arrow": in_arrow,
    "tar": in_tar,
    "lmdb": in_lmdb,
}
VIEWS = {
    "map": lambda ds: ds.map(dict),
    "subset": lambda ds: ds.subset([2, 0, 1]).subset([1, 2, 0]),
    "concat": lambda ds: fastio.concat([ds.subset([0]), ds.subset([1]).map(dict), ds.subset([2])]),
    "merge": lambda ds: fastio.merge([ds.select("json"), {"cls": np.arange(3)}]),
    "merge by name": lambda ds: fastio.merge({"cls": np.arange(3), "json": ds.column("json")}),
    "select": lambda ds: ds.select(["cls", "json"]),
}


@pytest.fixture(params=[*STORES, *VIEWS])
def ds(request, tmp_path):
    opened = fastio.open(STORES.get(request.param, in_fio)(tmp_path, RECORDS))
    return VIEWS[request.param](opened) if request.param in VIEWS else opened


def listed(value):
    """In a table, a member that is a list of numbers is an array, as such a column is."""
    if isinstance(value, dict):
        return {name: listed(one) for name, one in value.items()}
    return list(map(listed, value)) if isinstance(value, list | np.ndarray) else value


def test_select_column_and_lengths(ds):
    chosen = pickle.loads(pickle.dumps(ds.select(["json.meta.n", "cls", "json.ids"])))
    expected = [{"json.meta.n": 10 * k, "cls": k, "json.ids": ids} for k, ids in enumerate(IDS)]
    assert listed(list(chosen)) == listed(chosen.read(range(3))) == expected
    assert chosen.fields == list(chosen[0]) == list(expected[0])
    batch = {"json.meta.n": np.array([0, 10, 20]), "cls": np.arange(3), "json.ids": PADDED}
    assert_same(chosen.batch(range(3)), batch)
    assert_same(list(fastio.Loader(chosen, 3, shuffle=False)), [batch])
    assert ds.select("json.meta").select("json.meta.n")[2] == {"json.meta.n": 20}
    assert_same(ds.column("json.meta.n"), np.array([0, 10, 20]))
    assert ds.lengths("json.ids").tolist() == chosen.lengths("json.ids").tolist() == [3, 1, 2]
    assert ds.lengths("json.ids", -1).tolist() == [3, 1, 2]


def test_rules_and_their_sources(ds):
    rules = {"json.ids": Pad(mask="mask"), "flat": Pack(source="json.ids", dtype="int16")}
    batch = ds.batch(range(3), rules)
    assert sorted(batch) == ["cls", "flat", "json.ids", "mask"]
    assert_same(batch["json.ids"], PADDED)
    assert_same(batch["flat"], np.arange(1, 7, dtype="i2"))
    loaded = list(fastio.Loader(ds, 1, shuffle=False, collate={"n": Pad(source="json.meta.n")}))
    assert [(sorted(one), one["n"].item()) for one in loaded] == [
        (["cls", "n"], n) for n in (0, 10, 20)
    ]


def test_windows_and_packed_rows(ds):
    assert ds.windows(3, "json.ids").batch([0, 1])["json.ids"].tolist() == [[1, 2, 3], [4, 5, 6]]
    rows = ds.packed(3, "json.ids", labels="labels")
    assert sorted(row["labels"].tolist() for row in rows) == [[-100, -100, 6], [-100, 2, 3]]


@pytest.mark.parametrize("store", STORES)
def test_open_takes_paths_and_errors_name_the_record(tmp_path, store):
    path = STORES[store](tmp_path, RECORDS)
    assert listed(fastio.open(path, fields=["json.ids"])[2]) == {"json.ids": [5, 6]}
    cause = "there is no field 'json.meta.m'; those inside 'json.meta' are 'json.meta.n'"
    with pytest.raises(ValueError, match=f"{path.name}.*, record 1: {cause}"):
        fastio.open(path).select("json.meta.m")[1]
    with pytest.raises(ValueError, match=f"{path.name}.*, record 1: for a rule, {cause}"):
        fastio.open(path).batch([1], {"json.meta.m": Pad()})
    with pytest.raises(ValueError, match=r"there is no field 'jsno\.ids'"):
        fastio.open(path, fields=["jsno.ids"])


@pytest.mark.parametrize("store", ["fio", "jsonl", "parquet"])
def test_a_field_of_that_very_name_wins_at_every_level(tmp_path, store):
    record = {"a": {"b": 1, "c": {"d": 2}, "c.d": 3}, "a.b": 4, "x.y": {"z": 5}}
    ds = fastio.open(STORES[store](tmp_path, [record]))
    assert ds.select(["a.b", "a.c.d", "x.y.z"])[0] == {"a.b": 4, "a.c.d": 3, "x.y.z": 5}
    assert ds.batch([0], {"n": Pad(source="a.b")})["n"].tolist() == [4]


@pytest.mark.parametrize("store", ["fio", "jsonl"])
def test_each_record_is_resolved_by_itself(tmp_path, store):
    ds = fastio.open(STORES[store](tmp_path, [{"a.b": 1}, {"a": {"b": 2}}, {"a.b": 3, "a": 0}]))
    assert ds.select("a.b").batch([0, 1, 2])["a.b"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("store", ["fio", "jsonl", "parquet"])
def test_a_null_has_null_members_and_a_list_has_a_list_of_them(tmp_path, store):
    objects = [[{"box": [1, 2]}, {"box": [3, 4]}], [], None]
    ds = fastio.open(STORES[store](tmp_path, [{"objects": value} for value in objects]))
    assert ds.column("objects.box") == [[[1, 2], [3, 4]], [], None]
    batch = ds.batch([0, 1], {"objects.box": Pad(-1)})
    assert batch["objects.box"].tolist() == [[[1, 2], [3, 4]], [[-1, -1], [-1, -1]]]


@pytest.mark.parametrize("store", ["fio", "npz", "hdf5", "hdf5 beside text"])
def test_a_structured_dtype_has_members(tmp_path, store):
    points = np.array([[(1, 0.5), (2, 1.5)], [(3, 2.5), (4, 3.5)]], [("i", "i2"), ("x", "f4")])
    path = in_fio(tmp_path, [{"p": row} for row in points])
    if store == "npz":
        np.savez(path := tmp_path / "a.npz", p=points)
    elif store != "fio":
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            file["p"] = points
            if store != "hdf5":
                file["text"] = ["a", "bc"]
    ds = fastio.open(path)
    assert_same(ds.column("p.x"), points["x"])
    assert_same(fastio.open(path, fields="p.i")[1]["p.i"], points["i"][1])
    assert_same(ds.batch([0, 1], {"p.i": Pad()})["p.i"], points["i"])


@pytest.mark.parametrize("store", ["fio", "parquet"])
def test_an_image_inside_a_struct_is_decoded_and_a_bad_one_named(tmp_path, store):
    path = STORES[store](tmp_path, [{"pair": {"left": data}} for data in (jpeg(), b"<html>")])
    ds, rules = fastio.open(path), {"pair.left": DecodeImage(4)}
    for view in (ds, ds.select("pair.left"), fastio.merge([ds, {"n": np.arange(2)}])):
        assert_same(view.batch([0], rules)["pair.left"], fastio.pad([jpeg()], DecodeImage(4)))
        with pytest.raises(fastio.CorruptDataError, match=f"{path.name}, record 1: it is a web"):
            view.batch([0, 1], rules)


@pytest.mark.parametrize("store", ["fio", "parquet"])
def test_a_field_that_was_left_out_hides_no_path(tmp_path, store):
    ds = fastio.open(STORES[store](tmp_path, [{"a": {"b": [1]}, "a.b": [2, 3]}]))
    assert ds.lengths("a.b").tolist() == [2]
    assert ds.select("a").lengths("a.b").tolist() == [1]
    assert ds.select("a").select("a.b")[0] == {"a.b": [1]}
