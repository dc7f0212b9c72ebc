"""tensorpack's four serializers, and the dataflow that their `load` returns."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import pickle
import random
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import fastio
from fastio._base.checks import checked_int
from fastio._base.extras import require
from fastio._base.handles import Handle
from fastio._codecs import msgpack_values
from fastio._core import permute
from fastio._formats.tfrecord import frame
from fastio._storage.disk import replacing
from fastio.compat import _numpy1_pickles
from fastio.compat._common import Path, shuffle_key
from fastio.compat._components import datapoints
from fastio.compat._hdf5_writer import write_hdf5
from fastio.compat._lmdb_writer import write_lmdb
from fastio.dataset import reader_of

_INDICES_AT_ONCE = 16384


class DataFlow(Handle):
    """A dataset's records, pass after pass. Shuffled orders follow `random.seed`.

    With `size`, a pass has that many records, and the next goes on from there, round and round.
    With `components` instead, a datapoint is the list of those fields.
    """

    _keys: random.Random | None = None

    def __init__(
        self,
        dataset: fastio.Dataset,
        shuffle: bool,
        size: int | None = None,
        components: Sequence[str] | None = None,
    ) -> None:
        self._dataset = dataset
        self._shuffle = shuffle
        self._size = None if size is None else checked_int("size", size, 0)
        self._components = components
        self._position = 0
        if size and not len(dataset):
            raise ValueError(
                f"size={size} needs at least one record, but there are none: {dataset}"
            )
        # tensorpack asks isinstance of whatever it is given.
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules["tensorpack.dataflow.base"].DataFlow.register(DataFlow)

    def reset_state(self) -> None:
        self._position = 0
        self._keys = None

    def _shuffle_key(self) -> int:
        """After tensorpack's `fix_rng_seed`, each `reset_state` starts the same orders again."""
        seed = getattr(sys.modules.get("tensorpack.utils.utils"), "_RNG_SEED", None)
        if seed is None:
            return shuffle_key()
        self._keys = self._keys or random.Random(seed)
        return self._keys.getrandbits(64)

    def __len__(self) -> int:
        return len(self._dataset) if self._size is None else self._size

    def __iter__(self) -> Iterator[Any]:
        if self._size is not None:
            return self._round_and_round(self._size)
        # No generator of its own: each would add a tenth to the cost of a small record.
        return itertools.chain.from_iterable(self._stretches())

    # Older tensorpack code calls these.
    size = __len__
    get_data = __iter__

    def _stretches(self) -> Iterator[Iterable[Any]]:
        count, key = len(self._dataset), self._shuffle_key() if self._shuffle else None
        for start in range(0, count, _INDICES_AT_ONCE):
            stop = min(start + _INDICES_AT_ONCE, count)
            indices = np.arange(start, stop) if key is None else permute(count, key, start, stop)
            if self._components is None:
                yield reader_of(self._dataset).iterate(indices)
            else:
                yield from datapoints(self._dataset, self._components, indices)

    def _round_and_round(self, left: int) -> Iterator[Any]:
        count = len(self._dataset)
        while left:
            start = self._position
            stop = min(start + min(left, _INDICES_AT_ONCE), count)
            records = reader_of(self._dataset).iterate(np.arange(start, stop))
            for index in range(start, stop):
                if index != self._position:  # by `reset_state`, or by another pass
                    break
                self._position, left = (index + 1) % count, left - 1
                yield next(records)


def _one_pass(df: Iterable[Any]) -> Iterator[Any]:
    """One pass of `df`, under a progress bar. Its length is only a hint."""
    if hasattr(df, "reset_state"):
        df.reset_state()
    total = None
    with contextlib.suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        total = len(df)  # type: ignore[arg-type]
    with require("tqdm", "the progress bar").tqdm(total=total) as bar:
        for datapoint in df:
            yield datapoint
            bar.update()


