# The step between fetching compressed fields and using them.

cdef enum:
    KEPT_FROM_NBYTES = 1 << 18
    KEPT_NBYTES = 1 << 28

# The contents of large fields that slices were taken of, by segment and offset; the oldest first.
cdef dict _kept_contents = {}
cdef uint64_t _kept_nbytes = 0


cdef int keep_contents(key, bytes contents) except -1:
    global _kept_nbytes
    _kept_nbytes += len(contents) - len(_kept_contents.get(key, b""))
    _kept_contents[key] = contents
    while _kept_nbytes > KEPT_NBYTES:
        _kept_nbytes -= len(_kept_contents.pop(next(iter(_kept_contents))))
    return 0


@cython.final
cdef class Decompressor:
    """Swaps compressed spans for their contents."""

    cdef Request request
    cdef Buffer wanted  # four words for each span: row, field, stored size and size of the contents
    cdef dict codecs  # by place in `wanted`, for the spans that are decompressed one by one
    cdef object decompress_all  # for the others
    cdef dict to_keep  # their keys, by place in `wanted`
    cdef uint64_t limit_nbytes

    def __cinit__(self, Request request):
        self.request, self.wanted, self.codecs = request, Buffer.__new__(Buffer), {}
        self.to_keep = {}
        self.limit_nbytes = limit_of(limits.UNPACKED_BYTES, b"FASTIO_MAX_UNPACKED_BYTES")

    cdef int want(self, size_t at, uint32_t f) except -1:
        cdef fio_row *row = &self.request.c.rows[at]
        cdef fio_span *span = &row.spans[f]
        if not span.flags & FIO_SPAN_COMPRESSED:
            return 0
        cdef uint64_t[4] entry = [at, f, span.nbytes, row.layout.fields[f].item_nbytes]
        for axis in range(row.layout.fields[f].rank):
            entry[3] *= span.dims[axis]
        if entry[3] > self.limit_nbytes:
            refusal = limits.UNPACKED_BYTES.refusal(f"a field that unpacks to {entry[3]:,} bytes")
            raise self.request.undecodable(at, FormatError(refusal))
        span.flags &= ~FIO_SPAN_COMPRESSED
        cdef Segment segment = <Segment>row.segment.owner
        if self.request.c.slices != NULL and KEPT_FROM_NBYTES <= entry[3] <= KEPT_NBYTES:
            key = segment.serial, span.offset, span.crc
            if (contents := _kept_contents.get(key)) is not None:
                self.request.owners.append(contents)
                span.data, span.nbytes, span.file, span.flags = bytes_at(contents), entry[3], NULL, 0
                return 0
            self.to_keep[self.wanted.used // 32] = key
        if segment.codecs is None:
            self.decompress_all = segment.decompress_all
        else:
            self.codecs[self.wanted.used // 32] = segment.codecs[f]
        return self.wanted.add(entry, sizeof(entry))

    cdef inline fio_span *span(self, size_t k) noexcept:
        cdef uint64_t *entry = <uint64_t *>self.wanted.data + 4 * k
        return &self.request.c.rows[entry[0]].spans[entry[1]]

    cdef int run(self) except -1:
        cdef uint64_t *entries = <uint64_t *>self.wanted.data
        cdef size_t count = self.wanted.used // 32, k
        cdef uint64_t stored_nbytes = 0, contents_nbytes = 0
        if count == 0:
            return 0
        cdef cnp.ndarray ranges = new_int64s(2 * count), sizes = new_int64s(count)
        for k in range(count):
            int64s(ranges)[2 * k], int64s(ranges)[2 * k + 1] = stored_nbytes, entries[4 * k + 2]
            int64s(sizes)[k] = entries[4 * k + 3]
            stored_nbytes += entries[4 * k + 2]
            contents_nbytes += entries[4 * k + 3]
            if max(stored_nbytes, contents_nbytes) > self.request.c.limit_nbytes:
                refusal = limits.BATCH_BYTES.refusal("the batch, unpacked,")
                raise ValueError(f"{self.request.where(entries[4 * k])}: {refusal}")
        cdef PooledBuffer stored = pooled(fio_buffer_acquire(stored_nbytes), stored_nbytes)
        for k in range(count):
            self.span(k).destination = <uint8_t *>stored.data + int64s(ranges)[2 * k]
        self.request.step(fio_request_fetch, self.request.is_one_mapped_row())

        if self.codecs:
            contents = [self.decompress_one(k, stored, ranges, sizes) for k in range(count)]
        else:
            contents = self.decompress_many(0, stored, ranges, sizes)
        self.request.owners.append(contents)
        cdef Py_buffer view
        for k in range(count):
            PyObject_GetBuffer(contents[k], &view, PyBUF_SIMPLE)
            self.span(k).data, self.span(k).nbytes = <uint8_t *>view.buf, view.len
            PyBuffer_Release(&view)
            if self.span(k).nbytes != entries[4 * k + 3]:
                raise self.damaged(k, "it unpacks to the wrong size")
        for k, key in self.to_keep.items():
            keep_contents(key, (<const char *>self.span(k).data)[:self.span(k).nbytes])
        return 0

    cdef decompress_many(self, size_t first, stored, ranges, sizes):
        contents, bad = self.decompress_all(stored, ranges, sizes)
        if bad is not None:
            raise self.damaged(first + <size_t>bad, "its zstd data is damaged")
        return contents

    cdef decompress_one(self, size_t k, stored, ranges, sizes):
        codec = self.codecs.get(k)
        if codec is None:
            return self.decompress_many(k, stored, ranges[2 * k:2 * k + 2], sizes[k:k + 1])[0]
        try:
            return codec((<const char *>self.span(k).data)[:self.span(k).nbytes])
        except CorruptDataError as error:
            raise self.damaged(k, error.cause) from error

    cdef damaged(self, size_t k, cause):
        return self.request.undecodable((<uint64_t *>self.wanted.data)[4 * k], cause)
