# Record numbers, from whatever a user gives to checked int64 arrays.

cdef inline int64_t wrap_index(int64_t index, int64_t count) except -1:
    if not -count <= index < count:
        raise index_error(index, count)
    return index + count if index < 0 else index


cdef index_error(index, count):
    return IndexError(f"record {index} is out of range for {count:,} records")


cdef int64_t one_index(item, int64_t count) except -1:
    cdef int overflow = 0
    if type(item) is not int:
        if isinstance(item, (bool, np.bool_)) or str(getattr(item, "dtype", "")) == "torch.bool":
            raise TypeError("record numbers are integers, not booleans")
        item = operator.index(item)
    cdef int64_t index = PyLong_AsLongLongAndOverflow(item, &overflow)
    if overflow:
        raise index_error(item, count)
    return wrap_index(index, count)


def as_indices(indices, int64_t count):
    cdef cnp.ndarray out, array
    cdef Py_ssize_t k
    if type(indices) is range and indices:
        one_index(indices[0], count)
        one_index(indices[-1], count)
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
            int64s(out)[k] = one_index(items[k], count)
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
    for k in range(array.shape[0]):
        int64s(out)[k] = wrap_index(int64s(array)[k], count)
    return out


cdef const int64_t *checked(cnp.ndarray numbers, Py_ssize_t size, int64_t count) except NULL:
    """The data of `size` int64 values in range(count). Anything else is a bug in the caller."""
    if not (numbers.ndim == 1 and numbers.shape[0] == size and cnp.PyArray_ISCARRAY_RO(numbers)
            and (numbers.descr is INT64 or numbers.descr == INT64)):
        raise TypeError(f"expected a contiguous array of {size} int64 values")
    cdef const int64_t *data = int64s(numbers)
    for k in range(size):
        if not 0 <= data[k] < count:
            raise index_error(data[k], count)
    return data
