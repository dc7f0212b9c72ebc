"""Records as .fio frames. All that happens per saved record is here."""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_get_thread_ident, PyThread_release_lock, PyThread_type_lock,
)
from fastio._core.libfastio cimport *
from fastio._core.layouts cimport STR, CoreLayout, core_layout_of
from fastio._core.values cimport FieldValue, Splitter, prefixed

import numpy as np

from fastio._base import limits
from fastio._base.layouts import layout_from_text

# Frames that lie end to end in memory, on their way from one writer or file to another.

cdef int require_parsed(fio_status status) except -1:
    if status == FIO_OUT_OF_BOUNDS:
        raise ValueError("a frame is cut short")
    if status != FIO_OK:
        raise ValueError("a frame's header is malformed")
    return 0


@cython.final
cdef class FrameParser:
    """Steps through them. It checks bounds but no checksum: those of the fields travel on."""

    cdef bytes data
    cdef object layouts
    cdef size_t at
    # The frame just passed.
    cdef fio_frame_header header
    cdef CoreLayout core
    cdef list fields
    cdef uint64_t entries_nbytes, fields_nbytes
    cdef list owners
    cdef fio_span *spans
    cdef int64_t *dims

    def __cinit__(self, bytes data not None, size_t start, layouts: Sequence[Layout]):
        self.data, self.layouts, self.at = data, layouts, start
        require_parsed(FIO_OK if start <= <size_t>len(data) else FIO_OUT_OF_BOUNDS)

    cdef int find_layout(self) except -1:
        if self.header.text != NULL:
            layout = layout_from_text(self.header.text[:self.header.text_nbytes])
        elif self.header.schema < len(self.layouts):
            layout = self.layouts[self.header.schema]
        else:
            raise ValueError("a frame's schema is unknown")
        if self.core is None or self.core.layout is not layout:
            self.core, self.owners = core_layout_of(layout), []
            self.fields = [FieldValue.__new__(FieldValue) for _ in range(self.core.c.n_fields)]
            self.spans = <fio_span *>zeroed(self.owners, len(self.fields) * sizeof(fio_span))
            self.dims = <int64_t *>zeroed(self.owners, self.core.c.n_dims * sizeof(int64_t))
        return 0

    cdef int advance(self) except -1:
        cdef const uint8_t *frame = bytes_at(self.data) + self.at
        cdef uint64_t left_nbytes = <size_t>len(self.data) - self.at
        cdef FieldValue field
        require_parsed(fio_parse_frame_header(frame, left_nbytes, &self.header))
        self.find_layout()
        require_parsed(
            fio_parse_frame_fields(frame, left_nbytes, &self.core.c, self.spans, self.dims))
        self.entries_nbytes = frame + self.header.nbytes - self.header.entries
        self.fields_nbytes = 0
        for f in range(self.core.c.n_fields):
            field = <FieldValue>self.fields[f]
            field.owner, field.rank = self.data, self.core.c.fields[f].rank
            field.data, field.nbytes = self.spans[f].data, self.spans[f].nbytes
            memcpy(field.dims, self.spans[f].dims, field.rank * sizeof(int64_t))
            self.fields_nbytes += field.nbytes
        self.at += self.header.nbytes + self.fields_nbytes
        return 0


cdef enum:
    MAX_COLUMNS = 8
    BUFFERED_NBYTES = 1 << 20
    MIN_COMPRESSED_NBYTES = 64

cdef int64_t NO_LENGTH = 0xFFFFFFFF


@cython.final
cdef class Schema:
    cdef CoreLayout core
    cdef uint16_t number
    cdef bytes text  # if it goes in each frame
    cdef int[MAX_COLUMNS] column_fields
    cdef cnp.ndarray ranges  # the least and the greatest of each dimension so far


