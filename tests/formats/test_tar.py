import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

import fastio
from fastio import CorruptDataError, FormatError
from fastio._base.failures import is_bad_record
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
    with tarfile.open(path) as tar:  # webdataset drops links, so it is given their contents.
        files = [(one.name, tar.extractfile(one).read()) for one in tar if not one.isdir()]
    streams = [{"url": "", "stream": io.BytesIO(archive(files))}]
    samples = list(reader.group_by_keys(reader.tar_file_expander(streams)))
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


def python_calls(function):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(calls)


def test_a_batch_takes_no_python_for_each_record(make):
    members = {f"{k}.{name}": data for k in range(64) for name, data in SAMPLE.items()}
    ds = fastio.open(write("a.tar", members), fields=["jpg", "txt", "cls"])
    batch = ds.batch([3, 1])
    assert (batch["jpg"], batch["txt"], batch["cls"].tolist()) == ([b"\xff"] * 2, ["é"] * 2, [7, 7])
    assert python_calls(lambda: ds.batch(range(64))) == python_calls(lambda: ds.batch(range(2)))


@pytest.mark.parametrize(
    ("name", "texts", "values"),
    [
        ("cls", [b"-3", b" 4\r\n", b"\xef\xbb\xbf5", b"%d" % 2**62], [-3, 4, 5, 2**62]),
        ("json", [b"[1, 2]", b" [3, 4]"], [[1, 2], [3, 4]]),
        ("json", [b"{}", b' {"a": 1}', b"null"], [{}, {"a": 1}, None]),
        ("txt", [b"", b"\xef\xbb\xbfa"], ["", "a"]),
    ],
)
def test_usual_and_unusual_members_batch_together(make, name, texts, values):
    ds = fastio.open(write("a.tar", {f"{k}.{name}": text for k, text in enumerate(texts)}))
    for view in (ds, fastio.merge([ds, {"k": np.arange(len(ds))}])):
        column = view.batch(range(len(ds)))[name]
        assert [record[name] for record in view] == values
        assert (column if isinstance(column, list) else column.tolist()) == values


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
    make(dict.fromkeys(["d/README.md", "d/.git/a.pack", "d/.ipynb_checkpoints/1.txt"], "x"))
    make({"d/__MACOSX/d/1.txt": "x"})
    os.symlink("1.txt", "d/2.txt")
    os.link("d/1.cls", "d/2.cls")
    os.symlink("sub.dir", "d/link.dir")
    subprocess.run(["tar", "--sort=name", "-czf", "a.tgz", "d"], check=True)
    second = {"cls": 1, "txt": "one"}
    assert_reads(fastio.open("a.tgz"), [{"cls": 1, "npy": fortran.copy(), "txt": "one"}, second])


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
    with pytest.raises(fastio.FastioError, match=f"a.tar, record 1: its '{name}' ") as caught:
        ds.batch([1])
    assert is_bad_record(caught.value)
    assert ds[0] == {"jpg": b""}


def test_members_in_any_order_make_the_same_records(make):
    for seed in range(10):
        members = list(THREE.items())
        random.Random(seed).shuffle(members)
        Path("a.tar").unlink(missing_ok=True)
        ds = fastio.open(write("a.tar", members))
        assert list(ds.keys) == list(dict.fromkeys(name[:6] for name, _ in members))
        assert_same([{name: record[name] for name in RECORD} for record in ds], [RECORD] * 3)


def test_archives_that_were_joined(make):
    images, labels = (
        archive({"0.jpg": b"a", "1.jpg": b"b"}),
        archive({"1.cls": b"1", "0.cls": b"0"}),
    )
    make({"a.tar": images + labels, "b.tar": 2 * archive(THREE), "c.tar": archive({})})
    assert_reads(fastio.open("a.tar"), [{"jpg": b"a", "cls": 0}, {"jpg": b"b", "cls": 1}])
    assert_reads(fastio.open(["b.tar", "c.tar"]), [RECORD] * 6)


def test_halves_of_records_in_two_archives_are_no_shards(make):
    paths = [
        write("a.tar", {"0.jpg": b"a", "1.jpg": b"b"}),
        write("b.tar", {"1.cls": b"1", "0.cls": b"0"}),
    ]
    with pytest.raises(FormatError, match=r"b\.tar: .*a\.tar.*fastio.merge.*record='row'"):
        fastio.open(paths)
    assert fastio.merge(map(fastio.open, paths), by="key")[1] == {"jpg": b"b", "cls": 1}
    assert len(fastio.open(paths, record="row")) == 4
    assert len(fastio.open([paths[0], write("c.tar", {"2.png": b"c"})])) == 3


