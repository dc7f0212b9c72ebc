import json
import random

import numpy as np
import pytest

import fastio
from fastio import FastioError
from fastio._codecs import json_values
from fastio._core import JsonListReader, Request
from tests.codecs.support import assert_same, damaged, random_json

PADDING = '"padding": "' + "x" * 64 + '"'


def through_a_request(text):
    """The record as a batch would see it, and whether any list was read without objects."""
    record = JsonListReader(json_values.loads)(text)
    if not isinstance(record, dict):
        return record, False
    direct = [name for name, value in record.items() if type(value).__name__ == "Integers"]
    request = Request(1)
    request.put([{name: record[name] for name in direct}])
    return {**record, **request.records()[0]}, bool(direct)


def outcome(read, text):
    try:
        return read(text)
    except FastioError as error:
        return f"error: {error}"


def check(text):
    found = outcome(lambda text: through_a_request(text)[0], text)
    assert_same(found, outcome(json_values.loads, text))


@pytest.mark.parametrize(
    "value",
    [
        *("[0]", "[-0]", "[ 1 ,\t2\r\n]", "[]", "[1,]", "[,1]", "[1 2]", "[01]", "[-]", "[- 1]"),
        *("[1.5]", "[1e3]", "[1, true]", "[1, null]", "[[1], 2]", "[+1]", "[1]2", "2[1]", "-[1]"),
        *("[1].5", "[1][2]", "[1", "[1}", "[2147483647, -2147483648]", "[2147483648]", "[1:]"),
        *(f"[{10**digits - 1}, -{10**digits}]" for digits in range(1, 22)),
        *('[1], "a": [2]', '[1], "a": 3', '"[1]"', '"\\"[1]"', '"\\\\", "b": [1]', "[1], [2]: 3"),
        *("[NaN]", '{"b": [1]}, "c": [2]', '[1]} {"b": [2]', "[1\0]", "[１]"),  # noqa: RUF001
    ],
)
def test_a_list_reads_as_the_parser_has_it(value):
    check(f'{{"a": {value}, {PADDING}}}'.encode())
    check(f'{{{PADDING}, "a":{value}}}'.encode())


def test_random_and_damaged_records_read_as_the_parser_has_them():
    rng = random.Random(0)
    for _ in range(300):
        record = {f"k{k}": random_json(rng) for k in range(4)}
        record["ids"] = [rng.getrandbits(rng.randrange(1, 58)) - 9 for _ in range(20)]
        text = json.dumps(record, indent=rng.choice([None, 1])).encode()
        assert through_a_request(text) == (record, True)
        for _ in range(20):
            check(damaged(rng, text))


def test_a_batch_is_the_same_whichever_way_its_lists_were_read(tmp_path):
    lists = [list(range(40)), [], [2**40] * 30, [7], [0.5] * 40, None]
    (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"x": x}) for x in lists))
    ds = fastio.open(path)
    plain = ds.map(lambda record: record)
    for rule in (None, {"x": fastio.Pad(dtype="float64")}, fastio.Pack(offsets="offsets")):
        for rows in ([0], [0, 1], [0, 2, 3], [0, 4]):
            assert_same(ds.batch(rows, rule), plain.batch(rows, rule))
    assert ds.batch([0])["x"].dtype == np.int64
    with pytest.raises(ValueError, match=r"record 5.*None"):
        ds.batch([0, 5])
