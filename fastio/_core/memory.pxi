# Who owns which memory.

cdef cnp.dtype BOOL = np.dtype("?"), UINT8 = np.dtype("u1"), INT32 = np.dtype("i4")
cdef cnp.dtype INT64 = np.dtype("i8"), UINT64 = np.dtype("u8")
cdef cnp.dtype FLOAT64 = np.dtype("f8"), COMPLEX128 = np.dtype("c16")

# Below this, a copy from a mapping is over before another thread could use the GIL, and getting the
# GIL back from a busy one takes milliseconds.
cdef enum:
    QUICK_NBYTES = 1 << 16


@cython.final
cdef class PooledBuffer:
    """The base of an array that the core's pool gets back when its last view goes."""

    cdef void *data
    cdef Py_ssize_t nbytes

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
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, rank, <cnp.npy_intp *>dims, NULL, data,
        cnp.NPY_ARRAY_CARRAY if data != NULL else 0, NULL)
    if data != NULL:
        cnp.set_array_base(array, base)
    return array


cdef cnp.ndarray new_int64s(int64_t count):
    return new_array(INT64, 1, &count)


cdef inline int64_t *int64s(cnp.ndarray array) noexcept:
    return <int64_t *>cnp.PyArray_DATA(array)


cdef inline uint8_t *bytes_at(data) noexcept:
    return <uint8_t *>PyBytes_AS_STRING(data)


@cython.final
cdef class Buffer:
    """Bytes that grow at the end."""

    cdef uint8_t *data
    cdef size_t used, capacity

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.used, 1, flags)

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef inline uint8_t *reserve(self, size_t nbytes) except NULL:
        """Room at the end, which counts once `used` is moved past it."""
        cdef void *grown
        if self.used + nbytes >= self.capacity:
            grown = PyMem_Realloc(self.data, self.used * 3 // 2 + nbytes + 256)
            if grown == NULL:
                raise MemoryError()
            self.data = <uint8_t *>grown
            self.capacity = self.used * 3 // 2 + nbytes + 256
        return self.data + self.used

    cdef inline int add(self, const void *data, size_t nbytes) except -1:
        memcpy(self.reserve(nbytes), data, nbytes)
        self.used += nbytes
        return 0

    cdef inline int add_varint(self, uint64_t value) except -1:
        cdef uint8_t *end = fio_put_varint(self.reserve(FIO_MAX_VARINT_NBYTES), value)
        self.used = end - self.data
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
