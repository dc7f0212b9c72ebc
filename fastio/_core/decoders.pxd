cimport cython
from fastio._core.libfastio cimport *
from fastio._core.rows cimport Rows

cdef int take_declined(Rows request, tuple outputs, bint measuring, dict bad_rows) except -1
cdef void take_decoded(fio_request *request, fio_request *earlier, const uint8_t *kept) noexcept


cdef class Decoder:
    cdef fio_decoding c
    cdef fio_decoder declining  # its table, unless a subclass sets another
    cdef cnp.dtype crop_dtype


@cython.final
cdef class Job:
    cdef fio_job *c
    cdef Rows request
    cdef cnp.dtype dtype
