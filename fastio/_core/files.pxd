cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *

cdef object serve(fio_supply *supply, supplier)
cdef fio_io io_named(io) except *
cdef bint is_plain(dtype) except -1


@cython.final
cdef class Read:
    cdef fio_supply supply
    cdef object supplier
    cdef fio_status status
    cdef bint has_begun

    cdef bint is_due(self, File file, index) except -1
    cdef void end(self, fio_status status) noexcept nogil


@cython.final
cdef class File:
    cdef fio_file c
    cdef readonly str name
    cdef public object origin  # It may be set on a whole copy too.
    cdef bint is_copy
    cdef object memory
    cdef object __weakref__

    cdef error(self, fio_status status, int code, index, str detail=*)
    cdef int require(self, fio_status status, index) except -1
    cdef int check_range(self, offset, nbytes, index) except -1
    cdef int copy(self, uint64_t offset, uint64_t nbytes, void *out, index) except -1
    cpdef check(self, index=*)


@cython.final
cdef class Span:
    cdef readonly File file
    cdef readonly object offset, nbytes  # type: int
    cdef readonly cnp.dtype dtype
    cdef readonly tuple shape  # type: tuple[int, ...]
