/*
 * From located rows to a recipe.
 *
 * Only the selected fields' types count, each field by itself. So ten fields that are sometimes
 * empty, which give a thousand layouts and another mix of them in every batch, need one recipe.
 */
#include "internal.h"

/* Where the trait is in the set, or the set's size. */
FIO_INLINE uint32_t place_in(const fio_trait_set *set, const void *trait)
{
    uint32_t k = 0;
    while (k < set->count && set->traits[k] != trait)
        k++;
    return k;
}

static fio_status list_variants(fio_request *request)
{
    size_t n_rows = request->n_rows, alike = 1, count = 0;
    fio_row *rows = request->rows;
    while (alike < n_rows && rows[alike].projection == rows[0].projection)
        alike++;
    if (request->n_variants > 1) /* from an earlier match */
        for (size_t i = 0; i < n_rows; i++)
            rows[i].variant = 0;
    request->variants = &rows[0].projection;
    request->n_variants = 1;
    if (alike == n_rows)
        return FIO_OK;

    /* A hash table that is at most half full. A cell holds a variant's number plus one. */
    int bits = 65 - __builtin_clzll(n_rows);
    size_t mask = ((size_t)1 << bits) - 1;
    uint32_t *cells = fio_allocate(request, (mask + 1) * sizeof *cells);
    const fio_projection **variants = fio_allocate(request, n_rows * sizeof *variants);
    if (!cells || !variants)
        return FIO_NO_MEMORY;
    memset(cells, 0, (mask + 1) * sizeof *cells);
    for (fio_row *row = rows; row < rows + n_rows; row++) {
        size_t at = (uintptr_t)row->projection * 0x9E3779B97F4A7C15u >> (64 - bits);
        while (cells[at] && variants[cells[at] - 1] != row->projection)
            at = (at + 1) & mask;
        if (!cells[at]) {
            variants[count++] = row->projection;
            cells[at] = (uint32_t)count;
        }
        row->variant = cells[at] - 1;
    }
    request->variants = variants;
    request->n_variants = count;
    return FIO_OK;
}

static bool has_paths(const fio_request *request)
{
    for (size_t v = 0; v < request->n_variants; v++)
        if (request->variants[v]->has_paths)
            return true;
    return false;
}

static fio_status list_traits(fio_request *request)
{
    request->found = NULL;
    request->n_found = 0;
    const fio_projection **variants = request->variants;
    size_t n_variants = request->n_variants, n_sets = (size_t)variants[0]->n_selected + 1;
    for (size_t v = 1; v < n_variants; v++)
        if (variants[v]->n_selected != variants[0]->n_selected)
            return FIO_OK;
    fio_trait_set *sets = fio_allocate(request, n_sets * sizeof *sets);
    const void **traits = fio_allocate(request, n_sets * n_variants * sizeof *traits);
    if (!sets || !traits)
        return FIO_NO_MEMORY;
    for (size_t k = 0; k < n_sets; k++) {
        fio_trait_set set = {.traits = traits};
        for (size_t v = 0; v < n_variants; v++)
            if (place_in(&set, variants[v]->traits[k]) == set.count)
                traits[set.count++] = variants[v]->traits[k];
        traits += set.count;
        sets[k] = set;
    }
    request->found = sets;
    request->n_found = n_sets;
    return FIO_OK;
}

static bool fits(const fio_recipe *recipe, const fio_request *request)
{
    if (recipe->n_accepted != request->n_found)
        return false;
    for (size_t k = 0; k < request->n_found; k++) {
        const fio_trait_set *accepted = &recipe->accepted[k], *found = &request->found[k];
        uint32_t n_required = 0;
        for (uint32_t t = 0; t < found->count; t++) {
            uint32_t place = place_in(accepted, found->traits[t]);
            if (place == accepted->count)
                return false;
            n_required += place < accepted->n_required;
        }
        if (n_required != accepted->n_required)
            return false;
    }
    return true;
}

static fio_status bind(fio_request *request)
{
    const fio_recipe *recipe = request->recipe;
    size_t n_outputs = recipe->n_outputs;
    fio_binding *bindings =
        fio_allocate(request, request->n_variants * n_outputs * sizeof *bindings);
    if (!bindings)
        return FIO_NO_MEMORY;
    for (size_t v = 0; v < request->n_variants; v++)
        for (size_t k = 0; k < n_outputs; k++) {
            const fio_projection *variant = request->variants[v];
            const fio_output *output = &recipe->outputs[k];
            size_t set = (size_t)output->selected + 1;
            uint32_t place = place_in(&recipe->accepted[set], variant->traits[set]);
            bindings[v * n_outputs + k] =
                (fio_binding){variant->fields[output->selected], &output->inputs[place]};
        }
    for (fio_row *row = request->rows; row < request->rows + request->n_rows; row++)
        row->bindings = bindings + row->variant * n_outputs;
    return FIO_OK;
}

fio_status fio_match_recipe(fio_request *request)
{
    if (!request->variants) {
        TRY(list_variants(request));
        if (has_paths(request)) {
            request->variants = NULL; /* The caller is about to give the rows other projections. */
            return FIO_NEEDS_MEMBERS;
        }
        TRY(list_traits(request));
    }
    if (request->recipe && !fits(request->recipe, request))
        request->recipe = NULL;
    for (size_t k = 0; !request->recipe && k < request->n_known; k++)
        if (fits(request->known[k], request))
            request->recipe = request->known[k];
    return request->recipe ? bind(request) : FIO_NEEDS_RECIPE;
}
