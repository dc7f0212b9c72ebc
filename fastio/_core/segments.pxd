from fastio._core.libfastio cimport *
from fastio._core.files cimport File
from fastio._core.layouts cimport CoreLayout


cdef class Segment:
    cdef fio_segment c
    cdef readonly File file
    cdef readonly tuple layouts  # type: tuple[Layout, ...]
    cdef int64_t count
    cdef object serial
    cdef list owners
    cdef list codecs  # Columns: by field, what decompresses one span
    cdef dict decoders  # Members: by a field's name, what makes its value of its bytes
    cdef object decompress_all  # Frames: what decompresses many spans in one call

    cdef str path_of(self, int64_t number)
    cdef CoreLayout layout_for(self, fio_row *row, list owners)
    cdef value(self, uint32_t f, int64_t number)
    cdef int begin(self, fio_locator locator, File file, layouts) except -1
    cdef const void *keep(self, values, dtype, count, str what) except NULL
    cdef const int64_t *keep_int64s(self, values, count, str what) except NULL


cdef inline Segment segment_at(const fio_row *row):
    return <Segment>row.segment.owner
