# distutils: extra_compile_args = -O2
"""Finding the elements of a JSON array, and reading lists of integers for a batch."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.values cimport Integers

import numpy as np

# Finding the elements of a JSON array, or the members of an object, without parsing them.

@cython.final
cdef class JsonArrayScanner:
    """Takes a JSON array's text piece by piece, from `offset`. It checks only the separators.

    With `brackets=b"{}"` it takes an object, whose elements are its members, each with its key.
    """

    cdef readonly int64_t offset  # of the next byte, or after an error of the one out of place
    cdef readonly int64_t count
    cdef readonly bint closed
    cdef int64_t depth, start  # `start` is the current element's, or -1 before its first byte
    cdef bint in_string, escaped
    cdef uint8_t opener, closer

    def __cinit__(self, int64_t offset=0, bytes brackets not None=b"[]"):
        self.offset, self.start = offset, -1
        self.opener, self.closer = brackets

    def feed(self, bytes text not None) -> NDArray[np.int64]:
        """A row of offset and size for each element that ends in `text`, or ValueError."""
        cdef Buffer found = Buffer()
        cdef const uint8_t *data = bytes_at(text)
        cdef Py_ssize_t at = 0, end = len(text)
        cdef uint8_t byte
        if self.in_string:
            at = self.pass_string(data, at, end)
        while at < end:
            byte = data[at]
            at += 1
            if self.depth > 1 and byte not in b'"[]{}':
                continue
            if byte == b" " or byte == b"\n" or byte == b"\r" or byte == b"\t":
                continue
            if not self.take(byte, self.offset + at - 1, found):
                self.offset += at - 1
                raise ValueError("text follows the JSON value" if self.closed
                                 else "it is not well-formed JSON")
            if byte == b'"':
                at = self.pass_string(data, at, end)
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
        self.depth += (byte == b"[" or byte == b"{") - (byte == b"]" or byte == b"}")
        return self.depth > 0


# JSON's lists of integers, read for a batch with no object for each number.

cdef enum:
    MAX_DIGITS = 18  # which int64 always holds
    FEWEST_TEXT_NBYTES = 64  # A shorter record is quicker parsed whole.
    MOST_MISSES = 4  # After this many records in a row with no such list, none is looked for.


cdef inline const uint8_t *after_spaces(const uint8_t *at) noexcept:
    while at[0] == b" " or at[0] == b"\n" or at[0] == b"\t" or at[0] == b"\r":
        at += 1
    return at


cdef inline const uint8_t *after_string(const uint8_t *at, const uint8_t *end) noexcept:
    """`at` follows the opening quote. NULL if there is no closing one."""
    cdef Py_ssize_t escapes
    while True:
        at = <const uint8_t *>memchr(at, b'"', end - at)
        if at == NULL:
            return NULL
        escapes = 0
        while at[-1 - escapes] == b"\\":
            escapes += 1
        at += 1
        if escapes % 2 == 0:
            return at


cdef inline const uint8_t *read_digits(const uint8_t *at, const uint8_t *end,
                                       uint64_t *out) noexcept:
    """Up to seven digits are read as one word, since a branch on their number is unpredictable."""
    cdef uint64_t word, others, value = 0
    cdef int count
    if end - at >= 8:
        memcpy(&word, at, 8)
        word ^= 0x3030303030303030ULL
        others = ((word + 0x7676767676767676ULL) | word) & 0x8080808080808080ULL
        if others:
            count = __builtin_ctzll(others) >> 3
            word = word << (56 - 8 * count) << 8
            word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
            word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
            out[0] = (word * 10000 + (word >> 32)) & 0xFFFFFFFFULL
            return at + count
    while b"0" <= at[0] <= b"9":
        value = value * 10 + (at[0] - 48)
        at += 1
    out[0] = value
    return at


cdef const uint8_t *read_integers(const uint8_t *at, const uint8_t *end, int64_t *out,
                                  Py_ssize_t *count) noexcept:
    """`at` follows the bracket. Gives the list's end, or NULL unless it is of one or more ints."""
    cdef const uint8_t *first
    cdef uint64_t value
    cdef bint negative
    cdef Py_ssize_t found = 0
    while True:
        at = after_spaces(at)
        negative = at[0] == b"-"
        if negative:
            at += 1
        first = at
        at = read_digits(first, end, &value)
        if not 0 < at - first <= MAX_DIGITS or (first[0] == b"0" and at - first > 1):
            return NULL
        out[found] = -<int64_t>value if negative else <int64_t>value
        found += 1
        if at[0] != b",":
            at = after_spaces(at)
            if at[0] != b",":
                count[0] = found
                return at + 1 if at[0] == b"]" else NULL
        at += 1


