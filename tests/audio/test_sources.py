"""DecodeAudio and ds.durations over each way that clips are stored, and that batches are made."""

import cProfile
import io
import pickle
import pstats
import tarfile

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import fastio
from fastio import CorruptDataError, DecodeAudio
from tests.audio.support import KINDS, assert_near, clip, plain
from tests.images import test_sources
from tests.images.support import write_folder

SUFFIXES = ("wav", "flac", "mp3", "ogg", "opus")
SECONDS = [0.25 + k / 40 for k in range(20)]
CLIPS = [clip([*KINDS][k % 5], SECONDS[k], 16000 * (1 + k % 2 * 2), seed=k) for k in range(20)]
WHOLE = [plain(data, 16000) for data in CLIPS]


def named_by_a_csv(folder, clips):
    for k, data in enumerate(clips):
        (folder / f"{k}.clip").write_bytes(data)
    (folder / "a.csv").write_text("path,n\n" + "".join(f"{k}.clip,1\n" for k in range(len(clips))))
    return fastio.open(folder / "a.csv").with_files("path", folder / "{}"), "path"


STORES = {**test_sources.STORES, "csv": named_by_a_csv}


def rules(field):
    return {field: DecodeAudio(16000, 0.5, crop="random", lengths="length", starts="at")}


def check(batch, field):
    """For a batch under `rules`, with index="i"."""
    names = (field, "length", "at", "i") if isinstance(batch, dict) else (0, -3, -2, -1)
    for row, length, at, k in zip(*(np.asarray(batch[name]) for name in names), strict=True):
        assert_near(row[:length], WHOLE[k][at : at + 8000])
    return batch[names[2]].tolist()


@pytest.mark.parametrize("store", STORES)
def test_every_store_gives_the_same_crops_and_durations(tmp_path, store):
    ds, field = STORES[store](tmp_path, CLIPS)
    ds = pickle.loads(pickle.dumps(ds))
    starts = [
        [check(batch, name) for batch in fastio.Loader(data, 8, collate=rules(name), index="i")]
        for data, name in ((ds, field), (CLIPS, 0))
    ]
    assert starts[0] == starts[1]
    assert_near(ds.durations(field), np.array(SECONDS), 1e-9)


@pytest.mark.parametrize("store", STORES)
def test_every_store_names_or_skips_a_bad_clip(tmp_path, store):
    ds, field = STORES[store](tmp_path, [*CLIPS[:13], CLIPS[13][:-99], *CLIPS[14:]])
    for use in (
        lambda some: list(fastio.Loader(some, 4, collate=rules(field))),
        lambda some: some.durations(field),
    ):
        with pytest.raises(CorruptDataError, match="cut short") as caught:
            use(ds.subset(range(5, 20)))
        assert caught.value.path.startswith(str(tmp_path)) and caught.value.index == 13
    assert "fill=0" in str(caught.value)
    assert_near(ds.durations(field, fill=0), np.where(np.arange(20) == 13, 0, SECONDS), 1e-9)

    loader = fastio.Loader(ds, 4, collate=rules(field), index="i", skip_bad=1)
    assert sum(len(check(batch, field)) for batch in loader) == 20
    assert [error.index for error in loader.skipped] == [13]


def test_a_clip_that_is_too_long_is_not_skipped():
    with pytest.raises(ValueError, match="more than seconds"):
        list(fastio.Loader(CLIPS, 4, collate=DecodeAudio(16000, 0.5), skip_bad=20))


def test_a_tar_of_several_suffixes(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for k, data in enumerate(CLIPS):
            for suffix, content in ((SUFFIXES[k % 5], data), ("txt", b"words")):
                member = tarfile.TarInfo(f"{k:04}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    ds = fastio.open(tmp_path / "a.tar")
    alone = ds.batch(range(20), DecodeAudio(16000))
    named = ds.batch(range(20), {"audio": DecodeAudio(16000, source=SUFFIXES)})
    assert np.array_equal(alone["wav"], named["audio"]) and set(named) == {"audio", "txt"}
    assert_near(named["audio"][19], WHOLE[19])
    assert_near(ds.durations(SUFFIXES), np.array(SECONDS), 1e-9)
    assert (ds.durations("flac", fill=0) > 0).tolist() == [k % 5 == 1 for k in range(20)]


def test_a_column_that_datasets_wrote(tmp_path):
    datasets = pytest.importorskip("datasets")
    values = [{"bytes": data, "path": None} for data in CLIPS]
    made = datasets.Dataset.from_dict({"audio": values})
    made = made.cast_column("audio", datasets.Audio(decode=False))
    made.to_parquet(tmp_path / "a.parquet")
    for ds in (fastio.open(tmp_path / "a.parquet"), fastio.open(made)):
        check(next(iter(fastio.Loader(ds, 20, collate=rules("audio"), index="i"))), "audio")
        assert_near(ds.durations("audio"), np.array(SECONDS), 1e-9)


def test_a_pass_resumes_exactly_on_other_ranks(tmp_path):
    ds = write_folder(tmp_path, CLIPS)

    def loader(batch_size, **options):
        return fastio.Loader(ds, batch_size, collate=rules(0), index="i", seed=3, **options)

    def by_record(loaders):
        batches = [batch for one in loaders for batch in one]
        return {k: row.tobytes() for b in batches for k, row in zip(b[-1], b[0], strict=True)}

    next(iter(stopped := loader(4)))
    ranks = [loader(2, rank=rank, world_size=2) for rank in range(2)]
    for one in ranks:
        one.load_state_dict(stopped.state_dict())
    rest = by_record(ranks)
    assert len(rest) == 16 and rest.items() <= by_record([loader(4)]).items()


def test_a_dataloader_with_a_spawned_worker(tmp_path):
    ds, rule = write_folder(tmp_path, CLIPS), DecodeAudio(16000, 1, features=fastio.LogMel())
    collate = fastio.torch.Collate({0: rule})
    loader = DataLoader(ds, 5, num_workers=1, collate_fn=collate, multiprocessing_context="spawn")
    assert np.array_equal(torch.cat([rows for rows, _ in loader]), fastio.pad(CLIPS, rule))


def test_a_folder_takes_no_python_per_record(tmp_path):
    ds = write_folder(tmp_path, CLIPS)

    def calls(count):
        with cProfile.Profile() as profile:
            ds.batch(np.arange(count), DecodeAudio(16000))
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(20) == calls(2)


def test_buckets_by_duration_keep_to_their_bound(tmp_path):
    ds = write_folder(tmp_path, CLIPS)
    sampler = fastio.BucketSampler((ds.durations(0) * 16000).astype(int), max_tokens=2 * 16000)
    batches = list(fastio.Loader(ds, batch_sampler=sampler, collate=DecodeAudio(16000)))
    assert sum(len(rows) for rows, _ in batches) == 20
    assert max(rows.size for rows, _ in batches) <= 2 * 16000 + 8
