# The values of arrays in Arrow's layout as Python objects, read from the file as they are needed.

cdef enum ValueKind:  # in the order of _VALUE_KINDS
    OF_NULL, OF_BOOL, OF_NUMBER, OF_RAW, OF_BYTES, OF_STR, OF_LIST, OF_MAP, OF_STRUCT, OF_OTHER

cdef tuple _VALUE_KINDS = (
    "null", "bool", "number", "raw", "bytes", "str", "list", "map", "struct", "other")

cdef str _OUTSIDE = "its offsets point outside their buffer, so the file is damaged"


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
    cdef ValueKind kind
    cdef size_t node
    cdef int64_t offset_nbytes, size
    cdef tuple children
    cdef object detail, finish

    def __cinit__(self, str kind, size_t node, tuple children, int offset_nbytes, int size, detail,
                  finish):
        self.kind, self.node, self.children = <ValueKind>_VALUE_KINDS.index(kind), node, children
        self.offset_nbytes, self.size, self.detail, self.finish = offset_nbytes, size, detail, finish
        if offset_nbytes not in (0, 4, 8) or size < 0 or (not children and size >> 14):
            raise ValueError("a type has an impossible size")

    def __call__(self, File file not None, cnp.ndarray nodes not None, int64_t start, int64_t stop):
        return self.read(file, nodes, start, stop)

    cdef read(self, File file, cnp.ndarray nodes, int64_t start, int64_t stop):
        if not (cnp.PyArray_ISCARRAY_RO(nodes) and 24 * self.node < <size_t>cnp.PyArray_NBYTES(nodes)):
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
                raise FormatError(limits.UNPACKED_BYTES.refusal(f"a list of {stop - start:,} values"))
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
                values.append(PyUnicode_DecodeUTF8(<char *>bytes_at(<bytes?>items) + low, high - low, NULL))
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
