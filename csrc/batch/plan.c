/* From a recipe and the rows' dimensions to the shape and size of every array. Dimensions come from
 * files, so the sizes are checked against the limit before anything is allocated. */
#include "internal.h"

/* Sets the size of the output's axis, which must hold `width`. */
static fio_status set_width(const fio_output *output, int64_t width, fio_result *result)
{
    if (output->n_widths) {
        size_t k = 0;
        while (output->widths[k] < width)
            if (++k == output->n_widths)
                return FIO_TOO_LONG;
        width = output->widths[k];
    }
    int64_t over = width % output->multiple_of;
    if (__builtin_add_overflow(width, over ? output->multiple_of - over : 0,
                               &result->dims[output->axis]))
        return FIO_TOO_LARGE;
    return output->wanted[FIO_OFFSETS] && width > INT32_MAX ? FIO_OFFSETS_OVERFLOW : FIO_OK;
}

static fio_status measure(fio_request *request, size_t which, fio_result *result)
{
    const fio_output *output = &request->recipe->outputs[which];
    const int64_t *first = fio_input_span(&request->rows[0], which)->dims;
    uint32_t fixed_axes = output->same_shape       ? ~0u
                        : output->mode == FIO_PACK ? ~(1u << output->axis)
                                                   : 0;
    uint32_t varying = 0;
    int64_t width = 0, dims[FIO_MAX_RANK] = {0};
    size_t longest_row = 0;
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_span *span = fio_input_span(&request->rows[i], which);
        int64_t length = fio_kept_length(output, span);
        if (output->mode == FIO_PACK) {
            if (__builtin_add_overflow(width, length, &width))
                return FIO_TOO_LARGE;
        } else if (length > width) {
            width = length;
            longest_row = i;
        }
        varying |= span->dims[0] != first[0];
        for (uint32_t axis = 0; output->rank > 1 && axis < output->rank; axis++) {
            varying |= (uint32_t)(span->dims[axis] != first[axis]) << axis;
            dims[axis] = span->dims[axis] > dims[axis] ? span->dims[axis] : dims[axis];
        }
        if (varying & fixed_axes) {
            request->problem.row = i;
            return FIO_SHAPES_DIFFER;
        }
    }
    memcpy(result->dims, dims, sizeof dims);
    result->varying = varying;
    request->problem.row = longest_row;
    return set_width(output, width, result);
}

static fio_status measure_decoded(fio_request *request, size_t which, fio_result *result)
{
    const fio_output *output = &request->recipe->outputs[which];
    const fio_job *jobs = fio_jobs_of(request, which);
    memcpy(result->dims, output->decoding->dims, sizeof result->dims);
    if (result->dims[output->axis] >= 0)
        return FIO_OK;
    size_t longest_row = 0;
    for (size_t i = 0; i < request->n_rows; i++)
        if (jobs[i].length > jobs[longest_row].length)
            longest_row = i;
    request->problem.row = longest_row;
    return set_width(output, jobs[longest_row].length, result);
}

/* The first row that has other dimensions than these, or else the number of rows. */
static size_t first_unlike(const fio_request *request, size_t which, const int64_t *dims, bool cut)
{
    const fio_output *output = &request->recipe->outputs[which];
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_span *span = fio_input_span(&request->rows[i], which);
        for (uint32_t axis = 0; axis < output->rank; axis++) {
            bool is_cut = cut && axis == output->axis;
            if ((is_cut ? fio_kept_length(output, span) : span->dims[axis]) != dims[axis])
                return i;
        }
    }
    return request->n_rows;
}

static fio_status check_padding(fio_request *request, size_t which, const fio_result *result)
{
    const fio_output *output = &request->recipe->outputs[which];
    if (output->axis_must_vary && result->varying && !(result->varying >> output->axis & 1)) {
        const int64_t *first = fio_input_span(&request->rows[0], which)->dims;
        request->problem.row = first_unlike(request, which, first, false);
        return FIO_WRONG_AXIS;
    }
    size_t padded =
        output->fill ? request->n_rows : first_unlike(request, which, result->dims, true);
    if (padded == request->n_rows)
        return FIO_OK;
    request->problem.row = padded;
    return FIO_NO_FILL;
}

static fio_status size_arrays(fio_request *request, const fio_output *output, fio_result *result)
{
    int64_t n = (int64_t)request->n_rows, width = result->dims[output->axis];
    uint64_t values_nbytes;
    if (!fio_product(output->item_nbytes, result->dims, output->rank, &values_nbytes))
        return FIO_TOO_LARGE;
    const int64_t factors[FIO_N_ARRAYS][2] = {
        [FIO_VALUES] = {(int64_t)values_nbytes, output->mode == FIO_PACK ? 1 : n},
        [FIO_LENGTHS] = {n, 8},
        [FIO_MASK] = {n, width},
        [FIO_OFFSETS] = {n + 1, 4},
        [FIO_POSITIONS] = {width, 8},
        [FIO_SEGMENTS] = {width, 8},
        [FIO_CROPS] = {n, output->decoding ? (int64_t)output->decoding->crop_nbytes : 0},
        [FIO_DECODED] = {n, 1},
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
    request->n_results = request->recipe->n_outputs;
    for (size_t i = 0; i < request->recipe->n_outputs; i++) {
        const fio_output *output = &request->recipe->outputs[i];
        request->problem.output = i;
        if (output->mode == FIO_LOAD)
            continue;
        if (output->mode == FIO_DECODE)
            TRY(measure_decoded(request, i, &results[i]));
        else if (output->rank)
            TRY(measure(request, i, &results[i]));
        if (output->mode == FIO_PAD)
            TRY(check_padding(request, i, &results[i]));
        TRY(size_arrays(request, output, &results[i]));
    }
    return FIO_OK;
}
