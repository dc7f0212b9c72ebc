# ruff: noqa: F811
"""What stores and servers really answer: limits, redirects, odd headers, regions and profiles."""

import gzip
import json
import sys
import time
from urllib.parse import parse_qs, unquote, urlsplit

import h5py
import numpy as np
import pytest

import fastio
from fastio._storage.remote.serving import web as web_client
from tests.formats import test_every_format
from tests.remote import servers
from tests.remote.mocks import Web
from tests.remote.proxy import Proxy, s3_error
from tests.remote.support import COUNT, finished, rows, start, write_npy
from tests.remote.test_reading import MORE, as_plain, on_one_server
from tests.remote.test_schemes import check_kept_secret, hub, web  # noqa: F401

TOP = "hf://datasets/owner/name"


def check_rows(source, count=COUNT, **options):
    ds = fastio.open(source, storage_options=options)
    assert len(ds) == count and (ds.batch(range(count)) == rows(range(count))).all()


def before(server, fault):
    """`fault(request)` may answer in a mock's place, and then returns True."""
    route = server.route
    server.route = lambda request, *rest: fault(request) or route(request, *rest)


def answers(request, *reply):
    request.reply(*reply)
    return True


class Window:
    """Refuses the requests that it is shown for 1.5 s from the first, and says what is left."""

    def __init__(self, headers):
        self.headers, self.end, self.refused = headers, None, 0

    def __call__(self, request):
        self.end = self.end or time.monotonic() + 1.5
        if (left := self.end - time.monotonic()) > 0:
            self.refused += 1
            return answers(request, 429, b"", self.headers(int(left) + 1))


# Limits


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "Wed, 01 Jan 2020 00:01:00 GMT", "Date": "Wed Jan  1 00:00:00 2020"}, 60),
        ({"RateLimit": '"resolvers";r=0;t=211'}, 211),
        ({"RateLimit": '"api";r=12;t=211'}, 0),
        ({"RateLimit": '"day";r=5;t=9000, "burst";t=3;r=0'}, 3),
        ({"Retry-After": "soon", "RateLimit": ";r=0;t=-1"}, 0),
        ({"Retry-After": "9" * 5000}, 0),
    ],
)
def test_how_long_a_server_asks_to_wait(headers, seconds):
    assert web_client.seconds_to_wait(headers) == seconds


@pytest.mark.parametrize("limited", ["/resolve/", "cursor=2"])
def test_the_hubs_limit_is_waited_out_past_the_usual_time(hub, monkeypatch, limited):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "1")
    window = Window(lambda left: {"RateLimit": f'"resolvers";r=0;t={left}'})
    before(hub, lambda request: limited in request.path and window(request))
    assert len(fastio.open(f"{TOP}/data/train")) == COUNT
    assert 1 <= window.refused <= 4  # which is a request for each file
    first_pages = [path for path in hub.requests if path.endswith("train?recursive=False")]
    assert len(first_pages) == 1


@on_one_server
def test_a_buckets_retry_after_is_waited_out(npy, proxy, monkeypatch):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "1")
    ds = fastio.open(npy)
    proxy.fault = window = Window(lambda left: {"Retry-After": left})
    assert (ds[500] == rows([500])).all() and window.refused == 2


@pytest.mark.parametrize(("after", "said"), [(86400, "wait of 86,400 s"), (0.3, "gave up after")])
def test_a_server_is_not_believed_for_ever(web, monkeypatch, after, said):
    monkeypatch.setenv("FASTIO_RETRY_SECONDS", "1")
    before(web, lambda request: answers(request, 503, b"", {"Retry-After": after}))
    with pytest.raises(TimeoutError, match=f"503.*{said}.*FASTIO_RETRY_SECONDS.*rows.npy"):
        fastio.open(f"{web.url}/rows.npy")
    assert len(web.requests) <= 5


# Redirects and connections


def test_a_machine_resolves_each_file_of_the_hub_once(hub):
    def resolved():
        return [path for path in hub.requests if "/resolve/" in path]

    ds = fastio.open(f"{TOP}/data/train")
    assert len(resolved()) == 4
    program = "print(fastio.open(sys.argv[1]).batch(range(0, 1000, 100))['n'].sum())"
    fetched_nbytes = hub.cdn.sent_nbytes
    assert finished(start(program, f"{TOP}/data/train")) == "4500\n"
    assert len(resolved()) == 4 and hub.cdn.sent_nbytes > fetched_nbytes
    check_kept_secret("first-signature")
    hub.signature = "second-signature"
    assert (ds.batch(range(COUNT))["x"] == rows(range(COUNT))).all() and len(resolved()) == 8


