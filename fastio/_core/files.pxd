cimport cython
cimport numpy as cnp
from fastio_h cimport *

cdef object serve(fio_supply *supply, supplier)
cdef fio_io io_named(io) except *
cdef bint is_plain(dtype) except -1


@cython.final
cdef class Supply:
    cdef fio_supply c
    cdef object supplier

    cdef void begin(self) noexcept nogil
    cdef void forget_given(self) noexcept
    cdef bint was_short(self, fio_status status) except -1


@cython.final
cdef class File:
    cdef fio_file c
    cdef readonly str name
    cdef public object origin  # It may be set on a whole copy too.
    cdef bint is_copy
    cdef object __weakref__

    cdef error(self, fio_status status, int code, index, str detail=*)
    cdef int check_range(self, offset, nbytes, index) except -1
    cdef int copy(self, uint64_t offset, uint64_t nbytes, void *out, index) except -1
    cpdef check(self, index=*)


@cython.final
cdef class Span:
    cdef readonly File file
    cdef readonly object offset, nbytes  # type: int
    cdef readonly cnp.dtype dtype
    cdef readonly tuple shape  # type: tuple[int, ...]
