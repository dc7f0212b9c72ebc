import datetime
import json
import multiprocessing
import os
import pickle
import random
import struct

import lmdb
import msgpack_numpy
import numpy as np
import pytest

import fastio
from tests.codecs.support import assert_same, damaged
from tests.formats.support import assert_reads, count_refusals

# From version 3, py-lmdb writes the layout of LMDB 0.9 or that of 1.0.
ENGINES = [{"lib_version": 0}, {"lib_version": 1}] if int(lmdb.__version__[0]) >= 3 else [{}]


@pytest.fixture(params=ENGINES, ids=str)
def create(request):
    def create(path, subdir=False, **options):
        return lmdb.open(str(path), 2**28, subdir, sync=False, **request.param, **options)

    return create


def write(create, path, entries, **options):
    with create(path, **options) as env, env.begin(write=True) as txn:
        for key, value in entries.items():
            txn.put(key, value)
    return path


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_puts_and_deletes_reads_as_py_lmdb_has_it(tmp_path, create, seed):
    rng = random.Random(seed)
    keys = [rng.randbytes(rng.choice([1, 8, 9, 400])) for _ in range(2500)]
    with create(tmp_path / "db", subdir=seed % 2) as env:
        for _ in range(6):
            with env.begin(write=True) as txn:
                for key in rng.sample(keys, 700):
                    nbytes = rng.choice([0, 5, 5, 100, 2000, 4072, 4080, 9000]) + rng.randrange(3)
                    txn.put(key, rng.randbytes(nbytes))
                for key in rng.sample(keys, 400):
                    txn.delete(key)
        with env.begin() as txn:
            expected = dict(txn.cursor().iternext())
        assert env.stat()["depth"] >= 3
        if seed % 2:
            (tmp_path / "compact").mkdir()
        env.copy(str(tmp_path / "compact"), compact=True)
    for name in ("db", "compact"):
        ds = fastio.open(tmp_path / name, codec="raw", io="pread" if seed < 2 else "mmap")
        assert list(ds.keys) == list(expected)
        assert_reads(ds, list(expected.values()))


@pytest.mark.parametrize("page_nbytes", [8192, 16384, 32768])
def test_the_page_size_is_the_writers(tmp_path, create, page_nbytes):
    # A new file has the machine's page size, but LMDB keeps the one that it finds in a file.
    path = tmp_path / "db"
    create(path).close()
    meta = bytearray(path.read_bytes()[:256])
    struct.pack_into("<I", meta, meta.index(b"\xde\xc0\xef\xbe") + 24, page_nbytes)
    path.write_bytes(meta.ljust(page_nbytes, b"\0") + (b"\1" + meta[1:]).ljust(page_nbytes, b"\0"))
    entries = {b"%05d" % n: b"%d," % n * (n % 7) ** 5 for n in range(300)}
    write(create, path, entries)
    with create(path) as env:
        assert env.stat()["psize"] == page_nbytes
    assert_reads(fastio.open(path, codec="raw"), list(entries.values()))


def test_a_database_may_be_new_or_emptied(tmp_path, create):
    with create(tmp_path / "db") as env:
        assert_reads(fastio.open(tmp_path / "db"), [])
        for change in (lambda txn: txn.put(b"a", b"1"), lambda txn: txn.delete(b"a")):
            with env.begin(write=True) as txn:
                change(txn)
    assert_reads(fastio.open(tmp_path / "db"), [])


@pytest.mark.parametrize("encode", [pickle.dumps, msgpack_numpy.packb])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 1], [3, 0, 0, 2], []])
@pytest.mark.parametrize("spell", [str, str.encode])
def test_a_keys_entry_lists_the_records(tmp_path, create, encode, order, spell):
    entries = {b"%08d" % n: encode([np.arange(n), n]) for n in range(4)}
    entries |= {b"__keys__": encode([spell(f"{n:08}") for n in order]), b"__len__": encode(4)}
    ds = fastio.open(write(create, tmp_path / "db", entries))
    assert_reads(ds, [[np.arange(n), n] for n in order])
    assert list(ds.keys) == [b"%08d" % n for n in order]


@pytest.mark.parametrize("stored", [b"", b"\xc1junk", pickle.dumps(7), pickle.dumps([1, 2])])
def test_a_keys_entry_that_cannot_be_decoded_leaves_key_order(tmp_path, create, stored):
    path = write(create, tmp_path / "db", {b"b": b"two", b"__keys__": stored, b"A": b"one"})
    assert_reads(fastio.open(path), [b"one", b"two"])


