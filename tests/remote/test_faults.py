"""Whatever goes wrong, the result is the right batch or an error that names the URL."""

import collections
import contextlib
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from urllib.parse import parse_qs, urlsplit

import h5py
import psutil
import pytest

import fastio
from fastio._storage.cache import room
from tests.remote import servers
from tests.remote.proxy import Proxy, s3_error
from tests.remote.support import (
    COUNT,
    cache_nbytes,
    check_epoch,
    finished,
    has_ended,
    helpers,
    rows,
    start,
    until,
    write_fio,
    write_npy,
)
from tests.remote.test_schemes import check_kept_secret

READ_ALL = "check_epoch(fastio.Loader(fastio.open(sys.argv[1]), 100, index=1), COUNT)"


def read_all(source):
    ds = fastio.open(source) if isinstance(source, str) else source
    check_epoch(fastio.Loader(ds, 100, shuffle="blocks", index=1), COUNT)


def key_of(url):
    return url.split("/", 3)[3]


def cut(proxy, request):
    status, body, headers = proxy.forward(request)
    request.reply(status, body, headers, sent=len(body) // 2)


def stall_in_the_body(proxy, request):
    cut(proxy, request)
    proxy.ended.wait()


FAULTS = {
    "429": lambda proxy, request: s3_error(request, 429, "TooManyRequests"),
    "503": lambda proxy, request: s3_error(request, 503, "SlowDown"),
    "reset": lambda proxy, request: request.reset(),
    "cut": cut,
    "stall": lambda proxy, request: proxy.ended.wait(),
    "stall in the body": stall_in_the_body,
}


class Gate:
    """Holds back every range, until it is opened."""

    def __init__(self, proxy):
        self.is_reached, self.is_open = threading.Event(), threading.Event()
        proxy.fault = self

    def __call__(self, request):
        if request.span:
            self.is_reached.set()
            self.is_open.wait(120)

    def wait(self):
        assert self.is_reached.wait(120)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_in_every_request_is_retried(fio, proxy, fault, monkeypatch):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "60")
    tries = collections.Counter()

    def at_first(request):
        tries[request.command, request.path, request.span] += 1
        if tries[request.command, request.path, request.span] == 1:
            FAULTS[fault](proxy, request)
            return True

    proxy.fault = at_first
    short = {"client_options": {"read_timeout": "1s"}} if "stall" in fault else None
    ds = fastio.open(fio, storage_options=short)
    assert (ds.batch(range(COUNT))["x"] == rows(range(COUNT))).all()
    assert all(count > 1 for (command, _, _), count in tries.items() if command == "GET")


@pytest.mark.parametrize(
    ("fault", "said"),
    [("503", "503 Service Unavailable .SlowDown"), ("cut", "cut short"), ("stall", "in time")],
)
def test_a_fault_that_lasts_is_an_error_and_costs_no_batch(npy, proxy, monkeypatch, fault, said):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "2")
    loader = fastio.Loader(fastio.open(npy), 100, index=1)
    proxy.fault = lambda request: FAULTS[fault](proxy, request) or True
    with pytest.raises(TimeoutError, match=f"{said}.*FASTIO_RETRY_SECONDS.*{npy}") as caught:
        next(iter(loader))
    check_kept_secret(servers.KEY, caught.value)
    proxy.fault = None
    loader.load_state_dict(loader.state_dict())
    check_epoch(loader, COUNT)


def test_an_outage_that_ends(bucket, npy, proxy, monkeypatch):
    (port,) = servers.free_ports(1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    with contextlib.ExitStack() as stack:
        threading.Timer(1.5, lambda: stack.enter_context(Proxy(bucket.port, port))).start()
        read_all(npy)


def test_an_outage_that_does_not_end(fio, proxy, monkeypatch):
    """It begins after the listing, where each shard might pass for a file that is no data."""
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "1")
    proxy.fault = lambda request: request.span and "000002" in request.path and not request.reset()
    with pytest.raises(TimeoutError, match=f"reset.*gave up after 1 s.*{fio}/part-.*000002"):
        fastio.open(fio)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_ports(1)[0]}")
    with pytest.raises(TimeoutError, match=f"refused.*{fio}"):
        fastio.open(fio)


