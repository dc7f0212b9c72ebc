"""The `codec=` option of the formats whose values do not say how they are encoded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fastio._base.failures import errors_in
from fastio._codecs.values import Decoder, decoder, guess
from fastio._formats.base import Option, Options

CODEC = Option("codec", "pickle, msgpack, raw, example or sequence_example.", metavar="NAME")


def decoder_for(
    path: str, options: Options, names: Sequence[str], values: Iterable[bytes]
) -> tuple[Any, Decoder]:
    """The codec and its decoder. Unless one is named, it is guessed from the first `values`."""
    codec: Any = options.extra.get("codec")
    guessed = codec is None
    if guessed:
        with errors_in(path):
            codec = guess(values, names)
    return codec, decoder(codec, options.allow_pickle, guessed)
