# distutils: extra_compile_args = -O2
"""Record numbers, from whatever a user gives to checked int64 arrays, and their permutations."""

cimport numpy as cnp
from fastio._core.libfastio cimport *

import operator

import numpy as np


cdef inline int64_t wrap_index(int64_t index, int64_t count) except -1:
    if not -count <= index < count:
        raise index_error(index, count)
    return index + count if index < 0 else index


cdef index_error(index, count):
    return IndexError(f"record {index} is out of range for {count:,} records")


cdef bint is_boolean(item) except -1:
    return isinstance(item, (bool, np.bool_)) or (is_tensor(item) and str(item.dtype) == "torch.bool")


cpdef int64_t as_index(item: Any, int64_t count) except -1:
    """A record number, wrapped if it is negative, and checked against `count`."""
    cdef int overflow = 0
    if type(item) is not int:
        if not isinstance(item, cnp.integer) and is_boolean(item):
            raise TypeError("record numbers are integers, not booleans")
        item = operator.index(item)
    cdef int64_t index = PyLong_AsLongLongAndOverflow(item, &overflow)
    if overflow:
        raise index_error(item, count)
    return wrap_index(index, count)


def as_indices(indices: Any, int64_t count) -> NDArray[np.int64]:
    """A new array of the record numbers, negative ones wrapped, all checked against `count`."""
    cdef cnp.ndarray out, array
    cdef Py_ssize_t k
    if type(indices) is range and indices:
        as_index(indices[0], count)
        as_index(indices[-1], count)
        indices = np.arange(indices.start, indices.stop, indices.step)
    elif type(indices) is not list and not cnp.PyArray_Check(indices):
        if isinstance(indices, (str, bytes, slice)) or not hasattr(indices, "__iter__"):
            raise TypeError(f"record numbers come as a sequence, not as {type(indices).__name__}")
        if is_tensor(indices):
            indices = indices.detach().cpu()
        indices = np.asarray(indices) if hasattr(indices, "__array__") else list(indices)

    if type(indices) is list:
        items = tuple(indices)
        out = new_int64s(len(items))
        for k in range(len(items)):
            int64s(out)[k] = as_index(items[k], count)
        return out

    array = indices
    if array.ndim != 1:
        raise TypeError(f"record numbers come as a flat sequence, not with shape {indices.shape}")
    if array.descr is not INT64 or not cnp.PyArray_ISCARRAY_RO(array):
        if array.dtype.kind not in "iu" and array.shape[0]:
            raise TypeError(f"record numbers are integers, not {array.dtype}")
        if array.dtype.kind == "u" and array.shape[0] and int(array.max()) >= count:
            raise index_error(array.max(), count)
        array = array.astype(INT64)
    out = new_int64s(array.shape[0])
    if are_within(int64s(array), array.shape[0], count):
        memcpy(int64s(out), int64s(array), cnp.PyArray_NBYTES(out))
        return out
    for k in range(array.shape[0]):
        int64s(out)[k] = wrap_index(int64s(array)[k], count)
    return out


cdef bint are_within(const int64_t *numbers, Py_ssize_t size, int64_t count) noexcept:
    """Whether all are in range(count). It has no branch, so that it becomes vector code."""
    cdef uint64_t signs = 0, last = count - 1
    for k in range(size):
        signs |= <uint64_t>numbers[k] | (last - <uint64_t>numbers[k])
    return not signs >> 63


cdef const int64_t *checked(cnp.ndarray numbers, Py_ssize_t size, int64_t count) except NULL:
    """The data of `size` int64 values in range(count). Anything else is a bug in the caller."""
    cdef const int64_t *data = viewed(numbers)
    if data == NULL or numbers.shape[0] != size:
        raise TypeError(f"expected {size} int64 values")
    if not are_within(data, size, count):
        raise index_error(numbers[(numbers < 0) | (numbers >= count)][0], count)
    return data


