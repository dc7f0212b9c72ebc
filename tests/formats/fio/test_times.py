"""Dates, times and decimals in .fio."""

import datetime as dt
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import fastio
from fastio._core import decode_object, encode_object
from tests.faults.effort import effort
from tests.oracles import PlainFio

PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    dt.date.min,
    dt.date.max,
    dt.time(0),
    dt.time(23, 59, 59, 1, dt.timezone(-dt.timedelta(hours=3, seconds=1))),
    dt.datetime.max,
    dt.datetime(2024, 2, 29, tzinfo=dt.timezone.utc),
    dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS),
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS),
    dt.timedelta.min,
    dt.timedelta.max,
    dt.timedelta(microseconds=-1),
    *map(Decimal, ["1.10", "-0", "1E+400", "NaN", "-Infinity", "0." + "3" * 80]),
]


def test_they_read_back_as_they_were_here_and_by_the_specification(save):
    source = [{"x": value, "nested": {"in": [value]}} for value in VALUES]
    path = save(source, metadata={"day": dt.date.min})
    assert repr(list(fastio.open(path))) == repr(PlainFio(path).records) == repr(source)
    assert fastio.open(path).metadata == {"day": dt.date.min}


def test_nanoseconds_are_kept(save):
    moment = pd.Timestamp("2024-10-27 00:30:00.000000001", tz="UTC").tz_convert(PARIS)
    values = [moment, moment.tz_localize(None), pd.Timedelta(-1, "ns"), pd.Timestamp("2024")]
    found = fastio.open(save({"x": value} for value in values)).batch(range(4))["x"]
    assert found == values and found[0].utcoffset() == moment.utcoffset()


def test_only_a_file_that_has_them_requires_them(save, tmp_path):
    def requires(path):
        return PlainFio(path).directory["requires"]

    assert requires(save([{"x": {"a": None}}], "none.fio")) == []
    assert requires(save([1], "metadata.fio", metadata={"a": Decimal(1)})) == ["times"]
    path = save([{"x": [{dt.date.min: 1}]}, {"x": 2}])
    with fastio.Saver(path, "a") as saver:
        saver.save(3)
    fastio.open(path).subset([0]).save(tmp_path / "with.fio")
    fastio.open(path).subset([1]).save(tmp_path / "without.fio")
    assert requires(path) == requires(tmp_path / "with.fio") == ["times"]
    assert requires(tmp_path / "without.fio") == []


def test_damaged_text_is_a_value_error():
    chance, refused = random.Random(0), 0
    for _ in range(effort(3000, 300_000)):
        data = bytearray(encode_object(chance.choice(VALUES)))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(b"0199+-:.[]/ETDHMP_ \xff")
        try:
            decode_object(bytes(data))
        except ValueError:
            refused += 1
    assert refused > 1000


def test_a_subclass_is_refused_since_it_would_not_read_back(save):
    with pytest.raises(TypeError, match="Day"):
        save([type("Day", (dt.date,), {})(2024, 1, 1)])
