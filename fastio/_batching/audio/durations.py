"""The private rule behind `ds.durations`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastio import _core
from fastio._batching.audio.libraries import addresses
from fastio._batching.decoding import DecodingRule
from fastio._batching.outputs import Output
from fastio._batching.rule import Context


@dataclass(frozen=True)
class Duration(DecodingRule):
    """Each clip's seconds, as float64 `(batch, 1)`. With `decoded`, a bad clip has 0."""

    decoded: str | int | None = None
    source: Any = None

    _sources = ("source",)
    _extras: ClassVar = {"decoded": "decoded"}
    _noun = "clip"

    @property
    def _key(self) -> Any:
        return vars(self)["_key"], *_core.audio_limits()

    def _outputs(self, context: Context) -> dict[Any, Output]:
        output = Output(context.fields["source"], "decode", 1, np.dtype(np.float64))
        output.extras, output.decoder = self._core_extras(), _core.DurationDecoder(addresses())
        return {context.name: output}


Duration.__name__ = "ds.durations"  # which is what errors call it
