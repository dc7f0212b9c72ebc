# Rows whose fields come from several datasets, or from arrays in memory.

def add_array(Request request not None, cnp.ndarray array not None, cnp.ndarray indices not None,
              cnp.ndarray rows=None):
    if not (cnp.PyArray_ISCARRAY_RO(array) and array.ndim and is_plain(array.dtype)):
        raise TypeError("expected a C-order array of plain values")
    cdef size_t count = len(indices), k
    cdef const int64_t *numbers = checked(indices, count, array.shape[0])
    cdef const int64_t *places = request.places(rows, count)
    cdef CoreLayout core = core_layout_of(layout_of(
        "single", [(0, "array" if array.ndim > 1 else "scalar", array.dtype, array.ndim - 1)]))
    cdef Projection projection = core.project(())
    cdef fio_span *spans = <fio_span *>request.allocate(count * sizeof(fio_span))
    cdef int64_t *dims = <int64_t *>request.allocate(array.ndim * sizeof(int64_t))
    cdef uint64_t step = cnp.PyArray_NBYTES(array) // max(array.shape[0], 1)
    cdef fio_row *row
    memcpy(dims, array.shape + 1, (array.ndim - 1) * sizeof(int64_t))
    memset(spans, 0, count * sizeof(fio_span))
    request.owners.append((core, projection, array))
    request.note_origin(rows, None, indices)
    for k in range(count):
        spans[k].data = <uint8_t *>cnp.PyArray_DATA(array) + numbers[k] * step
        spans[k].nbytes, spans[k].dims = step, dims
        row = &request.c.rows[k if places == NULL else places[k]]
        row.layout, row.projection, row.spans = &core.c, &projection.c, &spans[k]


@cython.final
cdef class Merging:
    cdef object describe
    cdef tuple selection
    cdef dict known  # by the members' projections: a layout, its projection, its fields' origins

    def __cinit__(self, describe, tuple selection):
        self.describe, self.selection, self.known = describe, selection, {}

    cdef tuple find(self, list members, size_t k):
        key = tuple([<object>(<Request>member).c.rows[k].projection.owner for member in members])
        if key not in self.known:
            if len(self.known) >= 4096:
                self.known.clear()
            layouts = [layout_at(&(<Request>member).c.rows[k]).layout for member in members]
            made = self.describe(
                layouts, [(<Request>member).field_numbers(k) for member in members])
            if made is not None:
                core = core_layout_of(made[0])
                made = core, core.project(self.selection), np.array(made[1], INT64)
            self.known[key] = made
            return made
        return self.known.get(key)

    def merge(self, Request request not None, list members not None, cnp.ndarray numbers not None,
              cnp.ndarray rows=None):
        cdef size_t count = len(numbers), k, f
        cdef const int64_t *places = request.places(rows, count)
        cdef Request member
        cdef CoreLayout core = None
        cdef Projection projection = None
        cdef const int64_t *origins = NULL
        cdef fio_row *row
        cdef bint is_new
        for member in members:
            member.step(fio_request_locate)
            if member.c.n_rows != count or member.c.compressed or member.values is not None:
                return False
        found = [None] * <Py_ssize_t>count
        for k in range(count):
            is_new = k == 0
            for member in members:
                is_new = is_new or member.c.rows[k].projection != member.c.rows[k - 1].projection
            found[k] = self.find(members, k) if is_new else found[k - 1]
            if found[k] is None:
                return False
        for k in range(count):
            if k == 0 or found[k] is not found[k - 1]:
                core, projection, table = <tuple>found[k]
                origins = int64s(table)
            row = &request.c.rows[k if places == NULL else places[k]]
            row.spans = <fio_span *>request.allocate(core.c.n_fields * sizeof(fio_span))
            for f in range(core.c.n_fields):
                row.spans[f] = (<Request>members[origins[2 * f]]).c.rows[k].spans[origins[2 * f + 1]]
            row.layout, row.projection = &core.c, &projection.c
        request.note_origin(rows, None, numbers, (members, found))
        return True
