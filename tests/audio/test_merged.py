"""A crop reads only its part of a clip, whatever is merged beside the clips."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import DecodeAudio
from tests.audio.support import clip
from tests.oracles import assert_same


@pytest.mark.parametrize("beside", [np.arange(4), list("abcd")], ids=["array", "list"])
@pytest.mark.parametrize("store", ["struct", "files"])
def test_a_crop_of_a_merge_reads_a_small_part(store, beside, tmp_path):
    data = clip("wav", 60, 16000)
    (tmp_path / "clip.wav").write_bytes(data)
    table = pa.table({"audio": [{"bytes": data, "path": "clip.wav"}] * 4})
    pq.write_table(table, tmp_path / "clips.parquet")
    clips = fastio.open(tmp_path / "clips.parquet")
    if store == "files":
        clips = fastio.merge({"audio": ["clip.wav"] * 4}).with_files("audio", f"{tmp_path}/{{}}")
    rules = {"audio": DecodeAudio(16000, 0.5, crop="center")}
    ds = fastio.merge([clips, {"text": beside}]).select(["text", "audio"]).subset([3, 0, 1])
    ds.batch([0, 1, 2], rules)
    tracemalloc.start()
    try:
        batch = ds.batch([0, 1, 2], rules)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    finally:
        tracemalloc.stop()
    assert_same(batch["audio"], clips.batch([3, 0, 1], rules)["audio"])
    assert list(batch["text"]) == [beside[3], beside[0], beside[1]]
