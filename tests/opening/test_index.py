"""An index gives the records and states of its source, and opens no shard before one is read."""

import gzip
import json
import os
import pickle
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import CorruptDataError, FormatError
from fastio._formats.tar import index as tar_index
from fastio._opening import index_entries
from fastio._views import stored_lengths
from fastio.cli import main
from tests.faults import probes
from tests.formats import test_tar, test_tfrecord
from tests.formats.test_token_files import pair
from tests.oracles import PlainFio
from tests.views.test_shard_set import opened  # noqa: F401

pytestmark = pytest.mark.usefixtures("make")


def facts_of(ds):
    """All that an index must tell by itself."""
    orders = (True, "blocks", "shards")
    loaders = [fastio.Loader(ds, 2, shuffle=shuffle) for shuffle in orders]
    steps = [loader.indices(1, 1).tolist() for loader in loaders]
    states = [loader.state_dict() for loader in loaders]
    return len(ds), ds.fields, ds.metadata, ds.keys is None, states, steps


def records_of(ds):
    return probes.frozen([list(ds), ds.keys and list(ds.keys)])


def assert_stands_for(source, opened, **options):  # noqa: F811
    ds = fastio.open(source, **options)
    facts, records = facts_of(ds), records_of(ds)
    assert records_of(fastio.index(source, "a.index", **options)) == records
    opened.clear()
    indexed = fastio.open("a.index")
    sent = pickle.loads(pickle.dumps(indexed))
    assert facts_of(indexed) == facts_of(sent) == facts
    assert main(["info", "a.index"]) == 0 and not opened
    assert records_of(indexed) == records_of(sent) == records
    return indexed


@pytest.mark.parametrize("name", probes.FORMATS)
def test_it_stands_for_shards_of_any_format(name, opened):  # noqa: F811
    for k, count in enumerate((5, 7, 3)):
        options, _ = probes.write(name, Path(str(k)).absolute(), count)
    assert_stands_for(
        ["0", "1", "2"], opened, **options, **{"classes": False} if name == "files" else {}
    )


def npy(array):
    np.save("scratch.npy", array)
    return Path("scratch.npy").read_bytes()


def parquet(**columns):
    pq.write_table(pa.table(columns), "scratch.parquet", row_group_size=2)
    return Path("scratch.parquet").read_bytes()


PICTURES = {f"d/{kind}/{k}.jpg": kind * k for kind in ("cat", "dog") for k in range(1, 4)}


@pytest.mark.parametrize(
    ("files", "source", "options"),
    [
        (lambda: PICTURES, "d", {"format": "files"}),
        (lambda: PICTURES, "d/*/[12].jpg", {"format": "files", "classes": ["dog", "cat"]}),
        (lambda: {f"d/{k}.npy": npy(np.ones((k, 2))) for k in range(5)}, "d", {"record": "file"}),
        (lambda: {f"d/{k}.json": f'{{"a": {k}}}' for k in range(5)}, "d", {"record": "file"}),
        (lambda: pair([[1, 2], [], [3]], stem="a0") | pair([[4], [5, 6]], stem="a1"), ".", {}),
        (
            lambda: {"a.bin": bytes([1, 0, 2, 3, 0, 4, 0, 5])},
            "a.bin",
            {"dtype": np.uint8, "ends_with": 0},
        ),
        (lambda: {f"d/y={k}/a.parquet": parquet(x=[k] * 3) for k in (1, 2)}, "d", {}),
        (lambda: {"d/0.parquet": parquet(x=[1, 2]), "d/1.parquet": parquet(x=[0.5] * 3)}, "d", {}),
        (lambda: {"a.parquet": parquet(x=[1] * 5, y=[2] * 5)}, "a.parquet", {"fields": "y"}),
        (lambda: {f"d/{k}.jsonl": "[1]\n[2]\n[3]\n" for k in range(3)}, "d", {"exclude": "1.*"}),
        (lambda: {"d/0.jsonl": "", "d/1.jsonl": '{"a": 1}\n{"b": 2}\n' * 2}, "d", {}),
    ],
)
def test_it_holds_the_options_that_say_what_the_records_are(make, files, source, options, opened):  # noqa: F811
    make(files())
    for scratch in Path().glob("scratch.*"):
        scratch.unlink()
    assert_stands_for(source, opened, **options)


