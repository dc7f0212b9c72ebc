import os
import signal
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

import fastio

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """A background job ignores SIGINT, and so would each child that a test interrupts.

    A signal that has a handler goes back to its default in a new program.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on names, but gzip holds the time, and protobuf shuffles its maps."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Child processes import this checkout, and no test touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["mmap", "pread"])
def io(request):
    return request.param


@pytest.fixture
def fsyncs(monkeypatch):
    """Each fsync only counts `left` down, and the one that reaches 0 meets Ctrl-C."""
    counter = types.SimpleNamespace(left=0)

    def interrupt(fd):
        counter.left -= 1
        if counter.left == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    return counter


@pytest.fixture
def make(tmp_path_factory, monkeypatch):
    """Writes {name: text or bytes} into a new working folder, whose path no test's name is in."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))

    def make(files):
        for name, data in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())

    return make


@pytest.fixture
def program(make):
    """Runs Python text in a process of its own, and returns what it printed."""

    def program(text, *arguments, **environment):
        command = [sys.executable, "-c", textwrap.dedent(text), *map(str, arguments)]
        environment = {**os.environ, **environment}
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return program


@pytest.fixture
def save(tmp_path):
    """Saves records to a new .fio file, and returns its path."""

    def save(records, name="data.fio", keys=None, **options):
        path = tmp_path / name
        with fastio.Saver(path, **options) as saver:
            for number, record in enumerate(records):
                saver.save(record, None if keys is None else keys[number])
        return path

    return save
