# Small functions of the core.

def instruction_set():
    return fio_isa().decode()


if os.environ.get("FASTIO_ISA") and not fio_use_isa(os.fsencode(os.environ["FASTIO_ISA"])):
    raise ImportError(
        f"FASTIO_ISA={os.environ['FASTIO_ISA']} can't run here; the best is {instruction_set()}"
    )


def unpacked_limit():
    return limit_of(limits.UNPACKED_BYTES, b"FASTIO_MAX_UNPACKED_BYTES")


def crc32c(data, uint32_t crc=0):
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    crc = fio_crc32c(crc, view.buf, view.len)
    PyBuffer_Release(&view)
    return crc


def permute(int64_t size, uint64_t key, int64_t start, int64_t stop):
    if not 0 <= start <= stop <= size:
        raise ValueError(f"positions {start} to {stop} are not within a permutation of {size}")
    cdef cnp.ndarray out = new_int64s(stop - start)
    fio_permute(size, key, start, stop - start, int64s(out))
    return out


def start_writeback(int fd, uint64_t offset, uint64_t nbytes):
    with nogil:
        fio_start_writeback(fd, offset, nbytes)


def extent_of(uint64_t number):
    cdef fio_index_entry entry = fio_index_entry_of(number)
    return entry.extent, entry.place, entry.capacity


def shuffled_in_windows(cnp.ndarray places not None, cnp.ndarray windows not None, uint64_t key,
                        cnp.ndarray starts not None, cnp.ndarray firsts not None):
    cdef Py_ssize_t count = len(places), k
    cdef const int64_t *bounds = viewed(windows)
    cdef const int64_t *begins = viewed(starts)
    cdef const int64_t *records = viewed(firsts)
    if not 0 < len(starts) == len(firsts):
        raise ValueError("expected a first record for each start")
    cdef const int64_t *given = checked(places, count, windows[-1])
    cdef cnp.ndarray out = new_int64s(count), members = new_int64s(count)
    cdef int64_t *moved = int64s(out)
    cdef int64_t *found = int64s(members)
    find_members(bounds, len(windows), given, 1, count, found)
    for k in range(count):
        fio_permute(bounds[found[k] + 1] - bounds[found[k]], key + found[k],
                    given[k] - bounds[found[k]], 1, &moved[k])
        moved[k] += bounds[found[k]]
    find_members(begins, len(starts), moved, 1, count, found)
    for k in range(count):
        moved[k] += records[found[k]] - begins[found[k]]
    return out