@cython.final
cdef class FrameWriter:
    """Encodes records as .fio frames, and buffers them and their index entries.

    A call that raises has added nothing.
    """

    cdef readonly int64_t position, count, pending
    cdef readonly list columns  # type: list[str | int] | None
    cdef readonly list column_crcs  # type: list[int]
    cdef readonly bint spliced_compressed  # whether `splice` added a frame that may be compressed
    cdef public bint has_times  # or decimals. Whoever splices such frames in sets it.
    cdef object sink, register, compress
    cdef uint32_t salt
    cdef Splitter splitter
    cdef Schema schema
    cdef dict schemas, all_ranges
    cdef Buffer buffered, header
    cdef list entries  # a Buffer for the offsets, and one for each column

    def __cinit__(self, write: Callable[[int, Any], None],
                  register: Callable[[Layout], int | bytes],
                  compress: Callable[[Any], bytes] | None, salt: int, position: int, count: int,
                  columns: list[str | int] | None, column_crcs: Sequence[int]):
        self.sink, self.register, self.compress, self.salt = write, register, compress, salt
        self.position, self.count = position, count
        self.columns, self.column_crcs = columns, list(column_crcs)
        self.splitter = Splitter.__new__(Splitter)
        self.splitter.saving = True
        self.schemas, self.all_ranges = {}, {}
        self.buffered, self.header = Buffer(), Buffer()
        self.entries = [Buffer() for _ in range(1 + MAX_COLUMNS)]

    cdef inline int begin_header(self, CoreLayout core) except -1:
        if self.schema is None or self.schema.core is not core:
            self.schema = self.schemas.get(core) or self.new_schema(core)
        cdef uint32_t nbytes
        self.header.used = 0
        self.header.reserve(FIO_FRAME_FIXED_NBYTES)
        self.header.used = FIO_FRAME_FIXED_NBYTES
        if self.schema.text is not None:
            nbytes = len(self.schema.text)
            self.header.add(&nbytes, 4)
            self.header.add(bytes_at(self.schema.text), nbytes)
        return 0

    cdef Schema new_schema(self, CoreLayout core):
        cdef Schema schema = Schema()
        schema.core = core
        registered = self.register(core.layout)
        ranges = np.tile(np.array([INT64_MAX, 0], INT64), core.c.n_dims)
        if isinstance(registered, bytes):
            schema.number, schema.text, schema.ranges = FIO_FRAME_INLINE_SCHEMA, registered, ranges
        else:
            schema.number = registered
            schema.ranges = self.all_ranges.setdefault(registered, ranges)
        measured = {
            name: f for name, f in core.project(()).numbers.items()
            if core.c.fields[f].rank and core.kinds[f] < STR
        }
        if self.columns is None:
            self.columns = list(measured)[:MAX_COLUMNS]
        for k, name in enumerate(self.columns):
            schema.column_fields[k] = measured.get(name, -1)
        return remember(self.schemas, core, schema) if schema.text is None else schema

    cdef int64_t try_compressing(self, FieldValue field) except -1:
        """Swaps the field for its compressed form, if that is smaller. Returns its size, or 0."""
        limit = limit_of(limits.UNPACKED_BYTES)
        if not MIN_COMPRESSED_NBYTES <= field.nbytes <= min(limit, limits.UNPACKED_BYTES.default):
            return 0
        cdef bytes compressed = self.compress(self.view(field))
        if <uint64_t>len(compressed) >= field.nbytes:
            return 0
        field.hold(compressed)
        return field.nbytes

    cdef view(self, FieldValue field):
        cdef int64_t nbytes = field.nbytes
        return new_array(UINT8, 1, &nbytes, <void *>field.data, field)

    cdef inline int seal_header(self, uint8_t flags) except -1:
        if self.header.used > FIO_FRAME_MAX_HEADER_NBYTES:
            raise ValueError(f"the record's names and shapes take {self.header.used:,} bytes; "
                             f"the limit is {<int>FIO_FRAME_MAX_HEADER_NBYTES:,}")
        cdef uint32_t nbytes = self.header.used
        memcpy(self.header.data + 4, &nbytes, 4)
        memcpy(self.header.data + 8, &self.schema.number, 2)
        self.header.data[10] = flags
        fio_seal_frame(self.header.data, nbytes, self.salt, self.count)
        return 0

    cpdef int append(self, record: Any, key: Any, properties: Any) except -1:
        cdef list fields = self.splitter.split(record, key, properties)
        cdef Buffer header = self.header
        cdef FieldValue field
        cdef uint32_t crc
        cdef uint64_t nbytes = 0
        cdef int axis
        self.begin_header(self.splitter.core)
        for field in fields:
            for axis in range(field.rank):
                header.add_varint(field.dims[axis])
            if self.compress is not None:
                header.add_varint(self.try_compressing(field))
            crc = fio_crc32c(0, field.data, field.nbytes)
            header.add(&crc, 4)
            nbytes += field.nbytes
            self.has_times |= field.has_times
        self.seal_header(0 if self.compress is None else FIO_FRAME_COMPRESSED)
        return self.add_frame(fields, header.used + nbytes)

    def append_columns(self, list names, list columns) -> None:
        """Adds a dict for each row of these lists. If it raises, the rows before have been added."""
        cdef dict record = {}
        cdef Py_ssize_t row, f
        for row in range(len(columns[0]) if columns else 0):
            for f in range(len(names)):
                record[names[f]] = columns[f][row]
            self.append(record, None, None)

    def splice(self, bytes data not None, size_t start, layouts: Sequence[Layout],
               int64_t until) -> int:
        """Copy in frames that were made elsewhere, with the schemas `layouts`, undecoded.

        Takes one from `start`, then more while `position` is below `until`; returns where it
        stopped in `data`. If it raises, the frames before the trouble have been added.
        """
        cdef FrameParser frame = FrameParser(data, start, layouts)
        while frame.at < <size_t>len(data):
            frame.advance()
            self.begin_header(frame.core)
            self.header.add(frame.header.entries, frame.entries_nbytes)
            self.seal_header(frame.header.flags)
            self.spliced_compressed |= frame.header.flags != 0
            self.add_frame(frame.fields, self.header.used + frame.fields_nbytes)
            if self.position >= until:
                break
        return frame.at

    cdef int add_frame(self, list fields, int64_t nbytes) except -1:
        """Adds the frame whose header has just been sealed."""
        cdef FieldValue field
        self.reserve_entry()
        if self.buffered.used + nbytes > BUFFERED_NBYTES:
            self.drain()
        if nbytes > BUFFERED_NBYTES:
            self.write_through(fields)
        else:
            self.buffered.reserve(nbytes)
            self.buffered.add(self.header.data, self.header.used)
            for field in fields:
                self.buffered.add(field.data, field.nbytes)
        # Nothing from here on can fail or be interrupted.
        self.add_entry(self.position, fields)
        self.position += nbytes
        cdef int64_t *bounds = int64s(self.schema.ranges)
        cdef int axis
        for field in fields:
            for axis in range(field.rank):
                bounds[0] = min(bounds[0], field.dims[axis])
                bounds[1] = max(bounds[1], field.dims[axis])
                bounds += 2
        return 0

    cdef int write_through(self, list fields) except -1:
        """Writes a large frame at `position`, without copying its large fields."""
        cdef Buffer small = self.header
        cdef int64_t at = self.position
        cdef FieldValue field
        for field in fields:
            if small.used + field.nbytes <= BUFFERED_NBYTES:
                small.add(field.data, field.nbytes)
                continue
            self.sink(at, small)
            self.sink(at + small.used, self.view(field))
            at += small.used + field.nbytes
            small.used = 0
        self.sink(at, small)
        return 0

    cdef int reserve_entry(self) except -1:
        for k in range(1 + len(self.columns)):
            (<Buffer>self.entries[k]).reserve(8)
        return 0

    cdef int add_entry(self, int64_t offset, list fields) except -1:
        cdef uint32_t length
        cdef Py_ssize_t k, f
        (<Buffer>self.entries[0]).add(&offset, 8)
        for k in range(len(self.columns)):
            f = -1 if fields is None else self.schema.column_fields[k]
            length = NO_LENGTH if f < 0 else min((<FieldValue>fields[f]).dims[0], NO_LENGTH)
            (<Buffer>self.entries[1 + k]).add(&length, 4)
        self.count += 1
        self.pending += 1
        return 0

    def adopt(self, int64_t offset) -> None:
        if self.columns is None:
            self.columns = []
        self.reserve_entry()
        self.add_entry(offset, None)

    def write(self, bytes data not None, int64_t hole=0) -> int:
        self.drain()
        cdef int64_t start = self.position
        self.sink(start, data)
        self.position += len(data) + hole
        return start

    cpdef drain(self):
        if self.buffered.used:
            self.sink(self.position - self.buffered.used, self.buffered)
            self.buffered.used = 0

    def index_entries(self) -> list[bytes]:
        return [(<Buffer>entry).to_bytes() for entry in self.entries[:1 + len(self.columns or ())]]

    def clear_index(self) -> None:
        cdef Buffer entry
        for k, entry in enumerate(self.entries):
            if entry.used:
                self.column_crcs[k] = fio_crc32c(self.column_crcs[k], entry.data, entry.used)
                entry.used = 0
        self.pending = 0

    def ranges(self, schema: int) -> list[list[int]] | None:
        ranges = self.all_ranges.get(schema)
        return None if ranges is None else ranges.reshape(-1, 2).tolist()


