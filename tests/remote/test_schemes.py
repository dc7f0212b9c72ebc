"""gs://, az://, http(s):// and hf://, each on a mock or an emulator, and their secrets."""

import base64
import copy
import functools
import http.server
import os
import pickle
import ssl
import threading
import traceback
from pathlib import Path

import pytest
import trustme

import fastio
from tests.remote import servers
from tests.remote.mocks import Azure, Hub, Web
from tests.remote.support import COUNT, check_epoch, rows, write_fio, write_npy


def read_all(source, count=COUNT, **storage_options):
    ds = fastio.open(source, storage_options=storage_options)
    check_epoch(fastio.Loader(ds, 100, shuffle="blocks", index=1), count)
    return ds


def check_kept_secret(secret, *subjects):
    for subject in subjects:
        is_error = isinstance(subject, Exception)
        assert secret not in "".join(
            traceback.format_exception(subject) if is_error else []
        ) + repr(subject)
    for path in Path(os.environ["FASTIO_CACHE_DIR"]).rglob("*"):
        assert secret not in str(path) and (
            path.is_dir() or secret.encode() not in path.read_bytes()
        )


@pytest.fixture
def web(tmp_path):
    write_npy(tmp_path / "rows.npy", COUNT)
    with Web(tmp_path) as server:
        yield server


def test_gs_on_a_server_of_its_xml_interface(moto, tmp_path):
    moto.upload(write_fio(tmp_path / "shards", COUNT, shard_size=300_000), "google/shards")
    options = {"base_url": f"http://127.0.0.1:{moto.port}", "bearer_token": "made-up"}
    read_all(f"gs://{servers.BUCKET}/google/shards", **options)
    read_all(f"gs://{servers.BUCKET}/google/**/*.fio", **options)


def test_az(tmp_path):
    (tmp_path / "top").mkdir()
    write_fio(tmp_path / "top/shards", COUNT, shard_size=300_000)
    with Azure(tmp_path) as azure:
        azure.allows = lambda request: request.headers["Authorization"].startswith("SharedKey me:")
        key = base64.b64encode(b"made-up").decode()
        options = {"endpoint": azure.url, "account_name": "me", "account_key": key}
        read_all("az://container/top/shards", **options)
        read_all("az://container/top/**/*.fio", **options)


def test_a_url_on_the_web_keeps_its_query_and_password_to_itself(web):
    login = "Basic " + base64.b64encode(b"me:open/sesame").decode()
    web.allows = lambda request: (
        request.headers["Authorization"] == login and "Signature=hush%2Bhush" in request.path
    )
    url = web.url.replace("//", "//me:open%2Fsesame@") + "/rows.npy?Signature=hush%2Bhush"
    ds = fastio.open(url)
    assert (copy.deepcopy(ds)[400] == rows([400])).all()
    web.allows = lambda request: False
    errors = []
    for attempt in (lambda: ds[500], lambda: fastio.open(url), lambda: fastio.open([url, 7])):
        with pytest.raises((PermissionError, TypeError)) as caught:
            attempt()
        errors.append(caught.value)
    assert errors[0].filename == errors[1].filename == f"{web.url}/rows.npy"
    loader = fastio.Loader(ds)
    for secret in ("hush", "sesame"):
        check_kept_secret(secret, *errors, ds, loader, loader.state_dict(), ds.locate(0))


def test_a_new_signature_finds_the_cache_warm_and_another_query_does_not(web, tmp_path):
    read_all(f"{web.url}/get?id=rows.npy&X-Amz-Signature=1")
    web.sent_nbytes = 0
    read_all(f"{web.url}/get?id=rows.npy&X-Amz-Signature=2")
    assert web.sent_nbytes == 1
    web.versions = ["Last-Modified"]
    for salt in (1, 2):
        os.utime(write_npy(tmp_path / f"{salt}.npy", 3, salt), (1e9, 1e9))
    ds = fastio.open([f"{web.url}/get?id=1.npy", f"{web.url}/get?id=2.npy"])
    assert (ds.batch([0, 3]) == [rows([0], 1)[0], rows([0], 2)[0]]).all()