def test_a_server_that_ignores_range(bucket, fio, proxy):
    wholes = []

    def all_of_it(request):
        if request.command == "GET" and request.path.endswith(".fio"):
            _, _, headers = proxy.forward(request)
            headers = [pair for pair in headers if not pair[0].lower().startswith("content-")]
            request.reply(200, bucket.get(request.path.split("/", 2)[2]), headers)
            wholes.extend([] if request.span else [request.path])
            return True

    proxy.fault = all_of_it
    read_all(fio)
    assert len(wholes) == len(set(wholes)) == 4


def test_listings_in_pages_with_an_empty_one_and_a_fault_between(bucket, fio, proxy):
    """Each page is the server's own listing, with one of its entries or none."""
    asked = []

    def in_pages(request):
        if "list-type" not in request.path:
            return False
        query = parse_qs(urlsplit(request.path).query)
        page = int(query.get("continuation-token", [0])[0])
        asked.append(page)
        if page == 3 and asked.count(3) % 2:
            return s3_error(request, 500, "InternalError")
        listed = bucket.client.list_objects_v2(Bucket=servers.BUCKET, Prefix=query["prefix"][0])
        entries = [
            f"<Contents><Key>{one['Key']}</Key><Size>{one['Size']}</Size><ETag>{one['ETag']}</ETag>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for one in listed.get("Contents", [])
            if one["Key"] > query.get("start-after", [""])[0]
        ]
        entries.insert(min(1, len(entries)), "")
        more = f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        body = entries[page] + more * (page + 1 < len(entries))
        request.reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())
        return True

    proxy.fault = in_pages
    read_all(fio)
    read_all(f"{fio}/**/*.fio")
    assert asked.count(4) >= 1 and asked.count(3) >= 3


def test_an_empty_listing_or_a_lost_shard_is_no_smaller_dataset(bucket, fio, proxy):
    bucket.delete(f"{key_of(fio)}/part-00000-of-00001-000001.fio")
    with pytest.raises(fastio.CorruptDataError, match=f"{fio}/part-.*shard 1 .* is missing"):
        fastio.open(fio)
    for url in (f"{fio}-none/", "s3://no-such-bucket/x"):
        with pytest.raises(FileNotFoundError, match=url.rstrip("/")):
            fastio.open(url)


@pytest.mark.parametrize(("status", "code"), [(400, "ExpiredToken"), (403, "InvalidAccessKeyId")])
def test_expired_keys_fail_at_once_and_new_ones_are_taken_up(npy, proxy, monkeypatch, status, code):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "expiring-key")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "expiring-token")
    data, is_expired = servers.Bucket(proxy.upstream_port).get(key_of(npy)), False

    def with_those_keys(request):
        if "expiring" not in request.headers["Authorization"]:
            return False
        if is_expired:
            return s3_error(request, status, code)
        first, stop = request.span or (0, len(data))
        headers = {"Content-Range": f"bytes {first}-{stop - 1}/{len(data)}", "ETag": etag}
        headers["Last-Modified"] = "Wed, 01 Jan 2020 00:00:00 GMT"
        return request.reply(206 if request.span else 200, data[first:stop], headers) or True

    client = servers.Bucket(proxy.upstream_port).client
    etag = client.head_object(Bucket=servers.BUCKET, Key=key_of(npy))["ETag"]
    proxy.fault = with_those_keys
    ds = fastio.open(npy)
    is_expired, before = True, proxy.count
    with pytest.raises(PermissionError, match=f"{code}.*{npy}") as caught:
        ds[500]
    assert proxy.count == before + 1
    with pytest.raises(PermissionError, match=npy.rpartition("/")[0]) as listing:
        fastio.open(npy.rpartition("/")[0])
    check_kept_secret("expiring", caught.value, listing.value, ds, fastio.Loader(ds).state_dict())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
    monkeypatch.delenv("AWS_SESSION_TOKEN")
    read_all(ds)


@pytest.mark.parametrize("bucket", ["seaweedfs"], indirect=True)
def test_a_wrong_secret_is_refused_by_a_server_that_checks(fio):
    options = {"secret_access_key": "not-" + "the-secret"}
    with pytest.raises(PermissionError, match=f"403.*{fio}") as caught:
        fastio.open(fio, storage_options=options)
    check_kept_secret("not-the-secret", caught.value)


