"""Where a password or a key may go: to workers and copies, and into no pickle, error or cache."""

import base64
import copy
import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch

import fastio
from fastio import compat
from fastio._storage.remote import secrets, urls
from fastio.cli import main
from tests.remote.mocks import Azure, Web
from tests.remote.proxy import Server
from tests.remote.support import rows, write_npy
from tests.remote.test_schemes import check_kept_secret

SECRET = "hush-hush"
LOGIN = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()


@pytest.fixture
def web(tmp_path):
    write_npy(tmp_path / "rows.npy", 40)
    with Web(tmp_path) as server:
        server.allows = lambda request: (
            request.headers["Authorization"] == LOGIN
            or SECRET in f"{request.path}{request.headers}"
        )
        yield server


@pytest.fixture
def url(web):
    return web.url.replace("//", f"//me:{SECRET}@") + "/rows.npy"


@pytest.fixture(params=["login", "token", "long value", "header"])
def given(request, web, url):
    """A source and its storage_options, with a secret in one of the two."""
    plain = f"{web.url}/rows.npy"
    return {
        "login": (url, None),
        "token": (f"{plain}?token={SECRET}", None),
        "long value": (f"{plain}?t={SECRET}-and-more", None),
        "header": (plain, {"client_options": {"default_headers": {"X-Who": SECRET}}}),
    }[request.param]


def test_no_pickle_takes_a_secret_but_that_of_workers(given):
    ds = fastio.open(given[0], storage_options=given[1])
    file = fastio.RecordFile(given[0], [128], [4], storage_options=given[1])
    sent = pickle.loads(ForkingPickler.dumps(ds))
    loader = fastio.Loader(fastio.concat([ds.subset(range(5)), ds]), 2)
    for subject in (ds, file, loader, sent, copy.deepcopy(ds)):
        with pytest.raises(
            pickle.PicklingError, match=r"rows\.npy.*environment.*pickle_secrets=True"
        ) as caught:
            torch.save({"model": 1, "data": subject}, io.BytesIO())
        check_kept_secret(SECRET, caught.value, subject, loader.state_dict())
    with secrets.sending():
        for_executor = pickle.dumps(ds)
    for twin in (sent, copy.copy(ds), copy.deepcopy(ds), pickle.loads(for_executor)):
        assert (twin[30] == rows([30])).all()
    assert copy.deepcopy(file).fetch([0])[0].tobytes() == rows([0])[0, :1].tobytes()
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(ds)


def test_pickle_secrets_lets_them_into_any_pickle(given):
    options = {"storage_options": given[1], "pickle_secrets": True}
    ds, file = fastio.open(given[0], **options), fastio.RecordFile(given[0], [128], [4], **options)
    for _ in range(2):
        ds, file = pickle.loads(pickle.dumps(copy.deepcopy((ds, file))))
    assert (ds[30] == rows([30])).all() and len(file.fetch([0])[0]) == 4


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_get_the_secrets(url, start):
    loader = torch.utils.data.DataLoader(
        fastio.open(url), 40, num_workers=1, multiprocessing_context=start
    )
    assert (next(iter(loader)).numpy() == rows(range(40))).all()


def test_what_holds_no_secret_pickles(web):
    web.allows = lambda request: True
    options = {"client_options": {"default_headers": {"Accept": "*/*"}, "timeout": "30s"}}
    ds = fastio.open(f"{web.url}/rows.npy?download=true&skip=0", storage_options=options)
    assert (pickle.loads(pickle.dumps(ds))[30] == rows([30])).all()


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"skip_signature": "true", "region": "us-west-2", "endpoint": "https://host/x"}, []),
        ({"web_identity_token_file": "/token", "credential_provider": rows}, []),
        ({"aws_secret_access_key": "a", "config": {"session_token": "b"}}, ["a", "b"]),
        ({"sas_key": "a", "service_account_key": "b", "client_secret": "c"}, ["a", "b", "c"]),
        ({"client_options": {"proxy_url": "http://a:b@proxy"}}, ["a", "b"]),
        ({"credential_provider": range(3)}, [range(3)]),
    ],
)
def test_which_options_are_secrets(options, found):
    assert list(secrets.secrets_in(options)) == found


def test_a_url_is_read_however_its_scheme_is_spelled(url):
    for source in (Path(url), url.replace("http", "HTTP"), url.encode(), f" {url}", [Path(url)]):
        assert (fastio.open(source)[30] == rows([30])).all()
    assert len(fastio.RecordFile(Path(url), [0], [1])) == 1


def test_a_folder_that_is_named_like_a_scheme_stays_a_folder(make):
    for name in ("http:/a@b/c.jsonl", "a:b@c/d.jsonl", "x/run:/a@b?.jsonl"):
        make({name: "7\n"})
        assert list(fastio.open(name)) == [7] and urls.shown(name) == name


def misspellings(url):
    gone = url.replace("rows", "gone")
    host = url.partition("@")[2]
    return [
        gone,
        Path(gone),
        Path(gone).absolute(),
        gone.replace("http", "HTTP"),
        gone.replace("http", "ftp"),
        gone.removeprefix("http://"),
        *(f"http://me:{start}{SECRET}@{host}" for start in ("a/", "a#", "a?", "[", "a\u2100")),
        f"s3a://me:{SECRET}@data/x",
        Path(f"s3://me:a/{SECRET}@data/x"),
        f"gs://data/x?X-Goog-Signature={SECRET}",
        f"hf://datasets/owner/name/x?token={SECRET}",
        f"ftp://{host}?to=a@b&token={SECRET}",
    ]


