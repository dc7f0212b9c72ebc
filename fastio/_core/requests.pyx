"""One batch on its way through the core: its recipe, its arrays, and the steps that need Python."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.string cimport memcpy
from posix.unistd cimport getpid
from fastio_h cimport *
from fastio._core.catalogs cimport Catalog
from fastio._core.files cimport Span
from fastio._core.libfastio cimport (
    BOOL, INT32, INT64, UINT64, UINT8, addresses, bytes_at, int64s, limit_of, new_array, pooled,
    zeroed,
)
from fastio._core.rows cimport Decompressor, Rows

import functools
import random
from collections import deque

import numpy as np

from fastio._base import limits
from fastio._base.failures import corrupt, unsupported
from fastio._core.messages import misfit_error
from fastio.errors import FormatError

# Recipes, as the C structs of what fastio._batching decided, and the memory of them.

cdef enum:
    N_RECENT = 16
    N_REMEMBERED = 1024

# The arrays that an output can give beside its values, in the order that the core builds them.
EXTRAS: tuple[str, ...] = ("lengths", "mask", "offsets", "positions", "segments", "boxes", "decoded")

cdef dict _MODES = {"pad": FIO_PAD, "pack": FIO_PACK, "list": FIO_LOAD, "image": FIO_IMAGE}


@cython.final
@cython.no_gc_clear
cdef class Recipe:
    """`accepted` has the required and the optional traits, for each place in a Projection's.

    `assemble(built)` makes the batch. With `gives_records`, `assemble(built, where)` makes records
    instead, which are then batched in their turn.
    """

    cdef fio_recipe c
    cdef tuple outputs
    cdef object assemble
    cdef bint gives_records
    cdef list owners

    def __cinit__(self, accepted: Sequence[tuple[Sequence[Any], Sequence[Any]]],
                  outputs: Sequence[Any], assemble: Callable[..., Any], bint gives_records=False):
        self.gives_records = gives_records
        self.outputs, self.assemble, self.owners = tuple(outputs), assemble, []
        cdef fio_trait_set *sets = <fio_trait_set *>zeroed(
            self.owners, len(accepted) * sizeof(fio_trait_set))
        cdef fio_output *built = <fio_output *>zeroed(self.owners, len(outputs) * sizeof(fio_output))
        self.c = fio_recipe(sets, len(accepted), built, len(outputs), <void *>self)
        for k, (required, optional) in enumerate(accepted):
            traits = (*required, *optional)
            sets[k] = fio_trait_set(addresses(self.owners, traits), len(traits), len(required))
        for k, output in enumerate(outputs):
            self.build(&built[k], output)

    cdef int build(self, fio_output *c, output) except -1:
        cdef const fio_trait_set *types = &self.c.accepted[1 + <size_t>output.selected]
        cdef fio_input *inputs = <fio_input *>zeroed(self.owners, types.count * sizeof(fio_input))
        c.mode, c.selected, c.inputs = _MODES[output.mode], output.selected, inputs
        if c.mode == FIO_LOAD:
            return 0
        c.rank, c.axis, c.item_nbytes = output.rank, output.axis, output.dtype.itemsize
        c.wanted[FIO_VALUES] = True
        for k, extra in enumerate(EXTRAS, FIO_LENGTHS):
            c.wanted[k] = extra in output.extras
        if c.mode == FIO_IMAGE:
            c.image = image_of(self.owners, output.image)
            return 0
        cdef fio_shift_by *shift_by
        if output.shift_by is not None:
            c.shift_by = shift_by = <fio_shift_by *>zeroed(self.owners, sizeof(fio_shift_by))
            shift_by.selected, shift_by.type = output.shift_by
        for k in range(types.count):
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
    cdef public bint decodes  # whether some rule decodes images
    cdef public bint is_random  # whether some rule makes random choices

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
            recipe = self.compile(variants, request._where_variant)
            if len(self.remembered) >= N_REMEMBERED:
                self.remembered.clear()
            self.remembered[key] = recipe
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
    cdef bint taken
    cdef cnp.ndarray seeds

    def __cinit__(self, size_t size, Recipes recipes=None):
        self.recipes = recipes
        if recipes is not None:
            if size == 0:
                raise ValueError("a batch needs at least one record")
            self.owners.append(recipes.recent)
            self.c.known, self.c.n_known = recipes.recent.c, len(recipes.recent.recipes)
            if recipes.decodes:
                expect_images(self)

    cpdef add(self, Catalog catalog, cnp.ndarray indices, cnp.ndarray rows=None):
        """Row `rows[k]` (or k) is record `indices[k]` of the catalog."""
        catalog.fill(self, indices, self.places(rows, len(indices)))

    def _where_row(self, size_t at) -> str:
        return self.where(at)

    def _where_variant(self, uint32_t variant) -> str:
        for at in range(self.c.n_rows):
            if self.c.rows[at].variant == variant:
                return self.where(at)

    cdef tuple shape(self, size_t at, size_t output):
        cdef fio_row *row = &self.c.rows[at]
        cdef uint32_t f = row.bindings[output].field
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

    def plan(self) -> None:
        """Finds its recipe now, so that the core's threads will not stop for want of one."""
        self.c.own_memory = True
        try:
            if self.step(fio_request_run) == FIO_NEEDS_RECIPE:
                self.choose_recipe()
        finally:
            self.c.own_memory = False

    def share_for_python(self) -> float:
        """How many of its rows, from 0 to 1, the core has had to leave to Python."""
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

    def batch(self, allocate: Callable[[int], NDArray[np.uint8]] | None = None) -> Any:
        """The batch. `allocate(nbytes)` gives the 64-byte-aligned memory for all its arrays."""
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


