# One call at a time to a saver's writer. In Python, the lock would cost more than a small record.

@cython.final
cdef class Gate:
    cdef PyThread_type_lock lock
    cdef unsigned long holder  # the thread that is inside, or 0
    cdef object writer
    cdef str path, why_closed
    cdef bint live
    cdef int64_t final_count
    cdef FrameWriter frames  # the writer's own, until it is `due` or anything else is called
    cdef int64_t due

    def __cinit__(self, writer, str path, bint live):
        self.writer, self.path, self.live = writer, path, live
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef int enter(self) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        if self.holder == thread:  # A signal handler can get here in mid-save.
            raise RuntimeError(
                f"the saver of {self.path} was called from inside one of its own calls")
        if not PyThread_acquire_lock(self.lock, NOWAIT_LOCK):
            with nogil:
                PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.holder = thread
        return 0

    cdef void leave(self) noexcept:
        self.holder = 0
        PyThread_release_lock(self.lock)

    cdef int check_open(self) except -1:
        if self.writer is None:
            raise ValueError(f"the saver of {self.path} {self.why_closed}")
        return 0

    def save(self, record, key, properties):
        self.enter()
        try:
            self.check_open()
            self.append(record, key, properties)
        finally:
            self.leave()

    cdef int append(self, record, key, properties) except -1:
        writer = self.writer
        try:
            if self.frames is None or self.frames.position >= self.due:
                self.frames = None
                if writer.frames.position >= writer.due:
                    writer.tend()
                self.due, self.frames = writer.due, writer.frames
            self.frames.append(record, key, properties)
            if self.live:
                self.frames.drain()
        except TypeError as error:
            raise TypeError(f"{self.path}, record {writer.count}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{self.path}, record {writer.count}: {error}") from None
        return 0

    def call(self, action, argument):
        self.enter()
        try:
            self.check_open()
            self.frames = None
            action(self.writer, argument)
        finally:
            self.leave()

    def close(self, action, argument):
        self.enter()
        try:
            writer = self.writer
            if writer is not None:
                self.shut("is closed")
                action(writer, argument)
        finally:
            self.leave()

    def count(self):
        cdef bint outside = self.holder != <unsigned long>PyThread_get_thread_ident()
        if outside:
            self.enter()
        try:
            return self.final_count if self.writer is None else self.writer.count
        finally:
            if outside:
                self.leave()

    def disown(self, str why):
        cdef PyThread_type_lock fresh = PyThread_allocate_lock()
        if fresh == NULL:
            raise MemoryError()
        self.lock, self.holder = fresh, 0  # The old one may be in any state, so it is left alone.
        if self.writer is not None:
            self.shut(why)

    cdef int shut(self, str why) except -1:
        self.final_count = self.writer.count
        self.writer, self.frames, self.why_closed = None, None, why
        return 0
