"""The `codec=` option of the formats that store opaque values: LMDB and TFRecord."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fastio._codecs import examples, msgpack_values, pickles
from fastio.errors import CorruptDataError, FormatError

Decoder = Callable[[bytes], Any]

GENERAL = ("pickle", "msgpack", "raw")
WITH_EXAMPLES = (*GENERAL, "example", "sequence_example")

GUESS_RECORDS = 64  # how far a format looks for a value that is not empty

# Counts of tensors and buffers, then the start of an Arrow stream's schema message.
_PYARROW = re.compile(
    rb"(?:...\0){2,4}(?:\xff{4})?...\0\x10\0\0\0\0\0\n\0[\x0c\x0e]\0\x06\0\x05\0\x08\0", re.DOTALL
).match


def check(codec: Any, names: Sequence[str]) -> None:
    if not (codec is None or callable(codec) or codec in names):
        raise ValueError(f"codec must be a function or one of {', '.join(names)}, not {codec!r}")


def guess(values: Iterable[bytes], names: Sequence[str] = GENERAL) -> str:
    """The codec among `names` that fits the first of `values` that is not empty."""
    data = next(filter(None, values), b"")
    if not data:
        return "raw"
    _refuse_pyarrow(data)
    if pickles.is_pickle(data):
        return "pickle"
    if "example" in names and (kind := examples.kind_of(data)):
        return kind
    return "msgpack" if msgpack_values.is_msgpack(data) else "raw"


def decoder(codec: str | Decoder, allow_pickle: bool, guessed: bool = False) -> Decoder:
    """The function that turns a stored value into a record."""
    if callable(codec):
        return codec
    if codec == "raw":
        return bytes
    # Lambdas, since a partial with keywords takes a fifth as long as a small pickle.
    loaders: dict[str, Decoder] = {
        "pickle": lambda data: pickles.loads(data, allow_pickle),
        "msgpack": lambda data: msgpack_values.loads(data, allow_pickle),
        # After a guess, a later SequenceExample must not lose its lists without a word.
        "example": lambda data: examples.load_example(data, guessed),
        "sequence_example": examples.load_sequence_example,
    }
    load = loaders[codec]
    advice = f' (codec="{codec}" was guessed from the first record; pass codec= to choose another)'

    def decode(data: bytes) -> Any:
        try:
            return load(data)
        except CorruptDataError as error:
            _refuse_pyarrow(data)
            if guessed:
                raise CorruptDataError(f"{error.cause}{advice}") from error
            raise

    return decode


def _refuse_pyarrow(data: bytes) -> None:
    if _PYARROW(data):
        raise FormatError(
            "the value was written with pyarrow.serialize, which pyarrow has withdrawn; "
            'codec="raw" gives its bytes'
        )
