"""One batch on its way through the core: its recipe, its arrays, and the steps that need Python."""

cimport cython
cimport numpy as cnp
from posix.unistd cimport getpid
from fastio._core.libfastio cimport *
from fastio._core.catalogs cimport Catalog
from fastio._core.decoders cimport Decoder, take_declined, take_decoded
from fastio._core.rows cimport Decompressor, Rows
from fastio._core.values cimport Splitter

import random
from collections import deque

import numpy as np

from fastio._base import limits
from fastio._base.failures import is_bad_record
from fastio._core.indices import as_indices
from fastio._core.messages import misfit_error
from fastio.errors import FormatError

# Recipes, as the C structs of what fastio._batching decided, and the memory of them.

cdef enum:
    N_RECENT = 16
    N_REMEMBERED = 1024

# The arrays that an output can give beside its values, in the core's order, with their dtypes.
EXTRAS: dict[str, Any] = {
    "lengths": INT64, "mask": BOOL, "offsets": INT32, "positions": INT64, "segments": INT64,
    "crops": None, "decoded": BOOL,  # The dtype of crops is the decoder's.
}

cdef dict _MODES = {"pad": FIO_PAD, "pack": FIO_PACK, "list": FIO_LOAD, "decode": FIO_DECODE}


@cython.final
@cython.no_gc_clear
cdef class Recipe:
    """`accepted` has the required and the optional traits, for each place in a Projection's.

    `assemble(built, where)` makes the batch. With `gives_fields`, all outputs are lists, and it
    makes a dict with a column from each instead. The rows get those, and then another recipe.
    """

    cdef fio_recipe c
    cdef tuple outputs
    cdef list extras  # the wanted ones: each one's number, output and dtype
    cdef object assemble
    cdef bint gives_fields
    cdef list owners

    def __cinit__(self, accepted: Sequence[tuple[Sequence[Any], Sequence[Any]]],
                  outputs: Sequence[Any], assemble: Callable[..., Any], bint gives_fields=False):
        self.gives_fields = gives_fields
        self.outputs, self.assemble, self.owners = tuple(outputs), assemble, []
        cdef fio_trait_set *sets = <fio_trait_set *>zeroed(
            self.owners, len(accepted) * sizeof(fio_trait_set))
        cdef fio_output *built = <fio_output *>zeroed(
            self.owners, len(outputs) * sizeof(fio_output))
        self.c = fio_recipe(sets, len(accepted), built, len(outputs), <void *>self)
        for k, (required, optional) in enumerate(accepted):
            traits = (*required, *optional)
            sets[k] = fio_trait_set(addresses(self.owners, traits), len(traits), len(required))
        for k, output in enumerate(outputs):
            self.build(&built[k], output)
        self.extras = []
        for extra, (name, dtype) in enumerate(EXTRAS.items(), FIO_LENGTHS):
            for k, output in enumerate(outputs):
                if name in output.extras:
                    built[k].wanted[extra] = True
                    own = (<Decoder?>output.decoder).crop_dtype if dtype is None else dtype
                    self.extras.append((extra, k, own))

    cdef int build(self, fio_output *c, output) except -1:
        cdef const fio_trait_set *types = &self.c.accepted[1 + <size_t>output.source.selected]
        cdef fio_input *inputs = <fio_input *>zeroed(self.owners, types.count * sizeof(fio_input))
        c.mode, c.selected, c.inputs = _MODES[output.mode], output.source.selected, inputs
        if c.mode == FIO_LOAD:
            return 0
        c.rank, c.axis, c.item_nbytes = output.rank, output.axis, output.dtype.itemsize
        c.wanted[FIO_VALUES] = True
        if c.mode == FIO_DECODE:
            c.decoding = &(<Decoder?>output.decoder).c
        cdef fio_shift_by *shift_by
        if output.shift_by is not None:
            c.shift_by = shift_by = <fio_shift_by *>zeroed(self.owners, sizeof(fio_shift_by))
            shift_by.selected, shift_by.type = output.shift_by
        for k in range(types.count if c.decoding == NULL else 0):
            item_nbytes, conversion = output.inputs[<object>types.traits[k]]
            inputs[k].item_nbytes, inputs[k].conversion = item_nbytes, conversion._asdict()
        c.same_shape, c.pad_left = output.same_shape, output.pad_left
        c.axis_must_vary = output.axis_must_vary
        c.max_length = INT64_MAX if output.max_length is None else output.max_length
        c.multiple_of, c.n_widths = output.multiple_of, len(output.widths)
        widths = np.array(output.widths, INT64)
        self.owners.append(widths)
        c.widths = int64s(widths)
        c.fill = NULL if output.fill is None else bytes_at(output.fill)
        c.first = NULL if output.first is None else bytes_at(output.first)
        return 0


