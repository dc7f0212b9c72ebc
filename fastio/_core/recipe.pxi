# Recipes, as the C structs of what fastio._batching decided, and the memory of them.

cdef enum:
    N_RECENT = 16
    N_REMEMBERED = 1024

# The arrays that an output can give beside its values, in the order that the core builds them.
EXTRAS = ("lengths", "mask", "offsets", "positions", "segments", "boxes", "decoded")

cdef dict _MODES = {"pad": FIO_PAD, "pack": FIO_PACK, "list": FIO_LOAD, "image": FIO_IMAGE}


@cython.final
@cython.no_gc_clear
cdef class Recipe:
    cdef fio_recipe c
    cdef tuple outputs
    cdef object assemble
    cdef bint gives_records
    cdef list owners

    def __cinit__(self, accepted, outputs, assemble, bint gives_records=False):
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
    cdef RecentRecipes recent
    cdef dict remembered
    cdef public bint decodes  # whether some rule decodes images
    cdef public bint is_random  # whether some rule makes random choices

    def __cinit__(self):
        self.recent, self.remembered = RecentRecipes([]), {}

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
