/* Narrows each row's spans to the slice that is wanted of it. */
#include "internal.h"

#define SMALL_NBYTES (32u << 10) /* A field up to this size is checked whole for every slice. */

fio_status fio_narrow_span(fio_request *request, fio_span *span, uint64_t start, uint64_t stop)
{
    if (span->flags & FIO_SPAN_CHECK) {
        if (span->nbytes > SMALL_NBYTES && span->file)
            return fio_narrow_to_blocks(request, span, start, stop);
        span->lead_nbytes = (uint32_t)start;
        return FIO_OK;
    }
    span->offset += start;
    span->data = span->data ? span->data + start : NULL;
    span->nbytes = stop - start;
    return FIO_OK;
}

static fio_status slice_span(fio_request *request, fio_span *span, uint32_t rank,
                             uint64_t item_nbytes, const fio_slice *slice)
{
    if (!rank || span->dims[0] != slice->length)
        return FIO_LENGTH_DIFFERS;
    if (slice->stop - slice->start == slice->length)
        return FIO_OK;
    int64_t *dims = fio_allocate(request, rank * sizeof *dims);
    if (!dims)
        return FIO_NO_MEMORY;
    span->dims = memcpy(dims, span->dims, rank * sizeof *dims);
    dims[0] = slice->stop - slice->start;
    uint64_t step;
    fio_product(item_nbytes, dims + 1, rank - 1, &step); /* It fitted with the first axis too. */
    uint64_t start = (uint64_t)slice->start * step, stop = (uint64_t)slice->stop * step;
    return fio_narrow_span(request, span, start, stop);
}

fio_status fio_slice_rows(fio_request *request)
{
    const fio_recipe *recipe = request->recipe;
    fio_status lacking = FIO_OK;
    for (size_t k = 0; k < recipe->n_outputs; k++) {
        size_t earlier = 0;
        while (recipe->outputs[earlier].selected != recipe->outputs[k].selected)
            earlier++;
        for (size_t i = 0; earlier == k && i < request->n_rows; i++) {
            fio_row *row = &request->rows[i];
            const fio_binding *binding = &row->bindings[k];
            request->problem.output = k;
            request->problem.field = binding->field;
            fio_at_row(request, i);
            fio_span *span = &row->spans[binding->field];
            const int64_t *dims = span->dims;
            if (span->flags & FIO_SPAN_SLICED)
                continue;
            fio_status status = slice_span(request, span, row->layout->fields[binding->field].rank,
                                           binding->input->item_nbytes, &request->slices[i]);
            if (UNLIKELY(status == FIO_NEEDS_BYTES)) {
                span->dims = dims;
                lacking = status;
                continue;
            }
            TRY(status);
            span->flags |= FIO_SPAN_SLICED;
        }
    }
    return lacking;
}
