"""`fastio.Tokenize`: what it takes, and the ids that it gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastio._base.checks import checked_int, field_names
from fastio._base.extras import imported
from fastio._base.field_paths import missing_field
from fastio._base.handles import Handle
from fastio._codecs.columns import rows_of


class TextError(ValueError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


class Tokenize(Handle):
    """A function for `ds.save` that turns text into token ids.

        tokens = ds.save("tokens", fastio.Tokenize("openai-community/gpt2"), jobs=8)

    The ids are those of transformers' `tokenizer(text)`, never cut or padded. They are uint16 if
    the vocabulary fits, and else int32. It needs `pip install "fastio[tokenize]"`.

    Args:
        tokenizer: A name on the Hub, a folder, a tokenizer.json, or a tokenizer of transformers or
            of tokenizers.
        field: The field that holds the text.
        output: The name of the ids.
        end: Whether to append the end-of-text id, unless it is last already; or the id to append.
        keep: Other fields to save beside the ids.
    """

    def __init__(
        self,
        tokenizer: Any,
        field: str | int = "text",
        *,
        output: str = "input_ids",
        end: bool | int = True,
        keep: Iterable[str] | str = (),
    ) -> None:
        (self._field,) = field_names([field])
        self._output = output
        self._keep: tuple[Any, ...] = field_names(keep) if keep else ()
        if not all(isinstance(name, str) for name in (output, *self._keep)):
            raise TypeError("output and keep must be the names of fields")
        if output in self._keep:
            raise ValueError(f"{output!r} is both kept and the ids' name; give another output=")
        self._fields = tuple(dict.fromkeys([self._field, *self._keep]))
        self._end = None if isinstance(end, bool) else checked_int("end", end, 0)
        self._engine = engine = imported("fastio._saving.tokenizers").engine_of(tokenizer)
        if end is True and (own := engine.end) is None:
            raise ValueError(
                "this tokenizer names no end-of-text token; give its id as end=, or end=False to"
                " append none"
            )
        if end is True:
            self._end = own
        if self._end is not None and self._end > engine.last_id:
            raise ValueError(f"end={end} is no token's id; the last is {engine.last_id}")
        self._dtype = np.dtype(np.uint16 if engine.last_id < 2**16 else np.int32)
        self._identity = f"{engine.identity} {self._fields} {self._keep} {output} {self._end}"

    def __call__(self, batch: Mapping[Any, Any]) -> dict[str, Any]:
        """The ids of each text, and the fields that are kept.

        Args:
            batch: A dict of lists.
        """
        if missing := [name for name in self._fields if name not in batch]:
            raise missing_field(missing[0], batch)
        texts = batch[self._field]
        if isinstance(texts, str):
            raise TypeError("Tokenize takes batches: give it to ds.save, and not to ds.map")
        if set(map(type, texts)) - {str}:
            texts = [self._text(row, value) for row, value in enumerate(texts)]
        try:
            ids, stops = self._engine.encode(list(texts))
        except (TypeError, ValueError):
            for row, text in enumerate(texts):
                self._text(row, text)
            raise
        ids = ids.astype(self._dtype)
        if self._end is not None:
            lacking = np.diff(stops, prepend=0) == 0
            lacking[~lacking] = ids[stops[~lacking] - 1] != self._end
            ids, stops = np.insert(ids, stops[lacking], self._end), stops + lacking.cumsum()
        return {self._output: rows_of(ids, stops), **{name: batch[name] for name in self._keep}}

    def _text(self, row: int, value: Any) -> str:
        advice = "ds.filter can leave such records out, or ds.map can mend them"
        try:
            if isinstance(value, str | bytes):
                return (value if isinstance(value, bytes) else value.encode()).decode()
        except UnicodeError as error:
            cause = f"field {self._field!r} is not valid Unicode at {error.start}"  # type: ignore[attr-defined]
            raise TextError(row, f"{cause}; {advice}") from None
        if value is None:
            raise TextError(row, f"field {self._field!r} is null; {advice}")
        cause = f"field {self._field!r} is {type(value).__name__}, not text"
        raise TextError(row, f"{cause}; field= names the one that holds the text")


Tokenize.__module__ = "fastio"
