"""The names and signatures of five classic loaders, over fastio. docs/migrating.md has each."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fastio._codecs.json_values import compress, decompress
from fastio.compat._array_lists import DataLoader, DataSaver
from fastio.compat._create_mmap import create_mmap
from fastio.compat._serializers import (
    HDF5Serializer,
    LMDBSerializer,
    NumpySerializer,
    TFRecordSerializer,
)

if TYPE_CHECKING:
    from fastio.compat._binaries import BinaryDataset, RandomChunkSampler, pad_collate_func
    from fastio.compat._hdf5_shards import (
        HDF5Dataset,
        default_opener,
        get_loaders,
        get_num_in_shard,
        getitem_func,
    )
    from fastio.compat._mmap_dataset import MMAPDataset

__all__ = [
    "BinaryDataset",
    "DataLoader",
    "DataSaver",
    "HDF5Dataset",
    "HDF5Serializer",
    "LMDBSerializer",
    "MMAPDataset",
    "NumpySerializer",
    "RandomChunkSampler",
    "TFRecordSerializer",
    "compress",
    "create_mmap",
    "decompress",
    "default_opener",
    "get_loaders",
    "get_num_in_shard",
    "getitem_func",
    "pad_collate_func",
]

# These modules import torch, so each is loaded when one of its names is first used.
_WITH_TORCH = {
    "_binaries": ("BinaryDataset", "RandomChunkSampler", "pad_collate_func"),
    "_hdf5_shards": (
        "HDF5Dataset",
        "default_opener",
        "get_loaders",
        "get_num_in_shard",
        "getitem_func",
    ),
    "_mmap_dataset": ("MMAPDataset",),
}


def __getattr__(name: str) -> Any:
    for module, names in _WITH_TORCH.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
