"""Record numbers in, padded and checksummed training batches out, in one native call.

The names in `__all__`, `fastio.torch` and `fastio.compat` are public. All else may change.
"""

import typing as _typing

from fastio import _core  # noqa: F401  # so that a copy that was never built fails here
from fastio._base import exits as _exits  # noqa: F401  # for its hook, which must run after the user's
from fastio._base.extras import imported as _imported
from fastio._base.handles import _unseal  # noqa: F401  # and the importer that it installs
from fastio._batching import RULES as _RULES

__version__ = "0.2.0"

# A module is loaded when one of its names is first used.
_MODULES = {
    name: module
    for module, names in {
        "_opening.opening": "index open",
        "_saving.tokenizing": "Tokenize",
        "collate": " ".join([*_RULES, "pad"]),
        "dataset": "Dataset concat merge",
        "errors": "CorruptDataError FastioError FormatError IncompleteFileWarning",
        "loader": "Loader",
        "record_file": "RecordFile",
        "samplers": "BucketSampler ChunkSampler MixSampler WeightedSampler",
        "saver": "Saver",
    }.items()
    for name in names.split()
}

if _typing.TYPE_CHECKING:
    from fastio import torch as torch
    from fastio._batching.arrays import Pack as Pack
    from fastio._batching.arrays import Pad as Pad
    from fastio._batching.audio.rule import DecodeAudio as DecodeAudio
    from fastio._batching.audio.rule import LogMel as LogMel
    from fastio._batching.codes import Codes as Codes
    from fastio._batching.images.augment import ColorJitter as ColorJitter
    from fastio._batching.images.boxes import Boxes as Boxes
    from fastio._batching.images.masks import DecodeMask as DecodeMask
    from fastio._batching.images.rule import DecodeImage as DecodeImage
    from fastio._batching.offsets import Offsets as Offsets
    from fastio._opening.opening import index as index
    from fastio._opening.opening import open as open
    from fastio._saving.tokenizing import Tokenize as Tokenize
    from fastio.collate import pad as pad
    from fastio.dataset import Dataset as Dataset
    from fastio.dataset import concat as concat
    from fastio.dataset import merge as merge
    from fastio.errors import CorruptDataError as CorruptDataError
    from fastio.errors import FastioError as FastioError
    from fastio.errors import FormatError as FormatError
    from fastio.errors import IncompleteFileWarning as IncompleteFileWarning
    from fastio.loader import Loader as Loader
    from fastio.record_file import RecordFile as RecordFile
    from fastio.samplers import BucketSampler as BucketSampler
    from fastio.samplers import ChunkSampler as ChunkSampler
    from fastio.samplers import MixSampler as MixSampler
    from fastio.samplers import WeightedSampler as WeightedSampler
    from fastio.saver import Saver as Saver
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "torch":
            return _imported("fastio.torch")
        if name not in _MODULES:
            raise AttributeError(f"module 'fastio' has no attribute {name!r}")
        globals()[name] = found = getattr(_imported(f"fastio.{_MODULES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