def test_a_redirect_is_followed_once_until_it_expires_and_takes_no_login(web, tmp_path):
    signature = ["first"]
    web.allows = lambda r: r.path.endswith(signature[0]) and "Authorization" not in r.headers
    with Web(tmp_path) as front:
        front.allows = lambda request: "Authorization" in request.headers
        before(
            front, lambda r: answers(r, 302, b"", {"Location": f"{web.url}{r.path}?{signature[0]}"})
        )
        ds = fastio.open(front.url.replace("//", "//me:pass@") + "/rows.npy")
        assert all((ds[k] == rows([k])).all() for k in range(COUNT - 1, 0, -97))
        assert len(front.requests) == 1 and len(web.requests) > 10
        signature[0] = "second"
        assert (ds.batch(range(COUNT)) == rows(range(COUNT))).all() and len(front.requests) == 2


def test_signed_urls_share_their_connections(web):
    ports = set()
    before(web, lambda request: ports.add(request.client_address))
    for k in range(10):
        assert (fastio.open(f"{web.url}/rows.npy?k={k}&Signature=a%2Fb")[500] == rows([500])).all()
    assert len(web.requests) > 50 > 15 > len(ports)
    assert all(path.endswith("Signature=a%2Fb") for path in web.requests)


def test_the_environments_proxy_is_used(web, monkeypatch):
    with Proxy(web.server_port) as through:
        monkeypatch.setenv("http_proxy", through.url)
        check_rows(f"{web.url}/rows.npy")
        count = through.count
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        check_rows(f"{web.url}/rows.npy")
    assert through.count == count > 0


# Odd replies


def chunked(request, data, headers=()):
    request.send_response_only(200)
    for name, value in {"Transfer-Encoding": "chunked", **dict(headers)}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))
    return True


@pytest.mark.parametrize("format", ["arrow", "parquet", "tar", "jsonl", "npz"])
def test_a_reply_with_no_length_is_downloaded_once(web, tmp_path, format):
    test_every_format.write_shards(tmp_path / "set", format, 1, 20)
    (path,) = (tmp_path / "set").iterdir()
    ours = f"/{path.name}"
    before(web, lambda r: r.path == ours and chunked(r, path.read_bytes(), {"ETag": '"1"'}))
    assert as_plain(list(fastio.open(web.url + ours))) == as_plain(list(fastio.open(path)))
    assert web.requests.count(ours) == 2  # The first only looks at the headers.


@pytest.mark.parametrize("name", ["a.npy", "a.bin", "a.h5", "a.jsonl"])
def test_what_google_stores_with_gzip_is_read_as_it_was_uploaded(moto, tmp_path, name):
    """It unpacks such an object, with no length or range, unless it is asked for gzip."""
    path, options = tmp_path / name, {"dtype": "uint32"} if name == "a.bin" else {}
    write_npy(tmp_path / "a.npy", 50), rows(range(50)).tofile(tmp_path / "a.bin")
    (tmp_path / "a.jsonl").write_text("1\n2\n")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = rows(range(50))
    key, data = f"zipped-{name}/{name}", path.read_bytes()
    moto.client.put_object(
        Bucket=servers.BUCKET, Key=key, Body=gzip.compress(data), ContentEncoding="gzip"
    )
    with Proxy(moto.port) as google:
        google.fault = lambda r: (
            unquote(r.path).endswith(f"/{name}")
            and "gzip" not in r.headers.get("Accept-Encoding", "")
            and chunked(r, data)
        )
        given = {"base_url": google.url, "bearer_token": "made-up"}
        for url in (f"gs://{servers.BUCKET}/{key}", f"gs://{servers.BUCKET}/zipped-{name}/*"):
            ds = fastio.open(url, storage_options=given, **options)
            assert as_plain(list(ds)) == as_plain(list(fastio.open(path, **options)))


ODD_HEADERS = [
    {"Content-Disposition": 'attachment; filename="données.npy"'.encode().decode("latin1")},
    {"X-Amz-Meta-By": "Zoë"},
    {"Last-Modified": "Wednesday, 01-Jan-20 00:00:00 GMT"},
    {"Last-Modified": "yesterday"},
]


@on_one_server
@pytest.mark.parametrize("odd", [*ODD_HEADERS, "bare etag"], ids=str)
def test_headers_that_other_clients_accept(npy, proxy, web, odd):
    def changed(server):
        def fault(request):
            if "If-Match" in request.headers:
                return answers(request, 412)
            status, body, headers = Proxy.forward(server, request)
            headers = {name.title(): value for name, value in headers}
            bare = {"Etag": headers.get("Etag", "").strip('"')}
            return answers(request, status, body, headers | (bare if odd == "bare etag" else odd))

        server.fault = fault

    changed(proxy)
    check_rows(npy)
    with Proxy(web.server_port) as front:
        changed(front)
        check_rows(f"{front.url}/rows.npy")


