"""Checkpoints that hold handles of other versions: two earlier builds', and this one's in a later.

Users have such files, so the samples are never made again.
"""

import copy
import functools
import importlib
import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio._base import early_pickles
from tests.released import checkpoints, subjects
from tests.released.checkpoints import DATA, WEIGHTS
from tests.remote.mocks import Web

SAMPLES = DATA / "checkpoints"
ADVICE = r"pickled by another version of fastio .*open the data again.*load_state_dict"
LATER = "a later version"

every_version = pytest.mark.parametrize("version", ["f8987ff", "28dfc92", LATER])


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(DATA / "release-0.1" / "files", tmp_path / "files"))
    with Web(Path.cwd()) as web:
        yield web.url


class PublicOnly(pickle.Unpickler):
    """As if all that is private had been renamed."""

    def find_class(self, module, name):
        found = super().find_class(module, name)
        public = [*fastio.__all__, "_unseal", "Collate", *getattr(fastio, "compat", fastio).__all__]
        listed = early_pickles._PRIVATE_NAMES.get(module.removeprefix("fastio."), "").split()
        assert not module.startswith("fastio") or name in public + listed, (module, name)
        return found


@pytest.fixture
def saved(version, url, tmp_path, monkeypatch):
    """A checkpoint, loaded with no files to be found; the states that it gives, and should."""
    if version == LATER:
        data = checkpoints.checkpoint(url)
        states = {name: one.state_dict() for name, one in pickle.loads(data)["walkers"].items()}
        monkeypatch.setattr(fastio, "__version__", "9.0")
    else:
        data = (SAMPLES / f"{version}.pickle").read_bytes()
        states = json.loads((SAMPLES / f"{version}.json").read_text())
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path)
        loaded = (PublicOnly if version == LATER else pickle.Unpickler)(io.BytesIO(data)).load()
        given = {name: walker.state_dict() for name, walker in loaded["walkers"].items()}
    return loaded, given, states


def fresh_walkers(url):
    return checkpoints.walkers(url) | checkpoints.in_every_phase()


@every_version
def test_all_else_in_the_checkpoint_is_whole(saved):
    loaded = saved[0]
    assert np.array_equal(loaded["weights"], WEIGHTS)
    for name, rules in loaded["rules"].items():
        ds, today = subjects.opened("tokens.fio"), checkpoints.rules()[name]
        if name == "DecodeImage":
            assert (rules.size, rules.crop, rules.flip) == (today.size, "random", True)
        else:
            found, expected = (subjects.plain(ds.batch([3, 5], one)) for one in (rules, today))
            assert found == expected
    corrupt, unknown = loaded["errors"]
    assert (str(corrupt), corrupt.path, corrupt.index) == ("damaged", "a.fio", 3)
    assert isinstance(unknown, fastio.FormatError)
    assert loaded["data"]["subclass with a length"].classes == ["cat", "dog"]


@every_version
def test_a_loader_or_sampler_gives_the_state_that_resumes_it(saved, url):
    _, given, states = saved
    rescued, expected = fresh_walkers(url), fresh_walkers(url)
    for name, state in states.items():
        assert json.loads(json.dumps(given[name])) == given[name]
        untold = {"choices", "shards", "shard_order"} if "numbers" in name else {"choices"}
        assert state.keys() - given[name].keys() <= untold, name
        for key in state.keys() & given[name].keys():
            is_unknown = key in ("records", "dataset") and given[name][key] is None
            assert is_unknown or given[name][key] == state[key], (name, key)
        rescued[name].load_state_dict(given[name])
        expected[name].load_state_dict(state)
        assert subjects.look(rescued[name]) == subjects.look(expected[name]), name


