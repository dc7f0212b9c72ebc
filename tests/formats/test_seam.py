"""A format that is only listed gets `open`, workers and the command, with its own options."""

import pickle
import sys
import types

import click
import pytest
from click.testing import CliRunner

import fastio
from fastio import _formats
from fastio._formats.base import Format, Option, Shard
from fastio._formats.ranges import ByteRanges
from fastio.cli._options import OpeningCommand, pass_opener


class Slices(Format):
    options = (
        Option("slice_size", "bytes in a record.", "count"),
        Option("names", "a file of keys.", "path"),
    )

    def sniff(self, probe):
        return probe.head.startswith(b"SLICES")

    def open(self, source, options):
        file, size = source.open(options.io), options.extra.get("slice_size", 2)
        offsets = range(6, file.size, size)
        shard = Shard(source, len(offsets))
        shard.watch(file)
        shard.segment = ByteRanges(file, offsets, [size] * len(offsets)).segment
        if names := options.source("names"):
            with names.stream() as stream:
                shard.keys = stream.read().split()
        return shard


@pytest.fixture(autouse=True)
def listed(tmp_path, monkeypatch):
    monkeypatch.setattr(_formats, "NAMES", ("slices", *_formats.NAMES))
    module = types.SimpleNamespace(FORMAT=Slices())
    monkeypatch.setitem(sys.modules, "fastio._formats.slices", module)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_bytes(b"SLICESabcdef")
    (tmp_path / "keys").write_bytes(b"x y")


def test_open_finds_it_and_makes_its_paths_absolute(monkeypatch):
    sent = pickle.dumps(fastio.open("data", slice_size=3, names="keys"))
    monkeypatch.chdir("/")
    ds = pickle.loads(sent)
    assert ds.batch([1, 0]) == [b"def", b"abc"] and ds.index_of(b"y") == 1


def test_the_command_gets_its_flags():
    @click.command(cls=OpeningCommand)
    @pass_opener
    def show(opener):
        print(list(opener("data")))

    assert CliRunner().invoke(show, ["--slice-size", "6"]).output == "[b'abcdef']\n"
    assert "slices: a file of keys." in CliRunner().invoke(show, ["--help"]).output
