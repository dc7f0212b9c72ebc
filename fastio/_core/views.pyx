# distutils: extra_compile_args = -O3
"""Rows that are made of slices of records: windows and packed rows."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport File
from fastio._core.indices cimport checked, find_members, viewed
from fastio._core.layouts cimport CoreLayout, Projection, core_layout_of
from fastio._core.rows cimport Rows

cdef extern from *:
    void __builtin_prefetch(const void *address) nogil

# Which slices of which records make a window or a packed row.

@cython.final
cdef class Runs:
    """The slices of records that some rows are made of, row after row."""

    cdef Buffer numbers, slices, firsts
    cdef int64_t count

    def __cinit__(self):
        self.numbers, self.slices = Buffer.__new__(Buffer), Buffer.__new__(Buffer)
        self.firsts = Buffer.__new__(Buffer)
        self.end_row()

    cdef inline int add(self, int64_t record, int64_t start, int64_t stop,
                        int64_t length) except -1:
        if not 0 <= start < stop <= length:
            raise RuntimeError(f"a record of {length} elements has none from {start} to {stop}")
        cdef fio_slice *piece = <fio_slice *>self.slices.reserve(sizeof(fio_slice))
        piece.start, piece.stop, piece.length = start, stop, length
        self.slices.used += sizeof(fio_slice)
        self.count += 1
        return self.numbers.add(&record, 8)

    cdef inline int end_row(self) except -1:
        return self.firsts.add(&self.count, 8)

    cdef int extend(self, Runs more, int64_t first_record) except -1:
        """Adds the rows of `more`, whose record 0 is `first_record` here."""
        cdef int64_t *numbers = <int64_t *>self.numbers.reserve(more.numbers.used)
        cdef int64_t before = self.count, k
        for k in range(more.count):
            numbers[k] = (<int64_t *>more.numbers.data)[k] + first_record
        self.numbers.used += more.numbers.used
        if more.count:
            self.slices.add(more.slices.data, more.slices.used)
        for k in range(1, <int64_t>(more.firsts.used // 8)):
            self.count = before + (<int64_t *>more.firsts.data)[k]
            self.end_row()
        return 0

    @property
    def records(self) -> NDArray[np.int64]:
        return new_array(INT64, 1, &self.count, self.numbers.reserve(0) - self.numbers.used, self)

    def listed(self) -> list[tuple[int, int, int]]:
        """Each run's record, start and stop."""
        cdef const fio_slice *slices = <fio_slice *>self.slices.data
        return [(record, slices[k].start, slices[k].stop)
                for k, record in enumerate(self.records.tolist())]


