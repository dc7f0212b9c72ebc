import copy
import gc
import multiprocessing
import operator
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio import _formats
from tests.oracles import assert_same, plain_pad
from tests.samples import tokens

RECORDS = tokens(300)
KEYS = [f"doc-{number % 290}" for number in range(300)]


@pytest.fixture
def ds(save, io):
    return fastio.open(save(RECORDS, keys=KEYS, metadata={"vocab": "gpt2"}), io=io)


def labels(ds, indices=None):
    return ds.batch(range(len(ds)) if indices is None else indices)["label"].tolist()


def test_records_come_by_number_in_order_and_with_repeats(ds):
    assert (len(ds), ds.fields, ds.metadata) == (300, ["tokens", "label"], {"vocab": "gpt2"})
    assert_same([ds[0], ds[-1], ds[np.uint8(7)]], [RECORDS[0], RECORDS[-1], RECORDS[7]])
    assert_same(list(ds), RECORDS)
    assert_same(ds.read([9, 2, 9, -300]), [RECORDS[k] for k in (9, 2, 9, 0)])
    assert ds.read([]) == []
    assert "300 records" in repr(ds) and "'tokens'" in repr(ds)


def test_indices_of_any_integer_type_give_the_same_batch(ds):
    spellings = [range(6, 0, -2), (6, 4, 2), iter([6, 4, 2]), [np.int16(6), 4, -298]]
    spellings += [np.arange(7, dtype=dtype)[:0:-2] for dtype in ("i8", "u1", ">i4", "u8")]
    assert [labels(ds, indices) for indices in spellings] == [[6, 4, 2]] * len(spellings)


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        *[(bad, IndexError) for bad in ([300], [-301], [2**70], range(2**62), np.array([2**63]))],
        *[(bad, TypeError) for bad in ([1.0], [True], np.ones(300, bool), np.ones(1), [[1]], 3)],
        ([], ValueError),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_indices_raise(ds, indices, error):
    with pytest.raises(error):
        ds.batch(indices)


def test_keys_are_lazy_and_index_of_gives_the_first(ds, save):
    assert list(ds.keys) == KEYS and ds.keys[-1] == "doc-9" and ds.keys[1:3] == KEYS[1:3]
    assert (ds.index_of("doc-5"), ds.subset([7, 295, 5]).index_of("doc-5")) == (5, 1)
    with pytest.raises(KeyError):
        ds.index_of("doc-290")
    bare = fastio.open(save([1], "bare.fio"))
    assert bare.keys is None and bare.properties is None
    assert fastio.concat([bare, ds]).keys[:2] == [None, "doc-0"]


def test_lengths_need_no_index_column(save, io):
    wide = [{**{f"f{k}": [0] * (n + k) for k in range(10)}, "s": "é" * n, "n": n} for n in range(4)]
    ds = fastio.open(save(wide), io=io)
    assert_same(ds.lengths("f0"), np.arange(4))
    assert_same(ds.lengths("f9"), np.arange(9, 13))
    assert_same(ds.lengths("s"), np.arange(4))
    with pytest.raises(ValueError, match="'n' has no length"):
        ds.lengths("n")
    with pytest.raises(ValueError, match="no field 'x'; the fields are 'f0'"):
        ds.lengths("x")


def test_random_stacks_of_views_match_the_same_done_to_lists(ds):
    rng = np.random.default_rng(0)
    for _ in range(40):
        view, rows = ds, list(zip(RECORDS, KEYS, strict=True))
        for step in rng.integers(0, 6, 4):
            if step <= 1:
                chosen = rng.integers(len(rows), size=50) if step else range(len(rows) - 1, -1, -3)
                view, rows = view.subset(chosen), [rows[k] for k in chosen]
            elif step == 2:
                view, rows = fastio.concat([view, view.subset([]), view]), rows + rows
            elif step == 3:
                view = view.select(["label", "tokens"])
            else:
                view = view.map(dict) if step == 4 else pickle.loads(pickle.dumps(view))
        wanted = rng.integers(len(rows), size=20)
        records = [rows[k][0] for k in wanted]
        batch = view.batch(wanted)
        assert_same(batch["tokens"], plain_pad([r["tokens"] for r in records], fastio.Pad())[0])
        assert [r["label"] for r in view.read(wanted)] == [r["label"] for r in records]
        assert list(view.keys) == [key for _, key in rows]
        assert view.lengths("tokens").tolist() == [len(r["tokens"]) for r, _ in rows]


@pytest.mark.parametrize("decoded", [False, True])
def test_selecting_positions_renumbers_them(save, decoded):
    ds = fastio.open(save([("a", [1], [1, 2])]))
    view = (ds.map(tuple) if decoded else ds).select([2, 0, 1]).select([1, 0])
    assert (view[0], view.fields, view.lengths(1).tolist()) == (("a", [1, 2]), [0, 1], [2])
    assert_same(view.batch([0]), (["a"], np.array([[1, 2]])))


def test_a_missing_field_lists_those_that_exist(save):
    path = save([{"a": 1, "b": 2}, {"a": 3}])
    with pytest.raises(ValueError, match=r"data\.fio.*no field 'c'; the fields are 'a', 'b'"):
        fastio.open(path, fields=["c"])
    ds = fastio.open(path, fields=["b"])
    assert ds[0] == {"b": 2}
    for read in (ds.read, ds.batch):
        with pytest.raises(ValueError, match=r"record 1.*no field 'b'"):
            read([0, 1])


