"""Loader states that the first release saved, and what it went on with from each.

Users have such states, so the samples are never made again.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.released import subjects

SAMPLES = Path(__file__).parent.parent / "data" / "release-0.1"
STATES = json.loads((SAMPLES / "states.json").read_text())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", STATES)
def test_a_released_state_resumes_with_the_same_batches(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / "files", tmp_path / "files"))
    subject = {**subjects.samplers(), **subjects.loaders()}[name]
    subject.load_state_dict(STATES[name]["state"])
    assert subjects.look(subject) == STATES[name]["then"]
