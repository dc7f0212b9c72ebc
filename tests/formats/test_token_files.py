"""Megatron's and fairseq's pairs, llm.c's shards and flat runs of tokens."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import fastio
from tests.formats.support import assert_reads, count_refusals

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "tokens"
SEQUENCES = [[5, 6, 9], [], [7, 9], [1, 2, 3, 4, 9]]
FLAT = [token for sequence in SEQUENCES for token in sequence]


def pair(sequences=SEQUENCES, code=8, dtype="<u2", fairseq=False, stem="a"):
    arrays = [np.array(sequence, dtype) for sequence in sequences]
    count = len(arrays)
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, count)
    lengths = np.array(list(map(len, arrays)), "<i4").tobytes()
    offsets = np.cumsum([0, *(array.nbytes for array in arrays)])[:-1].tobytes()
    bounds = np.arange(count + 1).tobytes()
    rest = (
        lengths + offsets if fairseq else struct.pack("<Q", count + 1) + lengths + offsets + bounds
    )
    return {f"{stem}.idx": head + rest, f"{stem}.bin": b"".join(a.tobytes() for a in arrays)}


def shard(flat=FLAT, magic=20240520, dtype="<u2"):
    return (
        struct.pack("<3i", magic, 1, len(flat)).ljust(1024, b"\0") + np.array(flat, dtype).tobytes()
    )


def records(sequences, dtype="<u2"):
    return [{"tokens": np.array(sequence, dtype)} for sequence in sequences]


@pytest.mark.parametrize("fairseq", [False, True])
@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        *enumerate(["u1", "i1", "i2", "i4", "i8", "f4", "f8", "u2", "u4", "u8"], 1),
        (6, "f8"),
        (7, "f4"),
    ],
)
def test_a_pair_of_each_dtype(make, io, code, dtype, fairseq):
    make(pair(SEQUENCES, code, dtype, fairseq))
    assert_reads(fastio.open("a.idx", io=io), records(SEQUENCES, dtype))


@pytest.mark.parametrize("format", [None, "megatron"])
@pytest.mark.parametrize(
    "name", ["d/web.v1.idx", "d/web.v1.bin", "d/web.v1", "d", "d/*", "d/*.bin"]
)
def test_a_pair_by_any_of_its_names(make, name, format):
    make(pair(stem="d/web.v1") | {"d/README.md": "about"})
    assert_reads(fastio.open(name, format), records(SEQUENCES))


def test_pairs_are_shards_and_windows_cross_them(make):
    make(pair(stem="d/10") | pair([[8, 8]], stem="d/9") | pair([], stem="d/11"))
    rows = fastio.open("d").windows(4)
    assert rows.batch([0, 1, 2])["tokens"].ravel().tolist() == [8, 8, *FLAT]
    assert [Path(place[0]).name for place in rows.locate(0)] == ["9.bin", "10.bin"]
    assert len(fastio.open(["d/9", "d/10"])) == 5


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "a.bin",
            lambda data: data[:-3],
            r"a.bin, record 3: it has 17 bytes, but .*a.idx lists 20",
        ),
        ("a.bin", lambda data: data + b"00", r"a.bin: it has 22 bytes, but .*a.idx lists 20"),
        ("a.idx", lambda data: data[:-9], r"a.idx: it has 113 bytes, but its header needs 122"),
        ("a.idx", lambda data: data[:20], r"a.idx: the index is cut short"),
        (
            "a.idx",
            lambda data: data[:34] + b"\2" + data[35:],
            r"a.idx, record 1: its length or offset",
        ),
        ("a.idx", lambda data: data[:17] + b"\4" + data[18:], r"a.idx, record 1"),
        ("a.idx", lambda data: data[:17] + b"\x63" + data[18:], r"a.idx.* 99, is unknown"),
        ("a.idx", lambda data: b"TNTIDX\0\0" + data[8:], r"a.idx.* older TNTIDX"),
    ],
)
def test_a_pair_that_disagrees(make, name, change, message):
    make(pair() | {name: change(pair()[name])})
    for source in ("a.idx", "a.bin", "a", "."):
        with pytest.raises(fastio.FastioError, match=message):
            fastio.open(source)


def test_half_a_pair_is_never_passed_over(make):
    make(pair([[1] * 999], stem="d/0") | pair(stem="d/1"))
    Path("d/1.bin").rename("1.bin")
    with pytest.raises(FileNotFoundError, match=r"1\.bin"):
        fastio.open("d/1")
    with pytest.raises(fastio.FormatError, match=r"1\.idx"):
        fastio.open("d")
    Path("1.bin").rename("d/1.bin")
    Path("d/1.idx").unlink()
    with pytest.raises(FileNotFoundError, match=r"1\.idx"):
        fastio.open("d")


def test_a_damaged_index_never_gives_other_sequences(make):
    make(pair())

    def check(found):
        assert [record["tokens"].tolist() for record in found] == SEQUENCES

    assert count_refusals(Path("a.idx"), check=check, format="megatron") > 150


@pytest.mark.parametrize(("magic", "dtype"), [(20240520, "<u2"), (20240801, "<u4")])
def test_shards_with_a_header(make, io, magic, dtype):
    make({"d/1.bin": shard(FLAT, magic, dtype), "d/2.bin": shard([3], magic, dtype)})
    assert_reads(fastio.open("d", io=io), records([FLAT, [3]], dtype))


@pytest.mark.parametrize("seed", range(6))
def test_documents_keep_their_separator(make, monkeypatch, seed):
    monkeypatch.setattr("fastio._formats.tokens._BUFFER_NBYTES", 16)
    flat = np.random.default_rng(seed).integers(0, 3, seed * 9).tolist()
    make({"train.bin": np.array(flat, "<u2").tobytes()})
    text = "".join(map(str, flat))
    for option, marked in [("ends_with", "0 "), ("starts_with", " 0")] * 2:
        expected = [list(map(int, word)) for word in text.replace("0", marked).split()]
        ds = fastio.open("train.bin", "tokens", dtype="uint16", **{option: 0})
        assert_reads(ds, records(expected))


def test_a_flat_file_is_not_read_when_it_opens(make, io):
    with open("train.bin", "wb") as file:
        file.seek(2**38 - 6)
        file.write(np.array([1, 2, 3], "<u2").tobytes())
    rows = fastio.open("train.bin", "tokens", dtype="uint16", io=io).windows(4)
    assert (len(rows), rows[-1]["tokens"].tolist()) == (2**35, [0, 1, 2, 3])
    assert rows.locate(-1)[0][1:] == (0, 2**37 - 4, 2**37)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (shard()[:-2], {}, r"a.bin: its header counts 10 tokens"),
        (shard()[:100], {}, r"a.bin: its header counts 10 tokens"),
        (shard(magic=20240522), {}, r"a.bin.* evaluation file"),
        (shard(), {"dtype": "uint32"}, r"a.bin: its header says uint16"),
        (b"abc", {"dtype": "uint16"}, r"a.bin: its 3 bytes are no whole number of uint16"),
        (b"abcd", {}, r"a.bin has no header, so it needs dtype="),
        (b"abcd", {"dtype": "float32"}, "one of integers"),
        (b"abcd", {"dtype": "u2", "ends_with": 70_000}, "no token is ends_with=70000"),
        (b"abcd", {"dtype": "u2", "ends_with": 1, "starts_with": 1}, "not both"),
    ],
)
def test_bad_flat_files(make, data, options, message):
    make({"a.bin": data})
    with pytest.raises(ValueError, match=message):
        fastio.open("a.bin", "tokens", **options)


def test_a_file_with_no_header_says_how_to_open_it(make):
    make({"train.bin": np.array(FLAT, "<u2").tobytes()})
    with pytest.raises(fastio.FormatError, match=r"train.bin.*format='tokens'.*dtype="):
        fastio.open("train.bin")


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the sample files in ../shared/corpus are not here")
def test_files_that_the_tools_themselves_wrote():
    def read(name, **options):
        return [record["tokens"].tolist() for record in fastio.open(CORPUS / name, **options)]

    values = json.loads((CORPUS / "values.json").read_text())
    sequences = [sequence for document in values["documents"] for sequence in document]
    for name in (
        "fairseq_layout",
        "megatron_uint16",
        "megatron_modes",
        "megatron26_no_end_document",
    ):
        assert read(name) == sequences
    assert read("llmc_gpt2.bin") == read("nanogpt_train.bin", dtype="uint16") == [values["flat"]]
    with pytest.raises(fastio.FormatError, match="TNTIDX"):
        read("megatron26_lazy")
