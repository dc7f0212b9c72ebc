# Files, and arrays that are still in them.

cdef dict _IO = {"auto": FIO_IO_AUTO, "mmap": FIO_IO_MMAP, "pread": FIO_IO_PREAD}


@cython.final
cdef class Source:
    cdef fio_source c
    cdef readonly str path

    def __cinit__(self, path, io="auto", bint growing=False):
        if io not in _IO:
            raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
        self.path = os.path.abspath(os.fsdecode(path))
        cdef bytes encoded = os.fsencode(self.path)
        if 0 in encoded:
            raise ValueError(f"the path {self.path!r} holds a null character")
        cdef const char *name = encoded
        cdef fio_io mode = _IO[io]
        cdef fio_status status
        cdef int error
        with nogil:
            status = fio_source_open(&self.c, name, mode, growing)
            error = errno
        if status != FIO_OK:
            raise file_error(status, error, self.path, None)

    def __dealloc__(self):
        fio_source_close(&self.c)

    @property
    def size(self):
        return self.c.size

    @property
    def mtime_ns(self):
        return self.c.mtime_ns

    @property
    def mapped(self):
        return self.c.map != NULL

    cdef int check_range(self, offset, nbytes, index) except -1:
        offset, nbytes = operator.index(offset), operator.index(nbytes)
        if offset < 0 or nbytes < 0 or offset + nbytes > self.c.size:
            detail = f" ({nbytes:,} bytes at {offset:,}, in a file of {self.c.size:,})"
            raise file_error(FIO_OUT_OF_BOUNDS, 0, self.path, index, detail)
        return 0

    cdef int copy(self, uint64_t offset, uint64_t nbytes, void *out, index) except -1:
        cdef fio_status status
        cdef int error
        if self.c.map != NULL and nbytes < QUICK_NBYTES:
            status, error = fio_source_read(&self.c, offset, nbytes, out), 0
        else:
            with nogil:
                status = fio_source_read(&self.c, offset, nbytes, out)
                error = errno
        if status != FIO_OK:
            raise file_error(status, error, self.path, index)
        return 0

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
        cdef fio_status status = fio_source_narrow(&self.c, size)
        if status != FIO_OK:
            raise file_error(status, 0, self.path, None)


@cython.final
cdef class Span:
    cdef readonly Source source
    cdef readonly object offset, nbytes
    cdef readonly cnp.dtype dtype
    cdef readonly tuple shape

    def __cinit__(self, Source source not None, offset, dtype, shape):
        self.source = source
        self.offset = offset
        self.dtype = np.dtype(dtype)
        self.shape = tuple([operator.index(size) for size in shape])
        if not is_plain(self.dtype) or len(self.shape) > FIO_MAX_RANK:
            raise FormatError(f"{source.path}: can't read {self.dtype} of shape {self.shape}")
        self.nbytes = self.dtype.itemsize
        for size in self.shape:
            if not 0 <= size <= INT64_MAX:
                raise corrupt(source.path, f"an array has the shape {self.shape}")
            self.nbytes *= size

    def read(self, index=None):
        self.source.check_range(self.offset, self.nbytes, index)
        cdef cnp.ndarray array = np.empty(self.shape, self.dtype)
        self.source.copy(self.offset, self.nbytes, cnp.PyArray_DATA(array), index)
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


def scan_tfrecord(Source source not None):
    cdef uint64_t position = 0
    cdef size_t count, capacity = min(<uint64_t>65536, source.c.size // 16 + 1)
    cdef fio_status status
    cdef int error
    cdef cnp.ndarray offsets, sizes, checksums
    pieces, total = [], 0
    while True:
        offsets, sizes = new_int64s(capacity), new_int64s(capacity)
        checksums = np.empty(capacity, np.uint32)
        with nogil:
            status = fio_scan_tfrecord(
                &source.c, &position, capacity, <int64_t *>cnp.PyArray_DATA(offsets),
                <int64_t *>cnp.PyArray_DATA(sizes), <uint32_t *>cnp.PyArray_DATA(checksums), &count)
            error = errno
        total += count
        if status == FIO_BAD_HEADER:
            raise corrupt(source.path, "the frame's length does not match its checksum", total)
        if status != FIO_OK:
            raise file_error(status, error, source.path, total)
        pieces.append((offsets[:count], sizes[:count], checksums[:count]))
        if position == source.c.size:
            return tuple([np.concatenate(column) for column in zip(*pieces)])
