# Where records are. Each object checks what it is given, so that C can follow it blindly.

cdef object _serials = itertools.count()
cdef fio_file _no_file  # for a segment whose records are a file each


@cython.no_gc_clear
cdef class Segment:
    cdef fio_segment c
    cdef readonly File file
    cdef readonly tuple layouts
    cdef int64_t count
    cdef object serial
    cdef list owners
    cdef list codecs  # Columns: by field, what decompresses one span
    cdef object decompress_all  # Frames: what decompresses many spans in one call

    def __len__(self):
        return self.count

    cdef str path_of(self, int64_t number):
        return self.file.name

    cdef int begin(self, fio_locator locator, File file, layouts) except -1:
        if self.owners is not None:
            raise TypeError("a segment is set up once")
        self.file, self.layouts, self.owners = file, tuple(layouts), []
        self.c.locator, self.c.owner = locator, <void *>self
        self.c.file = &_no_file if file is None else &file.c
        self.c.n_layouts, self.serial = len(self.layouts), next(_serials)
        cdef const fio_layout **table = <const fio_layout **>zeroed(
            self.owners, self.c.n_layouts * sizeof(void *))
        cdef CoreLayout core
        for k, layout in enumerate(self.layouts):
            try:
                core = core_layout_of(layout)
            except FormatError as error:
                raise unsupported(file.name, error.cause) from None
            self.owners.append(core)
            table[k] = &core.c
        self.c.layouts = table
        return 0

    cdef const void *keep(self, values, dtype, count, str what) except NULL:
        try:
            array = np.require(values, dtype, "CA").reshape(-1)
        except OverflowError:
            raise corrupt(self.file.name, f"the {what} are impossibly large") from None
        if len(array) != count:
            raise ValueError(f"expected {count:,} {what}, not {len(array):,}")
        self.owners.append(array)
        return cnp.PyArray_DATA(array)

    cdef const int64_t *keep_int64s(self, values, count, str what) except NULL:
        return <const int64_t *>self.keep(values, INT64, count, what)


@cython.final
cdef class Table(Segment):
    def __init__(self, File file not None, layouts, offsets, dims, which=None, checksums=None):
        self.begin(FIO_TABLE, file, layouts)
        count = len(offsets)
        self.c.table.offsets = self.keep_int64s(offsets, count, "offsets")
        n_dims = np.array([self.c.layouts[k].n_dims for k in range(self.c.n_layouts)], INT64)
        if which is None:
            total = count and count * int(n_dims[0])
        else:
            which = np.array(which, INT64)
            checked(which, count, self.c.n_layouts)
            self.c.table.which = self.keep_int64s(which, count, "layout numbers")
            ends = np.cumsum(n_dims[which])
            self.c.table.dims_starts = self.keep_int64s(ends - n_dims[which], count, "starts")
            total = count and int(ends[-1])
        self.c.table.dims = self.keep_int64s(dims, total, "dimensions")
        if checksums is not None:
            self.c.table.checksums = <const uint32_t *>self.keep(
                checksums, np.uint32, count, "checksums")
        self.count = count


@cython.final
cdef class Columns(Segment):
    def __init__(self, File file not None, layout, count, columns):
        self.begin(FIO_COLUMNS, file, [layout])
        cdef const fio_layout *fields = self.c.layouts[0]
        if len(columns) != fields.n_fields:
            raise ValueError(f"expected {fields.n_fields} columns, not {len(columns)}")
        cdef fio_column *built = <fio_column *>zeroed(self.owners, len(columns) * sizeof(fio_column))
        self.c.columns, self.codecs = built, [column.decompress for column in columns]
        for f, column in enumerate(columns):
            block_rows = column.block_rows or max(count, 1)
            blocks = -(-count // block_rows) if column.block_rows else 1
            built[f].block_rows = block_rows
            built[f].dims = self.keep_int64s(column.shape, fields.fields[f].rank, "dimensions")
            built[f].block_offsets = self.keep_int64s(column.offsets, blocks, "offsets")
            if column.decompress is not None:
                built[f].block_sizes = self.keep_int64s(column.sizes, count, "sizes")
        self.count = count


# How much more the process may keep of the indexes of files that are read with pread.
cdef int64_t _index_room_nbytes = 64 << 20


@cython.final
cdef class Frames(Segment):
    def __init__(self, File file not None, layouts, uint32_t salt, decompress_all, extents=(),
                 int64_t indexed=0, tail=(), numbers=None):
        self.begin(FIO_FRAMES, file, layouts)
        if indexed < 0 or (indexed and fio_index_entry_of(indexed - 1).extent >= <size_t>len(extents)):
            raise corrupt(file.name, f"the index is too small for {indexed:,} records")
        self.c.frames.salt, self.c.frames.indexed = salt, indexed
        self.decompress_all = decompress_all
        self.c.frames.extents = self.keep_int64s(extents, len(extents), "index extents")
        self.c.frames.tail = self.keep_int64s(tail, len(tail), "offsets")
        if numbers is not None:
            self.c.frames.numbers = self.keep_int64s(numbers, len(tail), "record numbers")
        self.count = indexed + len(tail)
        global _index_room_nbytes
        if file.c.map == NULL and not file.c.fetched and 0 < indexed < _index_room_nbytes // 8:
            self.c.frames.known = <uint64_t *>calloc(indexed + 1, 8)
            _index_room_nbytes -= 0 if self.c.frames.known == NULL else 8 * indexed

    def __dealloc__(self):
        global _index_room_nbytes
        if self.c.frames.known != NULL:
            _index_room_nbytes += 8 * self.c.frames.indexed
            free(self.c.frames.known)

    def scan(self, int64_t offset, int64_t number):
        # Each frame is read as the only record of a segment like this one.
        cdef fio_segment probe = self.c
        cdef fio_shard shard = fio_shard(&probe, NULL, True, NULL)
        probe.frames.indexed, probe.frames.tail, probe.frames.numbers = 0, &offset, &number
        cdef Buffer found = Buffer.__new__(Buffer)
        cdef Request request
        while True:
            request = Request(1)
            request.c.rows.shard, request.c.rows.segment = &shard, &probe
            try:
                request.check()
            except CorruptDataError:
                return np.frombuffer(found.to_bytes(), INT64), offset
            found.add(&offset, 8)
            offset = request.c.rows.end
            number += 1
