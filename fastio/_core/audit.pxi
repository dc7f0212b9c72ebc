# Checking and finding the frames of a .fio file, to verify or repair it.

def find_frame(Frames frames not None, uint64_t offset, uint64_t stop, uint64_t number,
               uint64_t count):
    cdef fio_status status
    cdef int error
    cdef Supply supply = Supply()
    while True:
        with nogil:
            supply.begin()
            status = fio_find_frame(&frames.c, &offset, stop, &number, count)
            error = errno
        if not supply.was_short(status):
            break
    if status != FIO_OK:
        raise frames.file.error(status, error, None)
    return None if offset >= stop else (offset, number)


cdef inline bint can_fail_to_decode(CoreLayout core, const fio_row *row, uint32_t f):
    cdef Kind kind = core.kinds[f]
    return (kind >= STR or MIXED_LIST <= kind <= MIXED_TUPLE
            or row.spans[f].flags & FIO_SPAN_COMPRESSED
            # No bytes, with dimensions that NumPy may refuse.
            or (kind == ARRAY and row.spans[f].nbytes == 0)
            or (kind == SCALAR and (<cnp.dtype>core.dtypes[f]).type_num > cnp.NPY_OBJECT))


def audit_frames(Catalog catalog not None, cnp.ndarray indices not None):
    cdef size_t count = len(indices), at
    cdef Request request = Request(count)
    cdef cnp.ndarray starts = new_int64s(count), ends = new_int64s(count)
    cdef fio_row *row
    cdef CoreLayout core
    cdef uint32_t f
    cdef list wanted = None
    request.add(catalog, indices)
    request.check()
    for at in range(count):
        row = &request.c.rows[at]
        int64s(starts)[at], int64s(ends)[at] = row.offset, row.end
        core = layout_at(row)
        for f in range(row.layout.n_fields):
            if can_fail_to_decode(core, row, f):
                row.spans[f].flags &= ~FIO_SPAN_CHECK
                if wanted is None:
                    wanted = [()] * <Py_ssize_t>count
                wanted[at] = <tuple>wanted[at] + (f,)
    if wanted is not None:
        read_values(request, wanted)
    return starts, ends
