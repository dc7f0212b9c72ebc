# The core's threads, and the requests that they may still be touching.

@cython.final
@cython.no_gc_clear
cdef class Workers:
    cdef fio_workers *c
    cdef int pid
    cdef object submitted

    def __cinit__(self, unsigned threads):
        self.submitted, self.pid = deque(), getpid()
        # A reference that the collector can't see, or it could empty the queue under the threads.
        Py_INCREF(self.submitted)
        self.c = fio_workers_start(threads)
        if self.c == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.submitted is not None and self.pid == getpid():
            self.stop()
            Py_DECREF(self.submitted)

    cdef int check_running(self) except -1:
        if self.c == NULL or self.pid != getpid():
            raise RuntimeError("this pass has ended, or began in another process")
        return 0

    def submit(self, Request request not None):
        self.check_running()
        self.submitted.append(request)
        fio_workers_submit(self.c, &request.c)

    def take(self):
        self.check_running()
        cdef Request request = self.submitted[0]
        if not fio_workers_poll(self.c, &request.c):
            with nogil:
                fio_workers_wait(self.c, &request.c)
        return self.submitted.popleft()

    def close(self):
        # In a forked child the threads are gone and their requests half done: leave all as it is.
        if self.pid == getpid():
            self.stop()
            self.submitted.clear()

    cdef void stop(self) noexcept:
        cdef fio_workers *workers = self.c
        self.c = NULL
        if workers != NULL:
            with nogil:
                fio_workers_stop(workers)