def documents(format, lengths):
    """Shards of token ids that count up."""
    Path("d").mkdir()
    ids = iter(range(10**6))
    for k, own in enumerate(lengths):
        records = [{"id": str(n), "tokens": [next(ids) for _ in range(n)]} for n in own]
        if format == "parquet":
            schema = pa.schema({"id": pa.string(), "tokens": pa.list_(pa.int32())})
            pq.write_table(pa.Table.from_pylist(records, schema), f"d/{k}.parquet")
        elif format == "jsonl":
            Path(f"d/{k}.json.gz").write_bytes(
                gzip.compress("\n".join(map(json.dumps, records)).encode())
            )
        elif format == "tar":
            members = {
                f"{k}_{j}.npy": npy(np.array(r["tokens"], int)) for j, r in enumerate(records)
            }
            test_tar.write(Path(f"d/{k}.tar"), members)
        elif format == "megatron":
            for name, data in pair([r["tokens"] for r in records], stem=f"d/{k}").items():
                Path(name).write_bytes(data)
        else:
            with fastio.Saver(f"d/{k}.fio") as saver:
                for record in records:
                    saver.save(record)


ROWS = [
    lambda ds: ds.windows(7, labels="labels"),
    lambda ds: ds.windows(3, across=False, tail="pad"),
    lambda ds: ds.packed(9, too_long="split"),
    lambda ds: ds.subset(range(2, len(ds) - 1)).windows(5, stride=2),
    lambda ds: ds.split([0.5, 0.5])[1].packed(12),
    lambda ds: fastio.concat([ds, ds.subset([5, 1])]).windows(4, targets="y"),
]


@pytest.mark.parametrize("format", ["parquet", "jsonl", "tar", "megatron", "fio"])
def test_windows_and_packed_rows_are_laid_out_from_it_alone(format, opened, monkeypatch):  # noqa: F811
    monkeypatch.setattr(stored_lengths, "STRETCH_RECORDS", 3)
    documents(format, [[3, 0, 11, 2, 2, 2, 5], [4, 4], [1, 9, 0, 6]])
    ds, field = fastio.open("d"), "npy" if format == "tar" else "tokens"
    expected = [(facts_of(rows(ds)), records_of(rows(ds))) for rows in ROWS]
    fastio.index("d", "a.index")
    opened.clear()
    indexed = fastio.open("a.index")
    views = [rows(indexed) for rows in ROWS]
    facts = list(map(facts_of, views))
    assert indexed.lengths(field).tolist() == ds.lengths(field).tolist()
    assert main(["info", "a.index"]) == 0 and not opened
    assert views[0][-1][field].tolist() == list(range(42, 49)) and len(opened) == 1
    assert list(zip(facts, map(records_of, views), strict=True)) == expected


