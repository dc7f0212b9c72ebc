/*
 * Lists all that a request lacks of fetched files, so that it can be fetched at once. A stage
 * itself stops at the first bytes that are missing.
 */
#include "internal.h"

#define MAX_FRAME_GUESS_NBYTES (64u << 20)

/* The index gives a frame's end before its header is there, which saves a round trip. */
static void want_frame(const fio_row *row, bool with_data)
{
    const fio_segment *segment = row->segment;
    uint64_t nbytes = row->end - row->offset;
    if (segment->locator != FIO_FRAMES || row->end <= row->offset || !segment->n_layouts
        || !with_data || nbytes > MAX_FRAME_GUESS_NBYTES
        || !fio_within(segment->file, row->offset, nbytes))
        return;
    const fio_projection *const *projections = row->shard->projections;
    bool is_most = projections && 2 * projections[0]->n_selected > segment->layouts[0]->n_fields;
    if (is_most || nbytes <= FIO_CHUNK_NBYTES)
        fio_fetched_copy(segment->file, row->offset, nbytes, NULL);
}

typedef struct {
    fio_request *request;
    fio_row *rows;
    size_t n_rows;
    fio_wanted wanted;
} survey_call;

/* Each row is located as a request of its own, which serves every locator. */
static fio_status survey_rows(void *argument)
{
    survey_call *call = argument;
    fio_request *request = call->request;
    request->n_rows = 1;
    for (fio_row *row = call->rows; row < call->rows + call->n_rows; row++) {
        request->rows = row;
        if (!row->segment || !row->segment->file->fetched)
            continue;
        row->layout = NULL; /* What an earlier try found may have been half overwritten. */
        if (fio_locate(request) == FIO_NEEDS_BYTES)
            want_frame(row, call->wanted != FIO_WANTS_PLACES);
    }
    return FIO_OK;
}

static void want_span(const fio_span *span, const fio_slice *slice)
{
    if (!span->file || !span->file->fetched)
        return;
    uint64_t offset = span->offset, nbytes = span->nbytes;
    if (slice && slice->length
        && !(span->flags & (FIO_SPAN_CHECK | FIO_SPAN_COMPRESSED | FIO_SPAN_SLICED))) {
        uint64_t step = nbytes / (uint64_t)slice->length;
        offset += (uint64_t)slice->start * step;
        nbytes = (uint64_t)(slice->stop - slice->start) * step;
    }
    fio_fetched_copy(span->file, offset, nbytes, NULL);
}

static fio_status survey_spans(void *argument)
{
    survey_call *call = argument;
    const fio_request *request = call->request;
    for (size_t i = 0; i < call->n_rows; i++) {
        const fio_row *row = &call->rows[i];
        const fio_slice *slice = request->slices ? &request->slices[i] : NULL;
        if (!row->layout)
            continue;
        if (call->wanted == FIO_WANTS_SELECTED) {
            for (size_t k = 0; row->bindings && k < request->recipe->n_outputs; k++)
                if (fio_reads_whole(&request->recipe->outputs[k]))
                    want_span(fio_input_span(row, k), slice);
            for (size_t k = 0; !row->bindings && k < row->projection->n_selected; k++)
                want_span(&row->spans[row->projection->fields[k]], slice);
            continue;
        }
        for (uint32_t f = 0; f < row->layout->n_fields; f++)
            if (call->wanted == FIO_WANTS_ALL || fio_destination(&row->spans[f]))
                want_span(&row->spans[f], NULL);
    }
    return FIO_OK;
}

void fio_survey_places(fio_request *request, fio_wanted wanted)
{
    survey_call call = {request, request->rows, request->n_rows, wanted};
    bool cold = request->cold;
    request->cold = false;
    fio_guarded(survey_rows, &call); /* A failure comes again when the stage is repeated. */
    request->rows = call.rows;
    request->n_rows = call.n_rows;
    request->cold = cold;
}

fio_status fio_survey_spans(fio_request *request, fio_wanted wanted)
{
    fio_guarded(survey_spans, &(survey_call){request, request->rows, request->n_rows, wanted});
    return request->supply.missing.count ? FIO_NEEDS_BYTES : FIO_OK;
}
