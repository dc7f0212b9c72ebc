# distutils: extra_compile_args = -O2
"""Rows whose fields come from several requests, from arrays in memory, or from whole files."""

cimport cython
cimport numpy as cnp
from libc.errno cimport EISDIR, ENAMETOOLONG, ENOENT, ENOTDIR
from fastio._core.libfastio cimport *
from fastio._core.files cimport File, is_plain
from fastio._core.indices cimport checked
from fastio._core.layouts cimport CoreLayout, Projection, core_layout_of, layout_at
from fastio._core.rows cimport STORED, Decompressor, Rows, read_values

import os

import numpy as np

from fastio._base.failures import reworded
from fastio._base.field_paths import missing_field
from fastio._base.layouts import layout_of


def add_array(Rows request not None, cnp.ndarray array not None, cnp.ndarray indices not None,
              cnp.ndarray rows=None) -> None:
    """As `Request.add`, for records that are the rows of an array in memory."""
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
cdef class FileRows(Rows):
    """Rows that are the bytes of a file each. `missing(k)` gives the error for one that is absent.

    `files` are open, or else the encoded paths of those that the core is to open, when the request
    that they are merged into runs. Errors call them the records `numbers`.
    """

    cdef list files
    cdef object numbers, missing

    def __init__(self, size_t size, list files not None, numbers: NDArray[np.int64],
                 missing: Callable[[int], Exception]):
        cdef CoreLayout core = core_layout_of(layout_of("single", [(0, "bytes", None, 1)]))
        cdef Projection projection = core.project(())
        cdef fio_span *spans = <fio_span *>zeroed(self.owners, size * sizeof(fio_span))
        cdef int64_t *sizes = <int64_t *>zeroed(self.owners, size * sizeof(int64_t))
        cdef fio_row *row
        self.files, self.numbers, self.missing = files, numbers, missing
        self.owners.append((core, projection))
        for k in range(size):
            file = files[k]
            if type(file) is bytes:
                spans[k].data, spans[k].flags = bytes_at(file), FIO_SPAN_UNOPENED
                self.c.unopened = True
            else:
                spans[k].file = &(<File?>file).c
                spans[k].data, spans[k].nbytes = spans[k].file.map, spans[k].file.size
            sizes[k], spans[k].dims = spans[k].nbytes, &sizes[k]
            row = &self.c.rows[k]
            row.layout, row.projection, row.spans = &core.c, &projection.c, &spans[k]

    cdef tuple origin(self, size_t at):
        file = self.files[at]
        return os.fsdecode(file) if type(file) is bytes else file.name, int(self.numbers[at])

    cdef error(self):
        cdef fio_problem *problem = &self.c.problem
        if problem.status == FIO_OS_ERROR:
            if problem.error in (ENOENT, ENOTDIR, EISDIR, ENAMETOOLONG):
                return self.missing(problem.row)
        return Rows.error(self)


def prepare_member(Rows member not None, Rows request not None) -> None:
    """Has rows that will be merged into a request located as its own are: for a batch, or not."""
    memcpy(&member.c.known, &request.c.known, sizeof(void *))  # Cython would drop its const.


cdef int locate_member(Rows member) except -1:
    """It opens no file, which is left to the threads that run the merged request."""
    cdef bint unopened = member.c.unopened
    cdef Decompressor decompressor
    cdef const fio_projection *projection
    member.c.unopened = False
    member.step(fio_request_locate)
    member.c.unopened = unopened
    if member.c.compressed:  # A merged row has no segment to say how.
        decompressor = Decompressor(member)
        for at in range(member.c.n_rows):
            projection = member.c.rows[at].projection
            for k in range(projection.n_selected):
                decompressor.want(at, projection.fields[k])
        decompressor.run()
        member.c.compressed = False
    return 0


cdef value_in(Rows member, size_t at, size_t f):
    return STORED if member.values is None or member.values[at] is None else member.values[at][f]


