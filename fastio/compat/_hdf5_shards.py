"""HDF5Dataset and its helpers: shards of equal size, read by a function of the user's."""

from __future__ import annotations

import glob
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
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

_FACE_FIELDS = ("data", "label")


def default_opener(path: Path) -> Any:
    """The h5py file, read-only."""
    with library.errors_of(os.fspath(path)):
        return library.open_file(path)


def getitem_func(file: Any, index: int) -> dict[str, Any]:
    """Row `index` of `data`, from channels-first BGR to channels-last RGB, and of `label`."""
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
    """The shard's rows: those that `files_and_shards` gives for its base name, else its own."""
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


def _open_unchanged(opener: Opener, path: Path, identity: tuple[int, int] | str) -> Any:
    """`identity` is a sample of the content, or in a pickle from release 0.1 the size and time."""
    source = source_of(path)
    if (_sample_of(path) if isinstance(identity, str) else source.identity()) != identity:
        raise replaced(os.fspath(path))
    return opener(path)


class HDF5Dataset(Handle, TorchDataset):
    """Item `i` is `custom_getitem(file, i % num_per_shard)` on shard `ps[i // num_per_shard]`.

    `transform` then maps its "sample", and `transform_label` its "label".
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
        self.__native: dict[Any, Stored] = {}
        if custom_getitem is getitem_func and opener is default_opener:
            self.__native = {path: _open_faces(path, self.num_per_shard) for path in self.ps}

    @staticmethod
    def filter_smaller_shards(
        file_ps: Iterable[Path], opener: Opener = default_opener, files_and_shards: Counts = None
    ) -> tuple[list[Any], int]:
        """The sorted paths and their one row count. The last may be shorter, and is dropped."""
        if isinstance(file_ps, str):
            raise TypeError(f"file_ps must be a list of paths, not the one path {file_ps!r}")
        paths = sorted(file_ps, key=os.fspath)
        if not paths:
            raise ValueError("there are no shards: the list of files is empty")
        for path in paths:
            if not os.path.isfile(path):
                raise ValueError(f"the shard {path} is missing")
        counts = [get_num_in_shard(path, files_and_shards, opener) for path in paths]
        return paths[: equal_shards(list(map(str, paths)), counts)], counts[0]

    def __len__(self) -> int:
        return len(self.ps) * self.num_per_shard

    def __getitem__(self, index: int) -> Any:
        return HDF5Dataset.__getitems__(self, [index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        checked = as_indices(indices, len(self.ps) * self.num_per_shard).tolist()
        places = [divmod(index, self.num_per_shard) for index in checked]
        if not (self.__native and self.custom_getitem is getitem_func):
            files = (self.__handles[self.ps[shard]].get() for shard, _ in places)
            return [
                self.__transformed(self.custom_getitem(file, row))
                for file, (_, row) in zip(files, places, strict=True)
            ]
        rows: dict[int, list[int]] = {}
        for shard, row in places:
            rows.setdefault(shard, []).append(row)
        records = {
            shard: iter(self.__native[self.ps[shard]].read(np.array(wanted, np.int64)))
            for shard, wanted in rows.items()
        }
        return [self.__transformed(_face(*next(records[shard]).values())) for shard, _ in places]

    def __transformed(self, item: Any) -> Any:
        if self.transform is not None:
            item["sample"] = self.transform(item["sample"])
        if self.transform_label is not None:
            item["label"] = self.transform_label(item["label"])
        return item


def _open_faces(path: Path, rows: int) -> Stored:
    options = Options(fields=_FACE_FIELDS, extra={"decode": False})
    shard = hdf5.FORMAT.open(source_of(path), options)
    if shard.count < rows:
        raise ValueError(f"{path} has {shard.count:,} rows, but files_and_shards says {rows:,}")
    return Stored(ShardSet.of("hdf5", options, [shard]))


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

    Those whose name contains one of `test_filenames` are the test set. `use_gpu` pins memory.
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