def test_a_record_that_lacks_a_field_names_those_that_it_has(make):
    ds = fastio.open(write("a.tar", {"0.jpg": b"a", "1.png": b"b"}), fields="jpg")
    assert ds[0] == {"jpg": b"a"}
    with pytest.raises(ValueError, match=r"record 1: there is no field 'jpg'.*'png'"):
        ds.batch([0, 1])


def test_a_name_that_comes_twice(make):
    with pytest.raises(FormatError, match=r"a\.tar, record 1: '1\.a' comes twice"):
        fastio.open(write("a.tar", [("0.a", b""), ("1.a", b""), ("1.A", b"")]))
    write("b.tar", [("0.a", b"x"), ("0.b", b"y"), ("1.a", b""), ("0.b", b"z")])
    with pytest.raises(FormatError, match=r"b\.tar: '0\.b' comes twice.*record='row'"):
        fastio.open("b.tar")
    assert list(fastio.open("b.tar", record="row")) == [
        {"a": b"x", "b": b"y"},
        {"a": b""},
        {"b": b"z"},
    ]


def with_links(members, format=tarfile.PAX_FORMAT):
    """A member's value is its bytes, or a kind of link and its target."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as tar:
        for name, value in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(value, tuple):
                (info.type, info.linkname), value = value, b""
            info.size = len(value)
            tar.addfile(info, io.BytesIO(value))
    return out.getvalue()


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_link_has_its_targets_bytes(make, format):
    blob, hard, soft = "x" * 200, tarfile.LNKTYPE, tarfile.SYMTYPE

    def members(data):
        links = {"d/0.a": (soft, "1.a"), "d/1.a": (soft, f"../{blob}"), f"./{blob}": data}
        return with_links(links | {"d/2.a": (hard, blob)}, format)

    make({"a.tar": members(b"one") + members(b"two")})
    assert_reads(fastio.open("a.tar"), [{"a": b"one"}] * 3 + [{"a": b"two"}] * 3)


@pytest.mark.parametrize("target", ["gone.a", "/data/0.a", "2.a"])
def test_a_link_that_leads_to_no_file_raises(make, target):
    make(
        {
            "a.tar": with_links(
                {"0.a": b"", "1.a": (tarfile.SYMTYPE, target), "2.a": (tarfile.SYMTYPE, "1.a")}
            )
        }
    )
    with pytest.raises(FormatError, match=r"a\.tar: '1\.a' is a link.*--dereference"):
        fastio.open("a.tar")


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("zst", zstandard.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
    ],
)
def test_a_compressed_member_is_unpacked_and_decoded(make, suffix, compress, monkeypatch):
    members = {f"0.{name}.{suffix}": compress(data) for name, data in SAMPLE.items()}
    ds = fastio.open(write("a.tar", members | {f"1.txt.{suffix}": compress(b"x" * 9999)[:-1]}))
    assert_same(ds[0], {f"{name}.{suffix}": value for name, value in RECORD.items()})
    assert list(fastio.open("a.tar", decode=False)[0].values()) == list(members.values())
    with pytest.raises(CorruptDataError, match=r"record 1: its 'txt.*decode=False") as caught:
        ds[1]
    assert not is_bad_record(caught.value)
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "100")
    with pytest.raises(FormatError, match="FASTIO_MAX_UNPACKED_BYTES"):
        ds[0]


@pytest.mark.parametrize(
    "stem", ["cat.{}", "v1.2.{:03}", "a_jpg.rf.f{:08x}", "by.{:c}x"], ids=lambda stem: stem[:4]
)
def test_names_with_dots_need_the_dot_that_ends_a_stem(make, stem):
    stems = [stem.format(k) for k in range(ord("a"), ord("z"))]
    write(
        "a.tar",
        {f"{s}.{n}": d for s in stems for n, d in [("jpg", b"x"), ("cls.gz", gzip.compress(b"1"))]},
    )
    with pytest.raises(FormatError, match=r"a\.tar.*dot='last'"):
        fastio.open("a.tar")
    ds = fastio.open("a.tar", dot="last")
    assert_reads(ds, [{"jpg": b"x", "cls.gz": 1}] * 25)
    assert list(ds.keys) == stems and len(fastio.open("a.tar", dot="first")) == 1


def test_files_with_no_dot_are_not_lost_in_silence(make):
    write("a.tar", dict.fromkeys(["batch_1", "batch_2", "batches.meta"], b""))
    with pytest.raises(FormatError, match=r"'batch_1'.*format='files'"):
        fastio.open("a.tar")
    assert list(fastio.open(write("b.tar", {"license.txt": b"", "license.3gp": b""}))[0]) == [
        "txt",
        "3gp",
    ]
