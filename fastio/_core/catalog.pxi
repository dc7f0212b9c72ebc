# Shards end to end, numbered as one. Each may be opened, and let go again, while it is listed.

cdef uint64_t _clock = 0


cpdef uint64_t next_use():
    global _clock
    _clock += 1
    return _clock


@cython.final
@cython.no_gc_clear
cdef class SelectedSegment:
    cdef fio_shard c
    cdef list owners
    cdef bint has_pieces

    def __cinit__(self, Segment segment not None, bint verify, tuple selection not None):
        cdef Projection projection
        self.owners = [segment, selection]
        cdef const fio_projection **projections = <const fio_projection **>zeroed(
            self.owners, segment.c.n_layouts * sizeof(void *))
        for k in range(segment.c.n_layouts):
            projection = (<CoreLayout>segment.c.layouts[k].owner).project(selection)
            self.owners.append(projection)
            projections[k] = &projection.c
        self.c = fio_shard(&segment.c, projections, verify, <void *>selection)
        self.has_pieces = segment.c.locator == FIO_PIECES


@cython.final
cdef class ShardHandle:
    cdef public SelectedSegment segment
    cdef readonly uint64_t used


@cython.final
@cython.no_gc_clear
cdef class Catalog:
    cdef readonly int64_t count
    cdef cnp.ndarray starts
    cdef tuple handles
    cdef object open

    def __cinit__(self, handles, counts, open):
        self.handles, self.open = tuple([<ShardHandle?>handle for handle in handles]), open
        self.starts = new_int64s(len(self.handles))
        for k, (_, count) in enumerate(zip(self.handles, counts, strict=True)):
            int64s(self.starts)[k] = self.count
            self.count = <object>self.count + count

    cdef int fill(self, Request request, cnp.ndarray indices, const int64_t *places) except -1:
        """Points rows at their shards. The request keeps those, so any thread may let one go."""
        cdef Py_ssize_t count = len(indices), k
        cdef const int64_t *numbers = checked(indices, count, self.count)
        cdef const int64_t *starts = int64s(self.starts)
        cdef int64_t *members = <int64_t *>request.allocate(count * sizeof(int64_t))
        cdef uint64_t now = next_use()
        cdef bint has_pieces = False
        cdef dict opened = None
        cdef PyObject *handle
        cdef PyObject *selected
        cdef fio_row *row
        find_members(starts, len(self.handles), numbers, 1, count, members)
        for k in range(count):
            handle = PyTuple_GET_ITEM(self.handles, members[k])
            selected = <PyObject *>(<ShardHandle>handle).segment
            if opened is not None or selected == <PyObject *>None:
                if opened is None:
                    opened = self.opened_for(members + k, count - k)
                    request.owners.append(opened)
                selected = <PyObject *><SelectedSegment?>opened[members[k]]
            elif (<ShardHandle>handle).used != now:
                request.owners.append(<object>selected)
            (<ShardHandle>handle).used = now
            row = &request.c.rows[k if places == NULL else places[k]]
            row.shard = &(<SelectedSegment>selected).c
            row.segment, row.number = row.shard.segment, numbers[k] - starts[members[k]]
            has_pieces |= (<SelectedSegment>selected).has_pieces
            if row.number >= <uint64_t>(<Segment>row.segment.owner).count:
                raise index_error(row.number, (<Segment>row.segment.owner).count)
        return bind_pieces(request, places, count) if has_pieces else 0

    cdef dict opened_for(self, const int64_t *members, Py_ssize_t count):
        """The segments of all of these, since opening some may let others go."""
        found = {members[k]: self.handles[members[k]].segment for k in range(count)}
        missing = [member for member, segment in found.items() if segment is None]
        found.update(zip(missing, self.open(missing), strict=True))
        return found

    def read(self, cnp.ndarray indices not None):
        cdef Request request = Request(len(indices))
        request.add(self, indices)
        return read_records(request)

    def read_hidden(self, cnp.ndarray indices not None, name):
        cdef Request request = Request(len(indices))
        request.add(self, indices)
        return read_hidden(request, name)


def catalog_of(Segment segment not None, bint verify=True):
    cdef ShardHandle handle = ShardHandle()
    handle.segment = SelectedSegment(segment, verify, ())
    return Catalog([handle], [segment.count], None)
