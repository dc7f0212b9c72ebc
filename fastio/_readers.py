"""What a Dataset reads through: the interface, and the views that only remap or transform."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Request, as_indices
from fastio._layout import Hidden, Name, missing_field, select_record, split_record
from fastio.collate import Collation
from fastio.errors import place

Indices = NDArray[np.int64]

_LENGTHS_AT_ONCE = 4096


class Reader:
    """Records by number. The `indices` that methods take are already checked and not negative."""

    count: int
    # Whether a request can run to its end without the GIL.
    native = False

    def __len__(self) -> int:
        return self.count

    def read(self, indices: Indices) -> list[Any]:
        raise NotImplementedError

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        request.put(self.read(indices), rows, None, indices)

    def request(self, indices: Any, collation: Collation) -> Request:
        checked = as_indices(indices, self.count)
        request = Request(len(checked), collation)
        self.fill(request, checked, None)
        return request

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Mapped(self, _Selector(names))

    def fields(self) -> list[Name]:
        return list(split_record(self.read(np.zeros(1, np.int64))[0])[1]) if self.count else []

    def check_fields(self, names: Sequence[Name]) -> None:
        """Raise now for a field that is not there, if that takes no user code to find out."""

    def lengths(self, name: Name) -> Indices:
        return self.measure(name, range(self.count))

    def measure(self, name: Name, indices: Any) -> Indices:
        """`lengths` the slow way, by looking at each record."""
        lengths = np.empty(len(indices), np.int64)
        step = _LENGTHS_AT_ONCE if self.native else 64
        for start in range(0, len(indices), step):
            chunk = as_indices(indices[start : start + step], self.count)
            request = Request(len(chunk))
            self.fill(request, chunk, None)
            found = request.lengths(name)
            for k in np.flatnonzero(found < 0):
                value = split_record(self.read(chunk[k : k + 1])[0])[1][name]
                try:
                    found[k] = len(value)
                except TypeError:
                    where = place(None, chunk[k])
                    raise ValueError(f"{where}: field {name!r} has no length") from None
            lengths[start : start + step] = found
        return lengths

    def has(self, name: Hidden) -> bool:
        return False

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        """Keys or properties, with None for a record that has none."""
        return [None] * len(indices)

    def metadata(self) -> dict[str, Any]:
        return {}

    def fingerprint(self) -> str:
        """Equal for the same data, wherever it has been moved. Saved loader states hold it."""
        return digest(self.count)

    def describe(self) -> str:
        return "a view"

    def close(self) -> None:
        """Release what this reader owns. A view owns nothing."""


def digest(*parts: Any) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


def by_part(starts: Indices, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """For each part that is asked for: its number, the indices within it, and their positions."""
    parts = starts.searchsorted(indices, "right") - 1
    order = parts.argsort(kind="stable")
    parts = parts[order]
    within = indices[order] - starts[parts]
    cuts = [0, *((parts[1:] != parts[:-1]).nonzero()[0] + 1).tolist(), len(parts)]
    for start, stop in zip(cuts, cuts[1:] if len(parts) else (), strict=False):
        yield int(parts[start]), within[start:stop], order[start:stop]


def gather(starts: Indices, indices: Indices, read: Callable[[int, Indices], Any]) -> list[Any]:
    """What `read(part, indices within it)` gives, in the order of `indices`."""
    if len(starts) == 1:
        return list(read(0, indices))
    values: list[Any] = [None] * len(indices)
    for part, within, positions in by_part(starts, indices):
        for position, value in zip(positions.tolist(), read(part, within), strict=True):
            values[position] = value
    return values


def starts_of(counts: Sequence[int]) -> Indices:
    return np.cumsum([0, *counts], dtype=np.int64)[:-1]


def merged(dicts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Every key, with its first value."""
    result: dict[str, Any] = {}
    for entries in dicts:
        result.update({key: value for key, value in entries.items() if key not in result})
    return result


def require_fields(names: Sequence[Name], present: Sequence[Name]) -> None:
    for name in names:
        if name not in present:
            raise missing_field(name, present)


class _Selector:
    def __init__(self, names: tuple[Name, ...]) -> None:
        self.names = names

    def __call__(self, record: Any) -> Any:
        return select_record(record, (self.names,))