@pytest.mark.parametrize("fate", ["changed", "shortened", "deleted"])
def test_an_object_that_changes_in_mid_epoch_is_never_mixed(bucket, npy, tmp_path, fate):
    ds = fastio.open(npy)
    pickled = pickle.dumps(ds)
    batches = iter(fastio.Loader(ds, 10, shuffle=False, index=1, prefetch=0))
    next(batches)
    if fate == "deleted":
        bucket.delete(key_of(npy))
    else:
        count = COUNT if fate == "changed" else 10
        bucket.upload(write_npy(tmp_path / "new.npy", count, salt=1), key_of(npy))
    error = FileNotFoundError if fate == "deleted" else fastio.CorruptDataError
    with pytest.raises(error, match=npy):
        for batch, numbers in batches:
            assert (batch == rows(numbers)).all()
    with pytest.raises(error, match=npy):
        pickle.loads(pickled)[500]
    if fate != "deleted":
        assert (fastio.open(npy)[0] == rows([0], 1)).all()


def test_damage_on_the_way_fails_the_checksum(fio, proxy):
    ds = fastio.open(fio)

    def flipped(request):
        status, body, headers = proxy.forward(request)
        return (
            request.reply(status, bytes(b ^ (k % 999 == 0) for k, b in enumerate(body)), headers)
            or True
        )

    proxy.fault = flipped
    with pytest.raises(fastio.CorruptDataError, match=f"{fio}/part-.*, record"):
        ds.batch(range(100, 200))


@pytest.mark.parametrize("trouble", ["full", "unwritable", "none"])
def test_a_cache_that_takes_nothing_falls_back_to_memory(
    fio, upload, proxy, tmp_path, monkeypatch, trouble
):
    """A limit on the size of files fails the helper's writes as a full disk does."""
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file.create_dataset("x", data=rows(range(100)), compression="lzf")
    if trouble == "unwritable":
        monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "whole.h5" / "cache"))
    if trouble == "none":
        monkeypatch.setenv("FASTIO_CACHE_BYTES", "0")
    others = helpers()
    ds = fastio.open(fio)
    if trouble == "full":
        (helper,) = set(helpers()) - set(others)
        helper.rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
    assert (ds.batch(range(COUNT))["x"] == rows(range(COUNT))).all()
    assert (ds[7]["x"] == rows([7])).all()
    assert proxy.fetched_twice() if trouble == "full" else cache_nbytes() < 10_000
    assert (fastio.open(upload(tmp_path / "whole.h5"))[99]["x"] == rows([99])).all()


def test_a_fork_during_a_download(npy, proxy):
    ds, gate = fastio.open(npy), Gate(proxy)
    reading = threading.Thread(target=read_all, args=[ds])
    reading.start()
    gate.wait()
    child = multiprocessing.get_context("fork").Process(target=read_all, args=[ds])
    child.start()
    (its_helper,) = until(lambda: helpers(child.pid))
    gate.is_open.set()
    child.join(120), reading.join()
    assert child.exitcode == 0
    until(lambda: has_ended(its_helper))
    read_all(ds)
    assert not proxy.fetched_twice()


@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_helper_that_is_killed_or_hangs_is_replaced(npy, proxy, monkeypatch, how):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "10")
    others = helpers()
    ds, gate = fastio.open(npy), Gate(proxy)
    (helper,) = set(helpers()) - set(others)
    threading.Thread(
        target=lambda: (gate.wait(), getattr(helper, how)(), gate.is_open.set())
    ).start()
    read_all(ds)
    assert not helper.is_running()


def test_a_helper_that_is_always_killed_is_an_error(npy, proxy):
    others = helpers()
    ds = fastio.open(npy)
    proxy.fault = lambda request: [helper.kill() for helper in set(helpers()) - set(others)]
    with pytest.raises(OSError, match=f"process that fetches was killed.*{npy}"):
        ds[500]


