cimport cython
from fastio._core.libfastio cimport *

cdef enum Kind:  # in the order of KINDS
    ARRAY, SCALAR, NUMBER, LIST, TUPLE, MIXED_LIST, MIXED_TUPLE, BYTES, STR, OBJECT, ENCODED

cdef CoreLayout core_layout_of(layout)


@cython.final
cdef class Projection:
    cdef fio_projection c
    # Why the selection does not apply, if it does not.
    cdef readonly str problem  # type: str | None
    cdef readonly tuple traits  # an Outline, then a FieldType for each of its sorted names
    cdef dict numbers  # of the selected fields in the layout, by the names that a reader sees
    cdef tuple names, order  # the keys and the values of `numbers`, which are quicker to walk
    # For the names that Python must read a field for: places, as `Layout.select` gives them, of
    # which the first that is not null counts.
    cdef dict paths
    cdef object layout
    cdef tuple selection
    cdef dict sources  # by number, the stored field that each added one was made from
    cdef dict extensions
    cdef list owners

    cdef tuple extended(self, CoreLayout core, CoreLayout added, tuple sources)
    cdef Projection through(self, alternatives)


@cython.final
cdef class CoreLayout:
    cdef fio_layout c
    cdef Kind *kinds
    cdef object layout
    cdef str form
    cdef tuple names, dtypes
    cdef list owners
    cdef dict projections

    cdef Projection project(self, tuple selection)


cdef inline CoreLayout layout_at(const fio_row *row):
    return <CoreLayout>row.layout.owner