cdef Integers integers_of(const int64_t *values, Py_ssize_t count):
    """In the type that `read_uniform_list` would choose."""
    cdef Integers made = Integers.__new__(Integers)
    cdef uint64_t beyond = 0
    cdef Py_ssize_t k
    for k in range(count):
        beyond |= (<uint64_t>values[k] + 0x80000000ULL) >> 32
    made.count, made.wide = count, beyond != 0
    made.data = PyBytes_FromStringAndSize(<const char *>values if made.wide else NULL,
                                          count * (8 if made.wide else 4))
    cdef int32_t *narrow = <int32_t *>bytes_at(made.data)
    for k in range(0 if made.wide else count):
        narrow[k] = <int32_t>values[k]
    return made


@cython.final
cdef class JsonListReader:
    """As `loads`, but an object's own lists of integers come in a form that only a Request takes.

    It belongs to one thread.
    """

    # Each list is cut out, and a 0 put in its place. What is left goes to `loads`, so that the text
    # is accepted only if that parser would accept it whole.

    cdef object loads
    cdef Buffer rest, numbers
    cdef int misses

    def __cinit__(self, loads: Callable[[bytes], Any]):
        self.loads, self.rest, self.numbers = loads, Buffer(), Buffer()

    def __call__(self, bytes text not None) -> Any:
        # The loops that do not look for `end` stop at the zero that follows every bytes object.
        cdef const uint8_t *at = after_spaces(bytes_at(text))
        cdef const uint8_t *end = bytes_at(text) + len(text)
        cdef const uint8_t *copied = at
        cdef const uint8_t *stop
        cdef Py_ssize_t depth = 0, member = 0, count = 0
        cdef dict found = {}  # by the member's place in the object
        cdef uint8_t byte
        if at[0] != b"{" or len(text) < FEWEST_TEXT_NBYTES or self.misses == MOST_MISSES:
            return self.loads(text)
        cdef int64_t *numbers = <int64_t *>self.numbers.reserve(4 * len(text) + 8)
        self.rest.used = 0
        while at != NULL and at < end:
            byte = at[0]
            at += 1
            if byte == b'"':
                at = after_string(at, end)
            elif byte == b",":
                member += depth == 1
            elif byte == b"]" or byte == b"}":
                depth -= 1
            elif byte == b"[" or byte == b"{":
                stop = NULL
                if byte == b"[" and depth == 1:
                    stop = read_integers(at, end, numbers, &count)
                if stop == NULL:
                    depth += 1
                    continue
                found[member] = integers_of(numbers, count)
                self.rest.add(copied, at - 1 - copied)
                self.rest.add(<const char *>b" 0 ", 3)  # spaced, so that it joins no other number
                copied = at = stop
        self.misses = 0 if found else self.misses + 1
        if not found:
            return self.loads(text)
        self.rest.add(copied, end - copied)
        try:
            record = self.loads(self.rest.to_bytes())
        except ValueError:  # The error must give a place in the whole text.
            return self.loads(text)
        cdef list names = list(record)
        if len(names) != member + 1:  # A name comes twice.
            return self.loads(text)
        for place, integers in found.items():
            record[names[place]] = integers
        return record
