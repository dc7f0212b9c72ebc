"""What all the modules share, which each takes whole: the core, the C API, and memory.

Each .pyx must also have its own `cimport numpy as cnp`, which is what sets up NumPy's C API there.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject, PyTypeObject, Py_DECREF, Py_INCREF, Py_XDECREF
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memchr, memcmp, memcpy, memmove, memset
from fastio_h cimport *

cdef extern from *:
    int __builtin_ctzll(unsigned long long value)

cdef enum:
    # Below this, a copy from a mapping is over before another thread could use the GIL, and getting
    # the GIL back from a busy one takes milliseconds.
    QUICK_NBYTES = 1 << 16

cdef struct Unread:  # what a parser has left
    const uint8_t *next
    uint64_t nbytes

cdef cnp.dtype BOOL, UINT8, INT32, INT64, UINT64, FLOAT32, FLOAT64, COMPLEX128

cdef uint64_t limit_of(limit) except? 0
cdef remember(dict cache, key, value, Py_ssize_t most=*)
cdef PooledBuffer pooled(void *data, Py_ssize_t nbytes)
cdef cnp.ndarray new_array(cnp.dtype dtype, int rank, const int64_t *dims, void *data=*, base=*)
cdef cnp.ndarray new_int64s(int64_t count)
cdef void *zeroed(list owners, size_t nbytes) except NULL
cdef const void **addresses(list owners, objects) except NULL
cdef bint is_tensor(value) except -1
cdef str name_at(const uint8_t *data, size_t nbytes, const char *errors)


@cython.final
cdef class PooledBuffer:
    cdef void *data
    cdef Py_ssize_t nbytes


@cython.final
cdef class Buffer:
    cdef uint8_t *data
    cdef size_t used, capacity

    cdef int grow(self, size_t nbytes) except -1
    cdef bytes to_bytes(self)

    cdef inline uint8_t *reserve(self, size_t nbytes) except NULL:
        """Room at the end, which counts once `used` is moved past it."""
        if self.used + nbytes >= self.capacity:
            self.grow(nbytes)
        return self.data + self.used

    cdef inline int add(self, const void *data, size_t nbytes) except -1:
        memcpy(self.reserve(nbytes), data, nbytes)
        self.used += nbytes
        return 0

    cdef inline int add_varint(self, uint64_t value) except -1:
        cdef uint8_t *end = fio_put_varint(self.reserve(FIO_MAX_VARINT_NBYTES), value)
        self.used = end - self.data
        return 0


cdef inline int64_t *int64s(cnp.ndarray array) noexcept nogil:
    return <int64_t *>cnp.PyArray_DATA(array)


cdef inline uint8_t *bytes_at(data) noexcept:
    return <uint8_t *>PyBytes_AS_STRING(data)


cdef inline bint is_number(cnp.dtype dtype) noexcept:
    return dtype.type_num < cnp.NPY_OBJECT or dtype.type_num == cnp.NPY_FLOAT16
