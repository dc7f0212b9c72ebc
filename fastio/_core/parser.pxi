# Frames that lie end to end in memory, on their way from one writer or file to another.

@cython.final
cdef class FrameParser:
    """Steps through them. It checks bounds but no checksum: those of the fields travel on."""

    cdef bytes data
    cdef object layouts
    cdef const uint8_t *at
    cdef const uint8_t *end
    # The frame just passed. Its entries are the header's dimensions, sizes and checksums.
    cdef Packing packing
    cdef list parts
    cdef const uint8_t *entries
    cdef uint64_t entries_nbytes, fields_nbytes
    cdef uint8_t flags

    def __cinit__(self, bytes data not None, size_t start, layouts):
        self.data, self.layouts = data, layouts
        self.at, self.end = bytes_at(data), bytes_at(data) + len(data)
        self.take(start)

    cdef inline const uint8_t *take(self, uint64_t nbytes) except NULL:
        if nbytes > <uint64_t>(self.end - self.at):
            raise ValueError("a frame is cut short")
        self.at += nbytes
        return self.at - nbytes

    cdef int64_t take_varint(self) except -1:
        cdef int64_t value = 0, byte
        cdef int k
        for k in range(FIO_MAX_VARINT_NBYTES):
            byte = self.take(1)[0]
            value |= (byte & 127) << 7 * k
            if byte < 128:
                return value
        raise ValueError("a frame's header is malformed")

    cdef int take_schema(self, uint16_t number) except -1:
        cdef uint32_t nbytes
        if number == FIO_FRAME_INLINE_SCHEMA:
            memcpy(&nbytes, self.take(4), 4)
            layout = layout_from_text((<const char *>self.take(nbytes))[:nbytes])
        elif number < len(self.layouts):
            layout = self.layouts[number]
        else:
            raise ValueError("a frame's schema is unknown")
        if self.packing is None or self.packing.layout is not layout:
            self.packing = packing_of(layout)
            self.parts = [Part.__new__(Part) for _ in range(self.packing.c.n_fields)]
        return 0

    cdef int advance(self) except -1:
        cdef const uint8_t *frame = self.take(FIO_FRAME_FIXED_NBYTES)
        cdef uint32_t header_nbytes, slot
        cdef uint16_t number
        cdef int axis
        cdef Part part
        memcpy(&header_nbytes, frame + 4, 4)
        memcpy(&number, frame + 8, 2)
        self.flags = frame[10]
        self.take_schema(number)
        self.entries = self.at
        for slot in range(self.packing.c.n_fields):
            part = <Part>self.parts[slot]
            part.owner, part.rank = self.data, self.packing.c.fields[slot].rank
            part.nbytes = self.packing.c.fields[slot].item_nbytes
            for axis in range(part.rank):
                part.dims[axis] = self.take_varint()
                part.nbytes *= part.dims[axis]
            if self.flags:
                part.nbytes = self.take_varint() or part.nbytes
            self.take(4)
        self.entries_nbytes = self.at - self.entries
        if self.at - frame != header_nbytes:
            raise ValueError("a frame's header is malformed")
        for part in self.parts:
            part.data = self.take(part.nbytes)
        self.fields_nbytes = self.at - frame - header_nbytes
        return 0
