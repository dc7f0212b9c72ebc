import gzip
import json
import random
import subprocess
import sys

import pytest

from fastio import CorruptDataError, FormatError
from fastio._codecs import json_values
from tests.codecs.support import assert_same, damaged, random_json


@pytest.mark.parametrize(
    "text",
    [
        "[NaN, Infinity, -Infinity]",
        '"\\ud800"',
        '"\\ud83d\\ude00 \\udc00\\ud800"',
        '"\ud800"',
        *(str(sign * (2**bits + by)) for bits in (63, 64) for by in (-1, 0, 1) for sign in (1, -1)),
        *(str(digit * 10**19) for digit in range(1, 10)),
        "9" * 400,
        "[1e999, -1e999]",
        "[1e-999, -0, -0.0, 1E5, 5e-324, 2.2250738585072011e-308, 1.0]",
        "0." + "3" * 900,
        '{"a": 1, "a": 2}',
        "\ufeff[1]",
        ' \r\n"\\u0000" \t',
    ],
)
def test_edge_values_equal_the_standard_library(text):
    data = text.encode("utf-8", "surrogatepass")
    assert_same(json_values.loads(data), json.loads(data))


def test_whole_or_damaged_text_is_judged_as_the_standard_library_does():
    rng = random.Random(0)
    for _ in range(1500):
        whole = json.dumps(random_json(rng), ensure_ascii=rng.random() < 0.5).encode()
        for data in (whole, damaged(rng, whole)):
            try:
                expected = json.loads(data.decode("utf-8-sig", "surrogatepass"))
            except ValueError:
                with pytest.raises(CorruptDataError, match="bad JSON"):
                    json_values.loads(data)
            else:
                assert_same(json_values.loads(data), expected)


def test_records_go_to_and_from_plain_gzip_and_json():
    value = {"a": [float("nan"), 2**70, "\ud800é"]}
    assert_same(json.loads(gzip.decompress(json_values.compress(value))), value)
    assert_same(json_values.decompress(gzip.compress(json.dumps(value).encode())), value)


def test_deep_nesting_is_refused():
    with pytest.raises(FormatError, match="nested"):
        json_values.loads(b"[" * 100_000 + b"]" * 100_000)


def test_deep_nesting_is_refused_under_a_raised_recursion_limit():
    program = r"""
import sys
from fastio import FormatError
from fastio._codecs.json_values import loads
sys.setrecursionlimit(10**8)
assert len(loads(b'["\\"' + b"[" * 10**5 + b'", ' + b"[], " * 10**5 + b"0]")) == 10**5 + 2
try:
    loads(b'[{"a":' * 10**6)
except FormatError:
    print("refused")
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (run.returncode, run.stdout.strip()) == (0, b"refused"), run.stderr


def test_no_encoding_is_guessed_without_a_byte_order_mark():
    assert json_values.loads('["é"]'.encode("utf-16")) == ["é"]
    with pytest.raises(CorruptDataError, match="bad JSON"):
        json_values.loads(b"7\0")
