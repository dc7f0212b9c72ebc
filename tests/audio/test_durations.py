"""ds.durations: through views, and from the cache."""

import os

import numpy as np
import pytest

import fastio
from fastio._views import durations
from tests.audio.support import clip, patched
from tests.images.support import write_folder

SECONDS = np.array([0.5, 1, 0.25, 2])
CLIPS = [clip("wav", seconds) for seconds in SECONDS]


@pytest.fixture
def n_read(monkeypatch):
    """How many clips have been looked at since the last call."""
    counts, read = [], durations._read

    def counting(reader, names, indices, decoded):
        counts.append(len(indices))
        return read(reader, names, indices, decoded)

    monkeypatch.setattr(durations, "_read", counting)
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def test_views_share_what_is_kept_of_each_shard(save, n_read):
    paths = [save([{"x": data, "n": 1} for data in CLIPS], f"{k}.fio") for k in range(2)]
    assert fastio.open(paths[0]).durations("x").tolist() == SECONDS.tolist() and n_read() == 4
    ds = fastio.open(paths)
    assert ds.durations("x").tolist() == SECONDS.tolist() * 2 and n_read() == 4
    view = fastio.concat([ds.subset([7, 0]), fastio.merge([ds, {"y": np.arange(8)}]).subset([2])])
    assert view.durations("x").tolist() == [2, 0.5, 0.25] and n_read() == 0
    assert ds.subset([]).durations("x").shape == (0,)


def test_what_a_function_or_a_selection_makes_is_measured_itself(save):
    ds = fastio.open(save([(data, CLIPS[1]) for data in CLIPS]))
    assert ds.durations(0).tolist() == SECONDS.tolist()
    assert ds.map(lambda record: record[::-1]).durations(0).tolist() == [1] * 4
    assert ds.select([1, 0]).durations(0).tolist() == [1] * 4


def test_a_path_into_a_field(save):
    ds = fastio.open(save([{"a": {"b": data}} for data in CLIPS]))
    assert ds.durations("a.b").tolist() == SECONDS.tolist()


@pytest.mark.parametrize("store", ["folder", "named files"])
def test_a_file_that_changed_in_place_is_read_again(tmp_path, n_read, store):
    def opened():
        if store == "folder":
            return fastio.open(tmp_path, "files").durations(0).tolist()
        names = fastio.merge({"x": ["a/0000.jpg", "a/0001.jpg", "b/0002.jpg", "b/0003.jpg"]})
        return names.with_files("x", tmp_path / "{}").durations("x").tolist()

    write_folder(tmp_path, CLIPS)
    assert opened() == opened() == SECONDS.tolist() and n_read() == 4
    (path := tmp_path / "a/0001.jpg").write_bytes(patched(CLIPS[1], 24, "<I", 8000))
    os.utime(path, ns=(1, 1))
    assert opened() == [0.5, 2, 0.25, 2]


def test_a_missing_file_is_a_bad_clip(tmp_path):
    (tmp_path / "a").write_bytes(CLIPS[0])
    ds = fastio.merge({"x": ["a", "b", "a"]}).with_files("x", tmp_path / "{}")
    with pytest.raises(fastio.CorruptDataError, match="there is no file"):
        ds.durations("x")
    assert ds.durations("x", fill=-1).tolist() == [0.5, -1, 0.5]


def test_a_bad_clip_outside_a_subset_does_no_harm(save):
    ds = fastio.open(save([{"x": data} for data in [b"junk", *CLIPS]]))
    assert ds.subset(range(1, 5)).durations("x").tolist() == SECONDS.tolist()


def test_a_failed_checksum_is_never_filled(save):
    path = save([{"x": CLIPS[0]}])
    data = path.read_bytes()
    path.write_bytes(patched(data, data.index(b"RIFF") + 999, "<I", 12345))
    with pytest.raises(fastio.CorruptDataError, match="checksum"):
        fastio.open(path).durations("x", fill=0)


@pytest.mark.parametrize(
    ("field", "message"), [("y", "there is no field 'y'"), ("n", "ds.durations needs the bytes")]
)
def test_a_field_that_holds_no_clips_is_explained(save, field, message):
    with pytest.raises(ValueError, match=message):
        fastio.open(save([{"x": CLIPS[0], "n": 1}])).durations(field, fill=0)
