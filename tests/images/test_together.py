"""Images, their targets and their augmentation, under a loader."""

import pickle

import numpy as np
import pytest

import fastio
from tests.images.recipe import BAD, COUNT, RULES, rows_of, write_tar


@pytest.fixture
def ds(tmp_path):
    return fastio.open(write_tar(tmp_path / "a.tar"))


def loader_of(ds, size, **options):
    return fastio.Loader(ds, size, collate=RULES, skip_bad=len(BAD), **options)


def test_rows_depend_on_no_batch_size_thread_or_rank(ds):
    expected = rows_of(loader := loader_of(ds, 1, threads=0))
    assert sorted(error.index for error in loader.skipped) == BAD
    assert len(set(expected)) == COUNT and rows_of(loader) != expected
    for size, threads in [(5, 3), (COUNT, 1)]:
        assert rows_of(loader_of(ds, size, threads=threads)) == expected
    ranks = [rows_of(loader_of(ds, 4, rank=rank, world_size=3)) for rank in range(3)]
    assert {len(rows) for rows in ranks} == {COUNT // 3}
    assert sorted(row for rows in ranks for row in rows) == sorted(expected)


def test_a_resumed_pass_gives_the_same_rows(ds):
    expected, first = rows_of(loader_of(ds, 4)), loader_of(ds, 4)
    batches = iter(first)
    next(batches), next(batches)
    (resumed := loader_of(ds, 3)).load_state_dict(first.state_dict())
    assert rows_of(resumed) == expected[8:]


def test_one_bad_record_too_many_raises(ds):
    with pytest.raises(ValueError, match=r"(?s)a\.tar, record 22.*skip_bad"):
        list(fastio.Loader(ds, 4, shuffle=False, collate=RULES, skip_bad=len(BAD) - 1))


@pytest.mark.parametrize("name", ["b.fio", "b.parquet"])
def test_other_formats_give_the_same_rows(tmp_path, name):
    ds = fastio.open(write_tar(tmp_path / "a.tar", is_sound=True))
    empty = dict.fromkeys(["jpg", "webp"])
    saved = ds.map(lambda record: empty | record).save(tmp_path / name)
    assert rows_of(loader_of(saved, 6)) == rows_of(loader_of(ds, 6))


def test_collate_pickles_for_spawned_workers(tmp_path):
    torch = pytest.importorskip("torch")
    ds = fastio.open(write_tar(tmp_path / "a.tar", is_sound=True))
    ds, collate = pickle.loads(pickle.dumps((ds, fastio.torch.Collate(RULES))))
    batch = next(iter(torch.utils.data.DataLoader(ds, 7, collate_fn=collate)))
    shapes = {name: np.shape(value)[1:] for name, value in batch.items()}
    images = {"image": (3, 12, 12), "twice": (3, 24, 24), "mask": (12, 12)}
    assert shapes == {**images, "boxes": (2, 4), "keep": (2,)}
