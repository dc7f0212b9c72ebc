import itertools

import pytest

from tests.remote import servers
from tests.remote.proxy import Proxy
from tests.remote.support import COUNT, write_fio, write_npy

_numbers = itertools.count()


def _point_at(patch, endpoint, home):
    for name, value in servers.environment(endpoint, home).items():
        patch.delenv(name) if value is None else patch.setenv(name, value)


@pytest.fixture(autouse=True)
def _own_cache_and_no_real_store(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with Proxy(None) as nowhere:
        nowhere.fault = lambda request: request.reply(404) or True
        _point_at(monkeypatch, nowhere.url, home)
        monkeypatch.setenv("FASTIO_CACHE_DIR", str(home / "cache"))
        monkeypatch.setenv("FASTIO_RETRY_SECONDS", "30")
        yield


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as bucket:
        yield bucket


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    if servers.weed() is None:
        pytest.skip("SeaweedFS is not installed; make test fetches it where micromamba is")
    with servers.seaweedfs(tmp_path_factory.mktemp("weed")) as bucket:
        yield bucket


@pytest.fixture(params=["moto", "seaweedfs"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(bucket, monkeypatch, tmp_path_factory, _own_cache_and_no_real_store):
    """s3:// leads through it."""
    with Proxy(bucket.port) as proxy:
        _point_at(monkeypatch, proxy.url, tmp_path_factory.mktemp("home"))
        yield proxy


@pytest.fixture
def upload(bucket, proxy):
    """Puts a file or a folder under a new prefix, and gives its URL."""
    return lambda path: bucket.upload(path, f"test-{next(_numbers)}/{path.name}")


@pytest.fixture
def npy(upload, tmp_path):
    return upload(write_npy(tmp_path / "rows.npy", COUNT))


@pytest.fixture
def fio(upload, tmp_path):
    return upload(write_fio(tmp_path / "shards", COUNT, shard_size=300_000))
