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


def __getattr__(name: str) -> Any:
    """The other public names need torch, so they are imported at their first use."""
    if name in __all__:
        for module in ("_binaries", "_mmap_dataset", "_hdf5_shards"):
            if name in (found := vars(importlib.import_module(f"{__name__}.{module}"))):
                return found[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
