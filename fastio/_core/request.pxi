# One batch on its way through the core, and the few steps that need Python.

ctypedef fio_status (*step_t)(fio_request *) noexcept nogil


@cython.final
@cython.no_gc_clear
cdef class Request:
    cdef fio_request c
    cdef Recipes recipes
    cdef Recipe recipe
    cdef list owners  # all that the C side points to
    cdef list values  # the fields of each row that was put
    cdef list origins
    cdef bint taken

    def __cinit__(self, size_t size, Recipes recipes=None):
        if fio_request_init(&self.c, size) != FIO_OK:
            raise MemoryError()
        self.c.limit_nbytes = limit_of(_limits.BATCH_BYTES, b"FASTIO_MAX_BATCH_BYTES")
        self.owners, self.recipes = [], recipes
        if recipes is not None:
            if size == 0:
                raise ValueError("a batch needs at least one record")
            self.owners.append(recipes.recent)
            self.c.known, self.c.n_known = recipes.recent.c, len(recipes.recent.recipes)

    def __dealloc__(self):
        fio_request_free(&self.c)

    cdef const int64_t *places(self, cnp.ndarray rows, size_t count) except? NULL:
        if rows is None and count != self.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} records, not {count}")
        if rows is None:
            return NULL
        return checked(rows, count, self.c.n_rows)

    cpdef add(self, Catalog catalog, cnp.ndarray indices, cnp.ndarray rows=None, selection=()):
        cdef size_t count = len(indices)
        self.owners.append((catalog, selection))
        fio_request_add(&self.c, &catalog.c, checked(indices, count, catalog.count),
                        self.places(rows, count), count, <void *>selection)

    def put(self, records, cnp.ndarray rows=None, path=None, numbers=None):
        cdef const int64_t *places = self.places(rows, len(records))
        cdef Splitter splitter = Splitter.__new__(Splitter)
        cdef size_t k, at
        if self.values is None:
            self.values, self.origins = [None] * <Py_ssize_t>self.c.n_rows, []
        self.origins.append((rows, path, numbers))
        for k in range(<size_t>len(records)):
            at = k if places == NULL else places[k]
            try:
                parts = splitter.split(records[k])
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.where(at)}: {error}") from None
            self.put_row(at, splitter.packing, parts)

    cdef int put_row(self, size_t at, Packing packing, list parts) except -1:
        cdef fio_row *row = &self.c.rows[at]
        cdef fio_span *span = <fio_span *>self.allocate(len(parts) * sizeof(fio_span))
        cdef Part part
        cdef Span unread
        self.owners.append((packing, parts))
        self.values[at] = [part.value for part in parts]
        row.spans = span
        for part in parts:
            span[0] = fio_span(part.data, NULL, 0, part.nbytes, &part.dims[0], NULL, 0, 0)
            if type(part.value) is Span:
                unread = part.value
                if not 0 <= unread.offset <= unread.source.c.size - unread.nbytes:
                    unread.source.check_range(unread.offset, unread.nbytes, self.origin(at)[1])
                span.source, span.offset = &unread.source.c, unread.offset
                if span.source.map != NULL:
                    span.data = span.source.map + span.offset
            span += 1
        row.layout, row.selection = &packing.c, <void *>NO_SELECTION
        return 0

    cdef void *allocate(self, size_t nbytes) except NULL:
        cdef void *memory = fio_request_allocate(&self.c, nbytes)
        if memory == NULL:
            raise MemoryError()
        return memory

    cdef tuple origin(self, size_t at):
        cdef fio_row *row = &self.c.rows[at]
        if row.segment != NULL:
            return (<Segment>row.segment.owner).source.path, row.number
        for rows, path, numbers in self.origins:
            for k in [at] if rows is None else np.flatnonzero(rows == at):
                return path, at if numbers is None else int(numbers[k])

    cdef str where(self, size_t at):
        return place(*self.origin(at))

    def _where_variant(self, uint32_t variant):
        for at in range(self.c.n_rows):
            if self.c.rows[at].variant == variant:
                return self.where(at)

    cdef tuple shape(self, size_t at, size_t output):
        cdef fio_row *row = &self.c.rows[at]
        cdef uint32_t slot = self.c.recipe.outputs[output].inputs[row.variant].slot
        return tuple([row.spans[slot].dims[k] for k in range(row.layout.fields[slot].rank)])

    cdef fio_status step(self, step_t function, bint quick=False) except? FIO_NO_MEMORY:
        cdef fio_status status
        if quick:
            status = function(&self.c)
        else:
            with nogil:
                status = function(&self.c)
        if status >= FIO_OS_ERROR:
            raise request_error(self)
        if status == FIO_NEEDS_LAYOUT:
            self.resolve_layouts()
            return self.step(function, quick)
        return status

    cdef bint is_one_mapped_row(self) noexcept:
        return (self.c.n_rows == 1 and self.c.rows.segment != NULL
                and self.c.rows.segment.source.map != NULL)

    cdef int resolve_layouts(self) except -1:
        """For frames that carry their own schema."""
        cdef fio_row *row
        cdef Packing packing
        cdef uint32_t nbytes
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            if row.layout != NULL:
                continue
            if row.header == NULL:
                raise RuntimeError(f"row {at} of a request was never filled in")
            memcpy(&nbytes, row.header + FIO_FRAME_FIXED_NBYTES, 4)
            try:
                packing = packing_of(layout_from_text(
                    (<const char *>row.header + FIO_FRAME_FIXED_NBYTES + 4)[:nbytes]))
            except ValueError as error:
                raise self.undecodable(at, error) from None
            self.owners.append(packing)
            if fio_request_resolve(&self.c, at, &packing.c) != FIO_OK:
                raise request_error(self)
        return 0

    cdef undecodable(self, size_t at, error):
        if isinstance(error, FormatError):
            return FormatError(f"{self.where(at)}: {error}")
        path, number = self.origin(at)
        return corrupt(path, str(error), number)

    cdef int choose_recipe(self) except -1:
        cdef fio_variant variant
        variants = []
        for variant in self.c.variants[:self.c.n_variants]:
            variants.append(((<Packing>variant.layout.owner).layout, <object>variant.selection))
        self.recipe = self.recipes.find(tuple(variants), self._where_variant)
        self.c.recipe = &self.recipe.c
        return 0

    cdef int unpack_inputs(self) except -1:
        cdef const fio_recipe *recipe = self.c.recipe
        cdef fio_row *row
        cdef size_t at, k
        cdef Unpacker unpacker = Unpacker(self)
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            for k in range(recipe.n_outputs):
                unpacker.want(at, recipe.outputs[k].inputs[row.variant].slot)
        unpacker.run()
        self.c.packed = False
        return 0

    def batch(self, allocate=None):
        if self.taken or self.recipes is None:
            raise RuntimeError("a request gives one batch")
        self.taken = True
        if self.c.results == NULL:
            self.c.own_memory = allocate is not None
        cdef fio_status status
        cdef cnp.ndarray memory = None
        while True:
            status = self.step(fio_request_run, fio_request_is_done(&self.c))
            if status == FIO_OK:
                return self.collect(memory)
            if status == FIO_NEEDS_RECIPE:
                self.choose_recipe()
            elif status == FIO_NEEDS_UNPACK:
                self.unpack_inputs()
            else:
                memory = allocate(self.c.total_nbytes)
                if not (cnp.PyArray_ISCARRAY(memory) and memory.descr == UINT8
                        and <uint64_t>cnp.PyArray_NBYTES(memory) >= self.c.total_nbytes
                        and <size_t>cnp.PyArray_DATA(memory) % FIO_ALIGNMENT == 0):
                    raise ValueError("allocate must give enough aligned, writable uint8")
                fio_request_place(&self.c, <uint8_t *>cnp.PyArray_DATA(memory))

    cdef collect(self, memory):
        cdef Recipe recipe = <Recipe>self.c.recipe.owner
        cdef const fio_output *output
        cdef fio_result *result
        cdef int64_t[FIO_MAX_RANK + 1] dims
        cdef int64_t rows = self.c.n_rows, bounds = rows + 1
        cdef size_t k, at
        cdef list built = []
        for k in range(recipe.c.n_outputs):
            output, result = &recipe.c.outputs[k], &self.c.results[k]
            if output.mode == FIO_LOAD:
                built.append([self.value(at, output.inputs[self.c.rows[at].variant].slot)
                              for at in range(self.c.n_rows)])
                continue
            dims[0] = rows
            memcpy(&dims[1], result.dims, output.rank * 8)
            built.append(wrap(&result.arrays[FIO_VALUES], memory, recipe.outputs[k].dtype,
                              output.rank + (output.mode == FIO_PAD),
                              &dims[output.mode == FIO_PACK]))
            if output.wanted[FIO_LENGTHS]:
                built.append(wrap(&result.arrays[FIO_LENGTHS], memory, INT64, 1, &rows))
            if output.wanted[FIO_MASK]:
                built.append(wrap(&result.arrays[FIO_MASK], memory, BOOL, 2, dims))
            if output.wanted[FIO_OFFSETS]:
                built.append(wrap(&result.arrays[FIO_OFFSETS], memory, INT32, 1, &bounds))
            if output.wanted[FIO_POSITIONS]:
                built.append(wrap(&result.arrays[FIO_POSITIONS], memory, INT64, 1, &dims[1]))
        return recipe.assemble(built)

    cdef value(self, size_t at, uint32_t slot):
        """A field whose span is in memory, checked and unpacked."""
        cdef fio_row *row = &self.c.rows[at]
        if row.segment == NULL and type(self.values[at][slot]) is not Span:
            return self.values[at][slot]
        cdef Packing packing = packing_at(row)
        cdef fio_span *span = &row.spans[slot]
        try:
            return value_at(packing.kinds[slot], packing.dtypes[slot], span.data, span.dims,
                            row.layout.fields[slot].rank, span.nbytes)
        except ValueError as error:
            raise self.undecodable(at, error) from None

    cdef dict slots(self, size_t at):
        try:
            return packing_at(&self.c.rows[at]).slots(<object>self.c.rows[at].selection)
        except ValueError as error:
            raise ValueError(f"{self.where(at)}: {error}") from None

    def lengths(self, name):
        cdef cnp.ndarray lengths = new_int64s(self.c.n_rows)
        cdef fio_row *row
        cdef uint32_t slot
        self.step(fio_request_locate)
        for at in range(self.c.n_rows):
            row, slots = &self.c.rows[at], self.slots(at)
            if name not in slots:
                raise ValueError(f"{self.where(at)}: {missing_field(name, slots)}")
            slot = slots[name]
            known = row.layout.fields[slot].rank and packing_at(row).kinds[slot] < STR
            int64s(lengths)[at] = row.spans[slot].dims[0] if known else -1
        return lengths

    def fetch(self, out=None):
        return fetch_bytes(self, out)

    def check(self):
        cdef bint quick = self.is_one_mapped_row()
        self.step(fio_request_locate, quick)
        self.step(fio_request_check, quick and self.c.rows.end - self.c.rows.offset < QUICK_NBYTES)


cdef tuple NO_SELECTION = ()


cdef cnp.ndarray wrap(fio_array *array, memory, cnp.dtype dtype, int rank, const int64_t *dims):
    cdef uint8_t *data = array.data
    if memory is None:
        memory = pooled(data, array.nbytes)
        array.data = NULL
    return new_array(dtype, rank, dims, data, memory)