@cython.final
cdef class Stretches:
    """Records end to end, as `fio_windows` has them.

    `held` has the starts and the shift of some stretches, by number, and may lose any at any time.
    """

    cdef fio_stretch *c
    cdef cnp.ndarray record_bounds, element_bounds
    cdef list owners
    cdef readonly dict held  # type: dict[int, tuple[NDArray[np.int64], int]]

    def __cinit__(self, cnp.ndarray record_bounds not None, cnp.ndarray element_bounds not None):
        self.record_bounds, self.element_bounds = record_bounds, element_bounds
        if len(record_bounds) != len(element_bounds):
            raise ValueError("expected as many bounds of records as of elements")
        self.owners, self.held = [], {}
        self.c = <fio_stretch *>zeroed(self.owners, len(record_bounds) * sizeof(fio_stretch))

    def windows(self, cnp.ndarray numbers not None, int64_t stride, int64_t reach,
                load: Callable[[int], tuple[NDArray[np.int64], int]]) -> Runs | None:
        """A window takes `reach` elements, or all that are left. `load(k)` gives what `held` lacks.

        None if the starts of a stretch have been rewritten.
        """
        cdef Py_ssize_t count = len(numbers), size = len(self.element_bounds), k
        cdef const int64_t *bounds = viewed(self.element_bounds)
        cdef const int64_t *records = viewed(self.record_bounds)
        cdef int64_t total = bounds[size - 1], m, last = -1
        cdef const int64_t *given = checked(numbers, count, (total - 1) // stride + 1)
        cdef cnp.ndarray work = new_int64s(6 * count), starts
        cdef int64_t *members = int64s(work)
        cdef int64_t *firsts = members + count
        cdef int64_t *stops = firsts + count
        cdef dict needed = {}
        find_members(bounds, size, given, stride, count, members)
        for k in range(count):
            firsts[k], m = given[k] * stride, members[k]
            stops[k] = firsts[k] + min(reach, total - firsts[k])
            while bounds[m] < stops[k]:
                if m != last and bounds[m] < bounds[m + 1]:
                    last, number = m, m
                    if number not in needed:
                        needed[number] = self.held.get(number) or load(number)
                m += 1
        cdef Runs runs = Runs()
        # From here on no other thread runs, so `self.c` is this call's.
        for m, (starts, shift) in needed.items():
            if cnp.PyArray_NBYTES(starts) < 8 * (records[m + 1] - records[m]) or not 0 <= shift < 4:
                raise ValueError("a stretch has too few starts")
            self.c[m] = fio_stretch(<const uint8_t *>cnp.PyArray_DATA(starts), shift)
        cdef fio_windows call = fio_windows(
            self.c, records, bounds, count, members, firsts, stops, stops + count, NULL,
            <int64_t *>runs.firsts.reserve(8 * count), NULL, -1, 16 * count)
        while call.n_runs > call.capacity:
            call.capacity = call.n_runs
            call.records = <int64_t *>runs.numbers.reserve(8 * call.capacity)
            call.slices = <fio_slice *>runs.slices.reserve(sizeof(fio_slice) * call.capacity)
            if fio_window_runs(&call) != FIO_OK:
                return None
        runs.count, runs.firsts.used = call.n_runs, 8 * (count + 1)
        runs.numbers.used, runs.slices.used = 8 * runs.count, sizeof(fio_slice) * runs.count
        return runs


def runs_within(cnp.ndarray windows, cnp.ndarray first_windows, cnp.ndarray record_lengths,
                int64_t stride, int64_t reach) -> Runs:
    """For windows that stay within their records. `first_windows` ends with the count of all."""
    cdef Runs runs = Runs()
    cdef Py_ssize_t count = len(windows), size = len(record_lengths), k
    cdef const int64_t *firsts = viewed(first_windows)
    cdef const int64_t *lengths = viewed(record_lengths)
    cdef const int64_t *numbers = checked(windows, count, first_windows[size])
    cdef cnp.ndarray found = new_int64s(count)
    cdef int64_t record, start
    find_members(firsts, size, numbers, 1, count, int64s(found))
    for k in range(count):
        record = int64s(found)[k]
        start = (numbers[k] - firsts[record]) * stride
        runs.add(record, start, start + min(reach, lengths[record] - start), lengths[record])
        runs.end_row()
    return runs


def packed_runs(cnp.ndarray rows, cnp.ndarray first_runs, cnp.ndarray table, int64_t width,
                int64_t length) -> Runs:
    """Row r has the runs from `first_runs[r]` to `first_runs[r + 1]`.

    The flat `table` has `width` numbers for each run: its record, that record's length, and unless
    all start at 0, its start.
    """
    cdef Runs runs = Runs()
    cdef const int64_t *numbers = checked(rows, len(rows), len(first_runs) - 1)
    cdef const int64_t *firsts = viewed(first_runs)
    cdef const int64_t *entries = viewed(table)
    cdef const int64_t *entry
    cdef int64_t start, run, count = 0
    # In a pass of their own, the rows' cache misses overlap.
    for k in range(rows.shape[0]):
        count += firsts[numbers[k] + 1] - firsts[numbers[k]]
        __builtin_prefetch(entries + firsts[numbers[k]] * width)
        __builtin_prefetch(entries + firsts[numbers[k]] * width + 8)
        __builtin_prefetch(entries + firsts[numbers[k] + 1] * width - 1)
    runs.numbers.reserve(8 * count)
    runs.slices.reserve(sizeof(fio_slice) * count)
    for k in range(rows.shape[0]):
        for run in range(firsts[numbers[k]], firsts[numbers[k] + 1]):
            entry = entries + run * width
            start = entry[2] if width > 2 else 0
            runs.add(entry[0], start, min(start + length, entry[1]), entry[1])
        runs.end_row()
    return runs


def runs_of_members(list groups, list members, cnp.ndarray first_records not None
                    ) -> tuple[Runs, NDArray[np.int64], NDArray[np.int64]]:
    """For the `groups` that `by_member` gives: all their runs, indices and positions, end to end.

    `members[k](indices)` gives runs, whose record 0 is `first_records[k]`.
    """
    cdef Runs runs = Runs()
    cdef cnp.ndarray within, places
    cdef Py_ssize_t count = 0, k
    cdef const int64_t *firsts = viewed(first_records)
    for _, within, _ in groups:
        count += within.shape[0]
    cdef cnp.ndarray indices = new_int64s(count), positions = new_int64s(count)
    count = 0
    for k, within, places in groups:
        runs.extend(<Runs?>members[k](within), firsts[k])
        memcpy(int64s(indices) + count, viewed(within), 8 * within.shape[0])
        memcpy(int64s(positions) + count, viewed(places), 8 * within.shape[0])
        count += within.shape[0]
    return runs, indices, positions


def mapped_int64s(File file not None, offset: int, int64_t count) -> NDArray[np.int64]:
    """A read-only view of a mapped file. Unless that is in the cache, only the core may read it,
    since a file that shrinks under any other reader kills the process."""
    file.check_range(offset, 8 * count, None)
    if file.c.map == NULL:
        raise ValueError(f"{file.name} is not mapped")
    array = new_array(INT64, 1, &count, <void *>(file.c.map + <uint64_t>offset), file)
    array.flags.writeable = False
    return array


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
