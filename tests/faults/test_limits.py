"""Past a limit comes a quick refusal that names it, even with little memory and time."""

import gzip
import json
import os
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest

import fastio
from fastio._base import limits
from fastio._core import crc32c
from fastio._formats import tfrecord
from fastio._formats.fio.structs import BLOCK_BYTES, BODY_OFFSET
from tests.faults.effort import SOAK
from tests.fuzz.fio_parts import AFTER_HEADER, BETWEEN_PARTS, put_together


def varint(number):
    groups = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def schema(*fields):
    return {"form": "list", "fields": [[n, *field] for n, field in enumerate(fields)]}


def crafted(fields, numbers=(), data=b"", packed=False):
    """A .fio file of one record whose checksums are right, whatever it claims."""
    directory = {
        "requires": ["zstd"],
        "schemas": [schema(*fields)],
        "ranges": [None],
        "extents": [BODY_OFFSET + BLOCK_BYTES],
        "columns": [],
        "inline": False,
    }
    entry = b"".join(map(varint, numbers)) + struct.pack("<I", crc32c(data))
    frame = struct.pack("<HB", 0, packed) + entry * len(fields) + AFTER_HEADER + data
    parts = [b"\x01", json.dumps(directory).encode(), b"", frame]
    return put_together(BETWEEN_PARTS.join(parts))


def hostile_files():
    """By name: the content, and what the refusal must say."""
    deep, bomb = b"l\x01" * 100_000 + b"N", gzip.compress(b"1" * 2**22) * 300
    footer = pickle.dumps(([8], [[((2**40,), np.dtype("u1"), 2**40)]], None))
    return {
        "size": (crafted([["array", "|u1", 1]], [2**40]), "past the end"),
        "overflow": (crafted([["array", "<f8", 2]], [2**40, 2**40]), "header"),
        "unpacked": (crafted([["bytes", None, 1]], [2**40, 4], b"abcd", True), "UNPACKED_BYTES"),
        "depth": (crafted([["object", None, 1]], [len(deep)], deep), "MAX_DEPTH"),
        "items": (crafted([["object", None, 1]], [7], b"l" + varint(2**40)), "ends early"),
        "rank": (crafted([["array", "|u1", 33]], [1] * 33, b"x"), "schema is malformed"),
        "fields": (crafted([["array", "|u1", 1]] * 70_000, [0]), "MAX_FIELDS"),
        "item-size": (crafted([["array", "|V2000000000", 1]] * 99, [0]), "UNPACKED_BYTES"),
        "mask": (crafted([["array", "|u1", 2]], [2**50, 0]), "BATCH_BYTES"),
        "tfrecord-size": (tfrecord._header(2**50) + bytes(99), "past the end"),
        "datasaver-size": (struct.pack("<Q", 9) + b"x" + footer, "outside the data"),
        "pickle-size": (tfrecord.frame(b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b"."), ""),
        "json-depth": (b"[1]\n" + b"[" * 100_000 + b"]" * 100_000, "nested deeper"),
        "json-bomb": (gzip.compress(b"[1]\n[1]\n") + bomb, "UNPACKED_BYTES"),
    }


CAPPED = """
import json, resource, sys, fastio
import isal.isal_zlib, msgspec, zstandard
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        options = {"codec": "pickle"} if "pickle" in path else {}
        ds = fastio.open(path, **options)
        list(ds)
        ds.batch([0], fastio.Pad(mask="mask"))
        print(json.dumps("it was read"))
    except (ValueError, MemoryError) as error:
        print(json.dumps(f"{type(error).__name__}: {error}"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_hostile_files_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    cases = hostile_files()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *(tmp_path / name for name in cases)],
        env={**os.environ, "FASTIO_MAX_UNPACKED_BYTES": str(2**26)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for name, line in zip(cases, done.stdout.splitlines(), strict=True):
        assert str(tmp_path / name) in line and cases[name][1] in line, (name, line)


def nested(depth):
    value = None
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (limits.DEPTH, lambda depth: {"x": nested(depth)}),
        (limits.FIELDS, lambda count: [None] * count),
    ],
    ids=["depth", "fields"],
)
def test_a_record_past_a_limit_needs_its_variable(limit, make, tmp_path, monkeypatch):
    size = limit.default if SOAK else min(limit.default, 300)
    if size != limit.default:
        monkeypatch.setenv(limit.variable, str(size))
    most, past = make(size), make(size + 1)
    with fastio.Saver(tmp_path / "most") as saver:
        with pytest.raises(ValueError, match=limit.variable):
            saver.save(past)
        saver.save(most)
    assert list(fastio.open(tmp_path / "most")) == [most]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(limit.variable, str(size + 1))
        with fastio.Saver(tmp_path / "past") as saver:
            saver.save(past)
        assert list(fastio.open(tmp_path / "past")) == [past]
    with pytest.raises(fastio.FormatError, match=limit.variable):
        list(fastio.open(tmp_path / "past"))


def test_the_highest_rank_is_saved(save):
    array = np.ones((1,) * 31 + (2,))
    assert fastio.open(save([array]))[0].shape == array.shape
    if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        with pytest.raises(ValueError, match="33 dimensions; the limit is 32"):
            save([array[None]], "past.fio")


def test_the_limits_on_bytes_follow_their_variables(save, monkeypatch):
    ds = fastio.open(save([np.zeros(6400, "u1")], compression="zstd"))
    for limit in (limits.BATCH_BYTES, limits.UNPACKED_BYTES):
        monkeypatch.setenv(limit.variable, "6399")
        with pytest.raises(ValueError, match=f"data.fio.*6,399 bytes; {limit.variable}"):
            ds.batch([0])
        monkeypatch.setenv(limit.variable, "6400")
        assert ds.batch([0]).shape == (1, 6400)
    monkeypatch.setenv("FASTIO_MAX_BATCH_BYTES", "1GB")
    with pytest.raises(ValueError, match="FASTIO_MAX_BATCH_BYTES must be a whole number"):
        ds.batch([0])


class Twin(str):
    __hash__ = object.__hash__


@pytest.mark.parametrize("record", [{"a": 1, Twin("a"): 2}, {"\ud83d\ude00": 1, "\U0001f600": 2}])
def test_a_record_whose_schema_would_not_read_back_does_not_spoil_the_file(record, tmp_path):
    with fastio.Saver(tmp_path / "data") as saver:
        saver.save(1)
        with pytest.raises(ValueError, match="record 1"):
            saver.save(record)
    assert list(fastio.open(tmp_path / "data")) == [1]


@pytest.mark.parametrize(("text", "expected"), [("1000\n", 1000), ("max\n", None), (None, None)])
def test_the_limit_on_a_batch_is_a_containers_memory_where_that_is_less(text, expected, tmp_path):
    if text is not None:
        (tmp_path / "memory.max").write_text(text)
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert limits.usable_memory(str(tmp_path)) == (expected or physical)
