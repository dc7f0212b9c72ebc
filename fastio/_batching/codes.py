"""`Codes`, the rule for categories."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastio._base.failures import some_of
from fastio._base.layouts import Name
from fastio._batching.fields import BatchField, Fields, Where
from fastio._batching.outputs import Output, array_output
from fastio._batching.rule import Batch, Context, Converter, Finisher, Rule


@dataclass(frozen=True)
class Codes(Rule):
    """Make each text or number its place in a list, as int64. Any other raises.

        batch = ds.batch([0, 1], {"breed": fastio.Codes(["beagle", "collie", "pug"])})

    Args:
        values: The categories, in the order of their codes. None among them stands for a null,
            and for NaN.
    """

    values: Iterable[Any]

    def _checked(self) -> dict[str, Any]:
        given = self.values
        # A set of texts has another order in each process, and a dict may hold other codes.
        if isinstance(given, str | bytes | set | frozenset | Mapping) or not isinstance(
            given, Iterable
        ):
            advice = "; sorted() makes one" if isinstance(given, Set) else ""
            raise ValueError(f"values must be a list, not a {type(given).__name__}{advice}")
        values = tuple(map(_plain, given.to_pylist() if hasattr(given, "to_pylist") else given))
        try:
            counts = Counter(values)
        except TypeError:
            raise ValueError("values must be texts or numbers") from None
        if twice := [value for value, count in counts.items() if count > 1]:
            raise ValueError(f"values must hold each category once, but {twice[0]!r} comes again")
        return {"values": values}

    def _choose(self, fields: Fields) -> list[Name]:
        raise ValueError("Codes needs a field's name, as in collate={'label': Codes(...)}")

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        return None

    def _outputs(self, context: Context) -> dict[Any, Output]:
        source = context.fields["source"]
        type_, *others = source.types
        if others or type_.kind not in ("array", "scalar") or type_.dtype.kind not in "biuf":  # type: ignore[union-attr]
            return {context.name: Output(source)}
        output = array_output(source, "pad")
        output.same_shape, output.shape_advice = True, "Codes does not pad"
        return {context.name: output}

    def _finisher(self, name: Name) -> Finisher:
        codes = {value: code for code, value in enumerate(self.values)}
        # HDF5 and TFRecord give text as bytes.
        encoded = {v.encode(errors="replace"): k for v, k in codes.items() if isinstance(v, str)}
        return functools.partial(self._finish, name, encoded | codes)

    def _finish(self, name: Name, codes: dict[Any, int], batch: Batch, where: Where) -> None:
        found = batch[name]
        is_array = isinstance(found, np.ndarray)
        flat = found.ravel().tolist() if is_array else found
        try:
            coded = np.fromiter(map(codes.__getitem__, flat), np.int64, len(flat))
            batch[name] = coded.reshape(found.shape) if is_array else coded
            return
        except (KeyError, TypeError):  # NaN, lists, or a value that has no code
            rows = []
        for row, value in enumerate(found):
            try:
                rows.append(np.array(_coded(value, codes), np.int64))
            except (KeyError, TypeError) as error:
                raise self._refusal(f"{where(row)}: field {name!r}", error.args[0]) from None
            if rows[-1].shape != rows[0].shape:
                cause = f"has another length than in {where(0)}; Codes does not pad"
                raise ValueError(f"{where(row)}: field {name!r} {cause}")
        batch[name] = np.stack(rows)

    def _refusal(self, subject: str, value: Any) -> ValueError:
        if value is None:
            return ValueError(f"{subject} has a null; None among the values of Codes gives it one")
        listed = some_of(list(map(repr, self.values)), 5) or "none"
        return ValueError(
            f"{subject} holds {value!r:.80}, which is not among the values of Codes ({listed})"
        )


def _plain(value: Any) -> Any:
    """Python's own value, with None for NaN and for pandas' NA."""
    value = value.item() if isinstance(value, np.generic) else value
    is_null = (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"
    return None if is_null else value


def _coded(value: Any, codes: dict[Any, int]) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else _plain(value)
    if isinstance(value, list | tuple):
        return [_coded(one, codes) for one in value]
    if isinstance(value, Mapping):
        raise KeyError(value)
    return codes[_plain(value)]