def test_info_gives_the_exact_count_of_tokens(capsys):
    documents("parquet", [[3, 11], [4, 4]])
    assert main(["index", "d", "a.index", "--jobs", "2"]) == 0
    assert capsys.readouterr().out.endswith("a.index: 4 records in 2 shards\n")
    shutil.rmtree("d")
    assert main(["info", "a.index", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["records"], report["tokens"]) == ("parquet", 4, {"tokens": 22})
    assert report["fields"]["tokens"]["shapes"] == [{"min": [3], "max": [11]}]


def test_info_claims_no_more_than_it_knows(make, capsys):
    make({"a.jsonl": '{"text": "abc"}\n' * 100})
    fastio.index("a.jsonl", "a.index")
    assert main(["info", "a.index", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["sampled"], report["fields"]["text"]["shapes"]) == (32, [])


def test_verify_names_every_shard_that_has_changed(capsys):
    tars()
    shutil.copy("d/2.tar", "d/1.tar")
    os.unlink("d/0.tar")
    assert main(["verify", "a.index"]) == 1
    gone, changed = capsys.readouterr().out.splitlines()
    assert "0.tar: No such file" in gone and "1.tar: it has changed" in changed


def tars():
    Path("d").mkdir()
    for k in range(3):
        test_tar.write(Path(f"d/{k}.tar"), {f"{k}_{j}.txt": b"%d" % j * 9000 for j in range(20)})
    return fastio.index("d", "a.index")


def test_any_workers_make_the_same_index():
    records = records_of(tars())
    with ThreadPoolExecutor(2) as pool:
        assert records_of(fastio.index("d", "b.index", executor=pool)) == records
    assert records_of(fastio.index("d", "c.index", jobs=2)) == records
    with pytest.raises(ValueError, match="jobs"):
        fastio.index("d", "e.index", jobs=0)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_shard_is_scanned_again_only_if_nothing_vouches_for_it(
    monkeypatch, tmp_path, has_checksums
):
    if not has_checksums:
        monkeypatch.setattr(index_entries, "_MOST_SUMMED_NBYTES", (0, 0))
    records, scanned = records_of(tars()), []
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "another node"))
    monkeypatch.setattr(
        "fastio._formats.tar.scan",
        lambda file, *rest: scanned.append(file.name) or tar_index.scan(file, *rest),
    )
    os.utime("d/1.tar")
    assert records_of(fastio.open("a.index")) == records
    assert scanned == ([] if has_checksums else [os.path.abspath("d/1.tar")])


def test_one_changed_byte_is_seen():
    np.save("a.npy", np.zeros(10**6, np.uint8))
    fastio.index("a.npy", "a.index")
    np.load("a.npy", "r+")[123_456] = 1
    os.utime("a.npy", (1, 1))  # The clock may not have ticked.
    with pytest.raises(CorruptDataError, match=r"a\.npy: it has changed"):
        fastio.open("a.index")[0]


@pytest.mark.parametrize("change", ["longer", "other bytes", "other cuts", "swapped", "no tar"])
def test_a_changed_shard_raises_when_it_is_reached(change, monkeypatch):
    monkeypatch.setattr(index_entries, "_MOST_SUMMED_NBYTES", (0, 0))  # as for large ones
    tars()
    members = {f"1_{j}.txt": b"%d" % j * 9000 for j in range(20 + (change == "longer"))}
    if change == "other bytes":
        members = {name: b"x" * len(data) for name, data in members.items()}
    if change == "other cuts":  # It is as large, and no sample of it sees this.
        members["1_1.txt"] = members["1_1.txt"][:-1]
    size = os.path.getsize("d/1.tar")
    os.unlink("d/1.tar")
    test_tar.write(Path("d/1.tar"), members)
    if change == "swapped":
        shutil.copy("d/2.tar", "d/1.tar")
    if change == "no tar":
        Path("d/1.tar").write_bytes(b"?" * size)
    ds = fastio.open("a.index")
    assert ds[0]["txt"] == "0" * 9000 and ds[59]["txt"] == "19" * 9000
    with pytest.raises(
        CorruptDataError, match=r"1\.tar: it has changed since .*a\.index"
    ) as caught:
        ds[20]
    assert caught.value.path == os.path.abspath("d/1.tar")
    if change != "no tar":
        assert len(fastio.index("d", "a.index").read(range(60))) == 60


def test_a_shard_that_has_gone_is_named():
    tars()
    os.unlink("d/1.tar")
    with pytest.raises(FileNotFoundError, match=r"1\.tar"):
        list(fastio.Loader(fastio.open("a.index"), 4, shuffle="shards"))


def test_a_changed_shard_is_not_skipped_as_bad_records():
    tars()
    shutil.copy("d/2.tar", "d/1.tar")
    with pytest.raises(CorruptDataError, match=r"1\.tar: it has changed"):
        list(fastio.Loader(fastio.open("a.index"), 4, shuffle="shards", skip_bad=1000))