def _encoder(codec: str) -> Callable[[Any], bytes]:
    if codec not in ("pickle", "msgpack"):
        raise ValueError(f"codec must be 'pickle' or 'msgpack', not {codec!r}")
    dumps: Any = _numpy1_pickles.dumps if codec == "pickle" else msgpack_values.dumps
    dumps(None)  # A missing package is reported before any file is made.
    return dumps


def _encoded(df: Iterable[Any], path: Path, dumps: Callable[[Any], bytes]) -> Iterator[bytes]:
    for number, datapoint in enumerate(_one_pass(df)):
        try:
            value = dumps(datapoint)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise TypeError(f"{os.fsdecode(path)}, datapoint {number}: {error}") from error
        yield value


class LMDBSerializer:
    """Datapoints under the keys b"00000000", b"00000001", ..., which `__keys__` lists."""

    @staticmethod
    def save(
        df: Iterable[Any], path: Path, write_frequency: int = 5000, *, codec: str = "pickle"
    ) -> None:
        """Make a new database: in `path` if that is a folder, else as a single file."""
        per_commit, dumps = checked_int("write_frequency", write_frequency, 1), _encoder(codec)
        write_lmdb(_encoded(df, path, dumps), os.fsdecode(path), per_commit, dumps)

    @staticmethod
    def load(path: Path, shuffle: bool = True, *, allow_pickle: bool = False) -> DataFlow:
        return DataFlow(
            fastio.open(path, "lmdb", record="row", order="key", allow_pickle=allow_pickle), shuffle
        )


class NumpySerializer:
    """Datapoints as one object array in a .npz file, which is held in memory."""

    @staticmethod
    def save(df: Iterable[Any], path: Path) -> None:
        """Like `np.savez`, this adds ".npz" to a name that lacks it."""
        # One axis, whatever the shapes: with more, NumPy would turn arrays into Python numbers.
        buffer = np.fromiter(map(copy.deepcopy, _one_pass(df)), object)
        with (
            replacing(_with_npz(path)) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open("buffer.npy", "w", force_zip64=True) as member,
        ):
            header = np.lib.format.header_data_from_array_1_0(buffer)
            np.lib.format.write_array_header_1_0(member, header)
            member.write(_numpy1_pickles.dumps(buffer))

    @staticmethod
    def load(path: Path, shuffle: bool = True, *, allow_pickle: bool = False) -> DataFlow:
        if not os.path.isfile(path) and os.path.isfile(_with_npz(path)):
            path = _with_npz(path)
        return DataFlow(fastio.open(path, "npz", record="row", allow_pickle=allow_pickle), shuffle)


def _with_npz(path: Path) -> str:
    return os.fsdecode(path).removesuffix(".npz") + ".npz"


class TFRecordSerializer:
    """A datapoint to each frame of a TFRecord file. TensorFlow is not needed."""

    @staticmethod
    def save(df: Iterable[Any], path: Path, *, codec: str = "pickle") -> None:
        dumps = _encoder(codec)
        with replacing(path) as partial, open(partial, "wb") as file:
            file.writelines(map(frame, _encoded(df, path, dumps)))

    @staticmethod
    def load(path: Path, size: int | None = None, *, allow_pickle: bool = False) -> DataFlow:
        """In stored order. `size` fixes the length, going round the file if need be."""
        return DataFlow(fastio.open(path, "tfrecord", allow_pickle=allow_pickle), False, size)


class HDF5Serializer:
    """A dataset for each component, at `data_paths`. A datapoint is the list of their rows."""

    @staticmethod
    def save(df: Iterable[Any], path: Path, data_paths: Sequence[str]) -> None:
        write_hdf5(_one_pass(df), os.fsdecode(path), data_paths)

    @staticmethod
    def load(
        path: Path, data_paths: Sequence[str], shuffle: bool = True, *, allow_pickle: bool = False
    ) -> DataFlow:
        names = [data_paths] if isinstance(data_paths, str) else list(data_paths)
        dataset = fastio.open(
            path,
            "hdf5",
            fields=dict.fromkeys(names),
            allow_pickle=allow_pickle,
            record="row",
            decode=False,
        )
        return DataFlow(dataset, shuffle, components=names)
