cimport numpy as cnp
from fastio_h cimport *

cdef struct Unread:
    const uint8_t *next
    uint64_t nbytes

cdef cnp.ndarray as_array(value)
cdef scalar_of(array)
cdef str name_at(const uint8_t *data, size_t nbytes, const char *errors)
cdef bytes utf8(text)
cpdef bytes encode_object(value)
cdef object_at(const uint8_t *data, uint64_t nbytes)