@every_version
def test_that_state_is_refused_on_other_data(saved):
    given = saved[1]
    fio, shards = subjects.opened("tokens.fio"), subjects.opened("shards")
    with fastio.Saver("other.fio") as saver:
        for record in fio:
            saver.save(record)
    swapped = fastio.concat([shards, fio.subset([3, 2]), fio])
    for name, other, cause in [
        ("Loader of fio", shards, "records=40"),
        ("Loader of fio", fastio.open("other.fio"), "other content"),
        ("Loader of concat of concats", swapped, "another order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fastio.Loader(other, 1).load_state_dict(given[name])


@every_version
def test_any_other_use_says_what_to_do(saved):
    loaded = saved[0]
    keys, epoch_setter, _ = loaded["parts"]
    uses = [lambda: keys[0], lambda: epoch_setter.set_epoch(1)]
    for walker in loaded["walkers"].values():
        uses += [functools.partial(use, walker) for use in (len, list, lambda one: one.epoch)]
        uses += [functools.partial(walker.load_state_dict, walker.state_dict())]
    for data in loaded["data"].values():
        if isinstance(data, fastio.RecordFile):
            uses += [functools.partial(data.fetch, [0])]
        else:
            uses += [functools.partial(use, data) for use in (len, list)]
            uses += [functools.partial(data.batch, [0]), functools.partial(fastio.concat, [data])]
    for use in uses:
        with pytest.raises(ValueError, match=ADVICE):
            use()


@every_version
def test_the_checkpoint_can_be_shown_copied_and_saved_again(saved):
    loaded, given, _ = saved
    kept = {name: loaded[name] for name in ("walkers", "data")}
    assert "<Loader, inert: pickled by fastio 0." in repr(kept)
    for again in (pickle.loads(pickle.dumps(kept)), copy.deepcopy(kept)):
        assert {name: one.state_dict() for name, one in again["walkers"].items()} == given
        assert isinstance(again["data"]["subclass"], subjects.Backwards)
        with pytest.raises(ValueError, match=ADVICE):
            again["data"]["fio"][0]


@every_version
def test_a_checkpoint_of_torchs_loads_whole(version, url, monkeypatch):
    torch = pytest.importorskip("torch")
    file, today = SAMPLES / f"{version}.pt", checkpoints.with_torch()
    if version == LATER:
        torch.save(today, file := "later.pt")
        data = pickle.dumps(today)
        monkeypatch.setattr(fastio, "__version__", "9.0")
        PublicOnly(io.BytesIO(data)).load()
    loaded = torch.load(file, weights_only=False)

    assert torch.equal(loaded["weights"], today["weights"])
    for name, data in loaded["data"].items():
        with pytest.raises(ValueError, match=ADVICE):
            data.getItem() if name == "DataLoader" else next(iter(data))
    with pytest.raises(ValueError, match=ADVICE):
        next(iter(loaded["DataLoader"]))
    records = subjects.opened("tokens.fio").read([3, 5])
    batches = [subjects.plain(one["DataLoader"].collate_fn(records)) for one in (loaded, today)]
    assert batches[0] == batches[1]
    assert subjects.plain(loaded["BinaryDataset"][3]) == subjects.plain(today["BinaryDataset"][3])
    resumed = fastio.Loader(today["Loader"].dataset, 4)
    resumed.load_state_dict(loaded["Loader"].state_dict())
    assert (resumed.epoch, resumed.position) == (0, 16)


@pytest.mark.parametrize(
    "module", ["fastio._anything", "fastio._reading.anything", "fastio._views.anything"]
)
def test_no_other_private_module_can_be_imported(module):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(module)


def test_code_that_names_what_is_gone_still_fails():
    with pytest.raises(ImportError):
        from fastio._loading.orders import BlockOrder  # noqa: F401
    with pytest.raises(AttributeError):
        _ = importlib.import_module("fastio._reading.stored").Stored


@pytest.mark.parametrize("module", ["fastio._reading.stored", "fastio.loader"])
def test_no_other_private_name_can_be_found(module):
    assert not hasattr(importlib.import_module(module), "Anything")