def test_no_error_shows_a_password(url, make):
    uses = [
        fastio.open,
        lambda source: fastio.open([source]),
        lambda source: fastio.RecordFile(source, [0], [1]),
        lambda source: fastio.open(url, str(source)),
        lambda source: fastio.open(url, exclude=source),
        fastio.Saver,
        compat.DataLoader,
        lambda path: compat.DataSaver(path, format="datasaver"),
        lambda path: compat.create_mmap([], path),
        lambda path: compat.LMDBSerializer.save([], path),
        lambda path: compat.TFRecordSerializer.save([], path),
    ]
    for source in misspellings(url):
        for use in uses:
            with pytest.raises((ValueError, OSError)) as caught:
                use(source)
            check_kept_secret(SECRET, caught.value, caught.value.__context__)
    assert os.listdir() == []


def test_nor_does_the_command(url, make, capsys):
    make({"a.jsonl": "1\n"})
    for source in map(str, misspellings(url)):
        for arguments in (
            ["info", source],
            ["verify", source, "--json"],
            ["info", "a.jsonl", source],
            ["head", "a.jsonl", "-n", source],
            ["head", "a.jsonl", f"--format={source}"],
            ["head", "a.jsonl", "--fields", source],
            ["convert", "a.jsonl", source],
            ["repair", source, "a.fio"],
            [source],
        ):
            assert main(arguments) in (1, 2)
            assert SECRET not in "".join(capsys.readouterr()), arguments


@pytest.mark.parametrize(
    "options",
    [
        {"client_options": {"default_headers": {"Authorization": f"Bearer\n{SECRET}\n"}}},
        {"client_options": {"proxy_url": f"me:{SECRET}@[", "timeout": "soon"}},
        {"secret_access_key": SECRET.encode()},
    ],
)
def test_a_mistaken_option_shows_no_secret(options):
    with pytest.raises((ValueError, OSError)) as caught:
        fastio.open("s3://data/x", storage_options=options)
    check_kept_secret(SECRET, caught.value)


class Noting(Server):
    """It has no objects, and notes each request."""

    def __init__(self):
        self.seen = []
        super().__init__()

    def answer(self, request):
        self.seen.append(f"{request.path} {request.headers}")
        request.reply(404)


@pytest.mark.parametrize("wrap", [dict, lambda options: {"config": options}], ids=["top", "config"])
@pytest.mark.parametrize("prefix", ["", "aws_"])
def test_storage_options_beat_the_environment(monkeypatch, wrap, prefix):
    with Noting() as ours, Noting() as theirs:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", theirs.url)
        monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        options = {"endpoint": ours.url, "access_key_id": "given", "secret_access_key": "too"}
        options = wrap({prefix + name: value for name, value in options.items()})
        with pytest.raises(FileNotFoundError):
            fastio.open("s3://data/x", storage_options=options)
    assert ours.seen and not theirs.seen
    assert all("Credential=given/" in seen and SECRET not in seen for seen in ours.seen)


def test_the_environments_keys_stay_whole_for_an_endpoint_alone(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
    with Noting() as ours, pytest.raises(FileNotFoundError):
        fastio.open("s3://data/x", storage_options={"endpoint": ours.url})
    assert ours.seen and all(SECRET in seen for seen in ours.seen)


def test_one_way_of_signing_in_the_options_beats_another_in_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_TOKEN", SECRET)
    write_npy(tmp_path / "rows.npy", 4)
    with Azure(tmp_path) as azure:
        azure.allows = lambda request: (
            "sig=given" in request.path and "Authorization" not in request.headers
        )
        options = {"endpoint": azure.url, "account_name": "me", "sas_key": "sv=1&sig=given"}
        assert len(fastio.open("az://container/rows.npy", storage_options=options)) == 4


class Choosing(Web):
    """Objects of one size and time, of which a query or a header chooses one."""

    def route(self, request, path, query):
        number = request.headers["X-Choice"] or next(iter(query.values()), "0")
        self.send_file(request, self.root / f"{number}.npy")


@pytest.fixture
def choosing(tmp_path):
    for salt in range(3):
        os.utime(write_npy(tmp_path / f"{salt}.npy", 1, salt), (1e9, 1e9))
    with Choosing(tmp_path, versions=["Last-Modified"]) as server:
        yield f"{server.url}/rows.npy"


def salts_in(source, **options):
    return [int(row[0]) - 1 for row in fastio.open(source, storage_options=options)]


def test_whatever_may_choose_the_object_is_in_the_caches_key(choosing):
    for name in ("skip", "sku", "policy", "st", "se", "expires", "sig", "x-amz-meta-n"):
        assert [salts_in(f"{choosing}?{name}={k}") for k in (1, 2)] == [[1], [2]]
    for k in (1, 2):
        assert salts_in(choosing, client_options={"default_headers": {"X-Choice": str(k)}}) == [k]


def test_a_url_with_a_query_and_one_without_are_two_objects(choosing):
    assert salts_in([f"{choosing}?n=1", choosing, f"{choosing}?n=2"]) == [1, 0, 2]
    assert salts_in([choosing, f"{choosing}?n=1"]) == [0, 1]


@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=a&X-Amz-Credential=b&X-Amz-Date=c&X-Amz-Expires=1&X-Amz-Signature=d",
        "X-Goog-Algorithm=a&X-Goog-Date=b&X-Goog-SignedHeaders=host&X-Goog-Signature=c",
        "AWSAccessKeyId=a&Expires=1&Signature=b",
        "GoogleAccessId=a&Expires=1&Signature=b",
        "Policy=a&Signature=b&Key-Pair-Id=c",
        "sv=1&st=2&se=3&sp=r&skoid=a&sktid=b&skt=4&ske=5&sig=c",
    ],
)
def test_a_signature_is_not(signature):
    assert urls.lasting_query(f"https://host/a?skip=2&{signature}") == ["skip=2"]
