"""The benchmarks still run, and their contestants agree. No time is judged here."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from perf.harness import check_same


def test_a_small_run_reports_every_target(tmp_path):
    options = ["--scale", "0.002", "--rounds", "1", "--out", tmp_path]
    command = [sys.executable, "-m", "perf", "tokens", "hdf5", *options]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    tokens, *hdf5 = json.loads((tmp_path / "results.json").read_text())["sections"]
    assert {"fastio Loader", "bare C", "NumPy", "LMDB"} <= {row["name"] for row in tokens["rows"]}
    assert [len(section["targets"]) for section in (tokens, *hdf5)] == [5, 1, 1]


@pytest.mark.parametrize(
    "other", [np.array([1, 3]), np.array([1, 2], np.uint64), np.array([[1, 2]])]
)
def test_a_contestant_with_another_batch_stops_the_run(other):
    with pytest.raises(SystemExit, match="b does not give the batches that a gives"):
        check_same({"a": lambda: [(np.array([1, 2]),)], "b": lambda: [(other,)]})
