"""Record numbers in, padded and checksummed training batches out, in one native call."""

from fastio.errors import CorruptDataError, FastioError, FormatError, IncompleteFileWarning

__version__ = "0.1.0"

__all__ = ["CorruptDataError", "FastioError", "FormatError", "IncompleteFileWarning"]
