"""Layouts, and selections of their fields, as C structs."""

cimport cython
cimport numpy as cnp
from fastio._core.libfastio cimport *
from fastio._core.files cimport is_plain

import numpy as np

from fastio._base.layouts import KINDS, Layout, layout_of
from fastio._base.traits import outline_of, type_of
from fastio.errors import FormatError

cdef enum:
    N_PROJECTIONS = 16  # that a layout remembers
    N_EXTENSIONS = 64  # that a projection remembers


@cython.no_gc_clear
cdef class Projection:
    """A layout, as seen through a selection of its fields."""

    def __cinit__(self, layout: Layout, places: dict[Name, Any], problem: str | None = None):
        """`places` are what `Layout.select` gives. A name may have a list of them instead."""
        self.layout, self.numbers, self.paths = layout, {}, {}
        for name, place in places.items():
            listed = place if type(place) is list else [place]
            f = self.numbers[name] = listed[0][0]
            if len(listed) > 1 or len(listed[0]) > 1 or layout.fields[f].kind == "encoded":
                self.paths[name] = listed
        self.names, self.order = tuple(self.numbers), tuple(self.numbers.values())
        outline = outline_of(layout.form, self.names)
        cdef list selected = [self.numbers[name] for name in outline.sorted_names]
        self.traits = (outline, *[type_of(layout.fields[f]) for f in selected])
        if problem is not None:  # It is raised only for a record that is read.
            self.problem, self.traits = problem, (object(),)  # No recipe accepts this trait.
        self.owners, self.extensions, self.sources = [], {}, {}
        cdef uint32_t *fields = <uint32_t *>zeroed(self.owners, len(selected) * sizeof(uint32_t))
        for k in range(len(selected)):
            fields[k] = selected[k]
        self.c = fio_projection(addresses(self.owners, self.traits), fields, len(selected),
                                bool(self.paths), <void *>self)

    cdef tuple extended(self, CoreLayout core, CoreLayout added, tuple sources):
        """The layout `core` with further fields at its end, and a projection that sees those too.

        They are made from the fields `sources`. Each hides any field of the same name.
        """
        cdef Projection projection
        found = self.extensions.get((added, sources))
        if found is None:
            layout = layout_of(core.form, core.layout.fields + added.layout.fields)
            own = {name: f for f, name in enumerate(added.names, core.c.n_fields)}
            numbers = self.numbers | own
            projection = Projection(layout, {name: (f,) for name, f in numbers.items()})
            stored = [self.sources.get(f, f) for f in sources]
            projection.sources = self.sources | dict(enumerate(stored, core.c.n_fields))
            found = core_layout_of(layout), projection
            remember(self.extensions, (added, sources), found, N_EXTENSIONS)
        return found

    cdef Projection through(self, alternatives):
        """As rules see it that take whichever of several fields a record has."""
        found = self.extensions.get(alternatives)
        if found is None:
            found = projection_by(alternatives.select, self.layout, self.selection or ())
            remember(self.extensions, alternatives, found, N_EXTENSIONS)
        return found


cdef Projection projection_by(select, layout, tuple selection):
    cdef Projection projection
    try:
        projection = Projection(layout, select(layout, selection))
    except ValueError as error:
        projection = Projection(layout, {}, str(error))
    projection.selection = selection
    return projection


@cython.no_gc_clear
cdef class CoreLayout:
    """The core's view of a Layout."""

    cdef Projection project(self, tuple selection):
        projection = self.projections.get(selection)
        if projection is None:
            projection = projection_by(Layout.select, self.layout, selection)
            remember(self.projections, selection, projection, N_PROJECTIONS)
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
        is_null_number = kind == OBJECT and dtype is not None and rank == 0
        if not (0 <= rank <= FIO_MAX_RANK if kind == ARRAY
                else rank == (kind >= LIST) or is_null_number):
            raise FormatError(f"field {name!r} has {rank} dimensions; the limit is {FIO_MAX_RANK}")
        fields[f].rank = rank
        core.c.n_dims += rank
    layout.core = core
    return core
