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
    cdef list origins  # for rows of no catalog: which they are, and what errors call them
    cdef list runs  # the requests of its joins
    cdef public object extras  # a function that adds outputs to the batch
    cdef object supplier  # of the bytes that it has lacked
    cdef bint taken
    cdef Request original  # whose records these are, if they are batched a second time
    cdef cnp.ndarray seeds
    cdef dict readers  # by row, for images that were put with no path

    def __cinit__(self, size_t size, Recipes recipes=None):
        if fio_request_init(&self.c, size) != FIO_OK:
            raise MemoryError()
        self.c.limit_nbytes = limit_of(limits.BATCH_BYTES, b"FASTIO_MAX_BATCH_BYTES")
        self.owners, self.recipes = [], recipes
        if recipes is not None:
            if size == 0:
                raise ValueError("a batch needs at least one record")
            self.owners.append(recipes.recent)
            self.c.known, self.c.n_known = recipes.recent.c, len(recipes.recent.recipes)
            if recipes.decodes:
                expect_images(self)

    def __dealloc__(self):
        fio_request_free(&self.c)

    cdef const int64_t *places(self, cnp.ndarray rows, size_t count) except? NULL:
        if rows is None and count != self.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} records, not {count}")
        if rows is None:
            return NULL
        return checked(rows, count, self.c.n_rows)

    cpdef add(self, Catalog catalog, cnp.ndarray indices, cnp.ndarray rows=None):
        catalog.fill(self, indices, self.places(rows, len(indices)))

    def put(self, records, cnp.ndarray rows=None, path=None, numbers=None, reader=None):
        cdef const int64_t *places = self.places(rows, len(records))
        cdef Splitter splitter = Splitter.__new__(Splitter)
        cdef size_t k, at
        if self.values is None:
            self.values = [None] * <Py_ssize_t>self.c.n_rows
        self.note_origin(rows, path, numbers)
        for k in range(<size_t>len(records)):
            at = k if places == NULL else places[k]
            if self.c.decodes:
                self.readers[at] = reader
            try:
                fields = splitter.split(records[k])
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.where(at)}: {error}") from None
            self.put_row(at, splitter.core, fields)

    cdef int put_row(self, size_t at, CoreLayout core, list fields) except -1:
        cdef fio_row *row = &self.c.rows[at]
        cdef fio_span *span = <fio_span *>self.allocate(len(fields) * sizeof(fio_span))
        cdef FieldValue field
        cdef Span unread
        cdef Projection projection = core.project(())
        self.owners.append((core, projection, fields))
        self.values[at] = [field.value for field in fields]
        row.spans = span
        for field in fields:
            span[0] = fio_span(field.data, NULL, 0, field.nbytes, &field.dims[0], NULL, 0, 0, 0, 0)
            if type(field.value) is Span:
                unread = field.value
                if not 0 <= unread.offset <= unread.file.c.size - unread.nbytes:
                    unread.file.check_range(unread.offset, unread.nbytes, self.origin(at)[1])
                try:
                    unread.file.check()
                except CorruptDataError as error:
                    raise corrupt(error.path, error.cause, self.origin(at)[1]) from None
                span.file, span.offset = &unread.file.c, unread.offset
                if span.file.map != NULL:
                    span.data = span.file.map + span.offset
            span += 1
        row.layout, row.projection = &core.c, &projection.c
        return 0

    cdef void *allocate(self, size_t nbytes) except NULL:
        cdef void *memory = fio_request_allocate(&self.c, nbytes)
        if memory == NULL:
            raise MemoryError()
        return memory

    cdef int note_origin(self, rows, path, numbers, merged=None) except -1:
        if self.origins is None:
            self.origins = []
        self.origins.append((rows, path, numbers, merged))
        return 0

    cdef tuple holder(self, size_t at, uint32_t f):
        """The request, row and field that a field was merged from, or else its own."""
        for rows, _, _, merged in self.origins if self.c.rows[at].segment == NULL else ():
            if merged is not None:
                for k in [at] if rows is None else np.flatnonzero(rows == at):
                    member, field = merged[1][k][2][f]
                    return (<Request>merged[0][member]).holder(k, field)
        return self, at, f

    cdef tuple origin(self, size_t at):
        cdef fio_row *row = &self.c.rows[at]
        if self.original is not None:
            return self.original.origin(at)
        if row.segment != NULL:
            return (<Segment>row.segment.owner).path_of(row.number), row.number
        for rows, path, numbers, _ in self.origins:
            for k in [at] if rows is None else np.flatnonzero(rows == at):
                return path, at if numbers is None else int(numbers[k])

    cdef str where(self, size_t at):
        return place(*self.origin(at))

    def _where_row(self, size_t at):
        return self.where(at)

    def _where_variant(self, uint32_t variant):
        for at in range(self.c.n_rows):
            if self.c.rows[at].variant == variant:
                return self.where(at)

    cdef tuple shape(self, size_t at, size_t output):
        cdef fio_row *row = &self.c.rows[at]
        cdef uint32_t f = row.bindings[output].field
        return tuple([row.spans[f].dims[k] for k in range(row.layout.fields[f].rank)])

    cdef fio_status step(self, step_t function, bint quick=False) except? FIO_NO_MEMORY:
        cdef fio_status status
        if quick:
            status = function(&self.c)
        else:
            with nogil:
                status = function(&self.c)
        while status == FIO_NEEDS_BYTES:
            self.supplier = serve(&self.c.supply, self.supplier)
            with nogil:
                status = function(&self.c)
        if status >= FIO_OS_ERROR:
            raise request_error(self)
        if status == FIO_NEEDS_RUNS:
            for runs in self.runs:
                (<Request>runs).finish(None)
            return self.step(function, quick)
        if status == FIO_NEEDS_LAYOUT:
            self.resolve_layouts()
            return self.step(function, quick)
        return status

    cdef bint is_one_mapped_row(self) noexcept:
        return (self.c.n_rows == 1 and self.c.rows.segment != NULL
                and self.c.rows.segment.file.map != NULL)

    cdef int resolve_layouts(self) except -1:
        """For frames that carry their own schema, files that may be compressed, and nulls."""
        cdef fio_row *row
        cdef CoreLayout core
        cdef Projection projection
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            if row.layout != NULL:
                continue
            if row.segment != NULL and row.segment.locator == FIO_FILES:
                (<Files>row.segment.owner).unpack(self, at)
                continue
            selection = () if row.shard == NULL or row.shard.owner == NULL else <tuple>row.shard.owner
            if row.segment != NULL and row.segment.locator == FIO_STRIPS:
                core = (<Strips>row.segment.owner).nesting.variant(row.spans)
                projection = core.project(selection)
                self.owners.append((core, projection))
                row.layout, row.projection = &core.c, &projection.c
                continue
            if row.header == NULL:
                raise RuntimeError(f"row {at} of a request was never filled in")
            try:
                core = core_layout_of(inline_layout(row.header))
            except ValueError as error:
                raise self.undecodable(at, error) from None
            projection = core.project(selection)
            self.owners.append((core, projection))
            if fio_request_resolve(&self.c, at, &core.c, &projection.c) != FIO_OK:
                raise request_error(self)
        return 0

    cdef undecodable(self, size_t at, error):
        path, number = self.origin(at)
        if isinstance(error, FormatError):
            return unsupported(path, error.cause, number)
        return corrupt(path, str(error), number)

    cdef int choose_recipe(self) except -1:
        if self.recipe is not None:
            raise RuntimeError("a recipe does not fit the batch that it was made for")
        try:
            self.recipe = self.recipes.find(self)
        except FormatError as error:
            raise self.undecodable(0, error) from None
        self.c.recipe = &self.recipe.c
        return 0

    cdef int decompress_inputs(self) except -1:
        cdef const fio_recipe *recipe = self.c.recipe
        cdef fio_row *row
        cdef size_t at, k
        cdef Decompressor decompressor = Decompressor(self)
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            for k in range(recipe.n_outputs):
                decompressor.want(at, row.bindings[k].field)
        decompressor.run()
        self.c.compressed = False
        return 0

    cpdef seed(self, cnp.ndarray seeds):
        if <size_t>len(seeds) != self.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} seeds, not {len(seeds)}")
        self.seeds = np.ascontiguousarray(seeds, UINT64)
        self.c.seeds = <const uint64_t *>cnp.PyArray_DATA(self.seeds)

    def plan(self):
        self.c.own_memory = True
        try:
            if self.step(fio_request_run) == FIO_NEEDS_RECIPE:
                self.choose_recipe()
        finally:
            self.c.own_memory = False

    def share_for_python(self):
        cdef size_t count = self.c.n_undecoded, at
        if fio_request_is_done(&self.c) or self.c.problem.status != FIO_OK:
            return self.c.recipe != NULL and (<Recipe>self.c.recipe.owner).gives_records
        if self.c.decodes and (count == 0 or self.c.supply.missing.count):
            return 1  # It stopped short of decoding them.
        if self.c.supply.missing.count:  # Threads in Python would wait for the store no less.
            return 0
        for at in range(self.c.n_rows):
            count += self.c.rows[at].layout == NULL and self.c.rows[at].header == NULL
        return count / <double>self.c.n_rows

    def batch(self, allocate=None):
        if self.taken or self.recipes is None:
            raise RuntimeError("a request gives one batch")
        self.taken = True
        if self.recipes.is_random and self.seeds is None:
            self.seed(loose_seeds(self.c.n_rows))
        if self.c.results == NULL:
            self.c.own_memory = allocate is not None
        batch = self.collect(self.finish(allocate), allocate)
        return batch if self.extras is None else self.extras(batch)

    cdef finish(self, allocate):
        """Serves the core until the batch is built. Returns the memory that was allocated."""
        cdef fio_status status
        cdef cnp.ndarray memory = None
        while True:
            status = self.step(fio_request_run, fio_request_is_done(&self.c))
            if status == FIO_OK:
                return memory
            if status == FIO_NEEDS_RECIPE:
                self.choose_recipe()
            elif status == FIO_NEEDS_DECOMPRESS:
                self.decompress_inputs()
            elif status == FIO_NEEDS_PIXELS:
                draw_undecoded(self)
            elif (<Recipe>self.c.recipe.owner).gives_records:
                fio_request_place(&self.c, NULL)  # It has no arrays.
            else:
                memory = allocate(self.c.total_nbytes)
                if not (cnp.PyArray_ISCARRAY(memory) and memory.descr == UINT8
                        and <uint64_t>cnp.PyArray_NBYTES(memory) >= self.c.total_nbytes
                        and <size_t>cnp.PyArray_DATA(memory) % FIO_ALIGNMENT == 0):
                    raise ValueError("allocate must give enough aligned, writable uint8")
                fio_request_place(&self.c, <uint8_t *>cnp.PyArray_DATA(memory))

    cdef collect(self, memory, allocate):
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
                built.append([self.value(at, self.c.rows[at].bindings[k].field)
                              for at in range(self.c.n_rows)])
                continue
            dims[0] = rows
            memcpy(&dims[1], result.dims, output.rank * 8)
            built.append(wrap(&result.arrays[FIO_VALUES], memory, recipe.outputs[k].dtype,
                              output.rank + (output.mode != FIO_PACK),
                              &dims[output.mode == FIO_PACK]))
            if output.wanted[FIO_LENGTHS]:
                built.append(wrap(&result.arrays[FIO_LENGTHS], memory, INT64, 1, &rows))
            if output.wanted[FIO_MASK]:
                dims[1] = result.dims[output.axis]
                built.append(wrap(&result.arrays[FIO_MASK], memory, BOOL, 2, dims))
            if output.wanted[FIO_OFFSETS]:
                built.append(wrap(&result.arrays[FIO_OFFSETS], memory, INT32, 1, &bounds))
            if output.wanted[FIO_POSITIONS]:
                built.append(wrap(&result.arrays[FIO_POSITIONS], memory, INT64, 1,
                                  &result.dims[output.axis]))
            if output.wanted[FIO_SEGMENTS]:
                built.append(wrap(&result.arrays[FIO_SEGMENTS], memory, INT64, 1,
                                  &result.dims[output.axis]))
            if output.wanted[FIO_BOXES]:
                dims[1] = 5
                built.append(wrap(&result.arrays[FIO_BOXES], memory, INT32, 2, dims))
            if output.wanted[FIO_DECODED]:
                built.append(wrap(&result.arrays[FIO_DECODED], memory, BOOL, 1, &rows))
        if not recipe.gives_records:
            return recipe.assemble(built)
        cdef Request again = Request(rows, self.recipes)
        again.original = self
        if self.seeds is not None:
            again.seed(self.seeds)
        again.put(recipe.assemble(built, self._where_row))
        return again.batch(allocate)

    cdef value(self, size_t at, uint32_t f):
        """A field whose span is in memory, checked and decompressed."""
        cdef fio_row *row = &self.c.rows[at]
        values = None if self.values is None else self.values[at]
        if values is not None and type(values[f]) is not Span and type(values[f]) is not Integers:
            return values[f]
        cdef CoreLayout core = layout_at(row)
        cdef fio_span *span = &row.spans[f]
        if span.flags & (FIO_SPAN_NULL | FIO_SPAN_IRREGULAR):
            return irregular_value(self, at, f)
        try:
            return value_at(core.kinds[f], core.dtypes[f], span.data, span.dims,
                            row.layout.fields[f].rank, span.nbytes)
        except ValueError as error:
            raise self.undecodable(at, error) from None

    cdef dict field_numbers(self, size_t at):
        cdef Projection projection = <Projection>self.c.rows[at].projection.owner
        if projection.problem is not None:
            raise ValueError(f"{self.where(at)}: {projection.problem}")
        return projection.numbers

    def lengths(self, name, int axis=0):
        cdef cnp.ndarray lengths = new_int64s(self.c.n_rows)
        cdef fio_row *row
        cdef uint32_t f
        cdef int rank
        self.step(fio_request_locate)
        for at in range(self.c.n_rows):
            row, numbers = &self.c.rows[at], self.field_numbers(at)
            if name not in numbers:
                raise ValueError(f"{self.where(at)}: {missing_field(name, numbers)}")
            f = numbers[name]
            rank = row.layout.fields[f].rank
            known = -rank <= axis < rank and layout_at(row).kinds[f] < STR
            int64s(lengths)[at] = row.spans[f].dims[axis + rank * (axis < 0)] if known else -1
        return lengths

    def records(self):
        return read_records(self)

    def stream(self, uint64_t nbytes):
        cdef fio_row *row
        cdef uint64_t total = 0, size
        cdef uint32_t k, f
        self.step(fio_request_locate, self.is_one_mapped_row())
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            for k in range(row.projection.n_selected):
                f = row.projection.fields[k]
                size = row.layout.fields[f].item_nbytes  # not the span's, which may be compressed
                for axis in range(row.layout.fields[f].rank):
                    size *= row.spans[f].dims[axis]
                total += min(size, nbytes)
            if total >= nbytes:
                self.c.n_rows = max(at, <size_t>1)
                break
        return RecordStream(self, EARLY_FROM_NBYTES)

    def layouts(self):
        self.step(fio_request_locate)
        return [layout_at(&self.c.rows[at]).layout for at in range(self.c.n_rows)]

    def shapes(self):
        cdef fio_row *row
        self.step(fio_request_locate)
        found = []
        for at in range(self.c.n_rows):
            row, described = &self.c.rows[at], {}
            for name, f in self.field_numbers(at).items():
                field = layout_at(row).layout.fields[f]
                described[name] = field, [row.spans[<uint32_t>f].dims[k] for k in range(field.rank)]
            found.append(described)
        return found

    def fetch(self, out=None):
        return fetch_bytes(self, out)

    def fetch_ahead(self):
        for runs in self.runs or ():
            runs.fetch_ahead()
        self.step(fio_request_survey)

    def check(self):
        cdef bint quick = self.is_one_mapped_row()
        self.step(fio_request_locate, quick)
        self.step(fio_request_check, quick and self.c.rows.end - self.c.rows.offset < QUICK_NBYTES)


cdef cnp.ndarray wrap(fio_array *array, memory, cnp.dtype dtype, int rank, const int64_t *dims):
    cdef uint8_t *data = array.data
    if memory is None:
        memory = pooled(data, array.nbytes)
        array.data = NULL
    return new_array(dtype, rank, dims, data, memory)
