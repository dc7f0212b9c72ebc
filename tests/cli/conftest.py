import gzip
import json
from typing import NamedTuple

import pytest

from fastio.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(name):
            raise AssertionError(f"{name} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def run(capsys):
    """Runs the command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        result = Result(main(list(map(str, arguments))), *capsys.readouterr())
        assert result.status == status, result
        return result

    return run


@pytest.fixture
def refused(run):
    """Runs a command that must fail with one line, and returns the line."""

    def refused(*arguments, status):
        result = run(*arguments, status=status)
        assert result.out == ""
        (line,) = result.err.splitlines()
        return line

    return refused


@pytest.fixture
def gzjson(tmp_path):
    """Writes a gzjson folder, in which record k has the id "id-k" and one property."""

    def gzjson(records, name="source"):
        folder = tmp_path / name
        folder.mkdir()
        with open(folder / "data.bin", "wb") as data, open(folder / "index.txt", "w") as index:
            for k, record in enumerate(records):
                start = data.tell()
                data.write(gzip.compress(json.dumps(record).encode(), 1))
                index.write(f"id-{k}\t{start}\t{data.tell()}\tp{k % 3}\n")
        return folder

    return gzjson


@pytest.fixture
def jsonl(tmp_path):
    def jsonl(records, name="source.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return jsonl


@pytest.fixture
def spoil():
    """Changes `count` bytes of a file, at an offset or where some bytes first occur."""

    def spoil(path, where, count=1):
        data = bytearray(path.read_bytes())
        at = where if isinstance(where, int) else data.index(where)
        data[at : at + count] = bytes(byte ^ 0x55 for byte in data[at : at + count])
        path.write_bytes(data)

    return spoil
