import pickle
import subprocess
import sys

import msgpack
import pytest
from tfrecord import TFRecordWriter

from fastio import CorruptDataError, FormatError
from fastio._codecs import values

EXAMPLE = TFRecordWriter.serialize_tf_example({"a": (1, "int")})
ARROW_STREAM = bytes.fromhex("ffffffff 58010000 10000000 00000a00 0c000600 05000800 0a000000")


@pytest.mark.parametrize(
    ("stored", "codec"),
    [
        ([pickle.dumps([1], 0)], "pickle"),
        ([pickle.dumps([1], 5)], "pickle"),
        ([msgpack.packb({"a": 1})], "msgpack"),
        ([msgpack.packb({"a": 1}) + b"x"], "raw"),
        ([EXAMPLE], "example"),
        ([b"", EXAMPLE], "example"),
        ([b"7"], "raw"),
        ([b"A sentence."], "raw"),
        ([b"\x89PNG\r\n\x1a\n" + bytes(40)], "raw"),
        ([ARROW_STREAM], "raw"),
        ([b""], "raw"),
        ([], "raw"),
    ],
)
def test_the_codec_is_guessed_from_the_first_value_that_has_bytes(stored, codec):
    assert values.guess(stored, values.WITH_EXAMPLES) == codec


def test_examples_are_guessed_only_where_they_are_offered():
    assert values.guess([EXAMPLE]) == "raw"


def test_pyarrow_values_are_named_unless_read_raw():
    data = bytes(16) + ARROW_STREAM
    with pytest.raises(FormatError, match=r"pyarrow\.serialize"):
        values.guess([data])
    with pytest.raises(FormatError, match=r"pyarrow\.serialize"):
        values.decoder("msgpack", False)(data)
    assert values.decoder("raw", False)(data) == data


def test_a_wrong_guess_points_to_the_option():
    with pytest.raises(CorruptDataError, match="pass codec="):
        values.decoder("pickle", False, guessed=True)(b"text")


def test_an_unknown_codec_lists_the_known_ones():
    with pytest.raises(ValueError, match="pickle, msgpack, raw, not 'example'"):
        values.check("example", values.GENERAL)


def test_an_extra_is_asked_for_only_by_values_that_need_it():
    program = f"""
import sys
sys.modules["msgpack"] = sys.modules["google.protobuf"] = None
from fastio._codecs import values
for data in (b"some text", {EXAMPLE!r}, {msgpack.packb([1, 2])!r}):
    try:
        print(values.decoder(values.guess([data], values.WITH_EXAMPLES), False)(data))
    except ModuleNotFoundError as error:
        print(str(error).partition(": ")[2])
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    expected = ["b'some text'", "pip install protobuf", "pip install msgpack"]
    assert run.stdout.splitlines() == expected, run.stderr