@cython.final
@cython.no_gc_clear
cdef class RecentRecipes:
    """Never changed once made, so that a thread without the GIL can look through it."""

    cdef const fio_recipe *c[N_RECENT]
    cdef list recipes

    def __cinit__(self, list recipes):
        self.recipes = recipes[:N_RECENT]
        for k in range(len(self.recipes)):
            self.c[k] = &(<Recipe?>self.recipes[k]).c


cdef class Recipes:
    """The base of a collation: it remembers what `compile` made of each mix of traits."""

    cdef RecentRecipes recent
    cdef dict remembered
    cdef public bint decodes  # whether some rule has a decoder
    cdef public bint is_random  # whether some rule makes random choices
    # For rules that take whichever of several fields a record has: those that they name, or the
    # suffixes of a rule that is given alone.
    cdef public object alternatives  # type: Any
    cdef public tuple suffixes  # type: tuple[str, ...] | None

    def __cinit__(self):
        self.recent, self.remembered = RecentRecipes([]), {}

    def compile(self, variants: Sequence[Projection], where: Callable[[int], str]) -> Recipe:
        raise NotImplementedError

    cdef Recipe find(self, Request request):
        cdef const fio_trait_set *found = request.c.found
        key = tuple([frozenset([<object>found[k].traits[t] for t in range(found[k].count)])
                     for k in range(request.c.n_found)])
        recipe = self.remembered.get(key)
        if recipe is None:
            variants = [<object>request.c.variants[k].owner for k in range(request.c.n_variants)]
            # As text, since the recipe keeps them, and must not keep the request and its files.
            firsts = {request.c.rows[at].variant: at for at in reversed(range(request.c.n_rows))}
            places = [request.where(firsts[k]) for k in range(request.c.n_variants)]
            recipe = self.compile(variants, places.__getitem__)
            remember(self.remembered, key, recipe, N_REMEMBERED)
        others = [other for other in self.recent.recipes if other is not recipe]
        self.recent = RecentRecipes([recipe] + others)
        return recipe