cdef cnp.ndarray wrap(fio_array *array, memory, cnp.dtype dtype, int rank, const int64_t *dims):
    cdef uint8_t *data = array.data
    if memory is None:
        memory = pooled(data, array.nbytes)
        array.data = NULL
    return new_array(dtype, rank, dims, data, memory)


# Image outputs, and the images that the core leaves to Python.

cdef dict _CROPS = {None: FIO_CROP_NONE, "center": FIO_CROP_CENTER, "random": FIO_CROP_RANDOM}


@cython.final
cdef class Libjpeg:
    """A libjpeg-turbo that is loaded already. Raises OSError if the core can't use it."""

    cdef fio_libjpeg c

    def __cinit__(self, address_of: Callable[[str], int]):
        for k in range(FIO_N_LIBJPEG_FUNCTIONS):
            self.c.functions[k] = <void *><size_t>address_of(fio_libjpeg_names[k].decode())
        if not fio_libjpeg_init(&self.c):
            raise OSError("its binary interface is not a known one")

    def decode(self, bytes data not None,
               box: tuple[int, int, int, int]) -> NDArray[np.uint8] | None:
        """The box's pixels, of four bytes each, or None if the core would not take this JPEG."""
        left, top, right, bottom = box
        cdef cnp.ndarray out = np.empty((bottom - top, right - left, 4), UINT8)
        if fio_libjpeg_decode(&self.c, bytes_at(data), len(data),
                              fio_box(left, top, right, bottom, 0),
                              <uint8_t *>cnp.PyArray_DATA(out)):
            return out


def survey_jpeg(bytes data not None) -> dict[str, int] | None:
    """The fields of fio_jpeg, or None if it does not start as a JPEG."""
    cdef fio_jpeg jpeg
    return jpeg if fio_survey_jpeg(bytes_at(data), len(data), &jpeg) else None


cdef const fio_image *image_of(list owners, plan) except NULL:
    cdef fio_image *image = <fio_image *>zeroed(owners, sizeof(fio_image))
    rule = plan.rule
    owners.append(plan)
    image.height, image.width = rule.size
    image.crop, image.fraction = _CROPS[rule.crop], rule.crop_fraction
    image.scale, image.ratio = rule.scale, rule.ratio
    image.flip, image.planar, image.stream = rule.flip, rule.layout == "CHW", plan.stream
    image.exif = rule.exif
    mean, std = rule.mean or [0] * 3, rule.std or [1] * 3
    image.mean, image.std = mean, std
    image.levels = NULL if plan.levels is None else bytes_at(plan.levels)
    image.library = NULL if plan.library is None else &(<Libjpeg?>plan.library).c
    return image


cdef int expect_images(Request request) except -1:
    request.c.decodes, request.readers = True, {}
    request.c.image_limits = fio_image_limits(
        limit_of(limits.IMAGE_PIXELS),
        limit_of(limits.IMAGE_BYTES),
        limit_of(limits.IMAGE_SCANS))
    return 0


cdef cnp.ndarray loose_seeds(size_t count):
    """For a batch that no loader made. torch seeds Python's generator in each worker."""
    return np.frombuffer(random.randbytes(8 * count), UINT64).copy()


def _stored_bytes(Request request, size_t at, uint32_t f) -> bytes:
    """A checked copy of a span, which the request does not keep."""
    cdef fio_span *span = &request.c.rows[at].spans[f]
    cdef fio_span before = span[0]
    cdef bytes data = PyBytes_FromStringAndSize(NULL, span.nbytes)
    span.destination = bytes_at(data)
    try:
        request.step(fio_request_fetch)
    finally:
        span[0] = before
    return data


cdef tuple image_origin(Rows request, size_t at, uint32_t selected):
    """The file and record that a field came from, through whatever views."""
    while request.original is not None:
        request = request.original
    cdef uint32_t f = request.c.rows[at].projection.fields[selected]
    request, at, f = request.holder(at, f)
    path, number = request.origin(at)
    values = None if request.values is None else request.values[at]
    if values is not None and type(values[f]) is Span:
        return values[f].file.name, number
    reader = (request.readers or {}).get(at)
    places = [] if reader is None else reader.locate(number)
    return places[0][:2] if places else (path, number)


cdef int draw_undecoded(Request request) except -1:
    cdef const uint8_t *pixels
    cdef int32_t width, height, orientation
    cdef fio_status status
    cdef size_t at, output
    cdef uint32_t f
    while request.c.n_undecoded:
        at, output = request.c.undecoded.row, request.c.undecoded.output
        f = request.c.rows[at].bindings[output].field
        plan = (<Recipe>request.c.recipe.owner).outputs[output].image
        read = functools.partial(_stored_bytes, request, at, f)
        pixels, width, height, orientation, data = NULL, 0, 0, 0, None
        found = plan.decode(read, request.c.rows[at].spans[f].nbytes)
        if isinstance(found, Exception):
            if not plan.marks_failures:
                path, number = image_origin(request, at, request.c.recipe.outputs[output].selected)
                kind = unsupported if isinstance(found, FormatError) else corrupt
                raise kind(path, found.cause, number)
        else:
            data, width, height, orientation = found
            if width < 1 or height < 1 or len(data) != 4 * <int64_t>width * height:
                raise RuntimeError(f"{len(data):,} bytes are no image of {width} x {height}")
            pixels = bytes_at(data)
        with nogil:
            status = fio_request_draw(&request.c, pixels, fio_stance(width, height, orientation))
        if status != FIO_OK:
            raise MemoryError()
        found = data = None  # before the next image takes its memory
    return 0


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
