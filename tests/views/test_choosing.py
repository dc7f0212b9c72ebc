"""`column`, `filter`, `split`, `locate` and `merge`."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio.dataset import reader_of
from tests.oracles import assert_same
from tests.samples import tokens

RECORDS = [
    {**record, "name": f"n{k}", "box": np.full((2, 2), k, "f4"), "maybe": k or None}
    for k, record in enumerate(tokens(50))
]


@pytest.fixture(params=["stored", "zstd", "decoded"])
def ds(request, save):
    opened = fastio.open(save(RECORDS, compression="zstd" if request.param == "zstd" else None))
    return opened.map(dict) if request.param == "decoded" else opened


def test_a_column_is_an_array_where_it_can_be(ds):
    for name in ("label", "box"):
        assert_same(ds.column(name), np.array([record[name] for record in RECORDS]))
    for name in ("tokens", "name", "maybe"):
        assert_same(ds.column(name), [record[name] for record in RECORDS])
    assert len(ds.subset([]).column("label")) == 0
    with pytest.raises(ValueError, match="nowhere"):
        ds.column("nowhere")


def test_a_column_is_judged_as_a_whole(make):
    lines = [{"score": 1, "pair": [1, 2]}] * 5000 + [{"score": 2.5, "pair": [3]}]
    make({"a.jsonl": "\n".join(map(json.dumps, lines))})
    ds = fastio.open("a.jsonl")
    assert_same(ds.column("score"), np.array([1] * 5000 + [2.5]))
    assert ds.column("pair") == [line["pair"] for line in lines]
    assert_same(ds.subset(range(2)).column("pair"), np.array([[1, 2], [1, 2]]))


@pytest.mark.parametrize("gap", [1, 5000], ids=["in one batch", "in two"])
@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [
        (-1, 2**63 + 5, None),
        (1, 2**63 + 5, "u8"),
        (1, 2**70, None),
        (0.5, 2**53 + 1, None),
        (2**53 + 1, 0.5, None),
        (np.int64(-1), np.uint64(2**60 + 1), "i8"),
        (np.float32(1), np.int64(2**60 + 1), None),
        (1e300, 3, "f8"),
        ([0.5], [2**53 + 1], None),
        ([1, 2], [0.5, 2**53 + 1], None),
    ],
    ids=str,
)
def test_a_column_rounds_no_integer(save, gap, first, last, dtype):
    values = [first] * gap + [last]
    column = fastio.open(save([{"id": value} for value in values])).column("id")
    assert_same(column, values if dtype is None else np.array(values, object).astype(dtype))


def test_filter_takes_a_mask_or_runs_a_function_once(ds):
    torch = pytest.importorskip("torch")
    calls = []
    by_function = ds.filter(lambda record: calls.append(1) or record["label"] % 7 == 0)
    mask = ds.column("label") % 7 == 0
    for kept in (
        by_function,
        ds.filter(mask),
        ds.filter(mask.tolist()),
        ds.filter(torch.tensor(mask)),
    ):
        assert_same(list(pickle.loads(pickle.dumps(kept))), RECORDS[::7])
    assert len(calls) == 50
    with pytest.raises(TypeError, match="subset"):
        ds.filter(np.arange(50))
    with pytest.raises(ValueError, match=r"\(49,\), but there are 50"):
        ds.filter(mask[1:])


def test_splits_are_disjoint_and_cover(ds):
    parts = [part.column("label").tolist() for part in ds.split([0.69, 0, 0.2, 0.11], seed=3)]
    assert list(map(len, parts)) == [34, 0, 10, 6]
    assert sorted(label for part in parts for label in part) == list(range(50))
    assert parts == list(map(sorted, parts))
    assert ds.split([0.69, 0.31], seed=4)[0].column("label").tolist() != parts[0]


@pytest.mark.parametrize("shares", [[80, 20], [0.5, 0.4], [1.5, -0.5], [float("nan")], []])
def test_shares_must_sum_to_one(ds, shares):
    with pytest.raises(ValueError, match="sum to 1"):
        ds.split(shares)


def test_a_share_that_would_be_empty_raises(ds, make):
    with pytest.raises(ValueError, match=r"0.001 would be empty.* only 50"):
        ds.split([0.5, 0.001, 0.499])
    make({"t.bin": np.arange(1000, dtype=np.uint16).tobytes()})
    flat = fastio.open("t.bin", "tokens", dtype="uint16")
    with pytest.raises(ValueError, match=r"t.bin.*ds.windows\(length\).split"):
        flat.split([0.9, 0.1])
    assert list(map(len, flat.windows(10).split([0.9, 0.1]))) == [90, 10]


class Doubled(fastio.Dataset):
    def __getitem__(self, index):
        return {"tokens": 2 * super().__getitem__(index)["tokens"]}


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows,
        lambda rows: rows.subset(range(100)).map(dict).select("tokens"),
        lambda rows: fastio.concat([[rows[0]], rows]),
        lambda rows: fastio.merge([rows, {"k": np.arange(len(rows))}]),
        lambda rows: fastio.MixSampler([rows], [1]).dataset(),
        lambda rows: rows.packed(32),
        Doubled,
    ],
)
def test_overlapping_windows_are_not_split(save, view):
    ds = fastio.open(save([{"tokens": np.arange(1000)}]))
    with pytest.raises(ValueError, match=r"overlap, since stride=4 .*across=False"):
        view(ds.windows(16, stride=4)).split([0.9, 0.1])
    train, val = (
        {int(token) for row in part.windows(16, stride=4, across=False) for token in row["tokens"]}
        for part in ds.windows(100).split([0.9, 0.1])
    )
    assert (len(train), len(val), train & val) == (900, 100, set())


def test_a_split_pickles_small(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(100_000))
    train, _ = fastio.open(tmp_path / "a.npy").split([0.5, 0.5])
    pickled = pickle.dumps(train)
    assert len(pickled) < 3000
    assert_same(pickle.loads(pickled).batch(range(50_000)), train.batch(range(50_000)))


def test_locate_sees_through_every_view(save):
    a, b = str(save(RECORDS[:20], "a.fio")), str(save(RECORDS[20:], "b.fio"))
    ds = fastio.open([a, b])
    assert ds.locate(-1) == [(b, 29, None, None)]
    view = fastio.concat([ds, ds.subset([25, 3]).map(dict).select("label")]).subset([51, 50])
    assert [view.locate(0), view.locate(1)] == [[(a, 3, None, None)], [(b, 5, None, None)]]
    merged = fastio.merge(
        {"one": fastio.open(a), "n": np.arange(20), "two": ds.subset(range(20, 40))}
    )
    assert merged.locate(2) == [(a, 2, None, None), (b, 2, None, None)]
    with pytest.raises(IndexError):
        ds.locate(50)


def test_merge_puts_datasets_and_arrays_side_by_side(ds, tmp_path):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).random((50, 3), np.float32)
    np.save(tmp_path / "x.npy", x)
    names = [f"w{k}" for k in range(50)]
    beside = {
        "x": fastio.open(tmp_path / "x.npy"),
        "y": np.arange(100)[::-2],
        "t": torch.arange(50),
    }
    for more in (beside, {**beside, "word": names}):
        merged = fastio.merge([ds, more])
        expected = [
            {**r, "x": x[k], "y": np.int64(99 - 2 * k), "t": np.int64(k)}
            | ({"word": names[k]} if "word" in more else {})
            for k, r in enumerate(RECORDS)
        ]
        assert merged.fields == list(expected[0])
        assert_same(list(pickle.loads(pickle.dumps(merged))), expected)
        plain = fastio.concat([expected])
        assert_same(merged.batch([7, 3, 7]), plain.batch([7, 3, 7]))
        assert_same(
            merged.select(["y", "tokens"]).batch([9, 1]),
            plain.select(["y", "tokens"]).batch([9, 1]),
        )
        assert_same(merged.lengths("tokens"), ds.lengths("tokens"))


def test_in_a_dict_a_whole_record_becomes_the_field(ds):
    assert_same(fastio.merge({"all": ds})[4], {"all": RECORDS[4]})


def test_damage_under_a_merge_names_its_file(save):
    path = save([np.full(8, 1000 + k) for k in range(3)])
    path.write_bytes(path.read_bytes().replace(np.full(8, 1001).tobytes(), bytes(64)))
    merged = fastio.merge({"y": np.arange(3), "x": fastio.open(path)})
    with pytest.raises(fastio.CorruptDataError, match=r"data.fio, record 1"):
        merged.batch([0, 2, 1])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda ds: {"a": ds, "b": np.arange(49)}, "'a', of 50 records, with 'b', of 49"),
        (lambda ds: [ds, {"label": np.arange(50)}], "'label' comes twice"),
        (lambda ds: [ds, np.arange(50)], "no dicts"),
        (lambda ds: [], "at least one"),
    ],
)
def test_what_cannot_be_merged(ds, parts, message):
    with pytest.raises(ValueError, match=message):
        fastio.merge(parts(ds))


def test_a_subclass_may_have_attributes_of_the_new_names(ds):
    class Mine(fastio.Dataset):
        def __init__(self, source):
            super().__init__(source)
            self.split = self.filter = self.column = self.windows = self.packed = self.locate = "x"

    class MyLoader(fastio.Loader):
        def __init__(self, source):
            super().__init__(source, 50, shuffle=False)
            self.indices = self.index = self.valid = self._index = "x"

    ds = ds.select("label")
    loader = MyLoader(Mine(ds))
    assert_same(list(loader), [ds.batch(range(50))])


def test_selecting_from_a_merge_reads_only_those_columns_of_its_tables():
    table = fastio.open(pa.table({"a": [1, 2], "s": [{"x": 3, "y": 4}] * 2, "big": ["t", "u"]}))
    merged = fastio.merge([table, fastio.open(pa.table({"b": [5, 6]})), {"w": np.array([7, 8])}])
    chosen = merged.select(["w", "s", "a"]).select(["s.y", "w"])
    for view in (chosen, pickle.loads(pickle.dumps(chosen))):
        assert list(view) == [{"s.y": 4, "w": 7}, {"s.y": 4, "w": 8}]
        assert_same(view.batch([1]), {"s.y": np.array([4]), "w": np.array([8])})
        assert [one.fields() for _, one in reader_of(view)._wanted[:-1]] == [["s.y"]]
    assert reader_of(chosen).fingerprint() == reader_of(merged).fingerprint()
    with pytest.raises(ValueError, match="no field 'a'"):
        chosen.select("a")
