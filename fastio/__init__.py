"""Record numbers in, padded and checksummed training batches out, in one native call.

The names in `__all__`, `fastio.torch` and `fastio.compat` are public. All else may change.
"""

import importlib as _importlib
import typing as _typing

from fastio._base.handles import _unseal  # noqa: F401  # first, for the importer that it installs
from fastio._opening.opening import index, open
from fastio._saving.tokenizing import Tokenize
from fastio.collate import (
    Boxes,
    Codes,
    ColorJitter,
    DecodeAudio,
    DecodeImage,
    DecodeMask,
    LogMel,
    Offsets,
    Pack,
    Pad,
    pad,
)
from fastio.dataset import Dataset, concat, merge
from fastio.errors import CorruptDataError, FastioError, FormatError, IncompleteFileWarning
from fastio.loader import Loader
from fastio.record_file import RecordFile
from fastio.samplers import BucketSampler, ChunkSampler, MixSampler, WeightedSampler
from fastio.saver import Saver

__version__ = "0.2.0"

__all__ = [
    "Boxes",
    "BucketSampler",
    "ChunkSampler",
    "Codes",
    "ColorJitter",
    "CorruptDataError",
    "Dataset",
    "DecodeAudio",
    "DecodeImage",
    "DecodeMask",
    "FastioError",
    "FormatError",
    "IncompleteFileWarning",
    "Loader",
    "LogMel",
    "MixSampler",
    "Offsets",
    "Pack",
    "Pad",
    "RecordFile",
    "Saver",
    "Tokenize",
    "WeightedSampler",
    "concat",
    "index",
    "merge",
    "open",
    "pad",
]

if _typing.TYPE_CHECKING:
    from fastio import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return _importlib.import_module(f"fastio.{name}")
        raise AttributeError(f"module 'fastio' has no attribute {name!r}")
