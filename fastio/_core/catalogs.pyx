# distutils: extra_compile_args = -O2
"""Shards end to end, numbered as one. Each may be opened, and let go again, while it is listed."""

cimport cython
cimport numpy as cnp
from cpython.tuple cimport PyTuple_GET_ITEM
from fastio._core.libfastio cimport *
from fastio._core.files cimport File
from fastio._core.indices cimport as_index, checked, find_member, find_members, index_error
from fastio._core.layouts cimport CoreLayout, Projection, layout_at
from fastio._core.rows cimport Rows, first_record, read_records, read_values
from fastio._core.segments cimport Segment

from time import monotonic

import numpy as np

cdef extern from *:
    void __builtin_prefetch(const void *address)

cdef enum:
    MANY_SHARDS = 64  # from which on their objects do not stay in the processor's cache

cdef uint64_t _clock = 0


cpdef uint64_t next_use():
    """A number above all before it, for telling which shard was used last."""
    global _clock
    _clock += 1
    return _clock


@cython.final
@cython.no_gc_clear
cdef class SelectedSegment:
    """A segment with a selection of its fields, and whether to verify checksums."""

    cdef fio_shard c
    cdef list owners
    cdef uint64_t count  # This and the next are the segment's, kept here to spare a cache miss.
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
        self.count, self.has_pieces = segment.count, segment.c.locator == FIO_PIECES


@cython.final
cdef class ShardHandle:
    """A shard's place in any number of catalogs. `segment` is None while it is not open."""

    cdef public SelectedSegment segment  # type: SelectedSegment | None
    cdef readonly uint64_t used


@cython.no_gc_clear
cdef class Catalog:
    """Shards end to end. `open(places)` gives the segments that those handles lack."""

    def __cinit__(self, handles: Iterable[ShardHandle], counts: Iterable[int],
                  open: Callable[[list[int]], list[SelectedSegment]] | None):
        self.handles, self.open = tuple([<ShardHandle?>handle for handle in handles]), open
        self.starts = new_int64s(len(self.handles))
        for k, (_, count) in enumerate(zip(self.handles, counts, strict=True)):
            int64s(self.starts)[k] = self.count
            self.count = <object>self.count + count

    cdef int fill(self, Rows request, cnp.ndarray indices, const int64_t *places) except -1:
        return self.point(request, checked(indices, len(indices), self.count), len(indices), places)

    cdef int point(self, Rows request, const int64_t *numbers, Py_ssize_t count,
                   const int64_t *places) except -1:
        """Points rows at their shards. The request keeps those, so any thread may let one go."""
        cdef Py_ssize_t k
        cdef const int64_t *starts = int64s(self.starts)
        cdef int64_t *members = <int64_t *>request.allocate(count * sizeof(int64_t))
        cdef uint64_t now = next_use()
        cdef bint has_pieces = False
        cdef dict opened = None
        cdef PyObject *handle
        cdef PyObject *selected = NULL
        cdef const fio_shard *shard = NULL
        cdef const fio_segment *segment = NULL
        cdef int64_t member = -1, start = 0
        cdef uint64_t number, size = 0
        cdef fio_row *rows = request.c.rows
        cdef fio_row *row
        find_members(starts, len(self.handles), numbers, 1, count, members)
        for k in range(count if len(self.handles) >= MANY_SHARDS else 0):
            handle = PyTuple_GET_ITEM(self.handles, members[k])
            __builtin_prefetch(<PyObject *>(<ShardHandle>handle).segment)
        for k in range(count):
            if members[k] != member:
                member = members[k]
                handle = PyTuple_GET_ITEM(self.handles, member)
                selected = <PyObject *>(<ShardHandle>handle).segment
                if opened is not None or selected == <PyObject *>None:
                    if opened is None:
                        opened = opened_for(self, members + k, count - k)
                        request.owners.append(opened)
                    selected = <PyObject *><SelectedSegment?>opened[member]
                elif (<ShardHandle>handle).used != now:
                    request.owners.append(<object>selected)
                (<ShardHandle>handle).used = now
                has_pieces |= (<SelectedSegment>selected).has_pieces
                shard, size = &(<SelectedSegment>selected).c, (<SelectedSegment>selected).count
                segment, start = shard.segment, starts[member]
            number = numbers[k] - start
            if number >= size:
                raise index_error(number, size)
            row = &rows[k if places == NULL else places[k]]
            row.shard, row.segment, row.number = shard, segment, number
        return bind_pieces(request, places, count) if has_pieces else 0

    def read(self, cnp.ndarray indices not None) -> list[Any]:
        cdef Rows request = Rows(len(indices))
        self.fill(request, indices, NULL)
        return read_records(request)

    def item(self, index: int) -> Any:
        cdef int64_t number = as_index(index, self.count)
        cdef Rows request = Rows.__new__(Rows, 1)
        self.point(request, &number, 1, NULL)
        return first_record(request)

    def read_hidden(self, cnp.ndarray indices not None, name: Hidden) -> list[Any]:
        """Each record's key or properties, or None where it has none."""
        cdef Rows request = Rows(len(indices))
        self.fill(request, indices, NULL)
        request.step(fio_request_locate, request.is_one_mapped_row())
        cdef list wanted = []
        for at in range(request.c.n_rows):
            names = layout_at(&request.c.rows[at]).names
            wanted.append((names.index(name),) if name in names else ())
        values = iter(read_values(request, wanted))
        return [next(values) if numbers else None for numbers in wanted]


