"""A URL gives what the same files give from a disk."""

import json
import os
import pickle
import struct
import subprocess
import sys
import threading
from multiprocessing.reduction import ForkingPickler

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from pyarrow import feather

import fastio
from tests.formats import test_every_format, test_tfrecord
from tests.remote import servers
from tests.remote.support import (
    COUNT,
    WIDTH,
    check_epoch,
    finished,
    rows,
    start,
    until,
    write_fio,
    write_npy,
)

# For those that start several programs, and ask nothing new of the server.
on_one_server = pytest.mark.parametrize("bucket", ["moto"], indirect=True)


def as_plain(value):
    if isinstance(value, dict):
        return {name: as_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def check_same(local, url, **options):
    here, there = fastio.open(local, **options), fastio.open(url, **options)
    assert len(there) == len(here) > 0
    order = np.random.default_rng(0).permutation(len(here))[:300]
    assert as_plain(there.read(order)) == as_plain(here.read(order))
    assert as_plain(pickle.loads(pickle.dumps(there))[-1]) == as_plain(here[-1])
    loaders = [fastio.Loader(ds, 7, shuffle="blocks", index="i") for ds in (here, there)]
    assert loaders[0].state_dict() == loaders[1].state_dict()
    return here, there


def write_hdf5(folder):
    for k in range(2):
        with h5py.File(folder / f"{k}.h5", "w") as file:
            file["plain"] = rows(range(50), k)
            file.create_dataset("chunked", data=rows(range(50), k), compression="lzf")


def write_megatron(folder):
    rows(range(100)).astype("<i4").tofile(folder / "text.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 4, 100)
    lengths, offsets = np.full(100, WIDTH, "<i4"), np.arange(100) * 4 * WIDTH
    (folder / "text.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes())


def write_live(folder):
    saver = fastio.compat.DataSaver(str(folder / "live.fio"))
    for row in rows(range(100)):
        saver.save([row])
    saver.close()


def write_lines(folder):
    for k in range(3):
        lines = (json.dumps({"x": row}) + "\n" for row in rows(range(40), k).tolist())
        (folder / f"{k}.jsonl").write_text("".join(lines))


MORE = {
    "hdf5": (write_hdf5, {}),
    "megatron": (write_megatron, {}),
    "live": (write_live, {}),
    "lines": (write_lines, {}),
    "zstd": (lambda folder: write_fio(folder / "a.fio", 300, compression="zstd"), {}),
    "frames": (
        lambda folder: test_tfrecord.write(folder / "a", [r.tobytes() for r in rows(range(300))]),
        {"codec": "raw"},
    ),
    "documents": (
        lambda folder: (rows(range(100)) % 1000).tofile(folder / "train.bin"),
        {"dtype": "uint32", "ends_with": 7},
    ),
    "a file each": (
        lambda folder: [write_npy(folder / f"{k}.npy", 2 + k) for k in range(5)],
        {"record": "file"},
    ),
}


@pytest.mark.parametrize("format", [*test_every_format.WRITERS, *MORE])
def test_every_format_gives_the_records_and_the_state_of_its_local_copy(format, upload, tmp_path):
    import fastio.compat  # noqa: F401

    folder = tmp_path / "set"
    if format in MORE:
        folder.mkdir()
        MORE[format][0](folder)
        options = MORE[format][1]
    else:
        test_every_format.write_shards(folder, format, 3, 20)
        options = {"format": "files"} if format == "files" else {}
    check_same(folder, upload(folder), **options)


def test_objects_prefixes_globs_and_lists_name_what_paths_do(upload, bucket, tmp_path):
    names = ["a/1.npy", "a/2.npy", "a/10.npy", "a/.3.npy", "ab/1.npy", "b/c/é x+%41#?.npy"]
    for k, name in enumerate(names):
        (tmp_path / "t" / name).parent.mkdir(parents=True, exist_ok=True)
        with open(tmp_path / "t" / name, "wb") as file:
            np.save(file, rows([k]))
    (tmp_path / "t/a/README.md").write_text("# Data")
    url = upload(tmp_path / "t")
    bucket.put(url.split("/", 3)[3] + "/a/", b"")  # as a console marks a folder
    for name in ["a", "a/", "a/2.npy", "a/?.npy", "a*", "*/1.npy", "**/*.npy", "b/c", names[-1]]:
        check_same(f"{tmp_path}/t/{name}", f"{url}/{name}")
    here, there = (
        fastio.open([f"{top}/ab/1.npy", f"{top}/a", tmp_path / "t/b/c"], exclude="2.npy")
        for top in (tmp_path / "t", url)
    )
    assert as_plain(list(there)) == as_plain(list(here)) == rows([4, 0, 2, 5]).tolist()
    assert there.locate(0) == [(f"{url}/ab/1.npy", 0, None, None)]
    for name in ["none", "a/*.fio", "a/1.np"]:
        with pytest.raises(FileNotFoundError) as caught:
            fastio.open(f"{url}/{name}")
        assert caught.value.filename == f"{url}/{name}"


def test_views_give_the_batches_of_a_local_copy(upload, tmp_path, io):
    with fastio.Saver(tmp_path / "long.fio") as saver:
        for k in range(12):  # Some are checked by blocks.
            saver.save({"x": np.arange(k * 2500, dtype="<u4") + k})
    (np.arange(200_000) % 50_000).astype("<u2").tofile(tmp_path / "train.bin")
    paths = [tmp_path / "long.fio", tmp_path / "train.bin", write_npy(tmp_path / "x.npy", 500)]

    def views(long, flat, table):
        long, table = fastio.open(long, io=io), fastio.open(table, io=io)
        flat = fastio.open(flat, dtype="uint16", io=io)
        yield long.windows(999, targets="y")
        yield flat.windows(512, targets="y")
        yield long.packed(30_000)
        yield fastio.merge({"x": table, "n": np.arange(500)}).split([0.5, 0.5])[1]
        yield fastio.concat([table.map(np.sum), table.subset(range(9)).map(np.cumsum).map(np.max)])

    for here, there in zip(views(*paths), views(*map(upload, paths)), strict=True):
        there, here = (list(fastio.Loader(ds, 16, shuffle="blocks")) for ds in (there, here))
        assert as_plain(there) == as_plain(here)


@pytest.mark.parametrize("cache_nbytes", [10**9, 0])
def test_images_are_decoded_from_a_store(upload, tmp_path, monkeypatch, cache_nbytes):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(cache_nbytes))
    rng = np.random.default_rng(0)
    for k in range(8):
        (tmp_path / f"images/class-{'ab'[k % 2]}").mkdir(parents=True, exist_ok=True)
        path = tmp_path / f"images/class-{'ab'[k % 2]}/{k}.{'jpg' if k else 'png'}"
        Image.fromarray(rng.integers(0, 256, (200, 200, 3), np.uint8)).save(path)
    local = fastio.open(tmp_path / "images", "files")
    with fastio.Saver(tmp_path / "images.fio") as saver:
        for record in local:
            saver.save(record)
    rules = {0: fastio.DecodeImage(16)}
    expected = as_plain(local.batch(range(8), rules))
    for name, format in (("images", "files"), ("images.fio", None)):
        ds = fastio.open(upload(tmp_path / name), format)
        assert as_plain(list(fastio.Loader(ds, 8, shuffle=False, collate=rules))) == [expected]


@pytest.mark.parametrize("kind", ["virtual", "link", "raw"])
def test_hdf5_data_in_other_files_is_refused_and_never_read_as_zeros(upload, tmp_path, kind):
    folder = tmp_path / "set"
    folder.mkdir()
    write_hdf5(folder)
    with h5py.File(folder / "top.h5", "w") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout((50, WIDTH), "<u4")
            layout[:] = h5py.VirtualSource("0.h5", "plain", (50, WIDTH))
            file.create_virtual_dataset("x", layout)
        elif kind == "link":
            file["x"] = h5py.ExternalLink("0.h5", "plain")
        else:
            file.create_dataset("x", data=rows([1]), external=str(folder / "raw"))
    url = upload(folder) + "/top.h5"
    for record in ("row", "file"):
        with pytest.raises(ValueError, match=r"s3://.*(in other files|no field .x.)"):
            fastio.open(url, fields="x", record=record)[0]


def test_only_what_is_read_is_fetched_and_a_warm_cache_fetches_nothing(upload, proxy, tmp_path):
    url = upload(write_fio(tmp_path / "large.fio", 4 * COUNT))
    ds = fastio.open(url)
    assert (ds.batch([5, 2000, 3500])["x"] == rows([5, 2000, 3500])).all()
    assert proxy.fetched_nbytes < 200_000
    check_epoch(fastio.Loader(ds, 100, index=1), 4 * COUNT)
    assert not proxy.fetched_twice()
    proxy.fetched.clear()
    program = "check_epoch(fastio.Loader(fastio.open(sys.argv[1]), 100, index=1), 4 * COUNT)"
    finished(start(program, url))
    assert not proxy.fetched


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_a_loader_fetches_ahead_in_few_requests(upload, proxy, tmp_path, shuffle):
    url = upload(write_fio(tmp_path / "large.fio", 4 * COUNT))
    batches = iter(fastio.Loader(fastio.open(url), 16, shuffle=shuffle))
    for _ in range(20):
        next(batches)
    until(lambda: proxy.fetched_nbytes > 4 * COUNT * 4 * WIDTH)
    assert sum(len(batch["n"]) for batch in batches) == 4 * COUNT - 20 * 16
    assert len(proxy.fetched) < 70  # of 260 chunks


@pytest.mark.parametrize("format", ["parquet", "arrow", "lz4"])
def test_a_table_is_fetched_by_its_columns_and_rows(upload, proxy, tmp_path, format):
    count, rng = 4000, np.random.default_rng(0)
    labels = [{"name": str(k)} if k % 7 else None for k in range(count)]
    table = pa.table({"noise": [rng.bytes(1000) for _ in labels], "label": labels})
    if format == "parquet":
        pq.write_table(table, tmp_path / "table", row_group_size=500)
    else:
        feather.write_feather(
            table, tmp_path / "table", {"arrow": "uncompressed"}.get(format, format), chunksize=500
        )
    url = upload(tmp_path / "table")
    assert fastio.open(url, fields="label").read(range(count)) == [{"label": v} for v in labels]
    assert proxy.fetched_nbytes < 600_000
    assert fastio.open(url, fields="noise")[2222] == {"noise": table["noise"][2222].as_py()}
    assert proxy.fetched_nbytes < 2_200_000 and len(proxy.fetched) < 45
    check_same(tmp_path / "table", url)


def test_a_loader_raises_a_samplers_error_at_its_turn(npy):
    def sampler():
        yield from range(100)
        raise KeyError("the sampler's own")

    handed = []
    with pytest.raises(KeyError, match="own"):
        handed.extend(fastio.Loader(fastio.open(npy), 5, sampler=sampler()))
    assert (np.concatenate(handed) == rows(range(100))).all()


def test_each_node_fetches_only_its_share(upload, proxy, tmp_path, monkeypatch):
    count = 16 * 1024
    url = upload(write_npy(tmp_path / "large.npy", count))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    for rank in range(2):
        monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / f"node-{rank}"))
        proxy.fetched.clear()
        loader = fastio.Loader(fastio.open(url), 64, shuffle="blocks", rank=rank, world_size=2)
        assert sum(map(len, loader)) == count // 2
        assert 0.5 <= proxy.fetched_nbytes / (count * 4 * WIDTH) < 0.55


