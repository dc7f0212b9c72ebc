# distutils: extra_compile_args = -O3
"""Arrow's values as Python objects, and Parquet's footer."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File

import numpy as np

from fastio._base import limits
from fastio._core.messages import DAMAGE
from fastio.errors import FormatError

# The values of arrays in Arrow's layout as Python objects, read from the file as they are needed.

cdef enum ValueKind:  # in the order of _VALUE_KINDS
    OF_NULL, OF_BOOL, OF_NUMBER, OF_RAW, OF_BYTES, OF_STR, OF_LIST, OF_MAP, OF_STRUCT, OF_OTHER

cdef tuple _VALUE_KINDS = (
    "null", "bool", "number", "raw", "bytes", "str", "list", "map", "struct", "other")

cdef str _OUTSIDE = DAMAGE[FIO_BAD_OFFSETS]


cdef bytes items_at(File file, int64_t array, int64_t start, int64_t count, int64_t item_nbytes):
    if array < 0 or start >> 48 or count >> 48 or (item_nbytes * count) > <int64_t>file.c.size:
        raise ValueError(_OUTSIDE)
    cdef bytes data = PyBytes_FromStringAndSize(NULL, count * item_nbytes)
    file.copy(array + start * item_nbytes, count * item_nbytes, bytes_at(data), None)
    return data


cdef list bits_at(File file, int64_t array, int64_t start, int64_t stop):
    cdef bytes data = items_at(file, array, start >> 3, ((stop + 7) >> 3) - (start >> 3), 1)
    cdef int64_t at
    return [bytes_at(data)[at >> 3] >> (at & 7) & 1 == 1
            for at in range(start & 7, stop - (start & ~7))]


@cython.final
cdef class Values:
    """Reads entries of the array that is `nodes[node]`, as a list; those of "raw" as one bytes.

    The kinds and sizes are those of `_formats.tables.types.Tree`. `detail` is a number's dtype, a
    struct's names, or for "other" a function of the entries' bytes and of the call's arguments.
    `finish` is None, or is applied to the list. Damage raises ValueError.
    """

    cdef ValueKind kind
    cdef size_t node
    cdef int64_t offset_nbytes, size
    cdef tuple children
    cdef object detail, finish

    def __cinit__(self, str kind, size_t node, tuple children, int offset_nbytes, int size,
                  detail: Any, finish: Callable[[list[Any]], list[Any]] | None):
        self.kind = <ValueKind><int>_VALUE_KINDS.index(kind)
        self.node, self.children = node, children
        self.offset_nbytes, self.size = offset_nbytes, size
        self.detail, self.finish = detail, finish
        if offset_nbytes not in (0, 4, 8) or size < 0 or (not children and size >> 14):
            raise ValueError("a type has an impossible size")

    def __call__(self, File file not None, cnp.ndarray nodes not None, int64_t start,
                 int64_t stop) -> Any:
        return self.read(file, nodes, start, stop)

    cdef read(self, File file, cnp.ndarray nodes, int64_t start, int64_t stop):
        cdef size_t n_nodes = cnp.PyArray_NBYTES(nodes) // sizeof(fio_node)
        if not (cnp.PyArray_ISCARRAY_RO(nodes) and self.node < n_nodes):
            raise TypeError("expected the contiguous nodes of a column")
        cdef const int64_t *node = int64s(nodes) + 3 * self.node
        cdef int64_t at, end
        if not 0 <= start <= stop <= node[0]:
            raise ValueError(_OUTSIDE)
        if start == stop:
            return b"" if self.kind == OF_RAW else []
        # Nulls, and lists or structs of nothing, take no bytes that would bound their number.
        if stop - start > 4096 and not (self.offset_nbytes if self.children else self.size):
            if 64 * <object>(stop - start) > limits.UNPACKED_BYTES.get():
                refusal = limits.UNPACKED_BYTES.refusal(f"a list of {stop - start:,} values")
                raise FormatError(refusal)
        if node[1] < 0:
            values = self.contents(file, nodes, node[2], start, stop)
        else:  # What lies under a null may be anything, so it is not looked at.
            valid, values, at = bits_at(file, node[1], start, stop), [], start
            while at < stop:
                end = at + 1
                while end < stop and valid[end - start] is valid[at - start]:
                    end += 1
                values += (self.contents(file, nodes, node[2], at, end) if valid[at - start]
                           else [None] * (end - at))
                at = end
        return values if self.finish is None else self.finish(values)

    cdef contents(self, File file, cnp.ndarray nodes, int64_t data, int64_t start, int64_t stop):
        cdef int64_t count = stop - start
        cdef cnp.ndarray numbers
        cdef list rows
        cdef Values child
        if self.kind == OF_NULL:
            return [None] * count
        if self.kind == OF_BOOL:
            return bits_at(file, data, start, stop)
        if self.kind == OF_STRUCT:
            rows = [{} for _ in range(count)]
            for name, child in zip(self.detail, self.children):
                for row, value in zip(rows, child.read(file, nodes, start, stop)):
                    (<dict>row)[name] = value
            return rows
        if OF_BYTES <= self.kind <= OF_MAP:
            return self.lists(file, nodes, data, start, stop)
        cdef bytes stored = items_at(file, data, start, count, self.size // 8)
        if self.kind == OF_NUMBER:
            return new_array(self.detail, 1, &count, bytes_at(stored), stored).tolist()
        return stored if self.kind == OF_RAW else self.detail(stored, file, nodes, start, stop)

    cdef list lists(self, File file, cnp.ndarray nodes, int64_t data, int64_t start, int64_t stop):
        cdef bytes offsets = items_at(file, data if self.offset_nbytes else 0, start,
                                      stop - start + 1, self.offset_nbytes)
        cdef int64_t first = self.bound(offsets, start, 0), last, low = 0, high, k
        last = self.bound(offsets, start, stop - start)
        items = (<Values?>self.children[0]).read(file, nodes, first, last)
        if self.kind == OF_MAP:
            items = [item and tuple(item.values()) for item in items]
        cdef list values = []
        for k in range(1, stop - start + 1):
            high = self.bound(offsets, start, k)
            if not first + low <= high <= last:
                raise ValueError(_OUTSIDE)
            high -= first
            if self.kind == OF_STR:
                values.append((<char *>bytes_at(<bytes?>items))[low:high].decode("utf-8"))
            else:
                values.append(items if stop - start == 1 else items[low:high])
            low = high
        return values

    cdef inline int64_t bound(self, bytes offsets, int64_t start, int64_t k) except? -1:
        if self.offset_nbytes == 8:
            return (<int64_t *>bytes_at(offsets))[k]
        if self.offset_nbytes:
            return (<int32_t *>bytes_at(offsets))[k]
        return <object>(start + k) * self.size


# The row groups in a Parquet footer, which is in Thrift's compact protocol. pyarrow's own view of
# them takes Python for each column, and aborts the process on a damaged one.

cdef enum:
    THRIFT_TRUE = 1
    THRIFT_FALSE, THRIFT_BYTE, THRIFT_I16, THRIFT_I32, THRIFT_I64, THRIFT_DOUBLE, THRIFT_BINARY
    THRIFT_LIST, THRIFT_SET, THRIFT_MAP, THRIFT_STRUCT, THRIFT_UUID

cdef bytes _DECODED_WIDTHS = bytes([1, 4, 8, 8, 4, 8, 4, 1])  # at least, by physical type


@cython.final
cdef class Thrift:
    cdef const uint8_t *data
    cdef uint64_t at, end
    cdef int kind  # of the member or element that comes next

    cdef inline int take(self, uint64_t nbytes) except -1:
        if nbytes > self.end - self.at:
            raise ValueError("a value runs past its end")
        self.at += nbytes
        return self.data[self.at - 1] if nbytes else 0

    cdef uint64_t varint(self) except? 1:
        cdef uint64_t value = 0, byte
        cdef int shift
        for shift in range(0, 70, 7):
            byte = self.take(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number has no end")

    cdef int64_t number(self) except? -1:
        cdef uint64_t value = self.varint()
        return <int64_t>(value >> 1) ^ -<int64_t>(value & 1)

    cdef int member(self, int last) except -1:
        """The number of a struct's next member, or 0 at its end."""
        cdef int byte = self.take(1)
        self.kind = byte & 15
        if not self.kind:
            return 0
        return ((last + (byte >> 4)) if byte >> 4 else self.number()) & 0xFFFF or 0xFFFF

    cdef uint64_t elements(self) except? 1:
        cdef int byte = self.take(1)
        self.kind = max(byte & 15, <int>THRIFT_BYTE)  # In a list, a bool takes a byte.
        return self.varint() if byte >> 4 == 15 else byte >> 4

    cdef uint64_t structs(self) except? 1:
        cdef uint64_t count = self.elements()
        if count and self.kind != THRIFT_STRUCT:
            raise ValueError("a list has elements of the wrong kind")
        return count

    cdef int skip(self, int kind, int depth=0) except -1:
        cdef int member = 0, kinds
        cdef uint64_t count, k
        if depth > 32 or not THRIFT_TRUE <= kind <= THRIFT_UUID:
            raise ValueError("a value is of no known kind")
        if kind == THRIFT_BYTE or kind == THRIFT_DOUBLE or kind == THRIFT_UUID:
            self.take(1 if kind == THRIFT_BYTE else 8 if kind == THRIFT_DOUBLE else 16)
        elif THRIFT_I16 <= kind <= THRIFT_I64:
            self.varint()
        elif kind == THRIFT_BINARY:
            self.take(self.varint())
        elif kind == THRIFT_LIST or kind == THRIFT_SET:
            count = self.elements()
            kinds = self.kind
            for k in range(count):
                self.skip(kinds, depth + 1)
        elif kind == THRIFT_MAP:
            count = self.varint()
            kinds = self.take(count > 0)
            for k in range(count):
                self.skip(max(kinds >> 4, <int>THRIFT_BYTE), depth + 1)
                self.skip(max(kinds & 15, <int>THRIFT_BYTE), depth + 1)
        elif kind == THRIFT_STRUCT:
            while member := self.member(member):
                self.skip(self.kind, depth + 1)
        return 0

    cdef int add_chunk(self, Buffer chunks) except -1:
        cdef int64_t[12] found  # the numbers of its ColumnMetaData, by member
        cdef int outer = 0, member
        memset(found, 0, sizeof(found))
        while outer := self.member(outer):
            if outer != 3 or self.kind != THRIFT_STRUCT:
                self.skip(self.kind)
                continue
            member = 0
            while member := self.member(member):
                if member < 12 and THRIFT_I16 <= self.kind <= THRIFT_I64:
                    found[member] = min(max(self.number(), 0), <int64_t>1 << 48)
                else:
                    self.skip(self.kind)
        cdef int64_t[3] chunk = [
            max(found[6], found[5] * bytes_at(_DECODED_WIDTHS)[found[1] & 7]),
            found[11] if 0 < found[11] < found[9] else found[9], found[7]]
        return chunks.add(chunk, sizeof(chunk))

    cdef int add_group(self, Buffer groups, Buffer chunks) except -1:
        cdef int64_t[4] group = [self.at, 0, -1, 0]
        cdef int member = 0
        cdef uint64_t k
        while member := self.member(member):
            if member == 1 and self.kind == THRIFT_LIST:
                for k in range(self.structs()):
                    self.add_chunk(chunks)
                    group[3] += 1
            elif member == 3 and self.kind == THRIFT_I64:
                group[2] = self.number()
            else:
                self.skip(self.kind)
        group[1] = self.at
        return groups.add(group, sizeof(group))


def scan_row_groups(bytes footer not None) -> tuple[int, int, NDArray[np.int64], NDArray[np.int64]]:
    """Where the list of row groups starts and stops in a Parquet footer, or ValueError. Then a row
    for each group: its start and stop there, its rows and its columns. Then one for each column of
    each: about what it decodes to, and its place and size in the file.
    """
    cdef Thrift thrift = Thrift.__new__(Thrift)
    cdef Buffer groups = Buffer(), chunks = Buffer()
    cdef int member = 0
    cdef uint64_t k
    thrift.data, thrift.end = bytes_at(footer), len(footer)
    while (member := thrift.member(member)) != 4 or thrift.kind != THRIFT_LIST:
        thrift.skip(thrift.kind)
    start = thrift.at
    for k in range(thrift.structs()):
        thrift.add_group(groups, chunks)
    return (start, thrift.at, np.frombuffer(groups.to_bytes(), INT64).reshape(-1, 4),
            np.frombuffer(chunks.to_bytes(), INT64).reshape(-1, 3))
