# A request's rows as records, or as raw bytes, rather than as a batch.

@cython.wraparound(False)
cdef list read_values(Request request, list wanted):
    """The values of the fields `wanted[row]`, row after row, in one flat list."""
    cdef Decompressor decompressor
    cdef fio_row *row
    cdef fio_span *span
    cdef CoreLayout core
    cdef size_t at, k = 0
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
            elif core.kinds[f] == ARRAY:
                try:
                    value = new_array(core.dtypes[f], row.layout.fields[f].rank, span.dims)
                except ValueError as error:
                    raise request.undecodable(at, error) from None
                span.destination = <uint8_t *>cnp.PyArray_DATA(value)
            elif core.kinds[f] == BYTES:
                value = PyBytes_FromStringAndSize(NULL, span.nbytes)
                span.destination = bytes_at(value)
            else:
                span.destination = <uint8_t *>request.allocate(span.nbytes)
            total_nbytes += span.nbytes
            values.append(value)
    request.step(fio_request_fetch, request.is_one_mapped_row() and total_nbytes < QUICK_NBYTES)

    for at in range(request.c.n_rows):
        for f in <tuple>wanted[at]:
            if values[k] is None:
                values[k] = request.value(at, f)
            k += 1
    return values


@cython.wraparound(False)
cdef list read_records(Request request):
    cdef Py_ssize_t at, k = 0, count
    cdef Projection projection
    cdef list wanted = [], records = []
    cdef dict record
    cdef str form
    request.step(fio_request_locate, request.is_one_mapped_row())
    for at in range(<Py_ssize_t>request.c.n_rows):
        projection = <Projection>request.c.rows[at].projection.owner
        if projection.problem is not None:
            request.field_numbers(at)  # which raises
        wanted.append(projection.order)
    cdef list values = read_values(request, wanted)
    for at in range(<Py_ssize_t>request.c.n_rows):
        projection = <Projection>request.c.rows[at].projection.owner
        form, count = layout_at(&request.c.rows[at]).form, len(projection.order)
        if form == "dict":
            record = {}
            for name in projection.names:
                record[name] = values[k + len(record)]
            records.append(record)
        elif form == "single":
            records.append(values[k])
        else:
            records.append(values[k:k + count] if form == "list" else tuple(values[k:k + count]))
        k += count
    return records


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
