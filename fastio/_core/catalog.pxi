# Segments end to end, each with its selection of fields.

@cython.final
@cython.no_gc_clear
cdef class Catalog:
    cdef fio_catalog c
    cdef int64_t count
    cdef bint has_pieces
    cdef list owners

    def __cinit__(self, listed):
        cdef Segment segment
        cdef tuple selection
        cdef size_t k, n_layouts = 0
        listed = list(listed)
        self.owners = [listed]
        for segment, _, _, _ in listed:
            n_layouts += 0 if segment is None else segment.c.n_layouts
        cdef fio_shard *shards = <fio_shard *>zeroed(self.owners, len(listed) * sizeof(fio_shard))
        cdef int64_t *starts = <int64_t *>zeroed(self.owners, len(listed) * sizeof(int64_t))
        cdef const fio_projection **projections = <const fio_projection **>zeroed(
            self.owners, n_layouts * sizeof(void *))
        self.c = fio_catalog(shards, starts, len(listed))
        for k in range(self.c.n_shards):
            segment, count, verify, selection = listed[k]
            if count < 0 or (segment is not None and count > segment.count):
                raise ValueError(f"segment {k} does not have {count:,} records")
            starts[k] = self.count
            self.count = <object>self.count + count
            if segment is not None:
                shards[k] = fio_shard(&segment.c, projections, verify, <void *>selection)
                self.has_pieces |= segment.c.locator == FIO_PIECES
                self.project(segment, selection, projections)
                projections += segment.c.n_layouts

    cdef int project(self, Segment segment, tuple selection, const fio_projection **out) except -1:
        cdef Projection projection
        for k in range(segment.c.n_layouts):
            projection = (<CoreLayout>segment.c.layouts[k].owner).project(selection)
            self.owners.append(projection)
            out[k] = &projection.c
        return 0

    def read(self, cnp.ndarray indices not None):
        cdef Request request = Request(len(indices))
        request.add(self, indices)
        return read_records(request)

    def read_hidden(self, cnp.ndarray indices not None, name):
        cdef Request request = Request(len(indices))
        request.add(self, indices)
        return read_hidden(request, name)