@cython.final
@cython.no_gc_clear
cdef class Request(Rows):
    """One batch: filled with rows, then run once. Nothing is read until it runs."""

    cdef Recipes recipes
    cdef Recipe recipe
    # Makes the batch that is returned from the one that is built.
    cdef public object extras  # type: Callable[[Any], Any] | None
    # If it is set, `batch` lists here every row that won't decode, before it raises for the first.
    cdef public dict bad_rows  # type: dict[int, Exception] | None
    cdef Request earlier
    cdef bytes kept
    cdef object memory  # what `allocate` gave, until the batch has it
    cdef public object alternatives  # type: Any
    cdef bint taken
    cdef cnp.ndarray seeds

    def __cinit__(self, size_t size, Recipes recipes=None):
        self.recipes, self.c.limit_nbytes = recipes, limit_of(limits.BATCH_BYTES)
        if recipes is not None:
            if size == 0:
                raise ValueError("a batch needs at least one record")
            self.owners.append(recipes.recent)
            self.c.known, self.c.n_known = recipes.recent.c, len(recipes.recent.recipes)
            self.c.decodes, self.alternatives = recipes.decodes, recipes.alternatives

    cpdef add(self, Catalog catalog, cnp.ndarray indices, cnp.ndarray rows=None):
        """Row `rows[k]` (or k) is record `indices[k]` of the catalog."""
        catalog.fill(self, indices, self.places(rows, len(indices)))

    cdef int begin(self) except -1:
        """Call it once all rows are filled in, before the core runs."""
        if self.alternatives is not None and self.chosen_by is None:
            self.see_through(self.alternatives)
        return 0

    def _where_row(self, size_t at) -> str:
        return self.where(at)

    cdef tuple shape(self, size_t at, size_t output):
        cdef fio_row *row = &self.c.rows[at]
        cdef uint32_t f = row.bindings[output].field
        cdef const fio_output *c = &self.c.recipe.outputs[output]
        if c.decoding != NULL:
            length = fio_jobs_of(&self.c, output)[at].length
            return tuple([length if k == c.axis else c.decoding.dims[k] for k in range(c.rank)])
        return tuple([row.spans[f].dims[k] for k in range(row.layout.fields[f].rank)])

    cdef error(self):
        cdef fio_problem *problem = &self.c.problem
        if problem.status < FIO_SHAPES_DIFFER:
            return Rows.error(self)
        return misfit_error(
            problem.status, (<Recipe>self.c.recipe.owner).outputs[problem.output],
            self.where(problem.row), self.shape(problem.row, problem.output),
            self.where(0), self.shape(0, problem.output))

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
        """One for each row's random choices. Without them, `batch` draws some."""
        if <size_t>len(seeds) != self.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} seeds, not {len(seeds)}")
        self.seeds = np.ascontiguousarray(seeds, UINT64)
        self.c.seeds = <const uint64_t *>cnp.PyArray_DATA(self.seeds)

    def take_over(self, Request earlier not None, bytes kept not None) -> None:
        """Has `batch` use what a request that failed has decoded, which is of no more use then.

        `kept` has a byte for each row: 1 where the record and its seed are the same in both.
        """
        if not <size_t>len(kept) == self.c.n_rows == earlier.c.n_rows:
            raise ValueError(f"expected {self.c.n_rows} rows, not {len(kept)}")
        if earlier.bad_rows:  # After any other failure, Python may have had its arrays.
            self.earlier, self.kept = earlier, kept

    def plan(self) -> None:
        """Finds its recipe now, so that the core's threads will not stop for want of one."""
        self.begin()
        self.c.own_memory = True
        try:
            if self.step(fio_request_run) == FIO_NEEDS_RECIPE:
                self.choose_recipe()
        finally:
            self.c.own_memory = False

    def share_for_python(self) -> float:
        """How many of its rows, from 0 to 1, the core has had to leave to Python."""
        cdef size_t count = self.c.n_declined, at
        cdef const fio_row *row
        if fio_request_is_done(&self.c) or self.c.problem.status != FIO_OK:
            return self.c.recipe != NULL and (<Recipe>self.c.recipe.owner).gives_fields
        if self.c.decodes and (count == 0 or self.c.results == NULL or self.c.supply.missing.count):
            return 1  # It stopped short of decoding them.
        if self.c.supply.missing.count:  # Threads in Python would wait for the store no less.
            return 0
        for at in range(self.c.n_rows):
            row = &self.c.rows[at]
            count += row.header == NULL if row.layout == NULL else row.projection.has_paths
        return count / <double>self.c.n_rows

    def batch(self, allocate: Callable[[int], NDArray[np.uint8]] | None = None) -> Any:
        """The batch. `allocate(nbytes)` gives the 64-byte-aligned memory for all its arrays."""
        if self.taken or self.recipes is None:
            raise RuntimeError("a request gives one batch")
        self.taken = True
        self.begin()
        if self.recipes.is_random and self.seeds is None:
            # No loader made this request. torch seeds Python's generator in each worker.
            self.seed(np.frombuffer(random.randbytes(8 * self.c.n_rows), UINT64))
        batch = self.build(allocate)
        return batch if self.extras is None else self.extras(batch)

    cdef build(self, allocate):
        for _ in range(3):  # at most: following a rule's paths, converting, and the batch itself
            if self.c.results == NULL:
                self.c.own_memory = allocate is not None or self.earlier is not None
            built = self.collect(self.finish(allocate))
            made = (<Recipe>self.c.recipe.owner).assemble(built, self._where_row)
            if not (<Recipe>self.c.recipe.owner).gives_fields:
                return made
            self.add_columns(made)
        raise RuntimeError("a rule's converter gives what it must convert again")

    cdef int add_columns(self, dict columns) except -1:
        cdef Splitter splitter = Splitter.__new__(Splitter)
        for at, values in enumerate(zip(*columns.values())):
            sources = [self.c.rows[at].bindings[k].field for k in range(len(columns))]
            self.add_fields(at, dict(zip(columns, values)), tuple(sources), splitter)
        fio_request_rematch(&self.c)
        self.recipe = None
        return 0

    cdef finish(self, allocate):
        """Serves the core until the batch is built. Returns the memory that was allocated."""
        cdef fio_status status
        while True:
            status = self.step(fio_request_run, fio_request_is_done(&self.c))
            if status == FIO_OK:
                memory, self.memory = self.memory, None
                return memory
            if status == FIO_NEEDS_RECIPE:
                self.choose_recipe()
            elif status == FIO_NEEDS_DECOMPRESS:
                self.decompress_inputs()
            elif status == FIO_NEEDS_LENGTHS or status == FIO_NEEDS_DECODING:
                take_declined(self, (<Recipe>self.c.recipe.owner).outputs,
                              status == FIO_NEEDS_LENGTHS, self.bad_rows)
                if self.bad_rows:
                    raise self.bad_rows[min(self.bad_rows)]
            elif (<Recipe>self.c.recipe.owner).gives_fields:
                fio_request_place(&self.c, NULL)  # It has no arrays.
            else:
                self.place(allocate)

    cdef int place(self, allocate) except -1:
        cdef cnp.ndarray memory
        if allocate is None:
            self.c.own_memory = False
            fio_request_place(&self.c, NULL)
        else:
            memory = self.memory = allocate(self.c.total_nbytes)
            if not (cnp.PyArray_ISCARRAY(memory) and memory.descr == UINT8
                    and <uint64_t>cnp.PyArray_NBYTES(memory) >= self.c.total_nbytes
                    and <size_t>cnp.PyArray_DATA(memory) % FIO_ALIGNMENT == 0):
                raise ValueError("allocate must give enough aligned, writable uint8")
            fio_request_place(&self.c, <uint8_t *>cnp.PyArray_DATA(memory))
        if self.earlier is not None:
            take_decoded(&self.c, &self.earlier.c, bytes_at(self.kept))
            self.earlier = None
        return 0

    cdef list listed(self, size_t output):
        cdef list values = []
        cdef size_t at
        for at in range(self.c.n_rows):
            try:
                values.append(self.value(at, self.c.rows[at].bindings[output].field))
            except ValueError as error:
                if self.bad_rows is None or not is_bad_record(error):
                    raise
                self.bad_rows.setdefault(at, error)
        return values

    cdef list collect(self, memory):
        """Each output's values; then the extras, in the order of EXTRAS and then of the outputs."""
        cdef Recipe recipe = <Recipe>self.c.recipe.owner
        cdef const fio_output *output
        cdef fio_array *array
        cdef cnp.dtype dtype
        cdef int64_t[FIO_MAX_RANK + 1] dims
        cdef size_t k, at
        cdef int extra
        cdef list built = []
        cdef list lists = [self.listed(k) if recipe.c.outputs[k].mode == FIO_LOAD else None
                           for k in range(recipe.c.n_outputs)]
        if self.bad_rows:  # Its arrays stay whole, for the request that takes over.
            self.memory = memory
            raise self.bad_rows[min(self.bad_rows)]
        dims[0] = self.c.n_rows
        for k in range(recipe.c.n_outputs):
            output = &recipe.c.outputs[k]
            if output.mode == FIO_LOAD:
                built.append(lists[k])
                continue
            memcpy(&dims[1], self.c.results[k].dims, output.rank * 8)
            array = &self.c.results[k].arrays[FIO_VALUES]
            built.append(wrap(array, memory, recipe.outputs[k].dtype,
                              output.rank + (output.mode != FIO_PACK),
                              &dims[output.mode == FIO_PACK]))
        for extra, k, dtype in recipe.extras:
            array = &self.c.results[k].arrays[extra]
            if extra == FIO_MASK:
                dims[1] = self.c.results[k].dims[recipe.c.outputs[k].axis]
                built.append(wrap(array, memory, dtype, 2, dims))
            else:
                dims[1] = array.nbytes // dtype.itemsize
                built.append(wrap(array, memory, dtype, 1, &dims[1]))
        return built


