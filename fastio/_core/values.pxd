cimport cython
from fastio._core.libfastio cimport *
from fastio._core.layouts cimport CoreLayout, Kind

cdef value_at(Kind kind, dtype, const uint8_t *data, const int64_t *dims, int rank, uint64_t nbytes)
cdef prefixed(error, str where)


@cython.final
cdef class Integers:
    cdef bytes data
    cdef Py_ssize_t count
    cdef bint wide  # int64, and not int32


@cython.final
cdef class FieldValue:
    cdef object name, value, dtype, owner
    cdef Kind kind
    cdef int rank
    cdef bint has_times  # or decimals, which release 0.1 can't read
    cdef int64_t[FIO_MAX_RANK] dims
    cdef const uint8_t *data  # in `owner` or `small`; NULL for a Span and what is not yet encoded
    cdef uint64_t nbytes
    cdef uint8_t[16] small

    cdef void hold(self, bytes data) noexcept
    cdef void set_number(self, dtype, const void *data, size_t nbytes) noexcept


@cython.final
cdef class Splitter:
    cdef CoreLayout core
    cdef bint saving

    cdef list split(self, record, key=*, properties=*)
    cdef int add(self, list fields, name, value, bint named) except -1
    cdef bint fits(self, str form, list fields) except -1
    cdef CoreLayout find_layout(self, str form, list fields)
