# Records that are decoded a run at a time. A request's rows are bound to pieces as they are added,
# with the GIL, and the request then keeps those pieces. So dropping one never pulls it from under a
# thread of the core.

from time import monotonic


cdef class Pieces(Segment):
    cdef const int64_t *starts
    cdef readonly list held
    cdef readonly bytearray used
    cdef public double due
    cdef object __weakref__

    def __init__(self, File file not None, Nesting nesting not None, starts):
        self.begin(FIO_PIECES, file, [nesting.layout])
        self.owners.append(nesting)
        self.starts = self.keep_int64s(starts, len(starts), "starts")
        self.held, self.used = [None] * (len(starts) - 1), bytearray(len(starts) - 1)
        self.count = starts[-1]


cdef int bind_pieces(Request request, const int64_t *places, size_t count) except -1:
    cdef dict missing = {}
    cdef Pieces pieces = None
    cdef fio_row *row
    cdef int64_t run
    cdef size_t k, at
    cdef double now = monotonic()
    for k in range(count):
        at = k if places == NULL else places[k]
        row = &request.c.rows[at]
        if row.segment == NULL or row.segment.locator != FIO_PIECES:
            continue
        if row.segment.owner != <void *>pieces:
            pieces = <Pieces>row.segment.owner
            if now >= pieces.due:
                pieces.file.check(row.number)
                pieces.attend(now)
        find_members(pieces.starts, len(pieces.held), <int64_t *>&row.number, 1, 1, &run)
        pieces.used[run] = 1
        piece = pieces.held[run]
        if piece is None:
            missing.setdefault((pieces, run), (row.number, []))[1].append(at)
        else:
            request.owners.append(piece)
            row.segment = &(<Strips?>piece).c
    if missing:
        pieces.supply(request, missing)
    return 0


def bind_rows(Request request not None, list rows not None, Strips piece not None, bint copy):
    cdef Request alone = Request(len(rows)) if copy else request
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
