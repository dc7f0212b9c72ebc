/* The gather for rows of one shape with nothing to check, convert or pad, as a table's mostly are.
 * Such rows may be a few bytes each, and the general one would then spend its time between them. */
#include "cursor.h"

static bool is_stacked(const fio_request *request, size_t k)
{
    const fio_output *output = &request->recipe->outputs[k];
    const fio_result *result = &request->results[k];
    if (output->mode != FIO_PAD || output->first || result->varying)
        return false;
    for (int array = FIO_VALUES + 1; array < FIO_N_ARRAYS; array++)
        if (output->wanted[array])
            return false;
    const fio_span *first = fio_input_span(&request->rows[0], k);
    if (output->rank
        && (first->dims[output->axis] != result->dims[output->axis]
            || first->dims[output->axis] > output->max_length))
        return false;
    for (size_t i = 0; i < request->n_rows; i++) {
        const fio_span *span = fio_input_span(&request->rows[i], k);
        if (!span->data || span->flags & (FIO_SPAN_CHECK | FIO_SPAN_NARROW) || span->lead_nbytes
            || fio_converts(request->rows[i].bindings[k].input) || span->nbytes != first->nbytes)
            return false;
    }
    return first->nbytes && result->arrays[FIO_VALUES].nbytes / request->n_rows == first->nbytes;
}

bool fio_can_stack(const fio_request *request)
{
    for (size_t k = 0; k < request->recipe->n_outputs; k++)
        if (!is_stacked(request, k))
            return false;
    return true;
}

static fio_status stack_output(fio_request *request, size_t k)
{
    const fio_row *rows = request->rows;
    uint8_t *out = request->results[k].arrays[FIO_VALUES].data;
    uint64_t nbytes = fio_input_span(rows, k)->nbytes;
    size_t n_rows = request->n_rows;
    for (size_t i = 0, count; i < n_rows; i += count, out += count * nbytes) {
        const fio_span *span = fio_input_span(&rows[i], k), *next = NULL;
        /* Neighbours in a file are copied as one. */
        for (count = 1; i + count < n_rows; count++) {
            next = fio_input_span(&rows[i + count], k);
            if (next->data != span->data + count * nbytes || next->file != span->file)
                break;
        }
        if (i + count + AHEAD_COPIED_ROWS < n_rows)
            fio_prefetch_row(fio_input_span(&rows[i + count + AHEAD_COPIED_ROWS], k)->data, nbytes);
        request->problem.field = rows[i].bindings[k].field;
        fio_at_row(request, i);
        fio_copy(out, span->data, count * nbytes);
        if (span->file && (i + count == n_rows || next->file != span->file))
            TRY(fio_file_intact(span->file));
    }
    return FIO_OK;
}

fio_status fio_stack(fio_request *request)
{
    for (size_t k = 0; k < request->recipe->n_outputs; k++) {
        request->problem.output = k;
        TRY(stack_output(request, k));
    }
    return FIO_OK;
}
