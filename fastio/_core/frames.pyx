"""Reading, checking and finding the frames of a .fio file."""

cimport cython
cimport numpy as cnp
from libc.stdlib cimport calloc, free
from fastio._core.libfastio cimport *
from fastio._core.catalogs cimport Catalog
from fastio._core.files cimport File, Read
from fastio._core.layouts cimport (
    ARRAY, MIXED_LIST, MIXED_TUPLE, SCALAR, STR, CoreLayout, Kind, core_layout_of, layout_at,
)
from fastio._core.rows cimport Rows, read_values
from fastio._core.segments cimport Segment

import numpy as np

from fastio._base.failures import corrupt
from fastio._base.layouts import layout_from_text
from fastio._core.messages import undecodable
from fastio.errors import CorruptDataError

# How much more the process may keep of the indexes of files that are read with pread.
cdef int64_t _index_room_nbytes = 64 << 20


@cython.final
cdef class Frames(Segment):
    """The frames of a .fio file.

    The first `indexed` records are found through the index `extents`, the others through the
    offsets in `tail`. `numbers` are the tail's record numbers, if they do not simply follow on.
    `decompress_all` is `zstd.decompress_frames`.
    """

    def __init__(self, File file not None, layouts: Sequence[Layout], uint32_t salt,
                 decompress_all: Callable[..., Any], extents: ArrayLike = (), int64_t indexed=0,
                 tail: ArrayLike = (), numbers: ArrayLike | None = None):
        self.begin(FIO_FRAMES, file, layouts)
        if indexed < 0 or (indexed and extent_of(indexed - 1)[0] >= len(extents)):
            raise corrupt(file.name, f"the index is too small for {indexed:,} records")
        self.c.frames.salt, self.c.frames.indexed = salt, indexed
        self.decompress_all = decompress_all
        self.c.frames.extents = self.keep_int64s(extents, len(extents), "index extents")
        self.c.frames.tail = self.keep_int64s(tail, len(tail), "offsets")
        if numbers is not None:
            self.c.frames.numbers = self.keep_int64s(numbers, len(tail), "record numbers")
        self.count = indexed + len(tail)
        global _index_room_nbytes
        if file.c.map == NULL and not file.c.fetched and 0 < indexed < _index_room_nbytes // 8:
            self.c.frames.known = <uint64_t *>calloc(indexed + 1, 8)
            _index_room_nbytes -= 0 if self.c.frames.known == NULL else 8 * indexed

    def __dealloc__(self):
        global _index_room_nbytes
        if self.c.frames.known != NULL:
            _index_room_nbytes += 8 * self.c.frames.indexed
            free(self.c.frames.known)

    cdef CoreLayout layout_for(self, fio_row *row, list owners):
        """For a frame that carries its own schema."""
        try:
            return core_layout_of(layout_from_text(row.header.text[:row.header.text_nbytes]))
        except ValueError as error:
            raise undecodable(self.file.name, row.number, error) from None

    def scan(self, int64_t offset, int64_t number) -> tuple[NDArray[np.int64], int]:
        """The offsets of the sound frames that run on from record `number`, and where they end."""
        # Each frame is read as the only record of a segment like this one.
        cdef fio_segment probe = self.c
        cdef fio_shard shard = fio_shard(&probe, NULL, True, NULL)
        probe.frames.indexed, probe.frames.tail, probe.frames.numbers = 0, &offset, &number
        cdef Buffer found = Buffer()
        cdef Rows request
        while True:
            request = Rows(1)
            request.c.rows.shard, request.c.rows.segment = &shard, &probe
            try:
                request.check()
            except CorruptDataError:
                return np.frombuffer(found.to_bytes(), INT64), offset
            found.add(&offset, 8)
            offset = request.c.rows.end
            number += 1


def find_frame(Frames frames not None, uint64_t offset, uint64_t stop, uint64_t number,
               uint64_t count) -> tuple[int, int] | None:
    """The offset and number of the next likely header of one of `count` records from `number`."""
    cdef Read read = Read()
    while read.is_due(frames.file, None):
        with nogil:
            read.end(fio_find_frame(&frames.c, &offset, stop, &number, count))
    return None if offset >= stop else (offset, number)


cdef inline bint can_fail_to_decode(CoreLayout core, const fio_row *row, uint32_t f):
    cdef Kind kind = core.kinds[f]
    return (kind >= STR or MIXED_LIST <= kind <= MIXED_TUPLE
            or row.spans[f].flags & FIO_SPAN_COMPRESSED
            # No bytes, with dimensions that NumPy may refuse.
            or (kind == ARRAY and row.spans[f].nbytes == 0)
            or (kind == SCALAR and (<cnp.dtype>core.dtypes[f]).type_num > cnp.NPY_OBJECT))


def audit_frames(Catalog catalog not None,
                 cnp.ndarray indices not None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where these frames start and end. Raises whatever reading them would, at less cost."""
    cdef size_t count = len(indices), at
    cdef Rows request = Rows(count)
    cdef cnp.ndarray starts = new_int64s(count), ends = new_int64s(count)
    cdef fio_row *row
    cdef CoreLayout core
    cdef uint32_t f
    cdef list wanted = None
    catalog.fill(request, indices, NULL)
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


def extent_of(uint64_t number) -> tuple[int, int, int]:
    """The index extent that holds a record, the record's place in it, and its capacity."""
    cdef fio_index_entry entry = fio_index_entry_of(number)
    return entry.extent, entry.place, entry.capacity
