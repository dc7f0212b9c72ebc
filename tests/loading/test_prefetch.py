import os
import time

import pytest

import fastio
from fastio._loading.prefetch import prefetch
from fastio.collate import collation
from fastio.dataset import reader_of


@pytest.fixture(params=["native", "python"])
def run(request, save):
    ds = fastio.open(save([{"x": [k] * (k % 3), "y": k, "z": str(k)} for k in range(50)]))
    reader = reader_of(ds if request.param == "native" else ds.map(dict))
    assert reader.native == (request.param == "native")
    return lambda batches, **options: prefetch(
        reader, collation(None), ((batch, batch) for batch in batches), **options
    )


@pytest.mark.parametrize("threads", [None, 0, 1, 5])
def test_batches_come_in_order_with_their_tags(run, threads):
    batches = [[k, (7 * k) % 50] for k in range(50)] * 4
    found = [(b["y"].tolist(), b["z"], tag) for b, tag in run(batches, threads=threads)]
    assert found == [(batch, list(map(str, batch)), batch) for batch in batches]


def test_an_error_waits_for_its_turn(run):
    results = run([[0], [1], [50], [2]])
    assert [next(results)[1], next(results)[1]] == [[0], [1]]
    with pytest.raises(IndexError):
        next(results)


def test_leaving_early_leaves_no_thread(run):
    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    results = run([[0]] * 100, threads=3)
    next(results)
    started = threads() - before
    assert started
    del results
    deadline = time.monotonic() + 10  # The kernel lists a thread for a moment after it is joined.
    while threads() & started:
        assert time.monotonic() < deadline