@pytest.mark.parametrize("options", [{"format": "files"}, {"record": "file"}])
def test_a_changed_file_of_a_folder_is_named(make, options):
    make({f"d/a/{k:02}.json": "[1]" for k in range(20)} | {"d/b/0.json": "[2]"})
    fastio.index("d", "a.index", **options)
    make({"d/a/02.json": "[1, 2]"})
    ds = fastio.open("a.index")
    assert len(ds.read([0, 1, 3])) == 3
    for read in (ds.read, ds.batch):
        with pytest.raises(CorruptDataError, match=r"02\.json.*changed"):
            read([1, 2])


def test_a_fio_file_that_has_grown_gives_what_was_indexed(save):
    fastio.index(path := save([{"x": 1}]), "a.index")
    with fastio.Saver(path, "a") as saver:
        saver.save({"x": 2})
    assert list(fastio.open("a.index")) == [{"x": 1}]


def test_a_cut_or_damaged_index_never_gives_other_records():
    records, whole = records_of(tars()), Path("a.index").read_bytes()
    spoiled = [whole[:size] for size in range(0, len(whole), 499)]
    spoiled += [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(12288, len(whole), 23)
    ]
    for data in spoiled:
        os.unlink("a.index")
        Path("a.index").write_bytes(data)
        try:
            assert records_of(fastio.open("a.index")) == records and len(data) == len(whole)
        except fastio.FastioError as error:
            assert error.path == os.path.abspath("a.index")


def test_it_follows_data_that_is_moved():
    records = records_of(tars())
    Path("elsewhere").mkdir()
    shutil.copy("a.index", "elsewhere")
    assert records_of(fastio.open("elsewhere/a.index")) == records  # It alone was copied.
    shutil.move("d", "elsewhere/d")
    assert records_of(fastio.open("elsewhere/a.index")) == records
    assert records_of(fastio.open("a.index", data="elsewhere/d")) == records
    assert records_of(fastio.open("a.index", data="elsewhere/d/{0..2}.tar")) == records
    with pytest.raises(CorruptDataError, match="the index of other data"):
        fastio.open("a.index", data="elsewhere/d/{1,0,2}.tar")[0]
    with pytest.raises(ValueError, match="a list of all 3 shards"):
        fastio.open("a.index", data="elsewhere/d/{0,1}.tar")


@pytest.mark.parametrize("name", ["all.index", "index.fio", "index"])
def test_it_may_lie_among_its_shards(name):
    documents("fio", [[1, 2], [3]])
    for _ in range(2):
        assert len(fastio.index("d", f"d/{name}")) == len(fastio.open("d")) == 3
    with pytest.raises(FormatError, match="it is an index, which opens only by itself"):
        fastio.open(["d/0.fio", f"d/{name}"])


def test_it_replaces_nothing_else_and_becomes_no_record(make):
    make({"d/0.txt": "a", "d/1.txt": "b", "notes": "mine"})
    with pytest.raises(FileExistsError, match="notes"):
        fastio.index("d", "notes", format="files")
    with pytest.raises(ValueError, match="would become a record"):
        fastio.index("d", "d/a.index", format="files")
    assert sorted(os.listdir()) == ["d", "notes"] and Path("notes").read_text() == "mine"


def test_options_may_be_repeated_but_not_changed(make):
    make(PICTURES)
    fastio.index("d", "a.index", format="files", max_length=2)
    assert fastio.open("a.index", "files", max_length=2, fields=[1])[3] == (1,)
    with pytest.raises(ValueError, match="made with max_length=2"):
        fastio.open("a.index", max_length=3)
    with pytest.raises(ValueError, match="an index of files, not of tar"):
        fastio.open("a.index", "tar")
    with pytest.raises(ValueError, match=r"give exclude= to fastio\.index"):
        fastio.open("a.index", exclude="cat")


