# Which slices of which records make a window or a packed row.

@cython.final
cdef class Runs:
    cdef Buffer numbers, slices, firsts
    cdef int64_t count

    def __cinit__(self):
        self.numbers, self.slices = Buffer.__new__(Buffer), Buffer.__new__(Buffer)
        self.firsts = Buffer.__new__(Buffer)
        self.end_row()

    cdef inline int add(self, int64_t record, int64_t start, int64_t stop, int64_t length) except -1:
        if not 0 <= start < stop <= length:
            raise RuntimeError(f"a record of {length} elements has none from {start} to {stop}")
        cdef fio_slice piece = fio_slice(start, stop, length)
        self.numbers.add(&record, 8)
        self.count += 1
        return self.slices.add(&piece, sizeof(piece))

    cdef inline int end_row(self) except -1:
        return self.firsts.add(&self.count, 8)

    @property
    def records(self):
        return new_array(INT64, 1, &self.count, self.numbers.reserve(0) - self.numbers.used, self)

    def listed(self):
        cdef const fio_slice *slices = <fio_slice *>self.slices.data
        return [(record, slices[k].start, slices[k].stop)
                for k, record in enumerate(self.records.tolist())]


def window_runs(cnp.ndarray windows, cnp.ndarray record_bounds, int64_t stride, int64_t reach,
                cnp.ndarray first_windows=None):
    cdef Runs runs = Runs()
    cdef const int64_t *numbers = viewed(windows)
    cdef const int64_t *bounds = viewed(record_bounds)
    cdef const int64_t *firsts = viewed(first_windows)
    cdef Py_ssize_t record, size = record_bounds.shape[0], count = windows.shape[0], k
    cdef int64_t at, end, stop
    cdef cnp.ndarray found = new_int64s(count)
    if firsts == NULL:
        find_members(bounds, size, numbers, stride, count, int64s(found))
    else:
        find_members(firsts, size, numbers, 1, count, int64s(found))
    for k in range(count):
        record = int64s(found)[k]
        if firsts == NULL:
            at = numbers[k] * stride
            end = min(at + reach, bounds[size - 1])
        else:
            at = bounds[record] + (numbers[k] - firsts[record]) * stride
            end = min(at + reach, bounds[record + 1])
        while at < end:
            stop = min(end, bounds[record + 1])
            if stop > at:
                runs.add(record, at - bounds[record], stop - bounds[record],
                         bounds[record + 1] - bounds[record])
            at, record = stop, record + 1
        runs.end_row()
    return runs


def packed_runs(cnp.ndarray rows, cnp.ndarray first_runs, cnp.ndarray run_records,
                cnp.ndarray run_starts, cnp.ndarray record_lengths, int64_t length):
    cdef Runs runs = Runs()
    cdef const int64_t *numbers = checked(rows, len(rows), len(first_runs) - 1)
    cdef const int64_t *firsts = viewed(first_runs)
    cdef const int64_t *records = viewed(run_records)
    cdef const int64_t *starts = viewed(run_starts)
    cdef const int64_t *lengths = viewed(record_lengths)
    cdef int64_t record, start, run
    for k in range(rows.shape[0]):
        for run in range(firsts[numbers[k]], firsts[numbers[k] + 1]):
            record, start = records[run], 0 if starts == NULL else starts[run]
            runs.add(record, start, min(start + length, lengths[record]), lengths[record])
        runs.end_row()
    return runs


def run_starts(cnp.ndarray flat_positions, Py_ssize_t width, int64_t first):
    cdef const int64_t *positions = viewed(flat_positions)
    cdef Buffer starts = Buffer.__new__(Buffer)
    cdef int32_t total = flat_positions.shape[0], start = 0, stop, row_end = 0, longest = 0
    while start < total:
        starts.add(&start, 4)
        if start == row_end:
            row_end = min(start + max(width, 1), total)
        stop = next_equal(positions, start + 1, row_end, first)
        start, longest = stop, max(longest, stop - start)
    starts.add(&total, 4)
    cdef int64_t count = starts.used // 4
    return new_array(INT32, 1, &count, <uint8_t *>starts.data, starts).copy(), longest


cdef inline Py_ssize_t next_equal(const int64_t *numbers, Py_ssize_t at, Py_ssize_t end,
                                  int64_t wanted) noexcept:
    cdef uint64_t signs
    cdef Py_ssize_t stop, k
    while at < end:
        stop, signs = min(at + 64, end), 0
        # An equal number sets the sign bit. With no comparison, this is vector code everywhere.
        for k in range(at, stop):
            signs |= <uint64_t>numbers[k] - <uint64_t>wanted - 1
        if signs >> 63:
            for k in range(at, stop):
                if numbers[k] == wanted:
                    return k
        at = stop
    return end


cdef struct OpenRow:
    int64_t room, number


def best_fit(const int64_t[::1] sizes, int64_t length):
    cdef cnp.ndarray chosen = new_int64s(sizes.shape[0])
    cdef list owners = []
    # The rows that have room, by that and then by number.
    cdef OpenRow *rows = <OpenRow *>zeroed(owners, sizes.shape[0] * sizeof(OpenRow))
    cdef OpenRow row
    cdef Py_ssize_t n_open = 0, old, new, k
    cdef int64_t n_rows = 0
    for k in range(sizes.shape[0]):
        old = place_among(rows, n_open, OpenRow(sizes[k], 0))
        if old == n_open:
            rows[old] = OpenRow(length, n_rows)
            n_rows, n_open = n_rows + 1, n_open + 1
        row = OpenRow(rows[old].room - sizes[k], rows[old].number)
        int64s(chosen)[k] = row.number
        if row.room:
            new = place_among(rows, old, row)
            memmove(rows + new + 1, rows + new, (old - new) * sizeof(OpenRow))
            rows[new] = row
        else:
            n_open -= 1
            memmove(rows + old, rows + old + 1, (n_open - old) * sizeof(OpenRow))
    return chosen


cdef inline Py_ssize_t place_among(const OpenRow *rows, Py_ssize_t size, OpenRow row) noexcept:
    cdef Py_ssize_t low = 0, half
    cdef const OpenRow *middle
    while size:
        half = size // 2
        middle = rows + low + half
        if middle.room < row.room or (middle.room == row.room and middle.number < row.number):
            low, size = low + half + 1, size - half - 1
        else:
            size = half
    return low
