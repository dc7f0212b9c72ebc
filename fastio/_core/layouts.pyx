"""Layouts, and selections of their fields, as C structs."""

cimport cython
from fastio_h cimport *
from fastio._core.files cimport is_plain
from fastio._core.libfastio cimport addresses, zeroed

import numpy as np

from fastio._base.layouts import KINDS
from fastio._base.traits import outline_of, type_of
from fastio.errors import FormatError

cdef enum:
    N_PROJECTIONS = 16  # that a layout remembers


@cython.no_gc_clear
cdef class Projection:
    """A layout, as seen through a selection of its fields."""

    def __cinit__(self, layout: Layout, selection: Selection):
        cdef list selected = []
        try:
            self.numbers = layout.field_numbers(selection)
        except ValueError as error:
            # It is raised only for a record that is read. No recipe accepts this trait.
            self.problem, self.traits = str(error), (object(),)
        else:
            self.names, self.order = tuple(self.numbers), tuple(self.numbers.values())
            outline = outline_of(layout.form, self.names)
            selected = [self.numbers[name] for name in outline.sorted_names]
            self.traits = (outline, *[type_of(layout.fields[f]) for f in selected])
        self.owners = []
        cdef uint32_t *fields = <uint32_t *>zeroed(self.owners, len(selected) * sizeof(uint32_t))
        for k in range(len(selected)):
            fields[k] = selected[k]
        self.c = fio_projection(
            addresses(self.owners, self.traits), fields, len(selected), <void *>self)


@cython.no_gc_clear
cdef class CoreLayout:
    """The core's view of a Layout."""

    cdef Projection project(self, tuple selection):
        projection = self.projections.get(selection)
        if projection is None:
            if len(self.projections) >= N_PROJECTIONS:
                self.projections.clear()
            projection = self.projections[selection] = Projection(self.layout, selection)
        return projection


cdef CoreLayout core_layout_of(layout):
    if layout.core is not None:
        return layout.core
    cdef CoreLayout core = CoreLayout.__new__(CoreLayout)
    cdef size_t count = len(layout.fields)
    core.layout, core.form, core.owners, core.projections = layout, layout.form, [], {}
    core.names = tuple([field.name for field in layout.fields])
    core.dtypes = tuple([field.dtype for field in layout.fields])
    core.kinds = <Kind *>zeroed(core.owners, count * sizeof(Kind))
    cdef fio_field *fields = <fio_field *>zeroed(core.owners, count * sizeof(fio_field))
    core.c = fio_layout(fields, count, 0, <void *>core)
    cdef Kind kind
    for f, (name, kind_name, dtype, rank) in enumerate(layout.fields):
        kind = core.kinds[f] = KINDS.index(kind_name)
        if kind <= NUMBER or kind == MIXED_LIST or kind == MIXED_TUPLE or dtype is not None:
            if not isinstance(dtype, np.dtype) or not is_plain(dtype):
                raise FormatError(f"field {name!r} has the dtype {dtype}, which is not plain data")
            fields[f].item_nbytes = dtype.itemsize + (MIXED_LIST <= kind <= MIXED_TUPLE)
        else:
            fields[f].item_nbytes = kind >= BYTES
        if not (0 <= rank <= FIO_MAX_RANK if kind == ARRAY else rank == (kind >= LIST)):
            raise FormatError(f"field {name!r} has {rank} dimensions; the limit is {FIO_MAX_RANK}")
        fields[f].rank = rank
        core.c.n_dims += rank
    layout.core = core
    return core
