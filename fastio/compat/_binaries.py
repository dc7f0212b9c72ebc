"""BinaryDataset, with its sampler and its collate function: two folders of raw files."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from fastio._base.checks import checked_int
from fastio._core import Request, as_indices
from fastio._formats import files
from fastio._storage.local import source_of
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.unread import Records
from fastio.collate import Pad, collation, from_records
from fastio.compat._common import Path, shuffle_key
from fastio.compat._torch_dataset import TorchDataset, torch
from fastio.samplers import ChunkSampler
from fastio.torch import Collate
from fastio.torch._transport import build_tensors

_FROM_BYTES = collation({0: Pad(dtype="int16", shift=1)})
_FROM_ITEMS = Collate()


class _Files(Reader):
    """Some entries of `all_files`, by their numbers in it."""

    def __init__(self, entries: dict[int, Any], max_len: int | None) -> None:
        super().__init__(len(entries))
        self._entries = entries
        self._max_len = max_len

    def stored(self, index: int) -> tuple[Any, int]:
        path, label = self._entries[index][:2]
        return files.content(source_of(path), index, self._max_len), label

    def read(self, indices: Indices) -> list[Any]:
        items = []
        for index in indices.tolist():
            x, y = from_records([self.stored(index)], _FROM_BYTES).batch()
            items.append((torch.from_numpy(x[0]), torch.from_numpy(y)))
        return items


class _UnreadFiles(Records):
    _reader: _Files

    def padded(self) -> Request:
        return from_records(list(map(self._reader.stored, self._indices.tolist())), _FROM_BYTES)


class BinaryDataset(TorchDataset):
    """Every file below `good_dir` (label 0) and `bad_dir` (label 1), gunzipped if it is gzip.

    An item is `(x, y)`: the first `max_len` bytes, each plus one, as int16; and `tensor([label])`.
    `all_files` lists `(path, label, size on disk)`.

    Args:
        good_dir: The folder of label 0.
        bad_dir: The folder of label 1.
        sort_by_size: Order the files by their size on disk, smallest first.
        max_len: The most bytes to take of each.
    """

    def __init__(
        self, good_dir: Path, bad_dir: Path, sort_by_size: bool = False, max_len: int = 4000000
    ) -> None:
        self.max_len = max_len if max_len is None else checked_int("max_len", max_len, 0)
        self.all_files = [
            (os.path.join(folder, name), label, size)
            for label, folder in enumerate(map(os.fsdecode, (good_dir, bad_dir)))
            for name, size in files.find(source_of(folder))
        ]
        if sort_by_size:
            self.all_files.sort(key=operator.itemgetter(2))

    def __len__(self) -> int:
        return len(self.all_files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return BinaryDataset.__getitems__(self, [index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        """The items, read only when looked at: `pad_collate_func` never does."""
        checked = as_indices(indices, len(self.all_files))
        entries = {index: self.all_files[index] for index in checked.tolist()}
        return _UnreadFiles(_Files(entries, self.max_len), checked)


def pad_collate_func(batch: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """`(x, y)` items as x of shape (B, longest), padded with 0, and y of shape (B,).

    Args:
        batch: A BinaryDataset's items.
    """
    if type(batch) is _UnreadFiles and "data" not in vars(batch):
        return build_tensors(batch.padded().batch)
    x, y = _FROM_ITEMS([item[:2] for item in batch])
    return x, y[:, 0] if y.ndim > 1 else y


class RandomChunkSampler(torch.utils.data.Sampler[int]):
    """Indices in runs of `batch_size` neighbours: the runs shuffled, the short one last.

    Each pass has a new order, which follows `random.seed`.

    Args:
        data_source: Anything with a `len`.
        batch_size: The length of a run.
    """

    def __init__(self, data_source: Sized, batch_size: int) -> None:
        self.data_source = data_source
        self.batch_size = checked_int("batch_size", batch_size, 1)

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        # A generator, so that the iterators which DataLoader makes and drops draw no order.
        yield from ChunkSampler(self.data_source, self.batch_size, seed=shuffle_key())
