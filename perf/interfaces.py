"""The classic interfaces, beside the code that they replace. classic.py has the other two."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import logging
import os
import pickle
import random
import shutil
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fastio import compat
from perf.bench import Bench, can_import
from perf.harness import Row, Section, Target, check_same, drained, in_new_process
from perf.matrix import cell
from perf.plain_ways import array_lists, write_array_lists

_ORDERS = {"in order": False, "shuffled": True}

Records = Callable[[bool], Iterable[Any]]  # one pass, shuffled or not


def _line(
    section: Section, name: str, count: int, ours: Records, plain: Records, whole: bool = False
) -> None:
    ways = {name: ours, "the plain way": plain}
    check_same({who: functools.partial(way, False) for who, way in ways.items()})
    for column, shuffle in _ORDERS.items():
        steps = [lambda w=way, s=shuffle: drained(w(s), count) for way in ways.values()]
        cell(section, name, column, *steps, whole=whole)


def _order(count: int, shuffle: bool) -> list[int]:
    return random.sample(range(count), count) if shuffle else list(range(count))


def _array_lists(bench: Bench, section: Section, folder: Path) -> None:
    write_array_lists(path := folder / "data", count := bench.count(20_000))
    item, orders = array_lists(path), {s: _order(count, s) for s in _ORDERS.values()}
    loaders = {shuffle: compat.DataLoader(path, shuffle) for shuffle in orders}

    def ours(shuffle: bool) -> Iterator[Any]:
        return itertools.starmap(copy.copy(loaders[shuffle]).getItem, itertools.repeat((), count))

    _line(section, "DataLoader.getItem", count, ours, lambda shuffle: map(item, orders[shuffle]))


def _hdf5_shards(bench: Bench, section: Section, folder: Path) -> None:
    """The original also opened the file for each item. This plain way keeps them open."""
    rng, rows = np.random.default_rng(0), bench.count(1500)
    paths = [folder / f"{number}.h5" for number in range(4)]
    for path in paths:
        with h5py.File(path, "w") as file:
            file["data"] = rng.integers(0, 256, (rows, 3, 36, 60), np.uint8)
            file["label"] = rng.normal(size=(rows, 2)).astype(np.float32)
    ds = compat.HDF5Dataset(paths, compat.getitem_func, None, shuffle_shards=False)
    columns = [(file["data"], file["label"]) for file in map(h5py.File, paths)]
    orders = {shuffle: _order(len(ds), shuffle) for shuffle in _ORDERS.values()}

    def item(index: int) -> Any:
        (data, label), row = columns[index // rows], index % rows
        return {"sample": data[row][::-1].transpose(1, 2, 0).copy(), "label": label[row]}

    ways = (lambda shuffle, f=f: map(f, orders[shuffle]) for f in (ds.__getitem__, item))
    _line(section, "HDF5Dataset", len(ds), *ways)


def serializers(folder: str, count: int, rounds: int) -> dict[str, Any]:
    """Loading and one pass. It has a process of its own, since tensorpack patches msgpack."""
    os.environ["TQDM_DISABLE"] = "1"
    np.object = object  # type: ignore[attr-defined]  # which tensorpack uses and NumPy has dropped
    import tensorpack.dataflow as theirs
    import tfrecord

    logging.getLogger("tensorpack").setLevel(logging.ERROR)
    section, rng = Section("", rounds), np.random.default_rng(0)
    images = (128 + rng.integers(-3, 4, (count, 32, 32, 3)).cumsum(axis=2)).astype(np.uint8)
    points = [[image, int(image[0, 0, 0])] for image in images]

    def loaded(load: Any, path: str, arguments: tuple[Any, ...], shuffle: bool) -> Iterator[Any]:
        flow = load(path, *arguments, shuffle=shuffle)
        flow.reset_state()
        return iter(flow)

    for name, arguments in {"LMDB": (), "Numpy": (), "HDF5": (["image", "label"],)}.items():
        some = points[: count // 4] if name == "Numpy" else points  # It is slow on both sides.
        kinds = [getattr(module, f"{name}Serializer") for module in (compat, theirs)]
        path = f"{folder}/{name}.npz"
        kinds[1].save(theirs.DataFromList(some, False), path, *arguments)
        ways = [functools.partial(loaded, kind.load, path, arguments) for kind in kinds]
        _line(section, f"{name}Serializer", len(some), *ways, whole=True)

    # tensorpack's needs TensorFlow, so the tfrecord package stands in. It checks no checksum.
    compat.TFRecordSerializer.save(points, path := f"{folder}/frames")
    cell(
        section,
        "TFRecordSerializer",
        "in order",
        lambda: drained(compat.TFRecordSerializer.load(path), count),
        lambda: drained(map(pickle.loads, tfrecord.tfrecord_iterator(path)), count),
        whole=True,
    )
    return dataclasses.asdict(section)


def interfaces(bench: Bench) -> None:
    section = bench.section("the classic interfaces: times the plain way (and records a second)")
    folder = bench.folder("interfaces")
    _array_lists(bench, section, folder)
    if can_import("torch", section):
        _hdf5_shards(bench, section, folder)
    missing = [name for name in ("tensorpack", "tfrecord", "lmdb") if not find_spec(name)]
    if missing:
        section.notes.append(f"the serializers were not measured, for lack of {missing[0]}")
    else:
        found = in_new_process(serializers, folder, bench.count(16_000), bench.rounds)
        section.rows.update({name: Row(**row) for name, row in found["rows"].items()})
        section.targets += [Target(**target) for target in found["targets"]]
        section.grid.update(found["grid"])
    shutil.rmtree(folder)
