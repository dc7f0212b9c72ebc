"""Record numbers in, padded and checksummed training batches out, in one native call.

The names in `__all__`, `fastio.torch` and `fastio.compat` are public. All else may change.
"""

from fastio._open import open
from fastio.collate import Pack, Pad, pad
from fastio.dataset import Dataset, concat
from fastio.errors import CorruptDataError, FastioError, FormatError, IncompleteFileWarning
from fastio.record_file import RecordFile
from fastio.saver import Saver

__version__ = "0.1.0"

__all__ = [
    "CorruptDataError",
    "Dataset",
    "FastioError",
    "FormatError",
    "IncompleteFileWarning",
    "Pack",
    "Pad",
    "RecordFile",
    "Saver",
    "concat",
    "open",
    "pad",
]