cdef const int64_t *viewed(cnp.ndarray numbers) except? NULL:
    """The data of int64 values, or NULL for None. A typed memoryview takes longer to get."""
    if numbers is None:
        return NULL
    if not (numbers.ndim == 1 and cnp.PyArray_ISCARRAY_RO(numbers)
            and (numbers.descr is INT64 or numbers.descr == INT64)):
        raise TypeError("expected a contiguous array of int64 values")
    return int64s(numbers)


cdef void find_members(const int64_t *starts, Py_ssize_t size, const int64_t *numbers,
                       int64_t scale, Py_ssize_t count, int64_t *found) noexcept:
    """For each number times `scale`, the last start that is not above it.

    The searches go in step and without branches, so that their cache misses overlap.
    """
    cdef Py_ssize_t half, k
    memset(found, 0, count * sizeof(int64_t))
    while size > 1:
        half = size // 2
        for k in range(count):
            found[k] += half * (starts[found[k] + half] <= numbers[k] * scale)
        size -= half


def by_member(cnp.ndarray starts not None, cnp.ndarray indices not None
              ) -> list[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
    """For each member that is asked for: its number, the indices within it, and their positions."""
    cdef Py_ssize_t count = len(indices), first = 0, size, k
    cdef const int64_t *numbers = checked(indices, count, INT64_MAX)
    cdef cnp.ndarray members = new_int64s(count), within, positions
    cdef list groups = []
    cdef int64_t member
    if not count:
        return groups
    find_members(viewed(starts), len(starts), numbers, 1, count, int64s(members))
    cdef cnp.ndarray order = cnp.PyArray_ArgSort(members, 0, cnp.NPY_MERGESORT)
    cdef const int64_t *ordered = int64s(order)
    while first < count:
        member, size = int64s(members)[ordered[first]], 1
        while first + size < count and int64s(members)[ordered[first + size]] == member:
            size += 1
        within, positions = new_int64s(size), new_int64s(size)
        for k in range(size):
            int64s(positions)[k] = ordered[first + k]
            int64s(within)[k] = numbers[ordered[first + k]] - int64s(starts)[member]
        groups.append((member, within, positions))
        first += size
    return groups


def permute(int64_t size, uint64_t key, int64_t start, int64_t stop) -> NDArray[np.int64]:
    """Positions start..stop of the permutation of range(size) that the 64-bit `key` picks."""
    if not 0 <= start <= stop <= size:
        raise ValueError(f"positions {start} to {stop} are not within a permutation of {size}")
    cdef cnp.ndarray out = new_int64s(stop - start)
    fio_permute(size, key, start, stop - start, int64s(out))
    return out


def shuffled_in_windows(cnp.ndarray places not None, cnp.ndarray windows not None, uint64_t key,
                        cnp.ndarray starts not None,
                        cnp.ndarray firsts not None) -> NDArray[np.int64]:
    """Permutes each place between the two `windows` around it, by `key` plus the window's number,
    and gives the record there: the places from `starts[k]` on hold the records from `firsts[k]` on.
    """
    cdef Py_ssize_t count = len(places), k
    cdef const int64_t *bounds = viewed(windows)
    cdef const int64_t *begins = viewed(starts)
    cdef const int64_t *records = viewed(firsts)
    if not 0 < len(starts) == len(firsts):
        raise ValueError("expected a first record for each start")
    cdef const int64_t *given = checked(places, count, windows[-1])
    cdef cnp.ndarray out = new_int64s(count), members = new_int64s(count)
    cdef int64_t *moved = int64s(out)
    cdef int64_t *found = int64s(members)
    find_members(bounds, len(windows), given, 1, count, found)
    for k in range(count):
        fio_permute(bounds[found[k] + 1] - bounds[found[k]], key + found[k],
                    given[k] - bounds[found[k]], 1, &moved[k])
        moved[k] += bounds[found[k]]
    find_members(begins, len(starts), moved, 1, count, found)
    for k in range(count):
        moved[k] += records[found[k]] - begins[found[k]]
    return out
