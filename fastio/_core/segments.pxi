# Where records are. Each object checks what it is given, so that C can follow it blindly.

@cython.no_gc_clear
cdef class Segment:
    cdef fio_segment c
    cdef readonly Source source
    cdef readonly tuple layouts
    cdef int64_t count
    cdef list owners
    cdef dict codecs  # by slot, for compressed fields that are not zstd

    def __len__(self):
        return self.count

    cdef int begin(self, fio_locator locator, Source source, layouts) except -1:
        if self.source is not None:
            raise TypeError("a segment is set up once")
        self.source, self.layouts, self.owners = source, tuple(layouts), []
        self.c.locator, self.c.source, self.c.owner = locator, &source.c, <void *>self
        self.c.n_layouts = len(self.layouts)
        cdef const fio_layout **table = <const fio_layout **>zeroed(
            self.owners, self.c.n_layouts * sizeof(void *))
        cdef Packing packing
        for k, layout in enumerate(self.layouts):
            try:
                packing = packing_of(layout)
            except FormatError as error:
                raise FormatError(f"{source.path}: {error}") from None
            self.owners.append(packing)
            table[k] = &packing.c
        self.c.layouts = table
        return 0

    cdef const void *keep(self, values, dtype, count, str what) except NULL:
        try:
            array = np.require(values, dtype, "CA").reshape(-1)
        except OverflowError:
            raise corrupt(self.source.path, f"the {what} are impossibly large") from None
        if len(array) != count:
            raise ValueError(f"expected {count:,} {what}, not {len(array):,}")
        self.owners.append(array)
        return cnp.PyArray_DATA(array)

    cdef const int64_t *keep_int64s(self, values, count, str what) except NULL:
        return <const int64_t *>self.keep(values, INT64, count, what)


@cython.final
cdef class Table(Segment):
    def __init__(self, Source source not None, layouts, offsets, dims, which=None, checksums=None):
        self.begin(FIO_TABLE, source, layouts)
        count = len(offsets)
        self.c.offsets = self.keep_int64s(offsets, count, "offsets")
        n_dims = np.array([self.c.layouts[k].n_dims for k in range(self.c.n_layouts)], INT64)
        if which is None:
            total = count and count * int(n_dims[0])
        else:
            which = np.array(which, INT64)
            checked(which, count, self.c.n_layouts)
            self.c.which = self.keep_int64s(which, count, "layout numbers")
            ends = np.cumsum(n_dims[which])
            self.c.dims_starts = self.keep_int64s(ends - n_dims[which], count, "starts")
            total = count and int(ends[-1])
        self.c.dims = self.keep_int64s(dims, total, "dimensions")
        if checksums is not None:
            self.c.checksums = <const uint32_t *>self.keep(checksums, np.uint32, count, "checksums")
        self.count = count


@cython.final
cdef class Stride(Segment):
    def __init__(self, Source source not None, layout, count, bases, shapes, packed=None):
        self.begin(FIO_STRIDE, source, [layout])
        self.c.offsets = self.keep_int64s(bases, len(layout.fields), "offsets")
        dims = [size for shape in shapes for size in shape]
        self.c.dims = self.keep_int64s(dims, self.c.layouts[0].n_dims, "dimensions")
        if packed:
            self.keep_packed(packed, count)
        self.count = count

    cdef int keep_packed(self, packed, count) except -1:
        cdef uint32_t slot, n_fields = self.c.layouts[0].n_fields
        cdef fio_packed_field *fields = <fio_packed_field *>zeroed(
            self.owners, n_fields * sizeof(fio_packed_field))
        self.c.packed, self.codecs = fields, {}
        for slot in range(n_fields):
            if slot in packed:
                offsets, sizes, self.codecs[slot] = packed[slot]
                fields[slot].offsets = self.keep_int64s(offsets, count, "offsets")
                fields[slot].sizes = self.keep_int64s(sizes, count, "sizes")
        return 0


@cython.final
cdef class Frames(Segment):
    def __init__(self, Source source not None, layouts, uint32_t salt, extents=(),
                 int64_t indexed=0, tail=(), numbers=None):
        self.begin(FIO_FRAMES, source, layouts)
        if indexed < 0 or (indexed and fio_index_slot_of(indexed - 1).extent >= <size_t>len(extents)):
            raise corrupt(source.path, f"the index is too small for {indexed:,} records")
        self.c.salt, self.c.indexed = salt, indexed
        self.c.extents = self.keep_int64s(extents, len(extents), "index extents")
        self.c.offsets = self.keep_int64s(tail, len(tail), "offsets")
        if numbers is not None:
            self.c.numbers = self.keep_int64s(numbers, len(tail), "record numbers")
        self.count = indexed + len(tail)

    def scan(self, int64_t offset, int64_t number):
        # Each frame is read as the only record of a segment like this one.
        cdef fio_segment probe = self.c
        probe.indexed, probe.offsets, probe.numbers = 0, &offset, &number
        cdef Buffer found = Buffer.__new__(Buffer)
        cdef Request request
        while True:
            request = Request(1)
            request.c.rows.segment, request.c.rows.verify = &probe, True
            try:
                request.check()
            except CorruptDataError:
                return np.frombuffer(found.to_bytes(), INT64), offset
            found.add(&offset, 8)
            offset = request.c.rows.end
            number += 1


@cython.final
@cython.no_gc_clear
cdef class Catalog:
    cdef fio_catalog c
    cdef int64_t count
    cdef list owners

    def __cinit__(self, segments, counts, bint verify):
        cdef Segment segment
        self.owners = list(segments)
        self.c.n_segments, self.c.verify = len(self.owners), verify
        cdef const fio_segment **table = <const fio_segment **>zeroed(
            self.owners, self.c.n_segments * sizeof(void *))
        cdef int64_t *starts = <int64_t *>zeroed(self.owners, self.c.n_segments * 8)
        self.c.segments, self.c.starts = table, starts
        for k in range(self.c.n_segments):
            segment = self.owners[k]
            if counts[k] < 0 or (segment is not None and counts[k] > segment.count):
                raise ValueError(f"segment {k} does not have {counts[k]:,} records")
            table[k] = NULL if segment is None else &segment.c
            starts[k] = self.count
            self.count = <object>self.count + counts[k]

    def read(self, cnp.ndarray indices not None, selection=()):
        cdef Request request = Request(len(indices))
        request.add(self, indices, None, selection)
        return read_records(request)

    def read_hidden(self, cnp.ndarray indices not None, name):
        cdef Request request = Request(len(indices))
        request.add(self, indices, None, ())
        return read_hidden(request, name)
