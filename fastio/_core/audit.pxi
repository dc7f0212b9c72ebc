# Looking hard at the frames of a .fio file, to verify or repair it.

def find_frame(Frames frames not None, uint64_t offset, uint64_t stop, uint64_t number,
               uint64_t count):
    cdef fio_status status
    cdef int error
    with nogil:
        status = fio_find_frame(&frames.c, &offset, stop, &number, count)
        error = errno
    if status != FIO_OK:
        raise file_error(status, error, frames.source.path, None)
    return None if offset >= stop else (offset, number)


cdef inline bint can_fail_to_decode(Packing packing, const fio_row *row, uint32_t slot):
    cdef Kind kind = packing.kinds[slot]
    return (kind >= STR or MIXED_LIST <= kind <= MIXED_TUPLE
            or row.spans[slot].flags & FIO_SPAN_PACKED
            # No bytes, with dimensions that NumPy may refuse.
            or (kind == ARRAY and row.spans[slot].nbytes == 0)
            or (kind == SCALAR and (<cnp.dtype>packing.dtypes[slot]).type_num > cnp.NPY_OBJECT))


def audit_frames(Catalog catalog not None, cnp.ndarray indices not None):
    cdef size_t count = len(indices), at
    cdef Request request = Request(count)
    cdef cnp.ndarray starts = new_int64s(count), ends = new_int64s(count)
    cdef fio_row *row
    cdef Packing packing
    cdef uint32_t slot
    cdef list wanted = None
    request.add(catalog, indices, None, NO_SELECTION)
    request.check()
    for at in range(count):
        row = &request.c.rows[at]
        int64s(starts)[at], int64s(ends)[at] = row.offset, row.end
        packing = packing_at(row)
        for slot in range(row.layout.n_fields):
            if can_fail_to_decode(packing, row, slot):
                row.spans[slot].flags &= ~FIO_SPAN_CHECK
                if wanted is None:
                    wanted = [()] * <Py_ssize_t>count
                wanted[at] = <tuple>wanted[at] + (slot,)
    if wanted is not None:
        read_values(request, wanted)
    return starts, ends
