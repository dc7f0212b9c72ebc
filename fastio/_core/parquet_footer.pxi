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


def scan_row_groups(bytes footer not None):
    cdef Thrift thrift = Thrift.__new__(Thrift)
    cdef Buffer groups = Buffer.__new__(Buffer), chunks = Buffer.__new__(Buffer)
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
