# distutils: extra_compile_args = -O2
"""The C core, which is linked into this module: its set-up, and what all modules share."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdlib cimport getenv

import os
import sys

import numpy as np

from fastio._base import limits

cdef extern from "Python.h":
    const char *PyUnicode_AsUTF8(object text) except NULL
    void *PyUnicode_DATA(object text)

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject *kind, cnp.dtype dtype, int rank, cnp.npy_intp *dims,
                                cnp.npy_intp *strides, void *data, int flags, void *parent)

fio_init()
fio_set_memory(limits.MEMORY_BYTES)


def instruction_set() -> str:
    """The vector code in use: "avx512", "avx2", "neon" or "portable"."""
    return fio_isa().decode()


if os.environ.get("FASTIO_ISA") and not fio_use_isa(os.fsencode(os.environ["FASTIO_ISA"])):
    raise ImportError(
        f"FASTIO_ISA={os.environ['FASTIO_ISA']} can't run here; the best is {instruction_set()}"
    )


cdef uint64_t limit_of(limit) except? 0:
    """As `limit.get()`. getenv is much quicker than a look into os.environ."""
    return limit.get() if getenv(PyUnicode_AsUTF8(limit.variable)) else limit.default


def unpacked_limit() -> int:
    """`UNPACKED_BYTES.get()`, quickly enough to ask for each record."""
    return limit_of(limits.UNPACKED_BYTES)


def crc32c(data: Any, uint32_t crc=0) -> int:
    """The CRC32C of a contiguous buffer, continuing from `crc`."""
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    crc = fio_crc32c(crc, view.buf, view.len)
    PyBuffer_Release(&view)
    return crc


def start_writeback(int fd, uint64_t offset, uint64_t nbytes) -> None:
    """Ask the kernel to start writing a range, so that a later fsync finds less to do."""
    with nogil:
        fio_start_writeback(fd, offset, nbytes)


cdef remember(dict cache, key, value, Py_ssize_t most=4096):
    """Stores a value that can be made again, and returns it. A full cache starts afresh."""
    if len(cache) >= most:
        cache.clear()
    cache[key] = value
    return value


# Who owns which memory.

BOOL, UINT8, INT32, INT64, UINT64 = map(np.dtype, ["?", "u1", "i4", "i8", "u8"])
FLOAT32, FLOAT64, COMPLEX128 = map(np.dtype, ["f4", "f8", "c16"])


cdef class PooledBuffer:
    """The base of an array that the core's pool gets back when its last view goes."""

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, 0, flags)

    def __dealloc__(self):
        fio_buffer_release(self.data)


cdef PooledBuffer pooled(void *data, Py_ssize_t nbytes):
    if data == NULL:
        raise MemoryError()
    cdef PooledBuffer buffer = PooledBuffer.__new__(PooledBuffer)
    buffer.data = data
    buffer.nbytes = nbytes
    return buffer


cdef cnp.ndarray new_array(cnp.dtype dtype, int rank, const int64_t *dims, void *data=NULL,
                           base=None):
    """An array over `data`, which `base` keeps alive, or else over new, uninitialised memory."""
    Py_INCREF(dtype)
    cdef cnp.ndarray array = <cnp.ndarray>PyArray_NewFromDescr(
        &PyArray_Type, dtype, rank, <cnp.npy_intp *>dims, NULL, data,
        cnp.NPY_ARRAY_CARRAY if data != NULL else 0, NULL)
    if data != NULL:
        cnp.set_array_base(array, base)
    return array


cdef cnp.ndarray new_int64s(int64_t count):
    return new_array(INT64, 1, &count)


cdef class Buffer:
    """Bytes that grow at the end."""

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.used, 1, flags)

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef int grow(self, size_t nbytes) except -1:
        cdef size_t capacity = self.used * 3 // 2 + nbytes + 256
        cdef void *grown = PyMem_Realloc(self.data, capacity)
        if grown == NULL:
            raise MemoryError()
        self.data, self.capacity = <uint8_t *>grown, capacity
        return 0

    cdef bytes to_bytes(self):
        return PyBytes_FromStringAndSize(<char *>self.data, self.used)


cdef void *zeroed(list owners, size_t nbytes) except NULL:
    """Memory for C structs, which lasts as long as `owners`."""
    cdef Buffer buffer = Buffer.__new__(Buffer)
    owners.append(buffer)
    return memset(buffer.reserve(nbytes), 0, nbytes)


cdef const void **addresses(list owners, objects) except NULL:
    """The objects' addresses. `owners` keeps the objects, so that no address is used again."""
    cdef const void **table = <const void **>zeroed(owners, len(objects) * sizeof(void *))
    owners.append(objects)
    for k, item in enumerate(objects):
        table[k] = <void *>item
    return table


cdef bint is_tensor(value) except -1:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


# Every record repeats the names of its fields and of NumPy's functions, and hashes them.
cdef list _recent_names = [""] * 256


cdef str name_at(const uint8_t *data, size_t nbytes, const char *errors):
    if not 1 < nbytes <= 32:
        return PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
    cdef uint8_t place = nbytes + 7 * data[0] + 31 * data[nbytes // 2] + 101 * data[nbytes - 1]
    cdef str name = <str>_recent_names[place]
    if len(name) != <Py_ssize_t>nbytes or memcmp(PyUnicode_DATA(name), data, nbytes):
        name = PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
        if len(name) == <Py_ssize_t>nbytes:  # so it is ASCII, and is held as these bytes
            _recent_names[place] = name
    return name