@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_rank_that_holds_a_lock_and_is_killed_or_hangs(npy, proxy, monkeypatch, how):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "4")
    ds, gate = fastio.open(npy), Gate(proxy)
    with start(READ_ALL, npy, env={**os.environ, "FASTIO_RETRY_SECONDS": "100"}) as rank:
        gate.wait()
        (its_helper,) = helpers(rank.pid)
        proxy.fault = None
        threading.Timer(0.3, rank.kill if how == "kill" else its_helper.suspend).start()
        try:
            read_all(ds)
        finally:
            rank.kill()
            if how == "suspend":
                until(lambda: its_helper.status() == psutil.STATUS_STOPPED)
                its_helper.resume()
    until(lambda: has_ended(its_helper))


def test_two_jobs_on_one_cache_fetch_each_byte_once(fio, proxy):
    gate = Gate(proxy)
    jobs = [start(READ_ALL, fio) for _ in range(2)]
    until(lambda: all(helpers(job.pid) for job in jobs))
    threading.Timer(0.5, gate.is_open.set).start()
    list(map(finished, jobs))
    assert not proxy.fetched_twice() and proxy.fetched_nbytes > 1_000_000


@pytest.mark.parametrize("remove", [room.clear, lambda: shutil.rmtree(room.folder(), True)])
def test_eviction_or_a_deleted_folder_under_a_reader(npy, proxy, remove, io):
    ds = fastio.open(npy, io=io)
    for first in range(0, COUNT, 250):
        assert (ds.batch(range(first, first + 250)) == rows(range(first, first + 250))).all()
        remove()
        assert cache_nbytes() == 0
    read_all(ds)
    proxy.fetched.clear()
    read_all(ds)
    assert not proxy.fetched


def test_a_small_cache_stays_within_its_bound_and_keeps_what_was_used_last(npy, proxy, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "400000")
    ds = fastio.open(npy)
    with pytest.warns(UserWarning, match="shuffle='blocks'"):
        next(iter(fastio.Loader(ds, prefetch=0)))  # which is more than fits
    assert (ds[0] == rows([0])).all()
    proxy.fetched.clear()
    for first in range(960, 0, -80):
        threading.Event().wait(0.16)  # for the cache's clock to tell them apart
        assert (
            ds.batch([0, *range(first, first + 40)]) == rows([0, *range(first, first + 40)])
        ).all()
        assert cache_nbytes() <= 400_000
    assert proxy.fetched_nbytes > 500_000 and all(start for _, start, _ in proxy.fetched)


def test_fewer_shards_than_ranks(upload, tmp_path):
    ds = fastio.open(upload(write_fio(tmp_path / "one.fio", 50)))
    options = {"shuffle": "blocks", "world_size": 8, "index": 1, "valid": 2}
    ranks = [list(fastio.Loader(ds, 3, rank=rank, **options)) for rank in range(8)]
    assert set(map(len, ranks)) == {3}
    check_epoch([batch for batches in ranks for batch in batches if batch[2].all()], 50)


@pytest.mark.parametrize("when", ["opening", "reading"])
def test_ctrl_c_ends_a_wait_and_leaves_no_process(fio, proxy, when):
    if when == "reading":
        fastio.open(fio)
    gate = Gate(proxy)
    job = start(READ_ALL, fio, start_new_session=True)
    gate.wait()
    (helper,) = helpers(job.pid)
    os.killpg(job.pid, signal.SIGINT)
    complained = job.communicate(timeout=25)[1]
    assert complained.count("Traceback") == 1 and complained.endswith("KeyboardInterrupt\n")
    assert not helper.is_running()


def test_an_exit_waits_for_nothing_that_is_fetched_ahead(npy, proxy):
    program = """
        batches = iter(fastio.Loader(fastio.open(sys.argv[1]), 50, shuffle=False))
        next(batches)
        input()
    """
    stalled = threading.Event()

    def after_the_first_batch(request):
        if request.span and request.span[0] > 50_000 and request.span[1] - request.span[0] > 40_000:
            return stalled.set() or proxy.ended.wait()

    proxy.fault = after_the_first_batch
    job = start(program, npy, stdin=-1, env={**os.environ, "FASTIO_RETRY_SECONDS": "1000"})
    assert stalled.wait(60)
    (helper,) = helpers(job.pid)
    assert job.communicate("\n", timeout=25) == ("", "") and job.returncode == 0
    assert not helper.is_running()
