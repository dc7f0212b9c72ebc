# Finding the elements of a JSON array, or the members of an object, without parsing them.

@cython.final
cdef class JsonArrayScanner:
    cdef readonly int64_t offset, count
    cdef readonly bint closed
    cdef int64_t depth, start  # `start` is the current element's, or -1 before its first byte
    cdef bint in_string, escaped
    cdef uint8_t opener, closer

    def __cinit__(self, int64_t offset=0, bytes brackets not None=b"[]"):
        self.offset, self.start = offset, -1
        self.opener, self.closer = brackets

    def feed(self, bytes text not None):
        cdef Buffer found = Buffer.__new__(Buffer)
        cdef const uint8_t *data = bytes_at(text)
        cdef Py_ssize_t at = 0, end = len(text)
        cdef uint8_t byte
        while at < end:
            if self.in_string:
                at = self.pass_string(data, at, end)
                continue
            byte = data[at]
            if byte != b" " and byte != b"\n" and byte != b"\r" and byte != b"\t":
                if not self.take(byte, self.offset + at, found):
                    self.offset += at
                    raise ValueError("text follows the JSON value" if self.closed
                                     else "it is not well-formed JSON")
            at += 1
        self.offset += end
        return np.frombuffer(found.to_bytes(), INT64).reshape(-1, 2)

    cdef inline Py_ssize_t pass_string(self, const uint8_t *data, Py_ssize_t at,
                                       Py_ssize_t end) noexcept:
        at += self.escaped
        while at < end and data[at] != b'"':
            at += 1 + (data[at] == b"\\")
        self.escaped, self.in_string = at > end, at >= end
        return at + 1

    cdef inline int take(self, uint8_t byte, int64_t offset, Buffer found) except -1:
        """One byte outside strings that is no space. Returns whether it may stand there."""
        cdef int64_t[2] element
        if self.depth == 0:
            self.depth = 1
            return byte == self.opener and not self.closed
        if self.depth == 1 and (byte == b"," or byte == self.closer):
            if self.start >= 0:
                element[0], element[1] = self.start, offset - self.start
                found.add(element, sizeof(element))
                self.start, self.count = -1, self.count + 1
            elif byte == b"," or self.count:
                return False
            self.closed, self.depth = byte == self.closer, byte == b","
            return True
        if self.start < 0:
            self.start = offset
        self.in_string = byte == b'"'
        self.depth += (byte == b"[" or byte == b"{") - (byte == b"]" or byte == b"}")
        return self.depth > 0
