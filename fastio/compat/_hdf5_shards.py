"""HDF5Dataset and its helpers: shards of equal size, read by a function of the user's."""

from __future__ import annotations

import glob
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastio._base.failures import replaced
from fastio._base.handles import Handle
from fastio._core import as_indices
from fastio._formats import hdf5
from fastio._formats.base import Options
from fastio._formats.hdf5 import contents, library
from fastio._opening.discovery import equal_shards
from fastio._storage.local import source_of
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio.compat._common import Path
from fastio.compat._torch_dataset import TorchDataset, torch

Opener = Callable[[Any], Any]
Counts = Mapping[str, int] | None
Transform = Callable[[Any], Any] | None


def default_opener(path: Path) -> Any:
    """Open an h5py file, read-only.

    Args:
        path: The file.
    """
    with library.errors_of(os.fspath(path)):
        return library.open_file(path)


def getitem_func(file: Any, index: int) -> dict[str, Any]:
    """Row `index` of `data`, from channels-first BGR to channels-last RGB, and of `label`.

    Args:
        file: An h5py file.
        index: The row.
    """
    return _face(file["data"][index], file["label"][index])


def _face(image: np.ndarray, label: Any) -> dict[str, Any]:
    if image.ndim != 3:
        raise ValueError(f"a row of 'data' must be a channels-first image, not {image.shape}")
    image = image[:3]
    sample = np.empty((*image.shape[1:], len(image)), image.dtype)
    for channel, plane in enumerate(image[::-1]):  # several times quicker than a transposed copy
        sample[:, :, channel] = plane
    return {"sample": sample, "label": label}


def get_num_in_shard(
    shard_p: Path, files_and_shards: Counts, opener: Opener = default_opener
) -> int:
    """How many rows a shard has.

    Args:
        shard_p: Its path.
        files_and_shards: Row counts by base name. A shard that is not in it is opened and counted.
        opener: Gives the h5py file for a path.
    """
    name = os.path.basename(shard_p)
    if files_and_shards and name in files_and_shards:
        return int(files_and_shards[name])
    file = opener(shard_p)
    with library.errors_of(os.fspath(shard_p)):
        return contents.numbered_count(file) or contents.row_count(
            contents.with_rows(contents.stored_datasets(file))
        )


def _sample_of(path: Path) -> str:
    return source_of(path).open("pread").watch()


def _open_unchanged(opener: Opener, path: Path, sample: str) -> Any:
    if _sample_of(path) != sample:
        raise replaced(os.fspath(path))
    return opener(path)