@pytest.mark.parametrize("versions", [["ETag"], ["Last-Modified"]])
def test_a_change_is_seen_where_the_server_ignores_if_match(web, tmp_path, versions):
    web.versions = versions
    ds = fastio.open(f"{web.url}/rows.npy")
    os.utime(write_npy(tmp_path / "rows.npy", COUNT, salt=1), (1e9, 1e9))
    with pytest.raises(fastio.CorruptDataError, match=r"rows\.npy: the object was replaced"):
        ds[500]


def test_what_has_no_version_is_fetched_anew_at_each_opening(web, tmp_path):
    web.versions = []
    read_all(f"{web.url}/rows.npy")
    write_npy(tmp_path / "rows.npy", COUNT, salt=1)
    assert (fastio.open(f"{web.url}/rows.npy")[500] == rows([500], 1)).all()


def test_pythons_own_server_which_ignores_range(tmp_path):
    write_fio(tmp_path / "a b.fio", COUNT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        read_all(f"{url}/a%20b.fio")
        with pytest.raises(FileNotFoundError, match=f"{url}/none.fio"):
            fastio.open(f"{url}/none.fio")
        with pytest.raises(fastio.FormatError, match="a web page"):
            fastio.open(f"{url}/")
        server.shutdown()


def test_https_checks_the_certificate(web):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    web.socket = context.wrap_socket(web.socket, server_side=True)
    url = web.url.replace("http", "https") + "/rows.npy"
    with pytest.raises(OSError, match=f"InvalidCertificate.*{url}"):
        fastio.open(url)
    read_all(url, client_options={"root_certificate": authority.cert_pem.bytes()})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for salt, commit in enumerate(("a" * 40, "b" * 40)):
        (tmp_path / commit / "data").mkdir(parents=True)
        write_fio(tmp_path / commit / "data/train", COUNT, salt, shard_size=300_000)
        write_npy(tmp_path / commit / "small.npy", 10, salt)
    with Web(tmp_path) as cdn, Hub(tmp_path, cdn) as hub:
        hub.branches = {"main": "a" * 40, "next": "b" * 40}
        hub.allows = lambda request: request.headers["Authorization"] == "Bearer hf_madeUpToken"
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def test_hf_reads_one_commit_however_its_branch_moves(hub):
    top = "hf://datasets/owner/name"
    ds = fastio.open(f"{top}/data/train")
    read_all(f"{top}/small.npy", 10)
    assert len(fastio.open(top, "npz")) == 10
    assert fastio.open(f"{top}@next/**/*.fio")[0]["x"].tolist() == rows([0], 1)[0].tolist()
    hub.branches["main"], hub.signature = "b" * 40, "second-signature"
    check_epoch(fastio.Loader(pickle.loads(pickle.dumps(ds)), 100, index=1), COUNT)
    for url in (f"{top}/none", f"{top}/none/deeper", f"{top}@none", "hf://datasets/owner/none"):
        with pytest.raises(FileNotFoundError, match=url):
            fastio.open(url)
    with pytest.raises(PermissionError, match=top) as caught:
        fastio.open(top, storage_options={"token": "hf_" + "another"})
    for secret in ("hf_another", "hf_madeUpToken", "-signature"):
        check_kept_secret(secret, caught.value, ds)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://me:hush@data/x", None, "takes its keys in storage_options"),
        ("az://data/x?sv=1&sig=hush", None, "takes its keys in storage_options"),
        ("s3://", None, "names no bucket"),
        ("hf://owner/name", None, "hf://datasets/OWNER/NAME"),
        ("s3://data/x", {"secret": "hush-hush"}, "s3://data/x: check .* storage_options.*secret"),
    ],
)
def test_a_mistaken_url_or_option_is_explained(url, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        fastio.open(url, storage_options=options)
    check_kept_secret("hush", caught.value)


def test_having_no_keys_is_said_at_once(monkeypatch):
    """A machine's own keys come from its metadata service, for which a mock stands here."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", mock := os.environ["AWS_ENDPOINT_URL"])
    with pytest.raises(PermissionError, match=r"no keys were found.*skip_signature"):
        fastio.open("s3://data/x", storage_options={"metadata_endpoint": mock})
