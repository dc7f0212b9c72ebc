"""What every format's tests ask of a dataset."""

import pickle
import random
import tracemalloc

import fastio
from tests.codecs.support import assert_same, damaged


def assert_reads(ds, expected):
    """Every way to read `ds`, also after a trip through pickle, gives `expected`."""
    assert len(ds) == len(expected)
    assert_same(list(ds), list(expected))
    order = random.Random(0).choices(range(len(ds)), k=min(len(ds), 50))
    assert_same(pickle.loads(pickle.dumps(ds)).read(order), [expected[i] for i in order])
    if order:
        assert_same(ds[-1], expected[-1])


def count_refusals(file, source=None, rounds=300, check=None, damage=damaged, **options):
    """Damage `file` in many ways. Reading must work, or raise our error and name the file."""
    rng = random.Random(0)
    whole = file.read_bytes()
    list(fastio.open(source or file, **options))  # so that imports are not measured
    refusals = 0
    tracemalloc.start()
    try:
        for _ in range(rounds):
            file.unlink()
            file.write_bytes(damage(rng, whole))
            try:
                with fastio.open(source or file, **options) as ds:
                    records = ds.read(range(min(len(ds), 1000)))
            except fastio.FastioError as error:
                assert file.name in str(error)
                refusals += 1
            else:
                if check:
                    check(records)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    return refusals
