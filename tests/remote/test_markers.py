"""The empty objects with which consoles and Hadoop mark a folder."""

import fastio


def test_the_marker_of_an_empty_folder_is_no_record(bucket, upload, make, tmp_path):
    make({f"{tmp_path}/d/{name}": b"" for name in ("cat/empty", "dog/empty")})
    make({f"{tmp_path}/d/cat/a": b"a"})
    url = upload(tmp_path / "d")
    for marker in ("", "cat/", "cat/none/", "dog/a/b/", "emu/", "dog/old_$folder$", "dog_$folder$"):
        bucket.put(f"{url.split('/', 3)[3]}/{marker}", b"")
    assert list(fastio.open(url, "files").keys) == ["cat/a", "cat/empty", "dog/empty"]
    assert len(fastio.open(f"{url}/dog/**/*", "files")) == 1