def test_many_shards_are_opened_at_once(upload, proxy, tmp_path):
    """The server answers none until all have asked."""
    url = upload(write_fio(tmp_path / "shards", 30, shard_size=1))
    count = len(list((tmp_path / "shards").iterdir()))
    everyone = threading.Barrier(count, timeout=25)
    proxy.fault = lambda request: request.span and everyone.wait() < 0
    assert len(fastio.open(url)) == count == 30
    assert (proxy.count, everyone.broken) == (count + 2, False)


def test_workers_share_the_cache_and_the_version(fio, proxy):
    ds = fastio.open(fio)
    loader = torch.utils.data.DataLoader(
        ds, 50, shuffle=True, num_workers=2, collate_fn=fastio.torch.Collate()
    )
    batches = [{"x": batch["x"].numpy().copy(), 1: batch["n"].numpy().copy()} for batch in loader]
    check_epoch(batches, COUNT)
    assert not proxy.fetched_twice()


def test_a_record_file_takes_a_url(npy, proxy, monkeypatch):
    options = {"endpoint": proxy.url, "secret_access_key": servers.SECRET}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    offsets = 128 + 4 * WIDTH * np.arange(COUNT)
    file = fastio.RecordFile(npy, offsets, np.full(COUNT, 4 * WIDTH), storage_options=options)
    for one in (file, pickle.loads(ForkingPickler.dumps(file))):
        assert one.fetch([900, 3])[0].tobytes() == rows([900, 3]).tobytes()


