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
from fastio._base.extras import imported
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
        self.reset_state()
        if size and not len(dataset):
            raise ValueError(f"size={size} needs records, but there are none: {dataset}")
        # tensorpack checks with isinstance that it is given a dataflow.
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules["tensorpack.dataflow.base"].DataFlow.register(DataFlow)

    def reset_state(self) -> None:
        """Go back to the first record and, under tensorpack's `fix_rng_seed`, the first order."""
        self._position = 0
        self._keys: random.Random | None = None

    def _shuffle_key(self) -> int:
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
        # Not a generator, which would add a tenth to the cost of a small record.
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
                yield from datapoints(reader_of(self._dataset), self._components, indices)

    def _round_and_round(self, left: int) -> Iterator[Any]:
        count = len(self._dataset)
        while left:
            start = self._position
            stop = min(start + min(left, _INDICES_AT_ONCE), count)
            records = reader_of(self._dataset).iterate(np.arange(start, stop))
            for index in range(start, stop):
                if index != self._position:  # It was moved by `reset_state`, or by another pass.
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
    with imported("tqdm").tqdm(total=total) as bar:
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
        """Make a new database.

        Args:
            df: Any iterable of datapoints. Its `reset_state` is called first, if it has one.
            path: A folder to make it in, or else its one file.
            write_frequency: Datapoints in a commit.
            codec: "pickle" or "msgpack".
        """
        per_commit, dumps = checked_int("write_frequency", write_frequency, 1), _encoder(codec)
        write_lmdb(_encoded(df, path, dumps), os.fsdecode(path), per_commit, dumps)

    @staticmethod
    def load(path: Path, shuffle: bool = True, *, allow_pickle: bool = False) -> DataFlow:
        """A dataflow of the database.

        Args:
            path: Its folder or file.
            shuffle: Give each pass a new order.
            allow_pickle: Whether datapoints may hold any class, and so run any code.
        """
        dataset = fastio.open(path, "lmdb", record="row", order="key", allow_pickle=allow_pickle)
        return DataFlow(dataset, shuffle)


class NumpySerializer:
    """Datapoints as one object array in a .npz file, which is held in memory."""

    @staticmethod
    def save(df: Iterable[Any], path: Path) -> None:
        """Write the file, replacing any old one.

        Args:
            df: Any iterable of datapoints. Its `reset_state` is called first, if it has one.
            path: The file. As under `np.savez`, ".npz" is added to a name that lacks it.
        """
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
        """A dataflow of the file.

        Args:
            path: The file, with or without its ".npz".
            shuffle: Give each pass a new order.
            allow_pickle: Whether datapoints may hold any class, and so run any code.
        """
        if not os.path.isfile(path) and os.path.isfile(_with_npz(path)):
            path = _with_npz(path)
        return DataFlow(fastio.open(path, "npz", record="row", allow_pickle=allow_pickle), shuffle)


def _with_npz(path: Path) -> str:
    return os.fsdecode(path).removesuffix(".npz") + ".npz"


class TFRecordSerializer:
    """A datapoint to each frame of a TFRecord file. TensorFlow is not needed."""

    @staticmethod
    def save(df: Iterable[Any], path: Path, *, codec: str = "pickle") -> None:
        """Write the file, replacing any old one.

        Args:
            df: Any iterable of datapoints. Its `reset_state` is called first, if it has one.
            path: The file.
            codec: "pickle" or "msgpack".
        """
        dumps = _encoder(codec)
        with replacing(path) as partial, open(partial, "wb") as file:
            file.writelines(map(frame, _encoded(df, path, dumps)))

    @staticmethod
    def load(path: Path, size: int | None = None, *, allow_pickle: bool = False) -> DataFlow:
        """A dataflow of the file, in stored order.

        Args:
            path: The file.
            size: The length of a pass. The next goes on from there, round the file.
            allow_pickle: Whether datapoints may hold any class, and so run any code.
        """
        return DataFlow(fastio.open(path, "tfrecord", allow_pickle=allow_pickle), False, size)


class HDF5Serializer:
    """A dataset for each component, at `data_paths`. A datapoint is the list of their rows."""

    @staticmethod
    def save(df: Iterable[Any], path: Path, data_paths: Sequence[str]) -> None:
        """Write the file, replacing any old one.

        Args:
            df: Any iterable of datapoints. Its `reset_state` is called first, if it has one.
            path: The file.
            data_paths: The dataset of each component, within the file.
        """
        write_hdf5(_one_pass(df), os.fsdecode(path), data_paths)

    @staticmethod
    def load(
        path: Path, data_paths: Sequence[str], shuffle: bool = True, *, allow_pickle: bool = False
    ) -> DataFlow:
        """A dataflow of the file.

        Args:
            path: The file.
            data_paths: The dataset of each component, within the file.
            shuffle: Give each pass a new order.
            allow_pickle: Whether datapoints may hold any class, and so run any code.
        """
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
