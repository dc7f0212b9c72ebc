# What the decoders of stored values share.

cdef enum:
    SHARED_FROM_NBYTES = 1 << 14  # Below this, a copy is as quick as a view.

# Every record repeats the names of its fields and of NumPy's functions, and hashes them.
cdef list _recent_names = [""] * 256


cdef inline str name_at(const uint8_t *data, size_t nbytes, const char *errors):
    if not 1 < nbytes <= 32:
        return PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
    cdef uint8_t place = nbytes + 7 * data[0] + 31 * data[nbytes // 2] + 101 * data[nbytes - 1]
    cdef str name = <str>_recent_names[place]
    if len(name) != <Py_ssize_t>nbytes or memcmp(PyUnicode_DATA(name), data, nbytes):
        name = PyUnicode_DecodeUTF8(<char *>data, nbytes, <char *>errors)
        if len(name) == <Py_ssize_t>nbytes:  # so it is ASCII, and is held as these bytes
            _recent_names[place] = name
    return name


cdef inline bint is_number(cnp.dtype dtype) noexcept:
    return dtype.type_num < cnp.NPY_OBJECT or dtype.type_num == cnp.NPY_FLOAT16


cpdef plain_array(data, dtype, shape, bint is_spare=False):
    cdef int64_t[FIO_MAX_RANK] dims
    cdef int overflow = 0
    if not (type(data) is bytes or type(data) is bytearray):
        return None
    if not (isinstance(dtype, cnp.dtype) and is_number(dtype)):
        return None
    if not (type(shape) is tuple or type(shape) is list) or len(shape) > FIO_MAX_RANK:
        return None
    cdef int64_t nbytes = (<cnp.dtype>dtype).itemsize
    cdef int rank = 0
    for size in shape:
        dims[rank] = PyLong_AsLongLongAndOverflow(size, &overflow) if type(size) is int else -1
        if dims[rank] < 0 or __builtin_mul_overflow(nbytes, dims[rank], &nbytes):
            return None
        rank += 1
    if nbytes != len(data):
        return None
    cdef char *source = data
    if is_spare and nbytes >= SHARED_FROM_NBYTES:  # as NumPy itself does with a pickle's bytes
        return new_array(dtype, rank, dims, source, memoryview(data))
    cdef cnp.ndarray array = new_array(dtype, rank, dims)
    memcpy(cnp.PyArray_DATA(array), source, nbytes)
    return array
