# Records as .fio frames. All that happens per saved record is here; the rest is in fastio._formats.fio.

cdef enum:
    MAX_COLUMNS = 8
    BUFFERED_NBYTES = 1 << 20
    MIN_COMPRESSED_NBYTES = 64

cdef uint32_t NO_LENGTH = 0xFFFFFFFFu


@cython.final
cdef class Schema:
    cdef CoreLayout core
    cdef uint16_t number
    cdef bytes text  # if it goes in each frame
    cdef int[MAX_COLUMNS] column_fields
    cdef cnp.ndarray ranges  # the least and the greatest of each dimension so far


@cython.final
cdef class FrameWriter:
    cdef readonly int64_t position, count, pending
    cdef readonly list columns, column_crcs
    cdef readonly bint spliced_compressed
    cdef object sink, register, compress
    cdef uint32_t salt
    cdef Splitter splitter
    cdef Schema schema
    cdef dict schemas, all_ranges
    cdef Buffer buffered, header
    cdef list entries  # a Buffer for the offsets, and one for each column

    def __cinit__(self, write, register, compress, salt, position, count, columns, column_crcs):
        self.sink, self.register, self.compress, self.salt = write, register, compress, salt
        self.position, self.count = position, count
        self.columns, self.column_crcs = columns, list(column_crcs)
        self.splitter = Splitter.__new__(Splitter)
        self.splitter.saving = True
        self.schemas, self.all_ranges = {}, {}
        self.buffered, self.header = Buffer.__new__(Buffer), Buffer.__new__(Buffer)
        self.entries = [Buffer.__new__(Buffer) for _ in range(1 + MAX_COLUMNS)]

    cdef Schema schema_for(self, CoreLayout core):
        cdef Schema schema = self.schemas.get(core)
        if schema is not None:
            return schema
        schema = Schema.__new__(Schema)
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
        if len(self.schemas) >= 4096:
            self.schemas.clear()
        if schema.text is None:
            self.schemas[core] = schema
        return schema

    cdef int try_compressing(self, FieldValue field) except -1:
        """Swaps the field for its compressed form, and returns whether that was worth it."""
        limit = limit_of(limits.UNPACKED_BYTES, b"FASTIO_MAX_UNPACKED_BYTES")
        if not MIN_COMPRESSED_NBYTES <= field.nbytes <= min(limit, limits.UNPACKED_BYTES.default):
            return False
        cdef bytes compressed = self.compress(self.view(field))
        if <uint64_t>len(compressed) >= field.nbytes:
            return False
        field.hold(compressed)
        return True

    cdef view(self, FieldValue field):
        cdef int64_t nbytes = field.nbytes
        return new_array(UINT8, 1, &nbytes, <void *>field.data, field)

    cdef int64_t encode_header(self, Schema schema, list fields) except -1:
        """Builds the frame's header, and returns the size of the whole frame."""
        cdef Buffer header = self.header
        cdef FieldValue field
        cdef uint32_t word
        cdef uint64_t nbytes = 0
        cdef int axis
        cdef bint compressed
        self.begin_header(schema)
        for field in fields:
            for axis in range(field.rank):
                header.add_varint(field.dims[axis])
            if self.compress is not None:
                compressed = self.try_compressing(field)
                header.add_varint(field.nbytes if compressed else 0)
            word = fio_crc32c(0, field.data, field.nbytes)
            header.add(&word, 4)
            nbytes += field.nbytes
        self.seal_header(schema, 0 if self.compress is None else FIO_FRAME_COMPRESSED)
        return nbytes + header.used

    cdef inline int begin_header(self, Schema schema) except -1:
        cdef Buffer header = self.header
        cdef uint32_t word
        header.used = 0
        header.reserve(FIO_FRAME_FIXED_NBYTES)
        header.used = FIO_FRAME_FIXED_NBYTES
        if schema.text is not None:
            word = len(schema.text)
            header.add(&word, 4)
            header.add(bytes_at(schema.text), word)
        return 0

    cdef inline int seal_header(self, Schema schema, uint8_t flags) except -1:
        cdef Buffer header = self.header
        cdef uint32_t word
        if header.used > FIO_FRAME_MAX_HEADER_NBYTES:
            raise ValueError(f"the record's names and shapes take {header.used:,} bytes; "
                             f"the limit is {<int>FIO_FRAME_MAX_HEADER_NBYTES:,}")
        word = header.used
        memcpy(header.data + 4, &word, 4)
        memcpy(header.data + 8, &schema.number, 2)
        header.data[10] = flags
        fio_seal_frame(header.data, word, self.salt, self.count)
        return 0

    cpdef int append(self, record, key, properties) except -1:
        cdef list fields = self.splitter.split(record, key, properties)
        if self.schema is None or self.schema.core is not self.splitter.core:
            self.schema = self.schema_for(self.splitter.core)
        return self.add_frame(fields, self.encode_header(self.schema, fields))

    def splice(self, bytes data not None, size_t start, layouts, int64_t until):
        cdef FrameParser frame = FrameParser(data, start, layouts)
        while frame.at < <size_t>len(data):
            frame.advance()
            if self.schema is None or self.schema.core is not frame.core:
                self.schema = self.schema_for(frame.core)
            self.begin_header(self.schema)
            self.header.add(frame.header.entries, frame.entries_nbytes)
            self.seal_header(self.schema, frame.header.flags)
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
        cdef Py_ssize_t k
        (<Buffer>self.entries[0]).add(&offset, 8)
        for k in range(len(self.columns)):
            length = NO_LENGTH
            if fields is not None and self.schema.column_fields[k] >= 0:
                length = min((<FieldValue>fields[self.schema.column_fields[k]]).dims[0], <int64_t>NO_LENGTH)
            (<Buffer>self.entries[1 + k]).add(&length, 4)
        self.count += 1
        self.pending += 1
        return 0

    def adopt(self, int64_t offset):
        if self.columns is None:
            self.columns = []
        self.reserve_entry()
        self.add_entry(offset, None)

    def write(self, bytes data not None, int64_t hole=0):
        self.drain()
        cdef int64_t start = self.position
        self.sink(start, data)
        self.position += len(data) + hole
        return start

    cpdef drain(self):
        if self.buffered.used:
            self.sink(self.position - self.buffered.used, self.buffered)
            self.buffered.used = 0

    def index_entries(self):
        return [(<Buffer>entry).to_bytes() for entry in self.entries[:1 + len(self.columns or ())]]

    def clear_index(self):
        cdef Buffer entry
        for k, entry in enumerate(self.entries):
            if entry.used:
                self.column_crcs[k] = fio_crc32c(self.column_crcs[k], entry.data, entry.used)
                entry.used = 0
        self.pending = 0

    def ranges(self, schema):
        ranges = self.all_ranges.get(schema)
        return None if ranges is None else ranges.reshape(-1, 2).tolist()