class HDF5Dataset(Handle, TorchDataset):
    """Item `i` is `custom_getitem(file, i % num_per_shard)` on shard `ps[i // num_per_shard]`.

    Args:
        file_ps: The shards' paths. All have as many rows, but a shorter last one is dropped.
        custom_getitem: Gives an item for an h5py file and a row, as `getitem_func` does.
        files_and_shards: Row counts by base name. A shard that is not in it is counted.
        transform: Maps each item's "sample".
        transform_label: Maps each item's "label".
        shuffle_shards: Put the shards in a random order, once.
        opener: Gives the h5py file for a path.
        seed: The random seed of that order.
    """

    def __init__(
        self,
        file_ps: Iterable[Path],
        custom_getitem: Callable[[Any, int], Any],
        files_and_shards: Counts,
        transform: Transform = None,
        transform_label: Transform = None,
        shuffle_shards: bool = True,
        opener: Opener = default_opener,
        seed: int = 42,
    ) -> None:
        self.ps, self.num_per_shard = self.filter_smaller_shards(file_ps, opener, files_and_shards)
        if shuffle_shards:
            random.Random(seed).shuffle(self.ps)
        self.custom_getitem = custom_getitem
        self.opener = opener
        self.transform = transform
        self.transform_label = transform_label
        self.__handles = {
            path: library.Handle(_open_unchanged, opener, path, _sample_of(path))
            for path in self.ps
        }
        is_native = custom_getitem is getitem_func and opener is default_opener
        self.__faces = _Faces(self.ps, self.num_per_shard) if is_native else None

    @staticmethod
    def filter_smaller_shards(
        file_ps: Iterable[Path], opener: Opener = default_opener, files_and_shards: Counts = None
    ) -> tuple[list[Any], int]:
        """The sorted paths and their one row count. The last may be shorter, and is dropped.

        Args:
            file_ps: The shards' paths.
            opener: Gives the h5py file for a path.
            files_and_shards: Row counts by base name. A shard that is not in it is counted.
        """
        if isinstance(file_ps, str):
            raise TypeError(f"file_ps must be a list of paths, not the one path {file_ps!r}")
        paths = sorted(file_ps, key=os.fspath)
        if not paths:
            raise ValueError("there are no shards: the list of files is empty")
        if missing := [path for path in paths if not os.path.isfile(path)]:
            raise ValueError(f"the shard {missing[0]} is missing")
        counts = [get_num_in_shard(path, files_and_shards, opener) for path in paths]
        return paths[: equal_shards(list(map(str, paths)), counts)], counts[0]

    def __len__(self) -> int:
        return len(self.ps) * self.num_per_shard

    def __getitem__(self, index: int) -> Any:
        return HDF5Dataset.__getitems__(self, [index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        checked = as_indices(indices, len(self.ps) * self.num_per_shard).tolist()
        places = [(self.ps[k // self.num_per_shard], k % self.num_per_shard) for k in checked]
        if self.__faces is not None and self.custom_getitem is getitem_func:
            items = self.__faces.read(places)
        else:
            items = (self.custom_getitem(self.__handles[path].get(), row) for path, row in places)
        return list(map(self.__transformed, items))

    def __transformed(self, item: Any) -> Any:
        if self.transform is not None:
            item["sample"] = self.transform(item["sample"])
        if self.transform_label is not None:
            item["label"] = self.transform_label(item["label"])
        return item


class _Faces:
    """Gives what `getitem_func` does, without h5py."""

    def __init__(self, paths: list[Path], rows: int) -> None:
        options = Options(fields=("data", "label"), extra={"decode": False})
        files = ShardSet.of(
            "hdf5", options, [hdf5.FORMAT.open(source_of(p), options) for p in paths]
        )
        count, path = min(zip(files.counts, files.paths, strict=True))
        if count < rows:
            raise ValueError(f"{path} has {count:,} rows, but files_and_shards says {rows:,}")
        self._reader = Stored(files)
        self._starts = dict(zip(paths, files.starts.tolist(), strict=False))

    def read(self, places: list[tuple[Path, int]]) -> Iterator[Any]:
        indices = np.array([self._starts[path] + row for path, row in places], np.int64)
        return (_face(*record.values()) for record in self._reader.read(indices))


def get_loaders(
    files_and_shards: Counts,
    files_path: Path,
    test_filenames: Iterable[str],
    custom_getitem: Callable[[Any, int], Any],
    extension: str = ".h5",
    transform: Transform = None,
    transform_label: Transform = None,
    batch_size: int = 16,
    num_workers: int = 8,
    use_gpu: bool = True,
) -> tuple[torch.utils.data.DataLoader[Any], torch.utils.data.DataLoader[Any]]:
    """Train and test loaders over the files that match `files_path + "*" + extension`.

    Args:
        files_and_shards: Row counts by base name. A shard that is not in it is counted.
        files_path: What the files' paths start with.
        test_filenames: A file whose name contains one of these is in the test set, which is read
            in order. The rest are shuffled, and their last batch is dropped if it is short.
        custom_getitem: Gives an item for an h5py file and a row, as `getitem_func` does.
        extension: What the files' paths end with.
        transform: Maps each item's "sample".
        transform_label: Maps each item's "label".
        batch_size: Items in a batch.
        num_workers: Processes of each loader.
        use_gpu: Pin the batches' memory.
    """
    # A Path can't keep the slash that makes the prefix a folder.
    folder = isinstance(files_path, os.PathLike) and os.path.isdir(files_path)
    prefix = os.path.join(files_path, "") if folder else os.fspath(files_path)
    pattern = f"{prefix}*{extension}"
    paths = glob.glob(pattern) or glob.glob(f"{glob.escape(prefix)}*{extension}")
    names = [test_filenames] if isinstance(test_filenames, str) else list(test_filenames)
    tested = {path for path in paths if any(name in os.path.basename(path) for name in names)}
    if not 0 < len(tested) < len(paths):
        raise ValueError(
            f"{len(paths):,} files match {pattern!r} and {len(tested):,} of them are named by"
            f" {names}; training and testing each need one at least"
        )

    def loader(chosen: set[str], train: bool) -> torch.utils.data.DataLoader[Any]:
        return torch.utils.data.DataLoader(
            HDF5Dataset(
                chosen, custom_getitem, files_and_shards, transform, transform_label, train
            ),
            batch_size=batch_size,
            shuffle=train,
            drop_last=train,
            num_workers=num_workers,
            pin_memory=use_gpu,
        )

    return loader(set(paths) - tested, True), loader(tested, False)