def test_the_users_codec_also_decodes_the_keys_entry(tmp_path, create):
    path = write(create, tmp_path / "db", {b"a": b"1", b"b": b"2", b"__keys__": b'["b", "a"]'})
    assert_reads(fastio.open(path, codec=json.loads), [2, 1])


def test_a_listed_key_that_is_missing_raises(tmp_path, create):
    path = write(create, tmp_path / "db", {b"a": b"1", b"__keys__": pickle.dumps([b"a", b"lost"])})
    with pytest.raises(fastio.CorruptDataError, match="lost"):
        fastio.open(path)


def test_values_batch_and_keys_are_found(tmp_path, create):
    entries = {b"%d" % n: pickle.dumps({"t": np.arange(n), "y": n}) for n in (1, 2)}
    ds = fastio.open(write(create, tmp_path / "db", entries, subdir=True))
    assert_same(ds.batch([1, 0]), {"t": np.array([[0, 1], [0, 0]]), "y": np.array([2, 1])})
    assert ds.index_of(b"2") == 1


@pytest.mark.parametrize("subdir", [False, True])
def test_a_folder_of_databases_is_shards(tmp_path, create, subdir):
    for number in (2, 10):
        write(create, tmp_path / f"{number}.lmdb", {b"a": pickle.dumps(number)}, subdir=subdir)
    assert_reads(fastio.open(tmp_path), [2, 10])


def test_a_class_needs_allow_pickle(tmp_path, create):
    day = datetime.date(2020, 1, 2)
    path = write(create, tmp_path / "db", {b"a": pickle.dumps(day)})
    with pytest.raises(fastio.FormatError, match=r"db, record 0: .*allow_pickle"):
        fastio.open(path)[0]
    assert_reads(fastio.open(path, allow_pickle=True), [day])


def test_two_datasets_a_writer_and_a_forked_child_share_one_path(tmp_path, create):
    path = write(create, tmp_path / "db", {b"a": b"value"})
    with create(path) as env, env.begin(write=True) as uncommitted:
        uncommitted.put(b"a", b"other")
        first, second = fastio.open(path), fastio.open(path)

        def child():
            os._exit(not first[0] == second[0] == fastio.open(path)[0] == b"value")

        assert first[0] == second[0] == b"value"
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        assert process.exitcode == 0


def test_nothing_is_written_beside_the_data(tmp_path, create):
    path = write(create, tmp_path / "db", {b"a": b"value"}, subdir=True, lock=False)
    assert fastio.open(path)[0] == b"value"
    assert os.listdir(path) == ["data.mdb"]


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_a_later_commit_raises_rather_than_give_reused_pages(tmp_path, create, io):
    path = write(create, tmp_path / "db", {b"a": b"first"})
    ds = fastio.open(path, io=io)
    for _ in range(5):
        write(create, path, {b"a": b"later"})
        with pytest.raises(fastio.CorruptDataError, match="open it again"):
            ds[0]
    with pytest.raises(fastio.CorruptDataError, match="open it again"):
        ds.keys[0]
    assert fastio.open(path)[0] == b"later"


def test_named_databases_are_refused_by_name(tmp_path, create):
    with create(tmp_path / "db", max_dbs=2) as env:
        images = env.open_db(b"images")
        with env.begin(images, write=True) as txn:
            txn.put(b"a", b"1")
    with pytest.raises(fastio.FormatError, match=r"named databases \('images'\)"):
        fastio.open(tmp_path / "db")


def test_a_cut_file_raises_at_open(tmp_path, create):
    path = write(create, tmp_path / "db", {b"a": b"1", b"b": b"x" * 20_000})
    whole = path.read_bytes()
    for end in range(100, whole.rindex(b"x"), 1500):
        path.write_bytes(whole[:end])
        with pytest.raises(fastio.CorruptDataError):
            fastio.open(path)


def test_damage_is_refused_or_harmless(tmp_path, create):
    entries = {b"%03d" % n: bytes(5000 if n % 40 == 0 else 30) for n in range(200)}
    path = write(create, tmp_path / "db.mdb", entries)
    structure = np.flatnonzero(np.frombuffer(path.read_bytes(), np.uint8)).tolist()

    def damage(rng, whole):
        at = rng.choice(structure) if rng.random() < 0.5 else rng.randrange(0, len(whole), 4096)
        return whole[:at] + damaged(rng, whole[at : at + 24]).ljust(24, b"\0") + whole[at + 24 :]

    assert count_refusals(path, damage=damage, codec="raw") > 50