def test_what_comes_back_is_the_callers_own(ds):
    record, batches = ds[1], [ds.batch(range(300), fastio.Pad(length=2000)) for _ in range(3)]
    kept = batches[0]["tokens"][1]
    record["tokens"][:] = -1
    batches[1]["tokens"][:] = -1
    del batches
    later = [ds.batch(range(299, -1, -1), fastio.Pad(length=2000)) for _ in range(3)]
    assert_same(ds[1], RECORDS[1])
    ds.close()
    assert_same(kept, later[0]["tokens"][298])


def test_close_releases_the_file_and_ends_views_but_not_the_other_way_round(save, io):
    def holds(path):
        targets = [os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()]
        return str(path) in targets or str(path) in Path("/proc/self/maps").read_text()

    path = save(RECORDS, keys=KEYS)
    gc.disable()
    try:
        with fastio.open(path, io=io) as ds:
            view, keys = ds.subset([1]), ds.keys
            ds.select("label").close()
            assert labels(ds, [3]) == [3] and holds(path)
        assert not holds(path)
    finally:
        gc.enable()
    for use in (lambda: ds[0], lambda: view.batch([0]), lambda: keys[0], lambda: pickle.dumps(ds)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_threads_read_rightly_until_another_closes(ds):
    started = threading.Barrier(4)

    def read_until_closed(seed):
        rng = np.random.default_rng(seed)
        with pytest.raises(ValueError, match="closed"):
            for turn in range(10**9):
                indices = rng.integers(300, size=64).tolist()
                assert labels(ds, indices) == indices
                if turn == 50:
                    started.wait(30)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read_until_closed, seed) for seed in range(3)]
        try:
            started.wait(30)
        finally:
            ds.close()
        for reader in readers:
            reader.result()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_pickles_small_and_works_in_another_process(ds, method):
    assert ds.index_of("doc-1") == 1
    assert len(pickle.dumps(ds)) < 8 * len(ds)  # so it holds no table of the records or their keys
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_same(pool.apply(operator.getitem, (ds, 5)), RECORDS[5])
        with pytest.raises(IndexError):
            pool.apply(operator.getitem, (ds, 300))


def test_a_pickle_survives_an_append_but_not_a_replacement(save):
    saved = pickle.dumps(fastio.open(save([1, 2])))
    save([3], mode="a")
    assert list(pickle.loads(saved)) == [1, 2]
    save([4, 5], mode="w")
    with pytest.raises(fastio.CorruptDataError, match="replaced"):
        pickle.loads(saved)[0]


def test_getitems_reads_only_when_looked_at_and_then_acts_as_a_list(ds):
    seen = []
    records = ds.map(lambda r: seen.append(r) or r["label"]).__getitems__([4, 2])
    assert len(records) == 2 and isinstance(records, list) and not seen
    assert (records[0], records[::-1], list(records), len(seen)) == (4, [2, 4], [4, 2], 2)
    for twin in (copy.copy(records), pickle.loads(pickle.dumps(records))):
        assert type(twin) is list and twin == [4, 2]


class Doubled(fastio.Dataset):
    def __getitem__(self, index):
        return 2 * self.read([index])[0]["label"]


def test_an_overridden_getitem_is_used_everywhere_and_once(ds):
    doubled = Doubled(ds)
    assert doubled.__getitems__ is None and doubled[3] == 6
    assert doubled.batch([1, 2]).tolist() == doubled.read([1, 2]) == list(doubled)[1:3] == [2, 4]
    assert list(pickle.loads(pickle.dumps(fastio.concat([doubled]).subset([5])))) == [10]
    assert doubled.keys[1] == "doc-1"


def test_an_empty_dataset_works(save, io):
    ds = fastio.open(save([]), io=io)
    assert (len(ds), list(ds), ds.fields, ds.keys, ds.lengths("x").tolist()) == (
        0,
        [],
        [],
        None,
        [],
    )
    assert len(fastio.concat([])) == 0


def test_importing_fastio_imports_no_heavy_package():
    heavy = "torch h5py isal zstandard msgspec tqdm lmdb ml_dtypes msgpack click"
    script = f"from fastio import *; import sys; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_importing_fastio_leaves_each_part_for_its_first_use():
    parts = {"fastio.dataset", "fastio.loader", "fastio._batching.images.rule"}
    show = f"print(*sorted({parts} & set(sys.modules)))"
    script = f"import fastio, sys; {show}; fastio.open; {show}"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"\nfastio.dataset\n"


def test_fields_lists_the_names_of_every_schema(save):
    assert fastio.open(save([{f"f{k}": k} for k in range(1100)])).fields == [
        f"f{k}" for k in range(1100)
    ]


def test_metadata_is_the_callers_own_and_the_same_after_pickling(tmp_path):
    for mode, version in (("x", [1]), ("a", [2])):
        with fastio.Saver(tmp_path / "d", mode, shard_size=1, metadata={"v": version}) as saver:
            saver.save(0), saver.save(1)
    ds = fastio.open(tmp_path / "d")
    ds.metadata["v"].append(3)
    assert ds.metadata == pickle.loads(pickle.dumps(ds)).metadata == {"v": [2]}


def test_threads_open_an_unpickled_datasets_shards_once(save, monkeypatch):
    ds = pickle.loads(pickle.dumps(fastio.open([save([k], f"{k}.fio") for k in range(20)])))
    opened, open_shard = [], _formats.open_shard
    monkeypatch.setattr(
        _formats,
        "open_shard",
        lambda *args: time.sleep(0.001) or opened.append(1) or open_shard(*args),
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ds.__getitem__, range(20))) == list(range(20))
    assert len(opened) == 20
