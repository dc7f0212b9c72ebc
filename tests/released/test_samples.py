"""Pickles and loader states that release 0.1 made, and what it got back from each.

Users have such files, so the samples are never made again.
"""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import pytest

from tests.released import subjects
from tests.released.make_samples import file_name

SAMPLES = Path(__file__).parent.parent / "data" / "release-0.1"
PICKLES = json.loads((SAMPLES / "pickles.json").read_text())
STATES = json.loads((SAMPLES / "states.json").read_text())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / "files", tmp_path / "files")
    subjects.set_times(tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def unpickled(name):
    return pickle.loads((SAMPLES / "pickles" / file_name(name)).read_bytes())


@pytest.mark.parametrize("name", PICKLES)
def test_a_released_pickle_gives_what_it_gave(name):
    assert subjects.look(name, unpickled(name)) == PICKLES[name]


@pytest.mark.parametrize("name", PICKLES)
def test_a_released_pickle_can_be_pickled_again(name):
    assert subjects.look(name, pickle.loads(pickle.dumps(unpickled(name)))) == PICKLES[name]


@pytest.mark.parametrize("name", STATES)
def test_a_released_state_resumes_with_the_same_batches(name):
    subject = {**subjects.samplers(), **subjects.loaders()}[name]
    subject.load_state_dict(STATES[name]["state"])
    assert subjects.look(name, subject) == STATES[name]["then"]


@pytest.mark.parametrize("name", STATES)
def test_a_released_state_loads_into_a_released_pickle(name):
    subject = unpickled(name)
    subject.load_state_dict(STATES[name]["state"])
    assert subjects.look(name, subject) == STATES[name]["then"]
