import bz2
import gzip
import lzma
import random
import zlib

import pytest
import zstandard

from fastio import CorruptDataError
from fastio._codecs import compressions
from fastio._storage.local import source_of

COMPRESSORS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.fixture(params=COMPRESSORS)
def name(request):
    return request.param


@pytest.fixture
def unpack(tmp_path, name):
    def unpack(data):
        (tmp_path / "a").write_bytes(data)
        return b"".join(compressions.contents(source_of(tmp_path / "a").open("pread"), name))

    return unpack


@pytest.mark.parametrize("nbytes", [0, 2**20 - 1, 2**20, 2**20 + 1, 3 * 2**20])
def test_output_may_outlast_the_input(name, unpack, nbytes):
    data = COMPRESSORS[name](bytes(nbytes))
    assert compressions.compression_of(data) == (None if name == "zlib" else name)
    assert unpack(data) == bytes(nbytes)


def test_members_and_padding_give_one_stream(name, unpack):
    rng = random.Random(0)
    for _ in range(20):
        members = [rng.randbytes(rng.choice([0, 1, 2030, 5000])) for _ in range(3)]
        data = b"".join(COMPRESSORS[name](m) + bytes(rng.choice([0, 0, 4, 4096])) for m in members)
        assert unpack(data) == b"".join(members)


def test_every_cut_raises(name, unpack):
    first = COMPRESSORS[name](b"whole")
    data = first + COMPRESSORS[name](bytes(range(200)) * 3)
    for end in {*range(1, len(data))} - {len(first)}:
        with pytest.raises(CorruptDataError, match="cut short"):
            unpack(data[:end])


def test_a_damaged_later_member_raises(name, unpack):
    member = COMPRESSORS[name](b"some text")
    with pytest.raises(CorruptDataError):
        unpack(member + b"?" + member[1:])


@pytest.mark.parametrize("name", ["zstd"])
def test_zstd_takes_a_long_window_and_skippable_frames(unpack):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    data = stream.compress(b"text") + stream.flush()
    assert zstandard.get_frame_parameters(data).window_size == 2**31
    assert unpack(b"\x50\x2a\x4d\x18\x02\0\0\0ab" + data) == b"text"