def request_of(Catalog catalog not None, indices: Any, Recipes recipes not None) -> Request:
    """A batch of a catalog's records, whose numbers are not yet checked."""
    cdef cnp.ndarray numbers = as_indices(indices, catalog.count)
    cdef Request request = Request.__new__(Request, numbers.shape[0], recipes)
    catalog.point(request, int64s(numbers), numbers.shape[0], NULL)
    return request


cdef cnp.ndarray wrap(fio_array *array, memory, cnp.dtype dtype, int rank, const int64_t *dims):
    cdef uint8_t *data = array.data
    if memory is None:
        memory = pooled(data, array.nbytes)
        array.data = NULL
    return new_array(dtype, rank, dims, data, memory)


# The core's threads, and the requests that they may still be touching.

@cython.final
@cython.no_gc_clear
cdef class Workers:
    """Threads that run requests without ever taking the GIL."""

    cdef fio_workers *c
    cdef int pid
    cdef object submitted

    def __cinit__(self, unsigned threads):
        self.submitted, self.pid = deque(), getpid()
        # A reference that the collector can't see, or it could empty the queue under the threads.
        Py_INCREF(self.submitted)
        self.c = fio_workers_start(threads)
        if self.c == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.submitted is not None and self.pid == getpid():
            self.stop()
            Py_DECREF(self.submitted)

    cdef int check_running(self) except -1:
        if self.c == NULL or self.pid != getpid():
            raise RuntimeError("this pass has ended, or began in another process")
        return 0

    def submit(self, Request request not None) -> None:
        self.check_running()
        request.begin()
        self.submitted.append(request)
        fio_workers_submit(self.c, &request.c)

    def take(self) -> Request:
        """The oldest request, once it has run as far as it can without Python."""
        self.check_running()
        cdef Request request = self.submitted[0]
        if not fio_workers_poll(self.c, &request.c):
            with nogil:
                fio_workers_wait(self.c, &request.c)
        return self.submitted.popleft()

    def close(self) -> None:
        # In a forked child the threads are gone and their requests half done: leave all as it is.
        if self.pid == getpid():
            self.stop()
            self.submitted.clear()

    cdef void stop(self) noexcept:
        cdef fio_workers *workers = self.c
        self.c = NULL
        if workers != NULL:
            with nogil:
                fio_workers_stop(workers)
