cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.layouts cimport CoreLayout, Projection
from fastio._core.values cimport Splitter

ctypedef fio_status (*step_t)(fio_request *) noexcept nogil

cdef object STORED  # among a row's values, for a field that only its span has

cdef list read_values(Rows request, list wanted)
cdef first_record(Rows request)
cdef list read_records(Rows request)


cdef class Rows:
    cdef fio_request c
    cdef list owners  # all that the C side points to
    cdef list values  # the fields of each row that was put or added to
    cdef list origins  # for rows of no catalog: which they are, and what errors call them
    cdef list runs  # the requests of its joins
    cdef object supplier  # of the bytes that it has lacked
    cdef object chosen_by  # the alternatives that its rows are seen through, once they are

    cdef const int64_t *places(self, cnp.ndarray rows, size_t count) except? NULL
    cdef int add_fields(self, size_t at, dict made, tuple sources, Splitter splitter) except -1
    cdef int put_row(self, size_t at, CoreLayout core, Projection projection,
                     list fields) except -1
    cdef void *allocate(self, size_t nbytes) except NULL
    cdef int note_origin(self, rows, path, numbers, merged=*, reader=*) except -1
    cdef tuple noted(self, size_t at)
    cdef tuple holder(self, size_t at, uint32_t f)
    cdef tuple origin(self, size_t at)
    cdef tuple stored_place(self, size_t at, uint32_t f)
    cdef str where(self, size_t at)
    cdef fio_status step(self, step_t function, bint quick=*) except? FIO_NO_MEMORY
    cdef bint is_one_mapped_row(self) noexcept
    cdef finish(self, allocate)
    cdef int see_through(self, alternatives) except -1
    cdef int resolve_layouts(self) except -1
    cdef int follow_paths(self) except -1
    cdef error(self)
    cdef undecodable(self, size_t at, error)
    cdef value(self, size_t at, uint32_t f)
    cdef dict field_numbers(self, size_t at)


@cython.final
cdef class Decompressor:
    cdef Rows request
    cdef Buffer wanted  # a `Compressed` for each span
    cdef dict codecs  # by place in `wanted`, for the spans that are decompressed one by one
    cdef object decompress_all  # for the others
    cdef dict to_keep  # their keys, by place in `wanted`
    cdef uint64_t limit_nbytes

    cdef int want(self, size_t at, uint32_t f) except -1
    cdef int run(self) except -1
    cdef decompress_many(self, size_t first, stored, ranges, sizes)
    cdef decompress_one(self, size_t k, stored, ranges, sizes)
