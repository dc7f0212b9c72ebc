# A request's rows as records, or as raw bytes, rather than as a batch.

cdef enum:
    # Iteration makes a smaller value only at its turn, from a copy. Hundreds of objects that are
    # made at once and freed one by one cost malloc more than that copy does.
    EARLY_FROM_NBYTES = 8192


@cython.wraparound(False)
cdef list fetch_values(Request request, list wanted, uint64_t least_nbytes):
    """The fields `wanted[row]`, row after row, in one flat list. None is for `request.value`."""
    cdef Decompressor decompressor
    cdef fio_row *row
    cdef fio_span *span
    cdef CoreLayout core
    cdef size_t at
    cdef uint32_t f
    cdef uint64_t total_nbytes = 0
    cdef list values = []
    if request.c.compressed:
        decompressor = Decompressor(request)
        for at in range(request.c.n_rows):
            for f in <tuple>wanted[at]:
                decompressor.want(at, f)
        decompressor.run()

    # Arrays and bytes are read straight into their objects; the rest is decoded from a copy.
    for at in range(request.c.n_rows):
        row = &request.c.rows[at]
        core = layout_at(row)
        for f in <tuple>wanted[at]:
            span, value = &row.spans[f], None
            if span.destination != NULL:  # selected twice
                pass
            elif core.kinds[f] == ARRAY and span.nbytes >= least_nbytes:
                try:
                    value = new_array(core.dtypes[f], row.layout.fields[f].rank, span.dims)
                except ValueError as error:
                    raise request.undecodable(at, error) from None
                span.destination = <uint8_t *>cnp.PyArray_DATA(value)
            elif core.kinds[f] == BYTES and span.nbytes >= least_nbytes:
                value = PyBytes_FromStringAndSize(NULL, span.nbytes)
                span.destination = bytes_at(value)
            else:
                span.destination = <uint8_t *>request.allocate(span.nbytes)
            total_nbytes += span.nbytes
            values.append(value)
    request.step(fio_request_fetch, request.is_one_mapped_row() and total_nbytes < QUICK_NBYTES)
    return values


cdef list read_values(Request request, list wanted):
    cdef list values = fetch_values(request, wanted, 0)
    cdef size_t at, k = 0
    cdef uint32_t f
    for at in range(request.c.n_rows):
        for f in <tuple>wanted[at]:
            if values[k] is None:
                values[k] = request.value(at, f)
            k += 1
    return values


@cython.final
cdef class RecordStream:
    """A request's records, which have been read and checked, and are made as they are taken."""

    cdef Request request
    cdef list values
    cdef size_t at, k  # the next row, and its first value

    def __cinit__(self, Request request not None, uint64_t least_nbytes):
        cdef Projection projection
        cdef list wanted = []
        cdef size_t at
        request.step(fio_request_locate, request.is_one_mapped_row())
        for at in range(request.c.n_rows):
            projection = <Projection>request.c.rows[at].projection.owner
            if projection.problem is not None:
                request.field_numbers(at)  # which raises
            wanted.append(projection.order)
        self.request, self.values = request, fetch_values(request, wanted, least_nbytes)

    def __len__(self):
        return self.request.c.n_rows - self.at

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == self.request.c.n_rows:
            raise StopIteration
        return self.take()

    cdef take(self):
        cdef fio_row *row = &self.request.c.rows[self.at]
        cdef Projection projection = <Projection>row.projection.owner
        cdef size_t at = self.at, first = self.k, k, count = len(projection.order)
        cdef str form = layout_at(row).form
        cdef dict record
        self.at, self.k = at + 1, first + count
        if form == "dict":
            record = {}
            for k in range(count):
                record[projection.names[k]] = self.value(at, projection.order[k], first + k)
            return record
        if form == "single":
            return self.value(at, projection.order[0], first)
        items = [self.value(at, projection.order[k], first + k) for k in range(count)]
        return items if form == "list" else tuple(items)

    cdef inline value(self, size_t at, uint32_t f, size_t k):
        value = self.values[k]
        return self.request.value(at, f) if value is None else value


cdef list read_records(Request request):
    cdef RecordStream stream = RecordStream(request, 0)
    return [stream.take() for _ in range(request.c.n_rows)]


cdef list read_hidden(Request request, name):
    request.step(fio_request_locate, request.is_one_mapped_row())
    cdef list wanted = []
    for at in range(request.c.n_rows):
        names = layout_at(&request.c.rows[at]).names
        wanted.append((names.index(name),) if name in names else ())
    values = iter(read_values(request, wanted))
    return [next(values) if numbers else None for numbers in wanted]


cdef tuple fetch_bytes(Request request, out):
    cdef fio_row *rows = request.c.rows
    cdef cnp.ndarray bounds = new_int64s(request.c.n_rows + 1), data
    cdef int64_t total = 0
    cdef size_t at
    request.step(fio_request_locate, True)  # tables are in memory
    int64s(bounds)[0] = 0
    for at in range(request.c.n_rows):
        if rows[at].layout.n_fields != 1:
            raise ValueError(f"{request.where(at)} is not one run of bytes")
        if rows[at].spans.nbytes > request.c.limit_nbytes - total:
            raise ValueError(f"{request.where(at)}: {limits.BATCH_BYTES.refusal('the fetch')}")
        total += rows[at].spans.nbytes
        int64s(bounds)[at + 1] = total

    cdef PooledBuffer memory
    if out is None:
        memory = pooled(fio_buffer_acquire(total), total)
        data = new_array(UINT8, 1, &total, memory.data, memory)
    else:
        data = out if cnp.PyArray_Check(out) else np.frombuffer(out, UINT8)
        if data.descr != UINT8 or data.ndim != 1 or not cnp.PyArray_ISCARRAY(data):
            raise ValueError("out must be a flat, contiguous, writable uint8 array")
        if data.shape[0] < total:
            raise ValueError(f"out holds {data.shape[0]:,} bytes, but the records have {total:,}")
        data = data[:total]
    for at in range(request.c.n_rows):
        rows[at].spans.destination = <uint8_t *>cnp.PyArray_DATA(data) + int64s(bounds)[at]
    request.step(fio_request_fetch)
    return data, bounds
