import pickle
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio._views.stored import Stored


def labelled(save, name, first, count, **options):
    records = [{"label": n, name: [n]} for n in range(first, first + count)]
    return fastio.open(save(records, f"{name}.fio"), fields=["label"], **options)


def labels(ds, indices=None):
    return ds.batch(range(len(ds)) if indices is None else indices)["label"].tolist()


def test_stored_members_and_their_subsets_take_no_python_each(save, monkeypatch):
    a, b = labelled(save, "a", 0, 10), labelled(save, "b", 10, 10)
    both = fastio.concat([a, b])
    ds = fastio.concat([b, a.subset([7, 1]), both.subset(range(12, 6, -2)), both, a.subset([])])
    expected = [*range(10, 20), 7, 1, 12, 10, 8, *range(20)]
    monkeypatch.delattr(Stored, "fill")
    monkeypatch.delattr(Stored, "read")
    order = np.random.default_rng(0).permutation(len(ds))
    assert labels(ds, order) == [expected[k] for k in order]
    assert [record["label"] for record in ds] == expected


def test_stored_and_decoded_members_mix(save):
    a = labelled(save, "a", 0, 3)
    ds = fastio.concat([a, [{"label": 30}], a.map(lambda r: {"label": -r["label"]}), a.subset([2])])
    assert labels(fastio.concat([[{"label": 9}], ds.subset(range(7, -1, -1))])) == [
        *(9, 2, -2, -1, 0, 30, 2, 1, 0)
    ]


def test_each_member_keeps_its_own_verify(save, tmp_path):
    path = save([{"label": b"sound"}])
    path.write_bytes(path.read_bytes().replace(b"sound", b"found"))
    ds = fastio.concat([fastio.open(path, verify=False), fastio.open(path)])
    assert ds.batch([0]) == {"label": [b"found"]}
    with pytest.raises(fastio.CorruptDataError):
        ds.batch([1])


def test_closing_a_member_releases_its_file_and_spares_the_others(save, tmp_path):
    a, b = labelled(save, "a", 0, 2, io="mmap"), labelled(save, "b", 2, 2)
    ds = fastio.concat([a, b])
    assert labels(ds) == [0, 1, 2, 3] and f"{tmp_path}/a.fio" in Path("/proc/self/maps").read_text()
    a.close()
    assert f"{tmp_path}/a.fio" not in Path("/proc/self/maps").read_text()
    assert labels(ds, [3, 2]) == [3, 2]
    with pytest.raises(ValueError, match="closed"):
        ds.batch([0, 3])


def test_a_member_that_is_gone_fails_only_its_own_records(save, tmp_path):
    sent = pickle.dumps(fastio.concat([labelled(save, "a", 0, 2), labelled(save, "b", 2, 2)]))
    (tmp_path / "a.fio").unlink()
    ds = pickle.loads(sent)
    assert labels(ds, [3, 2]) == [3, 2]
    with pytest.raises(FileNotFoundError, match=r"a\.fio"):
        ds.batch([0, 3])


def test_concats_nest_to_any_depth(save):
    ds = day = labelled(save, "a", 5, 1)
    for _ in range(1500):
        ds = fastio.concat([ds, day])
    loader = pickle.loads(pickle.dumps(fastio.Loader(ds.select("label"), 2000)))
    loader.load_state_dict(fastio.Loader(ds).state_dict())
    assert next(iter(loader))["label"].tolist() == [5] * 1501
    assert "2 datasets joined" in repr(ds)
