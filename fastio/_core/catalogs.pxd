cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.rows cimport Rows


@cython.final
cdef class Catalog:
    cdef readonly int64_t count
    cdef cnp.ndarray starts
    cdef tuple handles
    cdef object open

    cdef int fill(self, Rows request, cnp.ndarray indices, const int64_t *places) except -1
    cdef int point(self, Rows request, const int64_t *numbers, Py_ssize_t count,
                   const int64_t *places) except -1