# Listings and missing keys


@on_one_server
@pytest.mark.parametrize("pattern", ["", "/**/*.npy"])
def test_each_page_of_a_listing_is_retried_by_itself(bucket, upload, proxy, tmp_path, pattern):
    (tmp_path / "set").mkdir()
    for k in range(12):
        np.save(tmp_path / "set" / f"{k:02}.npy", rows([k]))
    url, served, refused = upload(tmp_path / "set"), [], set()

    def in_pages(request):
        query = parse_qs(urlsplit(request.path).query)
        if "list-type" not in query:
            return False
        if request.path not in refused:
            refused.add(request.path)
            return s3_error(request, 503, "SlowDown")
        served.append(request.path)
        request.path += "&max-keys=2"

    proxy.fault = in_pages
    check_rows(url + pattern, 12)
    assert len(served) == len(set(served)) >= 6


@on_one_server
@pytest.mark.parametrize("format", ["parquet", "arrow", "tar", "npz", *MORE])
def test_a_store_that_refuses_what_is_not_there(upload, proxy, tmp_path, format):
    """As S3 does for those who may not list the whole bucket."""
    import fastio.compat

    folder, (write, options) = tmp_path / "set", MORE.get(format, (None, {}))
    if write is None:
        test_every_format.write_shards(folder, format, 2, 5)
    else:
        folder.mkdir(), write(folder)
    url, count = upload(folder), len(fastio.open(folder, **options))

    def refusing(request):
        if "list-type" in request.path:
            return not may_list and s3_error(request, 403, "AccessDenied")
        return proxy.forward(request)[0] == 404 and s3_error(request, 403, "AccessDenied")

    proxy.fault, may_list = refusing, True
    assert len(fastio.open(f"{url}/*", **options)) == count
    with pytest.raises(FileNotFoundError, match="gone"):
        fastio.open(f"{url}/gone")
    may_list = False
    names = [path.name for path in sorted(folder.iterdir()) if path.suffix != ".idx"]
    assert len(fastio.open([f"{url}/{name}" for name in names], **options)) == count


@on_one_server
def test_a_key_that_is_there_and_refused_is_no_missing_file(npy, proxy):
    proxy.fault = lambda r: "list-type" not in r.path and s3_error(r, 403, "AccessDenied")
    with pytest.raises(PermissionError, match=npy):
        fastio.open(npy)


# Errors that last


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://data/d//x.npy", {}, "a key with //"),
        ("s3://data/d/../x.npy", {}, "a step"),
        ("s3://data/x", {"endpoint": "127.0.0.1:1"}, "endpoint must start with https://"),
        ("s3://data/x", {"access_key_id": "a\n", "secret_access_key": "b"}, "line break"),
        ("s3://data/x", {"anon": True}, "anon"),
        ("s3://data/x", {"timeout": "soon"}, "storage_options"),
        ("s3://data/x", {"profile": "nobody"}, "no profile 'nobody'"),
        ("hf://datasets/owner/na me", {}, "Repo id"),
        ("abfss://data/x", {}, "no URL that starts with s3://"),
    ],
)
def test_a_mistake_is_said_at_once(url, options, message, capfd):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        fastio.open(url, storage_options=options)
    assert not capfd.readouterr().err


def test_a_reply_that_would_come_again_is_not_waited_for(web, monkeypatch):
    bucket = {"endpoint": web.url}
    odd_key = (
        b"<ListBucketResult><Contents><Key>d/Icon&#13;</Key><Size>0</Size>"
        b"<LastModified>2020-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
    )
    for url, options, reply, message in [
        (f"{web.url}/a", {}, (302, b"", {"Location": "/a"}), "redirects more than"),
        (f"{web.url}/a", {}, (501,), "501 Not Implemented"),
        (f"{web.url}/a", {}, (302, b"", {"Location": "ftp://127.0.0.1:1/a"}), "ftp"),
        ("s3://data", bucket, (200, b"<html><p></html>"), "invalid list response"),
        ("s3://data", bucket, (200, odd_key), r"the key .d/Icon\\r"),
        ("s3://data", bucket, (301,), "another region.*'region'"),
        (TOP, bucket, (200, b"<html>"), "not the Hub's"),
    ]:
        web.route = lambda request, *_, reply=reply: request.reply(*reply)
        with pytest.raises(OSError, match=message) as caught:
            fastio.open(url, storage_options=options)
        assert not isinstance(caught.value, TimeoutError)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(OSError, match=f"HF_HUB_OFFLINE is set.*{TOP}"):
        fastio.open(TOP)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(403, "GatedRepo", "gated; accept its terms"), (401, "RepoNotFound", "private.*HF_TOKEN")],
)
def test_the_hubs_reason_is_given(hub, status, code, message):
    refusal = status, b"", {"X-Error-Code": code}
    before(hub, lambda request: "/resolve/" in request.path and answers(request, *refusal))
    with pytest.raises(PermissionError, match=f"{message}.*{TOP}/data/train"):
        fastio.open(f"{TOP}/data/train")


