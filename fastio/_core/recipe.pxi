# Recipes, as the C structs of what fastio._compile decided, and the memory of them.

cdef enum:
    N_RECENT = 16
    N_REMEMBERED = 256

cdef dict _MODES = {"pad": FIO_PAD, "pack": FIO_PACK, "list": FIO_LOAD}


@cython.final
@cython.no_gc_clear
cdef class Recipe:
    cdef fio_recipe c
    cdef tuple outputs
    cdef object assemble
    cdef list owners

    def __cinit__(self, variants, outputs, assemble):
        self.outputs, self.assemble, self.owners = tuple(outputs), assemble, []
        self.c.n_variants, self.c.n_outputs = len(variants), len(outputs)
        self.c.owner = <void *>self
        cdef fio_variant *listed = <fio_variant *>zeroed(
            self.owners, len(variants) * sizeof(fio_variant))
        cdef fio_output *built = <fio_output *>zeroed(self.owners, len(outputs) * sizeof(fio_output))
        self.c.variants, self.c.outputs = listed, built
        cdef Packing packing
        for k, (layout, selection) in enumerate(variants):
            packing = packing_of(layout)
            # Matching goes by address, so neither may be freed and its address reused.
            self.owners.append((packing, selection))
            listed[k] = fio_variant(&packing.c, <void *>selection)
        for k, output in enumerate(outputs):
            self.build(&built[k], output)

    cdef int build(self, fio_output *c, output) except -1:
        cdef fio_input *inputs = <fio_input *>zeroed(
            self.owners, self.c.n_variants * sizeof(fio_input))
        c.mode, c.inputs = _MODES[output.mode], inputs
        for k, slot in enumerate(output.slots):
            inputs[k].slot = slot
        if c.mode == FIO_LOAD:
            return 0
        for k, (item_nbytes, conversion) in enumerate(output.inputs):
            inputs[k].item_nbytes, inputs[k].conversion = item_nbytes, conversion._asdict()
        c.rank, c.item_nbytes = output.rank, output.dtype.itemsize
        c.wanted[FIO_VALUES] = True
        for k, extra in enumerate(("lengths", "mask", "offsets", "positions"), FIO_LENGTHS):
            c.wanted[k] = extra in output.extras
        c.same_shape, c.pad_left = output.same_shape, output.pad_left
        c.max_length = INT64_MAX if output.max_length is None else output.max_length
        c.multiple_of, c.n_widths = output.multiple_of, len(output.widths)
        widths = np.array(output.widths, INT64)
        self.owners.append(widths)
        c.widths, c.fill = int64s(widths), bytes_at(output.fill)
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

    def __cinit__(self):
        self.recent, self.remembered = RecentRecipes([]), {}

    cdef Recipe find(self, tuple variants, where):
        recipe = self.remembered.get(variants)
        if recipe is None:
            recipe = self.compile(variants, where)
            if len(self.remembered) >= N_REMEMBERED:
                self.remembered.clear()
            self.remembered[variants] = recipe
        others = [other for other in self.recent.recipes if other is not recipe]
        self.recent = RecentRecipes([recipe] + others)
        return recipe
