"""A CSV and the files that it names, at URLs."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastio
from tests.oracles import assert_same
from tests.remote.mocks import Web

NAMES = ["007", "a b", "c?d=1", "e#f", "50%25", "g/é"]
TEXT = "name,kind,episode,a,b\n" + "".join(
    f"{name},{'xy'[k % 2]},{k // 3},{k},{k / 2 if k else 'NA'}\n" for k, name in enumerate(NAMES)
)


pytestmark = pytest.mark.parametrize("bucket", ["moto"], indirect=True)


@pytest.fixture(params=["web", "s3"])
def url(request, make, upload):
    make({f"set/files/{name}.bin": name for name in NAMES} | {"set/other.bin": "outside"})
    make({"set/a.csv": TEXT, "set/b.csv.gz": gzip.compress(TEXT.encode())})
    with Web(Path.cwd()) as server:
        yield upload(Path("set")) if request.param == "s3" else f"{server.url}/set"


def test_every_view_of_a_table_loads_and_resumes(url):
    def loader(name):
        ds = fastio.open(f"{url}/{name}").with_files("name", f"{url}/files/{{}}.bin")
        ds = ds.stack("x", ["a", "b"], fill=-1).frames({"x": [0, 1]}, within="episode")
        ds = pickle.loads(pickle.dumps(ds))
        return fastio.Loader(ds, 2, collate={"kind": fastio.Codes(["x", "y"])}, index="at")

    rows = np.array([[k, k / 2 if k else -1] for k in range(6)], np.float32)
    for name in ("a.csv", "b.csv.gz"):
        first, second = loader(name), loader(name)
        batches = [next(iter(first))]
        second.load_state_dict(first.state_dict())
        batches += second
        assert sorted(k for batch in batches for k in batch["at"]) == list(range(6))
        for batch in batches:
            at = batch["at"]
            assert batch["name"] == [NAMES[k].encode() for k in at]
            assert_same(batch["kind"], at % 2)
            assert_same(batch["x"], rows[np.stack([at, at + (at % 3 < 2)], 1)])


def test_a_value_names_only_a_file_below_the_folder(url, save):
    values = ["../other", "%2e%2e/other", "absent"]
    ds = fastio.open(save([{"v": v} for v in values])).with_files("v", f"{url}/files/{{}}.bin")
    for number, cause in enumerate(["leads out", "no file", "no file"]):
        with pytest.raises(fastio.CorruptDataError, match=f"record {number}: .*{cause}"):
            ds[number]
