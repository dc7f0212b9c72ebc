# Frames that lie end to end in memory, on their way from one writer or file to another.

cdef inline_layout(const fio_frame_header *header):
    return layout_from_text((<const char *>header.text)[:header.text_nbytes])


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

    def __cinit__(self, bytes data not None, size_t start, layouts):
        self.data, self.layouts, self.at = data, layouts, start
        require_parsed(FIO_OK if start <= <size_t>len(data) else FIO_OUT_OF_BOUNDS)

    cdef int find_layout(self) except -1:
        if self.header.text != NULL:
            layout = inline_layout(&self.header)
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
        self.entries_nbytes, self.fields_nbytes = frame + self.header.nbytes - self.header.entries, 0
        for f in range(self.core.c.n_fields):
            field = <FieldValue>self.fields[f]
            field.owner, field.rank = self.data, self.core.c.fields[f].rank
            field.data, field.nbytes = self.spans[f].data, self.spans[f].nbytes
            memcpy(field.dims, self.spans[f].dims, field.rank * sizeof(int64_t))
            self.fields_nbytes += field.nbytes
        self.at += self.header.nbytes + self.fields_nbytes
        return 0
