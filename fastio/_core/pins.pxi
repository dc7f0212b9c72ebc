# A shared lock on a file, which takes no descriptor: a mapping keeps a closed file's lock.

from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap

cdef extern from "<sys/file.h>" nogil:
    enum: LOCK_SH
    int flock(int fd, int operation)

cdef enum:
    MOST_PINS = 16384  # Each is one of the process's 65,530 mappings.

cdef size_t _n_pins = 0


@cython.final
cdef class Pin:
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

    def release(self):
        self.unmap()

    def __dealloc__(self):
        self.unmap()