class _View(Reader):
    """A reader over one other, whose keys and metadata it keeps."""

    def __init__(self, parent: Reader) -> None:
        self.parent = parent
        self.count = parent.count

    def has(self, name: Hidden) -> bool:
        return self.parent.has(name)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return self.parent.hidden(name, indices)

    def metadata(self) -> dict[str, Any]:
        return self.parent.metadata()

    def fingerprint(self) -> str:
        return self.parent.fingerprint()


class Mapped(_View):
    def __init__(self, parent: Reader, function: Callable[[Any], Any]) -> None:
        super().__init__(parent)
        self.function = function

    def read(self, indices: Indices) -> list[Any]:
        return [self.function(record) for record in self.parent.read(indices)]

    def describe(self) -> str:
        return f"mapped from {self.parent.describe()}"


class Subset(_View):
    def __init__(self, parent: Reader, chosen: range | Indices) -> None:
        super().__init__(parent)
        self.chosen = chosen
        self.count = len(chosen)
        self.native = parent.native

    def _within_parent(self, indices: Indices) -> Indices:
        if isinstance(self.chosen, range):
            return indices * self.chosen.step + self.chosen.start
        return self.chosen.take(indices)

    def read(self, indices: Indices) -> list[Any]:
        return self.parent.read(self._within_parent(indices))

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        self.parent.fill(request, self._within_parent(indices), rows)

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Subset(self.parent.select(names), self.chosen)

    def fields(self) -> list[Name]:
        return self.parent.fields() if self.native else super().fields()

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.native:
            self.parent.check_fields(names)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return self.parent.hidden(name, self._within_parent(indices))

    def lengths(self, name: Name) -> Indices:
        # A whole index column costs less than looking at one record in a hundred.
        if self.native and self.count * 100 > self.parent.count:
            with contextlib.suppress(ValueError):  # The trouble may lie outside the subset.
                return self.parent.lengths(name)[self._within_parent(np.arange(self.count))]
        return super().lengths(name)

    def fingerprint(self) -> str:
        # A sample of the choice tells two splits apart, at no cost however large they are.
        sample = self._within_parent(np.arange(0, self.count, self.count // 1024 + 1))
        return digest(self.parent.fingerprint(), self.count, sample.tolist())

    def describe(self) -> str:
        return f"a subset of {self.parent.describe()}"


class Concat(Reader):
    def __init__(self, parts: Sequence[Reader]) -> None:
        self.parts = list(parts)
        self.count = sum(map(len, parts))
        self.starts = starts_of([part.count for part in parts])
        self.native = all(part.native for part in parts)

    def read(self, indices: Indices) -> list[Any]:
        return gather(self.starts, indices, lambda part, within: self.parts[part].read(within))

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        for part, within, positions in by_part(self.starts, indices):
            self.parts[part].fill(request, within, positions if rows is None else rows[positions])

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Concat([part.select(names) for part in self.parts])

    def fields(self) -> list[Name]:
        return list({name: None for part in self.parts for name in part.fields()})

    def check_fields(self, names: Sequence[Name]) -> None:
        for part in self.parts:
            part.check_fields(names)

    def lengths(self, name: Name) -> Indices:
        return np.concatenate([np.empty(0, np.int64), *(p.lengths(name) for p in self.parts)])

    def has(self, name: Hidden) -> bool:
        return any(part.has(name) for part in self.parts)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return gather(self.starts, indices, lambda k, within: self.parts[k].hidden(name, within))

    def metadata(self) -> dict[str, Any]:
        return merged([part.metadata() for part in self.parts])

    def fingerprint(self) -> str:
        return digest(*(part.fingerprint() for part in self.parts))

    def describe(self) -> str:
        return f"{len(self.parts):,} datasets joined"


class Items(_View):
    """Any object with `__len__` and `__getitem__`, such as a subclass that overrides them."""

    def __init__(self, items: Any, base: Reader | None) -> None:
        self.items = items
        self.count = len(items)
        # Keys follow the records only if the subclass has not renumbered them.
        self.parent = base if base is not None and base.count == self.count else Reader()
        self.base = base

    def read(self, indices: Indices) -> list[Any]:
        fetch = getattr(type(self.items), "__getitems__", None)
        if fetch is not None:
            return list(fetch(self.items, indices.tolist()))
        return [self.items[index] for index in indices.tolist()]

    def metadata(self) -> dict[str, Any]:
        return {} if self.base is None else self.base.metadata()

    def fingerprint(self) -> str:
        return digest(self.count, "" if self.base is None else self.base.fingerprint())

    def describe(self) -> str:
        return f"a {type(self.items).__name__}"
