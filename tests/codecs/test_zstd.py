import numpy as np
import pytest
import zstandard

import fastio
from fastio._codecs import zstd
from tests.oracles import assert_same


class SystemBuild:
    """As conda-forge and Debian build it."""

    def __init__(self):
        self.decompress = zstandard.ZstdDecompressor().decompress

    def multi_decompress_to_buffer(self, *arguments):
        raise NotImplementedError


@pytest.fixture(autouse=True)
def system_build(monkeypatch):
    monkeypatch.setattr(zstd._local, "decompressor", SystemBuild(), raising=False)


def test_a_compressed_file_reads_without_the_call_for_many_frames(save):
    records = [{"x": np.full(100 + n, n), "text": "word " * n} for n in range(50)]
    assert_same(list(fastio.open(save(records, compression="zstd"))), records)


def test_a_frame_that_claims_another_size_is_not_unpacked():
    frames = [zstandard.compress(bytes(10)), zstandard.compress(bytes(10**7))]
    ranges = np.array([0, len(frames[0]), len(frames[0]), len(frames[1])])
    assert zstd.decompress_frames(b"".join(frames), ranges, np.array([10, 10])) == (None, 1)
