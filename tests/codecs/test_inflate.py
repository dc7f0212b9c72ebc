import gzip
import io
import random
import struct
import tracemalloc
import zlib

import pytest

from fastio import CorruptDataError, FormatError
from fastio._codecs import inflate
from tests.codecs.support import damaged


class Trickle(io.BytesIO):
    """Gives no more than `nbytes` a call."""

    def __init__(self, data, nbytes):
        super().__init__(data)
        self.nbytes = nbytes

    def readinto(self, buffer):
        return super().readinto(memoryview(buffer)[: self.nbytes])


def member_with_every_header_field(data):
    header = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x03\0abc" + b"name\0" + b"comment\0"
    return header + struct.pack("<H", zlib.crc32(header) & 0xFFFF) + gzip.compress(data)[10:]


def test_members_padding_and_chunk_sizes_all_give_the_same_stream():
    rng = random.Random(0)
    for _ in range(150):
        parts = [rng.randbytes(rng.choice([0, 1, 700])) * rng.choice([1, 200]) for _ in range(3)]
        del parts[rng.randrange(1, 4) :]
        pack = rng.choice([gzip.compress, member_with_every_header_field, inflate.gzip])
        data = b"".join(pack(part) + bytes(rng.choice([0, 0, 5, 2000])) for part in parts)
        whole = b"".join(parts)
        assert inflate.gunzip(data) == gzip.decompress(data) == whole
        nbytes = rng.choice([1, 7, 4096])
        assert b"".join(inflate.stream(Trickle(data, nbytes))) == whole
        length = rng.randrange(len(whole) + 2)
        assert b"".join(inflate.stream(Trickle(data, nbytes), max_length=length)) == whole[:length]
        assert inflate.gunzip(data, length) == whole[:length]


def test_a_header_may_straddle_two_reads():
    for nbytes in range(2**16 - 60, 2**16 - 15):
        data = gzip.compress(bytes(nbytes), 0) + member_with_every_header_field(b"end")
        assert inflate.gunzip(data) == bytes(nbytes) + b"end"


@pytest.mark.parametrize("tail", [b"x", b"\x1f", b"garbage after the end"])
def test_bytes_after_the_last_member_raise(tail):
    with pytest.raises(CorruptDataError):
        inflate.gunzip(gzip.compress(b"data") + tail)


def test_no_bytes_are_no_member():
    with pytest.raises(CorruptDataError, match="cut short"):
        inflate.gunzip(b"")


def test_damage_never_gives_other_data():
    rng = random.Random(1)
    whole = bytes(rng.choices(b"abcdefgh", k=3000))
    data = gzip.compress(whole)
    refused = 0
    for _ in range(3000):
        try:
            assert inflate.gunzip(damaged(rng, data)) == whole
        except CorruptDataError:
            refused += 1
    assert refused > 2900


@pytest.mark.parametrize("claimed", [None, 5, 2**32 - 1])
def test_a_bomb_stops_at_the_limit_whatever_size_it_claims(monkeypatch, claimed):
    data = gzip.compress(bytes(30_000_000), 1)
    if claimed:
        data = data[:-4] + struct.pack("<I", claimed)
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000000")
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match="FASTIO_MAX_UNPACKED_BYTES"):
            inflate.gunzip(data)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_data_of_exactly_the_limit_is_unpacked(monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000")
    assert inflate.gunzip(gzip.compress(bytes(1000))) == bytes(1000)
    assert inflate.gunzip(gzip.compress(bytes(500)) * 2) == bytes(1000)
