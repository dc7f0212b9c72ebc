# Finding the frames of a TFRecord file.

def scan_tfrecord(File file not None):
    cdef uint64_t position = 0
    cdef size_t count, capacity = min(<uint64_t>65536, file.c.size // 16 + 1)
    cdef fio_status status
    cdef int error
    cdef cnp.ndarray offsets, sizes, checksums
    cdef Supply supply = Supply()
    pieces, total = [], 0
    while True:
        offsets, sizes = new_int64s(capacity), new_int64s(capacity)
        checksums = np.empty(capacity, np.uint32)
        with nogil:
            supply.begin()
            status = fio_scan_tfrecord(
                &file.c, &position, capacity, <int64_t *>cnp.PyArray_DATA(offsets),
                <int64_t *>cnp.PyArray_DATA(sizes), <uint32_t *>cnp.PyArray_DATA(checksums), &count)
            error = errno
        total += count
        if count:  # What was given for the frames before is of no more use.
            supply.forget_given()
        if supply.was_short(status):
            pieces.append((offsets[:count].copy(), sizes[:count].copy(), checksums[:count].copy()))
            continue
        if status == FIO_BAD_HEADER:
            raise corrupt(file.name, "the frame's length does not match its checksum", total)
        if status != FIO_OK:
            raise file.error(status, error, total)
        pieces.append((offsets[:count], sizes[:count], checksums[:count]))
        if position == file.c.size:
            return tuple([np.concatenate(column) for column in zip(*pieces)])
