"""The fuzz targets under blind, seeded mutation. `make fuzz` guides it by coverage."""

import random
import re

import pytest

from tests.codecs.support import damaged
from tests.faults.effort import effort, tally
from tests.fuzz.targets import ENVIRONMENT, TARGETS

EDGES = [b"0", b"1", b"-1", b"33", b"2147483648", b"4294967296", b"9223372036854775807", b"1e9"]
HUGE_VARINTS = [b"\xff" * k + b"\x7f" for k in (1, 3, 4, 8)]


def mutated(rng, data):
    kind, at = rng.randrange(6), rng.randrange(len(data))
    numbers = list(re.finditer(rb"\d+", data))
    if kind == 0 and numbers:
        number = rng.choice(numbers)
        return data[: number.start()] + rng.choice(EDGES) + data[number.end() :]
    if kind == 1:
        return data[:at] + rng.choice(HUGE_VARINTS) + data[at + 1 :]
    if kind == 2:
        return data[:at] + data[rng.randrange(len(data)) :][: rng.randrange(40)] + data[at:]
    return damaged(rng, data)


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_input_is_read_or_refused(name, tmp_path):
    target, make_seeds = TARGETS[name]
    rng, seeds = random.Random(0), list(make_seeds(tmp_path))
    assert all(target(tmp_path, seed) for seed in seeds)
    rounds = effort(1500 if name == "fio" else 300, 10_000)
    read = sum(target(tmp_path, mutated(rng, rng.choice(seeds))) for _ in range(rounds))
    assert 0 < read < rounds
    tally(rounds, "mutations")