# What users have


def test_the_hubs_own_references_need_no_encoding(hub):
    hub.branches |= {"convert-parquet": "b" * 40, "pr-7": "a" * 40}
    route = hub.route
    hub.route = lambda request, path, query: route(
        request,
        request.path.partition("?")[0][1:].replace("refs%2F", "").replace("%2F", "-"),
        query,
    )
    assert (fastio.open(f"{TOP}@refs/convert/parquet/small.npy")[0] == rows([0], 1)).all()
    check_rows(f"{TOP}@refs/pr/7//small.npy", 10)


@on_one_server
def test_hadoops_scheme_and_the_clients_options_at_the_top(npy, proxy):
    agents = set()
    proxy.fault = lambda request: agents.add(request.headers["User-Agent"])
    check_rows(npy.replace("s3:", "s3a:"), allow_http="true", aws_timeout="30s", user_agent="mine")
    assert agents == {"mine"}


@on_one_server
@pytest.mark.parametrize("status", [301, 400])
@pytest.mark.parametrize("whole", ["object", "folder"])
def test_a_bucket_in_another_region_is_found(npy, proxy, status, whole):
    refused = []

    def elsewhere(request):
        if "/eu-west-3/" not in request.headers.get("Authorization", ""):
            refused.append(request.path)
            return answers(request, status, b"", {"X-Amz-Bucket-Region": "eu-west-3"})

    proxy.fault = elsewhere
    check_rows(npy if whole == "object" else npy.rpartition("/")[0])
    assert len(refused) == 2


@pytest.fixture
def aws(proxy, monkeypatch, tmp_path):
    """Writes ~/.aws. Gives the keys that have signed. No machine's role may be sought."""
    signers = set()
    proxy.fault = lambda r: signers.add(r.headers["Authorization"].split("=")[1].split("/")[0])
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    keys = {"Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "hush-hush"}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    (tmp_path / ".aws/credentials").write_text(
        "".join(
            f"[{name}]\naws_access_key_id = {name}-key\naws_secret_access_key = hush-hush\n"
            for name in ("default", "work")
        )
    )
    (tmp_path / ".aws/config").write_text(
        f"[profile work]\nregion = eu-west-3\nendpoint_url = {proxy.url}\n"
        f"[profile tool]\ncredential_process = cat {tmp_path}/keys.json\n"
        f"[profile broken]\ncredential_process = {sys.executable} -c \"exit('hush-hush')\"\n"
        "[profile keyless]\nregion = eu-west-3\n"
    )
    with Web(tmp_path) as metadata:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
        yield signers
    assert not metadata.requests


@on_one_server
def test_profiles_give_keys_by_the_rules_of_the_aws_command(npy, aws, proxy, monkeypatch):
    def signer(**options):
        aws.clear()
        assert len(fastio.open(npy, storage_options=options)) == COUNT
        return set(aws)

    assert signer() == {"default-key"} and signer(profile="tool") == {"printed"}
    with pytest.raises(PermissionError, match=f"'broken' gave no keys.*{npy}") as caught:
        signer(profile="broken")
    check_kept_secret("hush-hush", caught.value)
    with pytest.raises(PermissionError, match="no keys were found"):
        signer(profile="keyless")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert signer() == {"work-key"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "exported")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "too")
    assert signer() == {"exported"} and signer(profile="default") == {"default-key"}


@on_one_server
def test_a_profile_gives_its_endpoint_and_region(aws, proxy, monkeypatch):
    """Asked of the function: were it wrong, a request would leave this machine."""
    from fastio._storage.remote.serving import profiles

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    added = profiles.additions({"profile": "work"})
    assert (added["endpoint"], added["region"]) == (proxy.url, "eu-west-3")
    given = {"profile": "work", "endpoint": "http://127.0.0.1:1", "region": "us-east-2"}
    assert profiles.additions(given).keys() == {"credential_provider"}
