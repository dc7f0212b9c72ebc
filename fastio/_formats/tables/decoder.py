"""From row groups to the arrays of some columns, and from those to strips."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.limits import UNPACKED_BYTES
from fastio._base.nests import NO_NULLS
from fastio._formats.base import Numbers
from fastio._formats.tables.columns import Column
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.members import StackedColumn
from fastio._formats.tables.promotion import Labels, converted
from fastio._formats.tables.row_groups import RowGroups
from fastio._formats.tables.types import Tree
from fastio._storage.cache.pieces import Strip
from fastio.errors import FormatError

_LARGE_ARRAY_NBYTES = 2**16  # Smaller ones are quicker to join than to write one by one.


class Decoder:
    """Gives `columns`. `inputs` has each that they need, as it is stored and as it is read.

    Those in `constants` are not in the file: they are Hive's values.
    """

    def __init__(
        self,
        groups: RowGroups,
        inputs: list[tuple[Column, Column]],
        columns: list[Column],
        constants: dict[str, Any],
        labels: Labels,
    ) -> None:
        self._groups, self._inputs, self.columns = groups, inputs, columns
        self._constants, self._labels = constants, labels
        self._names = [column.name for _, column in inputs if column.name not in constants]

    def places(self, groups: range) -> list[tuple[int, int]]:
        return self._groups.places(groups, self._names) if self._names else []

    def passed(self, group: int) -> range:
        return self._groups.passed(group, self._names) if self._names else range(0)

    def strips(self, groups: range) -> Iterator[Strip]:
        nbytes = 0
        for count, arrays in self.arrays(groups):
            with decoding("its block of rows"):
                size = sum(array.get_total_buffer_size() for array in arrays)
                _require_room(nbytes := nbytes + size)
                is_large = size >= _LARGE_ARRAY_NBYTES * len(arrays)
                make = _uncopied if is_large and self._groups.has_own_buffers else strip_of
                strip = make(count, arrays, self.columns)
            yield strip

    def arrays(self, groups: range) -> Iterator[tuple[int, list[Any]]]:
        """For one batch of rows after another: their number, and an array for each column."""
        path, counts = self._groups.file.name, self._groups.counts
        first = int(counts[: groups.start].sum())
        batches: Iterable[Any] = map(range, counts[groups].tolist())
        for batch in self._groups.decode(groups, self._names) if self._names else batches:
            with decoding("its block of rows"):
                read = {pair[1].name: self._array(batch, *pair) for pair in self._inputs}
                arrays = [
                    one.made_of(read, path, first) if type(one) is StackedColumn else read[one.name]
                    for one in self.columns
                ]
            yield len(batch), arrays
            first += len(batch)

    def _array(self, batch: Any, stored: Column, column: Column) -> Any:
        name = column.name
        if name in self._constants:
            _require_room(len(batch) * (4 + len(str(self._constants[name]))))
            array = pyarrow().repeat(self._constants[name], len(batch))
        else:
            array = stored.plain(batch.column(name))
        if stored is column and not any(path[0] == name for path in self._labels):
            return array
        return converted(array, column.plain_type, (name,), self._labels)


def _require_room(nbytes: int) -> None:
    if nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("its block of rows, once decoded,"))


def piece_version(
    stamp: Any, columns: Sequence[Column], constants: dict[str, Any], labels: Labels
) -> Any:
    """All that the pieces of these columns depend on."""
    # Another pyarrow may give a column another type.
    types = [(c.name, t.kind, t.offset_nbytes, t.size) for c in columns for t in c.tree.walk()]
    described = [column.description for column in columns]
    return stamp, types, described, list(map(str, constants.values())), labels


def strip_of(count: int, arrays: list[Any], columns: Sequence[Column]) -> Strip:
    """The arrays as one message of Arrow's, which holds no more of a buffer than they use."""
    pa = pyarrow()
    batch = pa.record_batch(arrays, names=[column.name for column in columns])
    message = batch.serialize()
    within = pa.ipc.read_record_batch(message, batch.schema).columns
    start = message.address
    return Strip(count, [message], nodes_of(within, columns, lambda one: one.address - start, []))


def _uncopied(count: int, arrays: list[Any], columns: Sequence[Column]) -> Strip:
    """The arrays' own buffers, whole."""
    buffers: list[Any] = []
    nbytes = 0

    def appended(buffer: Any) -> int:
        nonlocal nbytes
        place, padding = nbytes, bytes(-buffer.size % 64)
        buffers.extend((buffer, padding))
        nbytes += buffer.size + len(padding)
        return place

    return Strip(count, buffers, nodes_of(arrays, columns, appended, []))


def nodes_of(
    arrays: list[Any], columns: Sequence[Column], place_of: Callable[[Any], int], made: list[Any]
) -> Numbers:
    """Where plain arrays lie, given where each of their buffers does.

    Bits that a slice cuts within a byte are copied, into arrays that are added to `made`.
    """
    nodes: list[tuple[int, int, int]] = []

    def place(buffer: Any, skipped: int) -> int:
        return place_of(buffer) + skipped if buffer is not None and buffer.size else 0

    def bits(buffer: Any, array: Any) -> int:
        first, shift = divmod(array.offset, 8)
        if not shift or not len(array):
            return place(buffer, first)
        stored = np.frombuffer(buffer, np.uint8)[first : first + len(array) // 8 + 2]
        made.append(
            np.packbits(np.unpackbits(stored, bitorder="little")[shift:], bitorder="little")
        )
        return place_of(pyarrow().py_buffer(made[-1]))

    def add(array: Any, tree: Tree) -> None:
        array = getattr(array, "storage", array)
        kind, buffers, offset = tree.kind, array.buffers(), array.offset
        validity = bits(buffers[0], array) if array.null_count and buffers[0] else NO_NULLS
        data = NO_NULLS
        if kind == "bool":
            data = bits(buffers[1], array)
        elif tree.offset_nbytes or kind in ("number", "fixed", "union"):
            data = place(buffers[1], offset * (tree.offset_nbytes or tree.size // 8))
        nodes.append((len(array), validity, data))
        children = tree.children
        if kind in ("bytes", "str"):
            nbytes, skipped = buffers[-1].size if buffers[-1] else 0, offset * tree.size
            nodes.append((nbytes - skipped, NO_NULLS, place(buffers[-1], skipped)))
        elif kind in ("list", "map"):
            add(array.values[offset * tree.size :], children[0])
        elif children:
            if children[0].kind == "raw":  # a dense union's offsets
                nodes.append((len(array), NO_NULLS, place(buffers[2], 4 * offset)))
                children = children[1:]
            for k, child in enumerate(children):
                add(array.field(k), child)

    for array, column in zip(arrays, columns, strict=True):
        add(array, column.tree)
    return np.array(nodes, np.int64).reshape(-1, 3)
