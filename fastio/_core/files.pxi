# Files, and arrays that are still in them.

cdef dict _IO = {"auto": FIO_IO_AUTO, "mmap": FIO_IO_MMAP, "pread": FIO_IO_PREAD}


@cython.final
cdef class File:
    cdef fio_file c
    cdef readonly str name
    cdef public object origin
    cdef bint is_copy
    cdef object __weakref__

    def __cinit__(self, str path not None, io="auto", bint growing=False, str copy_of=None,
                  origin=None):
        if io not in _IO:
            raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
        self.name, self.is_copy = copy_of or path, copy_of is not None
        cdef bytes encoded = os.fsencode(path)
        if 0 in encoded:
            raise ValueError(f"the path {path!r} holds a null character")
        cdef const char *name = encoded
        cdef fio_io mode = _IO[io]
        cdef fio_status status
        cdef int error = 0
        self.origin = origin
        if origin is not None:
            status = fio_file_open_fetched(&self.c, name, origin.size, mode)
            self.c.owner = <void *>self
        else:
            with nogil:
                status = fio_file_open(&self.c, name, mode, growing)
                error = errno
        if status != FIO_OK:
            raise self.error(status, error, None)

    def __dealloc__(self):
        fio_file_close(&self.c)

    @property
    def size(self):
        return self.c.size

    @property
    def identity(self):
        return (self.c.size, self.c.mtime_ns) if self.origin is None else self.origin.identity

    @property
    def is_fetched(self):
        return self.c.fetched

    def attach(self):
        fio_file_attach(&self.c)

    @property
    def mapped(self):
        return self.c.map != NULL

    cdef error(self, fio_status status, int code, index, str detail=""):
        if self.is_copy and status in (FIO_OS_ERROR, FIO_REPLACED, FIO_SHRUNK):
            detail += " (in the cache's copy of it; open it again)"
        return file_error(status, code, self.name, index, detail)

    cdef int check_range(self, offset, nbytes, index) except -1:
        offset, nbytes = operator.index(offset), operator.index(nbytes)
        if offset < 0 or nbytes < 0 or offset + nbytes > self.c.size:
            detail = f" ({nbytes:,} bytes at {offset:,}, in a file of {self.c.size:,})"
            raise self.error(FIO_OUT_OF_BOUNDS, 0, index, detail)
        return 0

    cdef int copy(self, uint64_t offset, uint64_t nbytes, void *out, index) except -1:
        cdef fio_status status
        cdef int error
        cdef Supply supply
        if self.c.map != NULL and nbytes < QUICK_NBYTES:
            status, error = fio_file_read(&self.c, offset, nbytes, out), errno
        elif self.c.fetched:
            supply, error = Supply(), 0
            while True:
                supply.begin()
                if nbytes < QUICK_NBYTES:
                    status = fio_file_read(&self.c, offset, nbytes, out)
                else:
                    with nogil:
                        status = fio_file_read(&self.c, offset, nbytes, out)
                if not supply.was_short(status):
                    break
        else:
            with nogil:
                status = fio_file_read(&self.c, offset, nbytes, out)
                error = errno
        if status != FIO_OK:
            raise self.error(status, error, index)
        return 0

    def watch(self, uint64_t start=0, stop=None):
        cdef uint64_t end = self.c.size if stop is None else stop
        cdef fio_status status
        cdef int error
        cdef Supply supply = Supply()
        while True:
            with nogil:
                supply.begin()
                status = fio_file_watch(&self.c, start, end)
                error = errno
            if not supply.was_short(status):
                break
        if status != FIO_OK:
            raise self.error(status, error, None)
        return f"{end - start}:{self.c.sample:08x}"

    cpdef check(self, index=None):
        cdef fio_status status = fio_file_check(&self.c)
        if status != FIO_OK:
            raise self.error(status, errno, index)

    def read(self, offset, nbytes, index=None):
        self.check_range(offset, nbytes, index)
        data = PyBytes_FromStringAndSize(NULL, nbytes)
        self.copy(offset, nbytes, bytes_at(data), index)
        return data

    def read_into(self, offset, out, index=None):
        cdef Py_buffer view
        PyObject_GetBuffer(out, &view, PyBUF_WRITABLE)
        try:
            self.check_range(offset, view.len, index)
            self.copy(offset, view.len, view.buf, index)
        finally:
            PyBuffer_Release(&view)

    def narrow(self, uint64_t size):
        cdef fio_status status = fio_file_narrow(&self.c, size)
        if status != FIO_OK:
            raise self.error(status, 0, None)


@cython.final
cdef class Span:
    cdef readonly File file
    cdef readonly object offset, nbytes
    cdef readonly cnp.dtype dtype
    cdef readonly tuple shape

    def __cinit__(self, File file not None, offset, dtype, shape):
        self.file = file
        self.offset = offset
        self.dtype = np.dtype(dtype)
        self.shape = tuple([operator.index(size) for size in shape])
        if not is_plain(self.dtype) or len(self.shape) > FIO_MAX_RANK:
            raise unsupported(file.name, f"can't read {self.dtype} of shape {self.shape}")
        self.nbytes = self.dtype.itemsize
        for size in self.shape:
            if not 0 <= size <= INT64_MAX:
                raise corrupt(file.name, f"an array has the shape {self.shape}")
            self.nbytes *= size

    def read(self, index=None):
        self.file.check_range(self.offset, self.nbytes, index)
        cdef cnp.ndarray array = np.empty(self.shape, self.dtype)
        self.file.copy(self.offset, self.nbytes, cnp.PyArray_DATA(array), index)
        return array


def read_spans(record, index):
    if type(record) is Span:
        return record.read(index)
    if type(record) is dict:
        for name, value in (<dict>record).items():
            if type(value) is Span:
                record[name] = value.read(index)
    elif type(record) is list or type(record) is tuple:
        for value in record:
            if type(value) is Span:
                return type(record)([v.read(index) if type(v) is Span else v for v in record])
    return record


cdef bint is_plain(dtype) except -1:
    """Whether an array of this dtype is its bytes, and has the size that it seems to have."""
    return not (dtype.hasobject or dtype.subdtype or (dtype.kind in "SU" and not dtype.itemsize))
