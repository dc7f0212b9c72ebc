import io
import json
import os
import pickle
import random
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

import fastio
from fastio import CorruptDataError, FormatError, LayoutWarning
from fastio.cli import main
from tests.codecs.support import assert_same
from tests.formats.support import assert_reads

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "tar"


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def archive(members, compression="", **options):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=f"w:{compression}", **options) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def write(path, members, compression=""):
    Path(path).write_bytes(archive(members, compression))
    return path


def without_suffixes(record):
    return {name.partition(".")[0]: value for name, value in record.items()}


SAMPLE = {
    "cls": b"7\n",
    "TXT": "é".encode(),
    "json": b'{"a": [1]}',
    "x.npy": npy([1, 2]),
    "jpg": b"\xff",
}
RECORD = {"cls": 7, "txt": "é", "json": {"a": [1]}, "x.npy": np.array([1, 2]), "jpg": b"\xff"}
THREE = {f"v1.0/{k}.{name}": data for k in range(3) for name, data in SAMPLE.items()}


def check_beside_webdataset(path):
    reader = pytest.importorskip("webdataset.tariterators")
    with open(path, "rb") as stream:
        samples = list(
            reader.group_by_keys(reader.tar_file_expander([{"url": "", "stream": stream}]))
        )
    ds = fastio.open(path, "tar", decode=False)
    assert ds.keys == [sample["__key__"] for sample in samples]
    assert_reads(ds, [{k: v for k, v in s.items() if not k.startswith("__")} for s in samples])


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the sample files in ../shared/corpus are not here")
def test_the_sample_files_read_as_webdataset_reads_them():
    for path in CORPUS.iterdir():
        check_beside_webdataset(path)
        assert main(["verify", str(path)]) == 0


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_random_archives_read_as_webdataset_reads_them(make, format):
    rng = random.Random(format)
    for _ in range(10):
        members = []
        for k in range(rng.randint(1, 12)):
            folder = rng.choice(["", "./", "a.b/", "é " * 45 + "/", "__meta__/"])
            stem = (
                folder
                + "x" * rng.choice([1, 80 if format == tarfile.USTAR_FORMAT else 300])
                + str(k)
            )
            for rest in rng.sample(["", ".a", ".B", ".c.d", "."], rng.randint(1, 4)):
                members.append((stem + rest, rng.randbytes(rng.choice([0, 1, 512, 700]))))
        make({"a.tar": archive(members, format=format, pax_headers={"comment": "for all"})})
        check_beside_webdataset("a.tar")


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zst"])
def test_members_are_decoded_by_their_suffix(make, io, compression):
    data = (
        zstandard.compress(archive(THREE)) if compression == "zst" else archive(THREE, compression)
    )
    make(
        {f"set/{k}.tar.{compression}".rstrip("."): data for k in range(2)}
        | {"set/0_stats.json": "{}"}
    )
    ds = fastio.open("set", io=io)
    assert_reads(ds, [RECORD] * 6)
    assert ds.fields == list(RECORD) and ds.index_of("v1.0/2") == 2
    batch = fastio.open("set", fields=["x.npy", "cls"]).batch([5, 0])
    assert batch["x.npy"].tolist() == [[1, 2]] * 2 and batch["cls"].tolist() == [7, 7]
    assert (
        ds.windows(3, "x.npy")[1]["x.npy"].tolist() == [2, 1, 2] and len(ds.packed(4, "x.npy")) == 3
    )


def test_every_command(make, capsys):
    write("a.tar", THREE)
    for command in (["info"], ["verify"], ["bench", "--seconds=0"]):
        assert main([*command, "a.tar"]) == 0
    capsys.readouterr()
    assert main(["head", "a.tar", "--no-decode", "--json", "--fields=cls"]) == 0
    assert json.loads(capsys.readouterr().out)[0] == {"cls": {"base64": "Nwo="}}
    assert main(["convert", "a.tar", "a.fio"]) == 0
    assert_same(list(fastio.open("a.fio")), [RECORD] * 3)
    assert fastio.open("a.fio").keys == fastio.open("a.tar").keys


def test_a_folder_as_people_pack_it(make):
    fortran = np.asfortranarray(np.arange(6).reshape(2, 3))
    make({"d/1.txt": b"\xef\xbb\xbfone", "d/1.cls": b"\xef\xbb\xbf1\r\n", "d/1.npy": npy(fortran)})
    make(
        dict.fromkeys(
            ["d/._1.txt", "d/.DS_Store", "d/Thumbs.db", "d/README", "d/sub.dir/.hidden"], "x"
        )
    )
    os.symlink("1.txt", "d/2.txt")
    subprocess.run(["tar", "--sort=name", "-czf", "a.tgz", "d"], check=True)
    assert_reads(fastio.open("a.tgz"), [{"cls": 1, "npy": fortran.copy(), "txt": "one"}])


def test_a_second_open_reads_the_index_and_a_pickle_keeps_the_option(make, monkeypatch):
    ds = fastio.open(write("a.tar", THREE), decode=False)
    monkeypatch.delattr("fastio._formats.tar.index.members")
    assert pickle.loads(pickle.dumps(ds))[2]["cls"] == b"7\n"


def test_no_cut_passes_for_the_end(make):
    whole = archive(dict(list(THREE.items())[3:7]))
    end = 8 * 512
    for size in [*range(1, end + 512, 53), *range(512, end + 1, 512)]:
        make({"a.tar": whole[:size]})
        with pytest.raises(CorruptDataError, match=r"a\.tar.*cut short"):
            fastio.open("a.tar", "tar")
    make({"a.tar": whole[: end + 512]})
    assert len(fastio.open("a.tar")) == 2


def test_any_changed_byte_of_a_header_is_seen_or_harmless(make):
    whole = archive({"0.a": b"x", "1.a": b"y"})
    for at in [*range(512), *range(1024, 1536), *range(2048, 3072, 61)]:
        Path("a.tar").unlink(missing_ok=True)
        make({"a.tar": whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]})
        try:
            assert list(fastio.open("a.tar", "tar")) == [{"a": b"x"}, {"a": b"y"}]
            assert at % 1024 in range(148, 156)  # a space for a zero, in the checksum itself
        except fastio.FastioError as error:
            assert error.path == os.path.abspath("a.tar")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cls", b"cat"),
        ("txt", b"\xff"),
        ("json", b"{"),
        ("npy", npy([1])[:-1]),
        ("npy", npy([None])),
        ("npy", b""),
    ],
)
def test_a_member_that_does_not_decode_is_named(make, name, data):
    ds = fastio.open(write("a.tar", {"0.jpg": b"", f"1.{name}": data}))
    with pytest.raises(fastio.FastioError, match=f"a.tar, record 1: its '{name}' .*decode=False"):
        ds.read([0, 1])
    assert ds[0] == {"jpg": b""}


def test_what_is_ambiguous_is_said(make):
    with pytest.raises(FormatError, match=r"a\.tar, record 1: '1\.a' comes twice"):
        fastio.open(write("a.tar", [("0.a", b""), ("1.a", b""), ("1.A", b"")]))
    with pytest.warns(LayoutWarning, match="not neighbours"):
        assert len(fastio.open(write("b.tar", {"0.a": b"", "1.a": b"", "0.b": b""}))) == 3
    make({"c.tar": 2 * archive(THREE), "d.tar": archive({})})
    with pytest.warns(LayoutWarning, match="several archives"):
        assert len(fastio.open("c.tar")) == 6
    assert len(fastio.open(["b.tar", "c.tar"], "tar")) == 9 and not len(fastio.open("d.tar"))
