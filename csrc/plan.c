/* From located rows to a recipe, and from that to the shape and size of every array. */
#include "internal.h"

static int compare_variants(const void *left, const void *right)
{
    const fio_variant *a = left, *b = right;
    if (a->layout != b->layout)
        return (uintptr_t)a->layout < (uintptr_t)b->layout ? -1 : 1;
    return ((uintptr_t)a->selection > (uintptr_t)b->selection)
         - ((uintptr_t)a->selection < (uintptr_t)b->selection);
}

FIO_INLINE bool is_variant(const fio_row *row, const fio_variant *variant)
{
    return row->layout == variant->layout && row->selection == variant->selection;
}

static fio_status list_variants(fio_request *request)
{
    enum { N_RECENT = 8 }; /* Looking this far back leaves little to sort in any usual batch. */
    fio_variant *variants = fio_allocate(request, request->n_rows * sizeof *variants);
    if (!variants)
        return FIO_NO_MEMORY;
    size_t listed = 0, distinct = 0;
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_row *row = &request->rows[i];
        size_t k = listed - min_u64(listed, N_RECENT);
        while (k < listed && !is_variant(row, &variants[k]))
            k++;
        if (k == listed)
            variants[listed++] = (fio_variant){row->layout, row->selection};
    }
    qsort(variants, listed, sizeof *variants, compare_variants);
    for (size_t k = 0; k < listed; k++)
        if (!distinct || compare_variants(&variants[k], &variants[distinct - 1]))
            variants[distinct++] = variants[k];
    for (size_t i = 0; distinct > 1 && i < request->n_rows; i++) {
        fio_row *row = &request->rows[i];
        const fio_variant *found = bsearch(&(fio_variant){row->layout, row->selection}, variants,
                                           distinct, sizeof *variants, compare_variants);
        row->variant = (uint32_t)(found - variants);
    }
    request->variants = variants;
    request->n_variants = distinct;
    return FIO_OK;
}

fio_status fio_match_recipe(fio_request *request)
{
    if (!request->variants)
        TRY(list_variants(request));
    size_t nbytes = request->n_variants * sizeof(fio_variant);
    for (size_t k = 0; !request->recipe && k < request->n_known; k++) {
        const fio_recipe *recipe = request->known[k];
        if (recipe->n_variants == request->n_variants
            && memcmp(recipe->variants, request->variants, nbytes) == 0)
            request->recipe = recipe;
    }
    return request->recipe ? FIO_OK : FIO_NEEDS_RECIPE;
}

static fio_status measure(fio_request *request, const fio_output *output, int64_t *dims)
{
    const int64_t *first = fio_input_span(output, &request->rows[0])->dims;
    uint32_t first_fixed = output->same_shape ? 0 : output->mode == FIO_PACK ? 1 : output->rank;
    int64_t width = 0;
    size_t longest_row = 0;
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_span *span = fio_input_span(output, &request->rows[i]);
        int64_t length = fio_kept_length(output, span);
        if (output->mode == FIO_PACK) {
            if (__builtin_add_overflow(width, length, &width))
                return FIO_TOO_LARGE;
        } else if (length > width) {
            width = length;
            longest_row = i;
        }
        for (uint32_t axis = first_fixed; axis < output->rank; axis++)
            if (span->dims[axis] != first[axis]) {
                request->problem.row = i;
                return FIO_SHAPES_DIFFER;
            }
        for (uint32_t axis = 1; axis < output->rank; axis++)
            dims[axis] = span->dims[axis] > dims[axis] ? span->dims[axis] : dims[axis];
    }
    request->problem.row = longest_row;
    if (output->n_widths) {
        size_t k = 0;
        while (output->widths[k] < width)
            if (++k == output->n_widths)
                return FIO_TOO_LONG;
        width = output->widths[k];
    }
    int64_t over = width % output->multiple_of;
    if (__builtin_add_overflow(width, over ? output->multiple_of - over : 0, &dims[0]))
        return FIO_TOO_LARGE;
    return output->wanted[FIO_OFFSETS] && width > INT32_MAX ? FIO_OFFSETS_OVERFLOW : FIO_OK;
}

static fio_status size_arrays(fio_request *request, const fio_output *output, fio_result *result)
{
    int64_t n = (int64_t)request->n_rows, width = result->dims[0];
    uint64_t values_nbytes;
    if (!fio_product(output->item_nbytes, result->dims, output->rank, &values_nbytes))
        return FIO_TOO_LARGE;
    const int64_t factors[FIO_N_ARRAYS][2] = {
        [FIO_VALUES] = {(int64_t)values_nbytes, output->mode == FIO_PACK ? 1 : n},
        [FIO_LENGTHS] = {n, 8},
        [FIO_MASK] = {n, width},
        [FIO_OFFSETS] = {n + 1, 4},
        [FIO_POSITIONS] = {width, 8},
    };
    for (int k = 0; k < FIO_N_ARRAYS; k++) {
        uint64_t *nbytes = &result->arrays[k].nbytes;
        if (!output->wanted[k])
            continue;
        if (!fio_product(1, factors[k], 2, nbytes))
            return FIO_TOO_LARGE;
        request->total_nbytes += fio_aligned(*nbytes);
        if (request->total_nbytes > request->limit_nbytes)
            return FIO_TOO_LARGE;
    }
    return FIO_OK;
}

fio_status fio_plan(fio_request *request)
{
    size_t nbytes = request->recipe->n_outputs * sizeof(fio_result);
    fio_result *results = fio_allocate(request, nbytes);
    if (!results)
        return FIO_NO_MEMORY;
    request->results = memset(results, 0, nbytes);
    for (size_t i = 0; i < request->recipe->n_outputs; i++) {
        const fio_output *output = &request->recipe->outputs[i];
        request->problem.output = i;
        if (output->mode == FIO_LOAD)
            continue;
        if (output->rank)
            TRY(measure(request, output, results[i].dims));
        TRY(size_arrays(request, output, &results[i]));
    }
    return FIO_OK;
}
