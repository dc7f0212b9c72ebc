import sys

import numpy as np
import pytest

QUICK = ["--seconds", "0.02"]


def table(result):
    rows = [line.replace(",", "").split() for line in result.out.splitlines()]
    rows = [row for row in rows if row[0] in ("mmap", "pread")]
    return {(io, int(threads)): (float(rate), float(gb)) for io, threads, rate, gb in rows}


@pytest.mark.parametrize("options", [[], ["--cold", "--no-shuffle"]])
def test_each_mode_and_thread_count_gets_rates_that_agree(run, save, options):
    if options and sys.platform != "linux":
        pytest.skip("--cold needs posix_fadvise")
    path = save([{"x": np.zeros(100_000, "u1")}] * 50)
    rates = table(run("bench", path, *QUICK, "--threads", "1,3", "--batch-size", 8, *options))
    assert list(rates) == [("mmap", 1), ("mmap", 3), ("pread", 1), ("pread", 3)]
    for records, gigabytes in rates.values():
        assert records > 0
        assert gigabytes == pytest.approx(records * 100_000 / 1e9, abs=0.001)


def test_records_that_make_no_batch_are_timed_as_they_are(run, jsonl):
    result = run("bench", jsonl([{"a": 1}, {"b": [2]}, [3]]), *QUICK)
    assert "make no batch" in result.out
    assert len(table(result)) >= 6


def test_bad_data_is_not_timed(run, refused, save, spoil):
    assert "no records" in refused("bench", save([], "empty.fio"), status=1)
    path = save([b"soon bad"])
    spoil(path, b"soon bad")
    assert "record 0" in run("bench", path, *QUICK, status=1).err