class Custom:
    pass


def test_it_grants_no_pickles():
    test_tfrecord.write(Path("a.tfrecord"), [pickle.dumps({"x": Custom()})])
    assert type(fastio.index("a.tfrecord", "a.index", allow_pickle=True)[0]["x"]) is Custom
    with pytest.raises(FormatError, match="allow_pickle"):
        fastio.open("a.index")[0]
    assert type(fastio.open("a.index", allow_pickle=True)[0]["x"]) is Custom


def test_a_function_and_other_files_must_be_given_again():
    test_tfrecord.write(Path("a.tfrecord"), [b"ab"])
    assert fastio.index("a.tfrecord", "a.index", codec=len)[0] == 2
    with pytest.raises(ValueError, match="made with codec=, which an index can't hold"):
        fastio.open("a.index")
    assert fastio.open("a.index", codec=len)[0] == 2
    Path("d").mkdir()
    with h5py.File("outside.h5", "w") as outside, h5py.File("d/a.h5", "w") as file:
        outside["x"] = [1, 2]
        file["x"] = h5py.ExternalLink(os.path.abspath("outside.h5"), "x")
    fastio.index("d/a.h5", "a.index", external=True)
    with pytest.raises(ValueError, match="made with external="):
        fastio.open("a.index")
    assert fastio.open("a.index", external=True)[1] == {"x": 2}
    forge("a.index", lambda header: header["options"].update(extra={"external": True}, withheld=[]))
    with pytest.raises(FormatError, match="external=True"):
        fastio.open("a.index")[1]


def forge(path, change, field=None):
    """Has `change` alter the index's last record, or each that has this field."""
    records = PlainFio(path).records
    for record in [r for r in records if field in r] if field else records[-1:]:
        change(record)
    with fastio.Saver(path, "w") as saver:
        for record in records:
            saver.save(record)


def test_a_later_version_is_refused_by_name():
    tars()
    forge("a.index", lambda record: record.update({"fastio.index": 2}), "fastio.index")
    with pytest.raises(FormatError, match=r"version 2, .* upgrade fastio"):
        fastio.open("a.index")


def test_a_listing_may_not_lead_out_of_its_folder(make):
    make({"d/abcdefghi": "a", "secret": "b"})
    fastio.index("d", "a.index", format="files")

    def rename(record):
        record["scans"]["listing"][0] = np.frombuffer(b"../secret", np.uint8)

    forge("a.index", rename, "scans")
    with pytest.raises(CorruptDataError, match=r"a\.index: its entry for .* is unsound"):
        fastio.open("a.index")[0]


def test_a_dask_cluster_makes_it():
    from distributed import Client

    records = records_of(tars())
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, **loopback) as client:
        assert records_of(fastio.index("d", "b.index", executor=client.get_executor())) == records


def test_a_full_disk_leaves_the_old_index():
    records = records_of(tars())
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (13_000, old[1]))
    try:
        with pytest.raises(OSError, match=r"a\.index"):
            fastio.index("d/0.tar", "a.index")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)
    assert (
        sorted(os.listdir()) == ["a.index", "d"] and records_of(fastio.open("a.index")) == records
    )


def test_what_is_no_path_is_refused():
    for source in (tars(), pa.table({"x": [1]})):
        with pytest.raises(TypeError, match="give the paths"):
            fastio.index(source, "b.index")
    with pytest.raises(ValueError, match="is an index already"):
        fastio.index("a.index", "b.index")


def test_an_impossible_size_raises_at_once(make):
    make({"a.jsonl": "[1]\n" * 4})
    fastio.index("a.jsonl", "a.index")

    def enlarge(record):
        offsets_and_sizes = max(record["scans"].values(), key=len)
        offsets_and_sizes[1] = np.array([3, 3, 3, 2**63 - 1])

    forge("a.index", enlarge, "scans")
    with pytest.raises(CorruptDataError, match=r"a\.jsonl"):
        fastio.open("a.index").read(range(4))
