import os
import time

import pytest

import fastio
from fastio.dataset import reader_of


@pytest.fixture(params=["native", "python"])
def run(request, save):
    ds = fastio.open(save([{"x": [k] * (k % 3), "y": k, "z": str(k)} for k in range(50)]))
    ds = ds if request.param == "native" else ds.map(dict)
    assert reader_of(ds).native == (request.param == "native")
    return lambda batches, **options: iter(
        fastio.Loader(ds, batch_sampler=batches, index="index", **options)
    )


@pytest.mark.parametrize("threads", [None, 0, 1, 5])
def test_batches_come_in_order_with_their_indices(run, threads):
    batches = [[k, (7 * k) % 50] for k in range(50)] * 4
    found = [(b["y"].tolist(), b["z"], b["index"].tolist()) for b in run(batches, threads=threads)]
    assert found == [(batch, list(map(str, batch)), batch) for batch in batches]


def test_an_error_waits_for_its_turn(run):
    results = run([[0], [1], [50], [2]])
    assert [next(results)["y"].tolist(), next(results)["y"].tolist()] == [[0], [1]]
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
