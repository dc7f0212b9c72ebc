"""Files, arrays that are still in them, and folders."""

cimport cython
cimport numpy as cnp
from libc.errno cimport errno
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap
from fastio._core.libfastio cimport *

import operator
import os

import numpy as np

from fastio._base.failures import corrupt, unsupported
from fastio._core.messages import file_error

cdef dict _IO = {"auto": FIO_IO_AUTO, "mmap": FIO_IO_MMAP, "pread": FIO_IO_PREAD}


cdef object serve(fio_supply *supply, supplier):
    """Answers FIO_NEEDS_BYTES. How the bytes are had is up to the files' `origin`.

    Returns the supplier, which holds what was given, and is for the same read's next round.
    """
    cdef File file
    lacking = [(<File>item.file.owner, item.offset, item.nbytes)
               for item in supply.missing.items[:supply.missing.count]]
    if not lacking:  # There was no memory to list them in.
        raise MemoryError()
    if supplier is None:
        supplier = lacking[0][0].origin.supplier()
    for file, offset, data in supplier(lacking):
        if fio_ranges_add(&supply.given, fio_range(&file.c, offset, len(data), bytes_at(data))):
            raise MemoryError()
    return supplier


@cython.freelist(4)
cdef class Read:
    """A read that is no request. While it `is_due`, call the core, and give `end` the status.

    No Python may run between the two, since this thread's reads then use the supply.
    """

    def __dealloc__(self):
        fio_supply_free(&self.supply)

    cdef bint is_due(self, File file, index) except -1:
        """Whether the call has yet to succeed. If it failed, this raises for record `index`."""
        if self.status == FIO_NEEDS_BYTES:
            self.supplier = serve(&self.supply, self.supplier)
        elif self.has_begun:
            return file.require(self.status, index)
        self.has_begun = True
        fio_use_supply(&self.supply)
        return True

    cdef void end(self, fio_status status) noexcept nogil:
        self.status = status
        fio_use_supply(NULL)


cdef fio_io io_named(io) except *:
    if io not in _IO:
        raise ValueError(f"io must be 'auto', 'mmap' or 'pread', not {io!r}")
    return _IO[io]


cdef class File:
    """A regular file, read by mmap or pread. Safe across threads and fork.

    It holds no descriptor of its own, and is released when the last reference goes.
    `growing` allows the file's size and time to change while it is open. Errors give its `name`:
    the path, or for a copy in the cache the user's file that it is a `copy_of`.

    With an `origin`, the path is of a sparse copy of that object in a store. A read that lacks
    bytes calls `origin.supplier()(lacking)`, as `_storage/remote/objects.py` describes.

    With `memory`, the path is only a name. The file is then all of the process's memory from the
    address `start` on, and keeps that object, which holds what is read there.
    """

    def __cinit__(self, str path not None, io: str = "auto", bint growing=False, str copy_of=None,
                  origin: Any = None, memory: Any = None):
        cdef fio_io mode = io_named(io)
        self.name, self.is_copy = copy_of or path, copy_of is not None
        cdef bytes encoded = os.fsencode(path)
        if 0 in encoded:
            raise ValueError(f"the path {path!r} holds a null character")
        cdef const char *name = encoded
        cdef fio_status status
        self.origin, self.memory = origin, memory
        if memory is not None:
            fio_file_of_memory(&self.c)
            status = FIO_OK
        elif origin is not None:
            status = fio_file_open_fetched(&self.c, name, origin.size, mode)
            self.c.owner = <void *>self
        else:
            with nogil:
                status = fio_file_open(&self.c, name, mode, growing)
        self.require(status, None)

    def __dealloc__(self):
        fio_file_close(&self.c)

    @property
    def size(self) -> int:
        return self.c.size

    @property
    def start(self) -> int:
        """The address of its first byte, or 0 if it is not mapped."""
        return <size_t>self.c.map

    @property
    def identity(self) -> tuple[int, int]:
        """Its size and modification time; or with an `origin`, that object's identity."""
        return (self.c.size, self.c.mtime_ns) if self.origin is None else self.origin.identity

    @property
    def is_fetched(self) -> bool:
        """Whether it is a sparse copy."""
        return self.c.fetched

    def attach(self) -> None:
        """Turn to the sparse copy that is at the path now."""
        fio_file_attach(&self.c)

    @property
    def mapped(self) -> bool:
        return self.c.map != NULL

    cdef error(self, fio_status status, int code, index, str detail=""):
        return file_error(status, code, self.name, index, detail, self.is_copy)

    cdef int require(self, fio_status status, index) except -1:
        """For the status of the call just made. Taking the GIL again leaves errno as it is."""
        if status != FIO_OK:
            raise self.error(status, errno, index)
        return 0

    cdef int check_range(self, offset, nbytes, index) except -1:
        offset, nbytes = operator.index(offset), operator.index(nbytes)
        if offset < 0 or nbytes < 0 or offset + nbytes > self.c.size:
            detail = f" ({nbytes:,} bytes at {offset:,}, in a file of {self.c.size:,})"
            raise self.error(FIO_OUT_OF_BOUNDS, 0, index, detail)
        return 0

    cdef int copy(self, uint64_t offset, uint64_t nbytes, void *out, index) except -1:
        if self.c.map != NULL and nbytes < QUICK_NBYTES:
            return self.require(fio_file_read(&self.c, offset, nbytes, out), index)
        cdef Read read = Read.__new__(Read)
        while read.is_due(self, index):
            if self.c.fetched and nbytes < QUICK_NBYTES:
                read.end(fio_file_read(&self.c, offset, nbytes, out))
            else:
                with nogil:
                    read.end(fio_file_read(&self.c, offset, nbytes, out))
        return 0

    def watch(self, uint64_t start=0, stop: int | None = None) -> str:
        """The size and a sample of these bytes. Reads raise from a second after they change."""
        cdef uint64_t end = self.c.size if stop is None else stop
        cdef Read read = Read()
        while read.is_due(self, None):
            with nogil:
                read.end(fio_file_watch(&self.c, start, end))
        return f"{end - start}:{self.c.sample:08x}"

    cpdef check(self, index: int | None = None):
        """Raise as a read would if the file has changed, for code that reaches it another way."""
        self.require(fio_file_check(&self.c), index)

    def read(self, offset: int, nbytes: int, index: int | None = None) -> bytes:
        """Exactly these bytes, or CorruptDataError naming record `index`; bounds come first."""
        self.check_range(offset, nbytes, index)
        data = PyBytes_FromStringAndSize(NULL, nbytes)
        self.copy(offset, nbytes, bytes_at(data), index)
        return data

    def head(self, nbytes: int) -> bytes:
        """The first `nbytes`, or all of a shorter file."""
        return self.read(0, min(self.size, nbytes))

    def read_into(self, offset: int, out: Any, index: int | None = None) -> None:
        """Fill a writable contiguous buffer, as `read` would."""
        cdef Py_buffer view
        PyObject_GetBuffer(out, &view, PyBUF_WRITABLE)
        try:
            self.check_range(offset, view.len, index)
            self.copy(offset, view.len, view.buf, index)
        finally:
            PyBuffer_Release(&view)

    def narrow(self, uint64_t size) -> None:
        """Ignore the file from `size` on. Call it before the file is shared."""
        self.require(fio_file_narrow(&self.c, size), None)