cdef dict opened_for(Catalog catalog, const int64_t *members, Py_ssize_t count):
    """The segments of all of these, since opening some may let others go."""
    found = {member: catalog.handles[member].segment for member in members[:count]}
    missing = [member for member, segment in found.items() if segment is None]
    found.update(zip(missing, catalog.open(missing), strict=True))
    return found


def catalog_of(Segment segment not None, bint verify=True) -> Catalog:
    cdef ShardHandle handle = ShardHandle()
    handle.segment = SelectedSegment(segment, verify, ())
    return Catalog([handle], [segment.count], None)


cdef class Pieces(Segment):
    """Records that are decoded a row group at a time. Group k has those from `starts[k]` to
    `starts[k + 1]`, which are read from `held[k]`.

    Rows are bound to pieces as they are added, with the GIL, and their request keeps those pieces.
    So dropping one never pulls it from under a thread of the core.

    Adding rows sets `used[k]`, calls `report_use(now)` once `time.monotonic()` is past `due`, and
    for the groups that are not held calls `supply(request, missing)`. That has a record's number
    and all the rows for each (pieces, group), and must pass each row to `bind_rows`.
    """

    cdef const int64_t *starts
    cdef readonly list held  # type: list[Strips | None]
    cdef readonly bytearray used
    cdef public double due
    cdef object __weakref__

    def __init__(self, File file not None, nesting: Nesting, starts: ArrayLike):
        self.begin(FIO_PIECES, file, [nesting.layout])
        self.owners.append(nesting)
        self.starts = self.keep_int64s(starts, len(starts), "starts")
        self.held, self.used = [None] * (len(starts) - 1), bytearray(len(starts) - 1)
        self.count = starts[-1]


@cython.boundscheck(False)
@cython.wraparound(False)
cdef int bind_pieces(Rows request, const int64_t *places, size_t count) except -1:
    cdef dict missing = {}
    cdef Pieces pieces = None
    cdef fio_row *row
    cdef Segment piece = None
    cdef list waiting = None
    cdef int64_t start = 0, stop = 0  # the records of the last row's group
    cdef Py_ssize_t group
    cdef size_t k, at
    cdef double now = monotonic()
    for k in range(count):
        at = k if places == NULL else places[k]
        row = &request.c.rows[at]
        if row.segment == NULL or row.segment.locator != FIO_PIECES:
            continue
        if row.segment.owner != <void *>pieces:
            pieces, stop = <Pieces>row.segment.owner, 0
            if now >= pieces.due:
                pieces.file.check(row.number)
                pieces.report_use(now)
        if not start <= <int64_t>row.number < stop:
            group = find_member(pieces.starts, len(pieces.held), row.number)
            start, stop = pieces.starts[group], pieces.starts[group + 1]
            pieces.used[group] = 1
            piece = pieces.held[group]
            if piece is None:
                waiting = missing.setdefault((pieces, group), (row.number, []))[1]
            else:
                request.owners.append(piece)
        if piece is None:
            waiting.append(at)
        else:
            row.segment = &piece.c
    if missing:
        pieces.supply(request, missing)
    return 0


def bind_rows(Rows request not None, list rows not None, Segment piece not None,
              bint copy) -> None:
    """With `copy`, the rows are read now, and the request does not keep the piece."""
    cdef Rows alone = Rows(len(rows)) if copy else request
    cdef fio_row *row
    cdef size_t k, at
    for k, at in enumerate(rows):
        if at >= request.c.n_rows or not (
                piece.c.strips.starts[0] <= <int64_t>request.c.rows[at].number < piece.count):
            raise ValueError("a row is not in the piece that was made for it")
        row = &alone.c.rows[k if copy else at]
        row[0] = request.c.rows[at]
        row.segment = &piece.c
    if not copy:
        request.owners.append(piece)
        return

    cdef size_t n_fields = piece.c.layouts[0].n_fields
    alone.step(fio_request_locate)
    cdef list values = read_values(alone, [tuple(range(n_fields))] * len(rows))
    if request.values is None:
        request.values = [None] * <Py_ssize_t>request.c.n_rows
    request.note_origin(np.array(rows), piece.file.name,
                        [alone.c.rows[k].number for k in range(<size_t>len(rows))])
    request.owners.append(alone)
    for k, at in enumerate(rows):
        row = &request.c.rows[at]
        row[0] = alone.c.rows[k]
        row.shard, row.segment = NULL, NULL
        request.values[at] = values[k * n_fields:(k + 1) * n_fields]