def values_in(Rows member not None, name: Name) -> list[Any]:
    """One field of each row."""
    cdef list wanted = []
    cdef const fio_projection *last = NULL
    locate_member(member)
    for at in range(member.c.n_rows):
        if member.c.rows[at].projection != last:
            last, numbers = member.c.rows[at].projection, member.field_numbers(at)
            if name not in numbers:
                raise reworded(error := missing_field(name, numbers),
                               ValueError(f"{member.where(at)}: {error}"))
            only = (numbers[name],)
        wanted.append(only)
    member.owners.append(read_values(member, wanted))  # Their spans may point into them.
    return member.owners[-1]


@cython.final
cdef class Merging:
    """`describe(layouts, field numbers)` takes one row of each member.

    It gives the merged layout, and for each of its fields a member and a field's number; or None.
    Its ValueError is about the first member's row.
    """

    cdef object describe
    cdef tuple selection
    cdef dict known  # by the members' projections: a layout, its projection, its fields' origins

    def __cinit__(self, describe: Callable[..., Any], tuple selection):
        self.describe, self.selection, self.known = describe, selection, {}

    cdef tuple find(self, list members, size_t k):
        key = tuple([<object>(<Rows>member).c.rows[k].projection.owner for member in members])
        if key in self.known:
            return self.known[key]
        layouts = [layout_at(&(<Rows>member).c.rows[k]).layout for member in members]
        numbers = [(<Rows>member).field_numbers(k) for member in members]
        try:
            made = self.describe(layouts, numbers)
        except ValueError as error:
            raise reworded(error, ValueError(f"{(<Rows>members[0]).where(k)}: {error}")) from None
        if made is not None:
            core = core_layout_of(made[0])
            made = core, core.project(self.selection), np.array(made[1], INT64)
        return remember(self.known, key, made)

    def merge(self, Rows request not None, list members not None, numbers: NDArray[np.int64] | None,
              cnp.ndarray rows=None) -> bool:
        """Locates the members' rows, and puts them side by side. False if `describe` gave None.

        Errors call them the records `numbers`, or with None what they call the first member's.
        """
        cdef size_t count = (<Rows?>members[0]).c.n_rows, n_members = len(members), k, m, f
        cdef const int64_t *places = request.places(rows, count)
        cdef fio_row **theirs = <fio_row **>request.allocate(n_members * sizeof(void *))
        cdef Rows member
        cdef CoreLayout core = None
        cdef Projection projection = None
        cdef const int64_t *origins = NULL
        cdef fio_row *row
        cdef bint is_new, has_values = False
        for m, member in enumerate(members):
            locate_member(member)
            if member.c.n_rows != count:
                raise ValueError(f"expected {count} rows, not {member.c.n_rows}")
            theirs[m] = member.c.rows
            request.c.unopened |= member.c.unopened
            has_values |= member.values is not None
        cdef list found = [None] * <Py_ssize_t>count
        for k in range(count):
            is_new = k == 0
            for m in range(n_members):
                is_new = is_new or theirs[m][k].projection != theirs[m][k - 1].projection
            found[k] = self.find(members, k) if is_new else found[k - 1]
            if found[k] is None:
                return False
        if has_values and request.values is None:
            request.values = [None] * <Py_ssize_t>request.c.n_rows
        for k in range(count):
            if k == 0 or found[k] is not found[k - 1]:
                core, projection, table = <tuple>found[k]
                origins = int64s(table)
            row = &request.c.rows[k if places == NULL else places[k]]
            row.spans = <fio_span *>request.allocate(core.c.n_fields * sizeof(fio_span))
            for f in range(core.c.n_fields):
                row.spans[f] = theirs[origins[2 * f]][k].spans[origins[2 * f + 1]]
            if has_values:
                request.values[row - request.c.rows] = [
                    value_in(members[origins[2 * f]], k, origins[2 * f + 1])
                    for f in range(core.c.n_fields)]
            row.layout, row.projection = &core.c, &projection.c
        request.note_origin(rows, None, numbers, (members, found))
        return True
