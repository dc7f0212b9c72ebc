# distutils: extra_compile_args = -O3
"""Rows that are made of slices of records: windows and packed rows."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.indices cimport checked, find_members, viewed
from fastio._core.layouts cimport CoreLayout, Projection, core_layout_of
from fastio._core.rows cimport Rows

# Which slices of which records make a window or a packed row.

@cython.final
cdef class Runs:
    """The slices of records that some rows are made of, row after row."""

    cdef Buffer numbers, slices, firsts
    cdef int64_t count

    def __cinit__(self):
        self.numbers, self.slices = Buffer(), Buffer()
        self.firsts = Buffer()
        self.end_row()

    cdef inline int add(self, int64_t record, int64_t start, int64_t stop,
                        int64_t length) except -1:
        if not 0 <= start < stop <= length:
            raise RuntimeError(f"a record of {length} elements has none from {start} to {stop}")
        cdef fio_slice piece = fio_slice(start, stop, length)
        self.numbers.add(&record, 8)
        self.count += 1
        return self.slices.add(&piece, sizeof(piece))

    cdef inline int end_row(self) except -1:
        return self.firsts.add(&self.count, 8)

    @property
    def records(self) -> NDArray[np.int64]:
        return new_array(INT64, 1, &self.count, self.numbers.reserve(0) - self.numbers.used, self)

    def listed(self) -> list[tuple[int, int, int]]:
        """Each run's record, start and stop."""
        cdef const fio_slice *slices = <fio_slice *>self.slices.data
        return [(record, slices[k].start, slices[k].stop)
                for k, record in enumerate(self.records.tolist())]


def window_runs(cnp.ndarray windows, cnp.ndarray record_bounds, int64_t stride, int64_t reach,
                cnp.ndarray first_windows=None) -> Runs:
    """`bounds` are where each record starts when all lie end to end, and then the total.

    A window takes `reach` elements, or all that are left. With `firsts`, the number of each
    record's first window and then the total, it stays within its record.
    """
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
                run_starts: NDArray[np.int64] | None, cnp.ndarray record_lengths,
                int64_t length) -> Runs:
    """Row r has the runs from `first_runs[r]` to `first_runs[r + 1]`. None starts each at 0."""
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


def run_starts(cnp.ndarray flat_positions, Py_ssize_t width,
               int64_t first) -> tuple[NDArray[np.int32], int]:
    """Each row's start and each place of `first`, then the total; and the longest step."""
    cdef const int64_t *positions = viewed(flat_positions)
    cdef Buffer starts = Buffer()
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


def best_fit(cnp.ndarray record_sizes not None, int64_t length) -> NDArray[np.int64]:
    """A row for each size in turn: the earliest of the fullest that have room, or a new one."""
    cdef const int64_t *sizes = viewed(record_sizes)
    cdef cnp.ndarray chosen = new_int64s(len(record_sizes))
    cdef list owners = []
    # The rows that have room, by that and then by number.
    cdef OpenRow *rows = <OpenRow *>zeroed(owners, len(record_sizes) * sizeof(OpenRow))
    cdef OpenRow row
    cdef Py_ssize_t n_open = 0, old, new, k
    cdef int64_t n_rows = 0
    for k in range(len(record_sizes)):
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


# Rows that the core makes of runs.

cdef dict _ROLES = {"values": FIO_JOIN_VALUES, "positions": FIO_JOIN_POSITIONS,
                    "labels": FIO_JOIN_LABELS, "targets": FIO_JOIN_TARGETS, "next": FIO_JOIN_NEXT}


@cython.final
@cython.no_gc_clear
cdef class Joining:
    """How runs become a row, by the fields of fio_joined_field and of fio_join_mask."""

    cdef fio_join c  # all but what differs from batch to batch
    cdef list owners

    def __cinit__(self, layout: Layout, tuple selection, int64_t length,
                  fields: Sequence[tuple[str, int, bytes, Any]],
                  masks: Sequence[tuple[int, bytes]]):
        cdef CoreLayout core = core_layout_of(layout)
        cdef Projection projection = core.project(selection)
        self.owners = [core, projection, fields, masks]
        cdef fio_joined_field *built = <fio_joined_field *>zeroed(
            self.owners, core.c.n_fields * sizeof(fio_joined_field))
        for f in range(core.c.n_fields):
            role, built[f].output, fill, widening = fields[f]
            built[f].role, built[f].fill = _ROLES[role], bytes_at(fill)
            built[f].widening = widening._asdict()
        cdef fio_join_mask *masking = <fio_join_mask *>zeroed(
            self.owners, len(masks) * sizeof(fio_join_mask))
        for k, (output, item) in enumerate(masks):
            masking[k] = fio_join_mask(output, bytes_at(item))
        self.c.length, self.c.layout, self.c.projection = length, &core.c, &projection.c
        self.c.fields, self.c.masks, self.c.n_masks = built, masking, len(masks)

    def join(self, Rows request not None, Runs runs not None, Rows records not None,
             cnp.ndarray numbers not None, cnp.ndarray rows=None) -> None:
        """`records` holds `runs.records`, under a Pack for each field. Errors give `numbers`."""
        cdef Py_ssize_t n_rows = runs.firsts.used // 8 - 1
        if records.c.n_rows != <size_t>runs.count or n_rows != len(numbers):
            raise ValueError("the runs are not those of these rows")
        cdef fio_join *join = <fio_join *>request.allocate(sizeof(fio_join))
        join[0] = self.c
        join.rows, join.n_rows = request.places(rows, len(numbers)), len(numbers)
        join.runs, join.firsts = &records.c, <const int64_t *>runs.firsts.data
        records.c.slices = <const fio_slice *>runs.slices.data
        records.owners.append(runs)
        request.owners.append((self, rows))
        request.note_origin(rows, None, numbers)
        if request.runs is None:
            request.runs = []
        request.runs.append(records)
        join.next, request.c.joins = request.c.joins, join
