/* Moves each row's packed indices past the rows before it, as a batch of graphs needs. */
#include "internal.h"

/* The room above a value is taken in unsigned arithmetic, where it can't overflow. */
#define ADD(Item, most) \
    for (Item *item = (Item *)data; item < (Item *)data + count; item++) { \
        fits &= (uint64_t)(most) - (uint64_t)*item >= shift; \
        *item = (Item)((uint64_t)*item + shift); \
    } \
    break

static bool add(fio_type type, uint8_t *data, uint64_t count, uint64_t shift)
{
    bool fits = true;
    switch (type) {
    case FIO_U8:
        ADD(uint8_t, UINT8_MAX);
    case FIO_I8:
        ADD(int8_t, INT8_MAX);
    case FIO_U16:
        ADD(uint16_t, UINT16_MAX);
    case FIO_I16:
        ADD(int16_t, INT16_MAX);
    case FIO_U32:
        ADD(uint32_t, UINT32_MAX);
    case FIO_I32:
        ADD(int32_t, INT32_MAX);
    case FIO_U64:
        ADD(uint64_t, UINT64_MAX);
    default:
        ADD(int64_t, INT64_MAX);
    }
    return fits;
}

fio_status fio_shift_rows(fio_request *request, size_t which)
{
    const fio_output *output = &request->recipe->outputs[which];
    const fio_result *result = &request->results[which];
    uint64_t n_outer, n_inner, width = (uint64_t)result->dims[output->axis], start = 0, shift = 0;
    if (!result->arrays[FIO_VALUES].nbytes)
        return FIO_OK;
    fio_product(1, result->dims, output->axis, &n_outer);
    fio_product(1, result->dims + output->axis + 1, output->rank - output->axis - 1, &n_inner);
    request->problem.output = which;
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_row *row = &request->rows[i];
        uint64_t length = (uint64_t)fio_kept_length(output, fio_input_span(row, which));
        request->problem.row = i;
        for (uint64_t outer = 0; shift && outer < n_outer; outer++) {
            uint64_t at = (outer * width + start) * n_inner * output->item_nbytes;
            if (!add(output->shift_by->type, result->arrays[FIO_VALUES].data + at, length * n_inner,
                     shift))
                return FIO_UNFIT_VALUE;
        }
        start += length;
        const fio_span *counted = &row->spans[row->projection->fields[output->shift_by->selected]];
        if (__builtin_add_overflow(shift, (uint64_t)counted->dims[0], &shift))
            return FIO_UNFIT_VALUE;
    }
    return FIO_OK;
}