cdef class Span:
    """An array that is still in its file, as a top-level field of a decoded record.

    A batch reads it straight into place; anywhere else it becomes an array.
    """

    def __cinit__(self, File file not None, offset: int, dtype: DTypeLike, shape: Sequence[int]):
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

    def read(self, index: int | None = None) -> NDArray[Any]:
        self.file.check_range(self.offset, self.nbytes, index)
        cdef cnp.ndarray array = np.empty(self.shape, self.dtype)
        self.file.copy(self.offset, self.nbytes, cnp.PyArray_DATA(array), index)
        return array

    def __getitem__(self, member: str) -> Any:
        """A member of a structured dtype."""
        return self.read()[member]


def read_spans(record: Any, index: int) -> Any:
    """The record, with an array in place of each Span."""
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


cdef extern from "<sys/file.h>" nogil:
    enum: LOCK_SH
    int flock(int fd, int operation)

cdef enum:
    MOST_PINS = 16384  # Each is one of the process's 65,530 mappings.

cdef size_t _n_pins = 0


@cython.final
cdef class Pin:
    """A shared flock on the file, where there are locks, until it is released or dropped.

    It takes no descriptor, since a mapping keeps a closed file's lock.
    """

    cdef void *page

    def __cinit__(self, str path not None):
        global _n_pins
        cdef int fd = os.open(path, os.O_RDONLY)
        cdef void *page = MAP_FAILED
        with nogil:
            if flock(fd, LOCK_SH) == 0 and _n_pins < MOST_PINS:
                page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0)
        os.close(fd)
        if page != MAP_FAILED:
            self.page = page
            _n_pins += 1

    cdef void unmap(self) noexcept:
        global _n_pins
        if self.page != NULL:
            munmap(self.page, 1)
            self.page = NULL
            _n_pins -= 1

    def release(self) -> None:
        self.unmap()

    def __dealloc__(self):
        self.unmap()


def list_folder(str path not None) -> tuple[list[str], NDArray[np.int64]]:
    """The names of its files and folders, in no set order, and their sizes: -1 for a folder."""
    cdef bytes encoded = os.fsencode(path)
    cdef const char *name = encoded
    cdef fio_folder folder
    cdef fio_status status
    with nogil:
        status = fio_folder_list(&folder, name)
    try:
        if status != FIO_OK:
            raise file_error(status, errno, path)
        sizes = new_int64s(folder.count)
        if folder.count == 0:
            return [], sizes
        memcpy(int64s(sizes), folder.sizes, folder.count * sizeof(int64_t))
        return os.fsdecode(folder.names[:folder.names_nbytes - 1]).split("\0"), sizes
    finally:
        fio_folder_free(&folder)