@on_one_server
def test_the_command_takes_urls(fio, bucket, tmp_path, monkeypatch):
    def run(*arguments):
        command = [sys.executable, "-m", "fastio", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert json.loads(run("info", fio, "--json").stdout)["records"] == COUNT
    assert run("verify", fio).stdout == f"{fio}: ok, 1,000 records\n"
    for command in ("convert", "repair"):
        assert run(command, fio, f"{command}.fio").returncode == 0
        check_epoch(fastio.Loader(fastio.open(tmp_path / f"{command}.fio"), index=1), COUNT)
    assert "(fetched)" in run("cache").stdout
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bucket.port}")  # It takes uploads.
    assert run("convert", fio, f"{fio}.fio").returncode == 0
    check_epoch(fastio.Loader(fastio.open(f"{fio}.fio"), index=1), COUNT)


def test_saving_is_local():
    with pytest.raises(ValueError, match="s3://data/new: saving is local"):
        fastio.Saver("s3://data/new", shard_size=100)
    assert not os.path.exists("s3:")


@on_one_server
def test_no_process_that_reads_imports_a_client(npy, tmp_path):
    program = """
        fastio.open(sys.argv[1])[0]
        print(len(helpers()), end=" ")
        fastio.open(sys.argv[2])[0]
        print(len(helpers()), {"obstore", "huggingface_hub"} & set(sys.modules))
    """
    assert finished(start(program, tmp_path / "rows.npy", npy)) == "0 1 set()\n"


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "obstore.py").write_text("raise ModuleNotFoundError(name='obstore')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="pip install obstore"):
        fastio.open("s3://data/any")


@on_one_server
def test_a_long_download_shows_progress_on_a_terminal(upload, proxy, tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file["x"] = rows(range(2 * COUNT))
    url, is_shown = upload(tmp_path / "large.h5"), threading.Event()
    proxy.fault = lambda request: (
        request.span and request.span[1] - request.span[0] > 2**20 and not is_shown.wait(60)
    )
    ours, theirs = os.openpty()
    program = "print(len(fastio.open(sys.argv[1])))"
    process = start(
        program, url, stderr=theirs, env={**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "20"}
    )
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        assert b"Fetching large.h5" in terminal.read(1000)
        is_shown.set()
        assert process.communicate()[0] == f"{2 * COUNT}\n"
