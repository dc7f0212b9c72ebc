# Records in Arrow's layout, and the rows of them that the core leaves to Python.

@cython.final
cdef class Nesting:
    cdef fio_nest *c
    cdef readonly object layout
    cdef readonly size_t n_nodes
    cdef object value_of
    cdef list owners
    cdef dict variants  # layouts, by which of their fields are no arrays

    def __cinit__(self, layout, nests, size_t n_nodes, value_of):
        self.layout, self.n_nodes, self.value_of = layout, n_nodes, value_of
        self.owners, self.variants = [], {}
        self.c = <fio_nest *>zeroed(self.owners, len(nests) * sizeof(fio_nest))
        cdef fio_level *levels
        cdef int64_t *dims
        for f, (field, nest) in enumerate(zip(layout.fields, nests, strict=True)):
            if nest is None:
                self.c[f].irregular = True
                continue
            if nest.first_node + len(nest.levels) >= n_nodes or len(nest.dims) != field.rank:
                raise ValueError(f"the nest of {field.name!r} does not fit its nodes or its rank")
            levels = <fio_level *>zeroed(self.owners, len(nest.levels) * sizeof(fio_level))
            for k, (offset_nbytes, size) in enumerate(nest.levels):
                levels[k] = fio_level(offset_nbytes, size)
            dims = <int64_t *>zeroed(self.owners, field.rank * sizeof(int64_t))
            for k, size in enumerate(nest.dims):
                dims[k] = size
            self.c[f] = fio_nest(levels, len(nest.levels), nest.first_node, dims, nest.bits, False)

    cdef CoreLayout variant(self, const fio_span *spans):
        """Such a field keeps its dtype, which tells a batch that it should have held numbers."""
        fields = self.layout.fields
        key = tuple([f for f in range(len(fields))
                     if spans[f].flags & (FIO_SPAN_NULL | FIO_SPAN_IRREGULAR)])
        core = self.variants.get(key)
        if core is None:
            if len(self.variants) >= 4096:
                self.variants.clear()
            core = self.variants[key] = core_layout_of(layout_of(self.layout.form, [
                field._replace(kind="object", rank=1) if f in key else field
                for f, field in enumerate(fields)]))
        return core


@cython.final
cdef class Strips(Segment):
    cdef Nesting nesting
    cdef cnp.ndarray nodes

    def __init__(self, File file not None, Nesting nesting not None, starts, nodes):
        self.begin(FIO_STRIPS, file, [nesting.layout])
        cdef size_t count = len(starts) - 1
        self.nesting, self.nodes = nesting, np.require(nodes, INT64, "CA")
        self.c.strips = fio_strips(
            self.keep_int64s(starts, count + 1, "starts"), count, nesting.c,
            <const fio_node *>self.keep_int64s(self.nodes, count * nesting.n_nodes * 3, "nodes"),
            nesting.n_nodes)
        self.count = self.c.strips.starts[count]

    cdef value(self, uint32_t f, int64_t number):
        cdef int64_t strip
        find_members(self.c.strips.starts, self.c.strips.count, &number, 1, 1, &strip)
        return self.nesting.value_of(
            f, self.file, self.nodes[strip], number - self.c.strips.starts[strip])


cdef irregular_value(Request request, size_t at, uint32_t f):
    if request.c.rows[at].spans[f].flags & FIO_SPAN_NULL:
        return None
    request, at, f = request.holder(at, f)
    if request.c.rows[at].segment == NULL:
        return request.values[at][f]
    try:
        return (<Strips>request.c.rows[at].segment.owner).value(f, request.c.rows[at].number)
    except (ValueError, ArithmeticError) as error:
        label = field_label(layout_at(&request.c.rows[at]).names[f])
        kind = FormatError if isinstance(error, FormatError) else ValueError
        raise request.undecodable(at, kind(f"{getattr(error, 'cause', error)} ({label})")) from None
