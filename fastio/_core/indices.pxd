cimport numpy as cnp
from fastio._core.libfastio cimport *

cpdef int64_t as_index(item, int64_t count) except -1
cdef index_error(index, count)
cdef const int64_t *checked(cnp.ndarray numbers, Py_ssize_t size, int64_t count) except NULL
cdef const int64_t *viewed(cnp.ndarray numbers) except? NULL
cdef void find_members(const int64_t *starts, Py_ssize_t size, const int64_t *numbers,
                       int64_t scale, Py_ssize_t count, int64_t *found) noexcept


cdef inline Py_ssize_t find_member(const int64_t *starts, Py_ssize_t size, int64_t number) noexcept:
    """As `find_members`, for one number."""
    cdef size_t found = 0, half
    while size > 1:
        half = size >> 1
        found = found + half if starts[found + half] <= number else found
        size -= half
    return found