cdef PyThread_type_lock new_lock() except NULL:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock == NULL:
        raise MemoryError()
    return lock


@cython.final
cdef class Gate:
    """Lets one call at a time reach a writer, which has `frames`, `due`, `maintain()` and `count`.

    In Python, the lock would cost more than a small record does.
    """

    cdef PyThread_type_lock lock
    cdef unsigned long holder  # the thread that is inside, or 0
    cdef object writer
    cdef str path, why_closed
    cdef bint live
    cdef int64_t final_count
    cdef FrameWriter frames  # the writer's own, until it is `due` or anything else is called
    cdef int64_t due

    def __cinit__(self, writer: Any, str path, bint live):
        """With `live`, each record is written at once."""
        self.writer, self.path, self.live = writer, path, live
        self.lock = new_lock()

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

    cdef open_writer(self):
        if self.writer is None:
            raise ValueError(f"the saver of {self.path} {self.why_closed}")
        return self.writer

    def save(self, record: Any, key: Any, properties: Any) -> None:
        self.enter()
        try:
            self.append(self.open_writer(), record, key, properties)
        finally:
            self.leave()

    cdef int append(self, writer, record, key, properties) except -1:
        try:
            if self.frames is None or self.frames.position >= self.due:
                self.frames = None
                if writer.frames.position >= writer.due:
                    writer.maintain()
                self.due, self.frames = writer.due, writer.frames
            self.frames.append(record, key, properties)
            if self.live:
                self.frames.drain()
        except (TypeError, ValueError) as error:
            raise prefixed(error, f"{self.path}, record {writer.count}") from None
        return 0

    def call(self, action: Callable[[Any, Any], None], argument: Any) -> None:
        """Calls `action(writer, argument)`, or raises ValueError once closed."""
        self.enter()
        try:
            self.frames = None
            action(self.open_writer(), argument)
        finally:
            self.leave()

    def close(self, action: Callable[[Any, Any], None], argument: Any) -> None:
        """Makes a last call, unless closed already."""
        self.enter()
        try:
            writer = self.writer
            if writer is not None:
                self.shut("is closed")
                action(writer, argument)
        finally:
            self.leave()

    def count(self) -> int:
        if self.holder == <unsigned long>PyThread_get_thread_ident():
            return self.final_count if self.writer is None else self.writer.count
        self.enter()
        try:
            return self.count()
        finally:
            self.leave()

    def disown(self, str why) -> None:
        """Closes it in a forked child, with no call."""
        self.lock, self.holder = new_lock(), 0  # The old one may be in any state: leave it alone.
        if self.writer is not None:
            self.shut(why)

    cdef int shut(self, str why) except -1:
        self.final_count = self.writer.count
        self.writer, self.frames, self.why_closed = None, None, why
        return 0
