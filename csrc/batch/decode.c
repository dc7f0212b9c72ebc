/*
 * The mode FIO_DECODE: jobs, the loops that give them to their decoders, and what is common to all
 * decoded rows.
 *
 * A job that lacks bytes of a fetched file is passed over, so one round lists what all of them
 * lack. Each job keeps its state, and a stage that is run again does only those that are left.
 */
#include "cursor.h"

uint8_t *fio_reserve(fio_scratch *scratch, size_t nbytes)
{
    if (!scratch->data || nbytes > scratch->nbytes) {
        fio_buffer_release(scratch->data);
        scratch->data = fio_buffer_acquire(scratch->nbytes = nbytes);
    }
    return scratch->data;
}

static bool share_jobs(const fio_output *one, const fio_output *other)
{
    return one->decoding && other->decoding && one->selected == other->selected
        && one->decoding->decoder == other->decoding->decoder;
}

static bool has_own_jobs(const fio_output *outputs, size_t k)
{
    for (size_t earlier = 0; earlier < k; earlier++)
        if (share_jobs(&outputs[earlier], &outputs[k]))
            return false;
    return outputs[k].decoding;
}

size_t fio_job_next(const fio_job *job, size_t output)
{
    const fio_recipe *recipe = job->request->recipe;
    do
        output++;
    while (output < recipe->n_outputs
           && !share_jobs(&recipe->outputs[job->output], &recipe->outputs[output]));
    return output;
}

fio_job *fio_jobs_of(const fio_request *request, size_t output)
{
    const fio_output *outputs = request->recipe->outputs;
    fio_job *jobs = request->jobs;
    while (!share_jobs(&outputs[jobs->output], &outputs[output]))
        jobs += request->n_rows;
    return jobs;
}

void *fio_job_row(const fio_job *job, size_t output, int array)
{
    const fio_array *whole = &job->request->results[output].arrays[array];
    return whole->data ? whole->data + job->row * (whole->nbytes / job->request->n_rows) : NULL;
}

static fio_status add_jobs(fio_request *request, size_t k)
{
    const fio_output *output = &request->recipe->outputs[k];
    size_t note_nbytes = fio_aligned(output->decoding->decoder->note_nbytes);
    uint8_t *notes = fio_allocate(request, request->n_rows * note_nbytes);
    if (!notes)
        return FIO_NO_MEMORY;
    memset(notes, 0, request->n_rows * note_nbytes);
    for (size_t i = 0; i < request->n_rows; i++)
        request->jobs[request->n_jobs++] = (fio_job){
            request,        i, k, output->decoding->dims[output->axis], notes + i * note_nbytes,
            FIO_JOB_WAITING};
    return FIO_OK;
}

fio_status fio_list_jobs(fio_request *request)
{
    const fio_recipe *recipe = request->recipe;
    if (!request->n_jobs) {
        request->jobs =
            fio_allocate(request, recipe->n_outputs * request->n_rows * sizeof(fio_job));
        if (!request->jobs)
            return FIO_NO_MEMORY;
        for (size_t k = 0; k < recipe->n_outputs; k++)
            if (has_own_jobs(recipe->outputs, k))
                TRY(add_jobs(request, k));
    }
    for (size_t j = 0; j < request->n_jobs; j++)
        if (request->jobs[j].length < 0)
            return request->compressed ? FIO_NEEDS_DECOMPRESS : FIO_NEEDS_LENGTHS;
    return FIO_OK;
}

/* ---- Reading */

uint64_t fio_job_nbytes(const fio_job *job)
{
    return fio_input_span(&job->request->rows[job->row], job->output)->nbytes;
}

typedef struct {
    fio_request *request;
    fio_span span; /* a copy, which is narrowed */
    uint64_t offset, nbytes;
    uint8_t *out;
} read_call;

static fio_status copy_part(read_call *call)
{
    if (call->nbytes < call->span.nbytes)
        TRY(fio_narrow_span(call->request, &call->span, call->offset, call->offset + call->nbytes));
    fio_cursor cursor = cursor_open(call->request, &call->span);
    TRY(cursor_skip(&cursor, call->span.lead_nbytes));
    TRY(cursor_copy(&cursor, call->out, call->nbytes));
    return cursor_close(&cursor);
}

static fio_status read_part(void *argument)
{
    read_call *call = argument;
    fio_status status = copy_part(call);
    if (status == FIO_NEEDS_BYTES) /* The cursor has listed only the bytes that it stopped at. */
        fio_fetched_copy(call->span.file, call->span.offset, call->span.nbytes, NULL);
    return status;
}

fio_status fio_job_read(const fio_job *job, size_t output, uint64_t offset, uint64_t nbytes,
                        fio_scratch *scratch, const uint8_t **data)
{
    const fio_row *row = &job->request->rows[job->row];
    const fio_span *span = fio_input_span(row, output);
    job->request->problem.field = row->bindings[output].field;
    if (offset > span->nbytes || nbytes > span->nbytes - offset)
        return FIO_OUT_OF_BOUNDS;
    if (nbytes && !span->file && !(span->flags & FIO_SPAN_CHECK)) {
        *data = span->data + offset;
        return FIO_OK;
    }
    if (!(*data = fio_reserve(scratch, nbytes)))
        return FIO_NO_MEMORY;
    return fio_guarded(read_part, &(read_call){job->request, *span, offset, nbytes, scratch->data});
}

/* ---- The stages */

static fio_status try_job(fio_job *job, bool measuring, fio_scratch *scratch)
{
    fio_request *request = job->request;
    const fio_decoder *decoder = request->recipe->outputs[job->output].decoding->decoder;
    fio_status (*function)(fio_job *, fio_scratch *) =
        measuring ? decoder->measure : decoder->decode;
    request->problem.output = job->output;
    fio_at_row(request, job->row);
    fio_status status = function ? function(job, scratch) : FIO_DECLINED;
    if (measuring && status != FIO_OK)
        job->length = -1;
    if (status == FIO_DECLINED || (status == FIO_OK && job->length < 0))
        job->state = FIO_JOB_DECLINED;
    else if (status == FIO_OK && !measuring)
        job->state = FIO_JOB_DONE;
    return status == FIO_DECLINED ? FIO_OK : status;
}

static fio_status try_jobs(fio_request *request, bool measuring)
{
    fio_scratch scratch[FIO_N_SCRATCH] = {0};
    fio_status result = FIO_OK;
    request->n_declined = 0;
    for (size_t j = 0; j < request->n_jobs && result < FIO_OS_ERROR; j++) {
        fio_job *job = &request->jobs[j];
        if (measuring && job->length >= 0)
            continue;
        fio_status status =
            job->state == FIO_JOB_WAITING ? try_job(job, measuring, scratch) : FIO_OK;
        if (status != FIO_OK)
            result = status;
        request->n_declined += job->state == FIO_JOB_DECLINED;
    }
    int error = errno;
    for (int k = 0; k < FIO_N_SCRATCH; k++)
        fio_buffer_release(scratch[k].data);
    errno = error;
    return result;
}

fio_status fio_measure_jobs(fio_request *request)
{
    TRY(try_jobs(request, true));
    return request->n_declined ? FIO_NEEDS_LENGTHS : FIO_OK;
}

/* Each step along the axes before the output's has its own stretch of padding. */
static void pad_row(const fio_output *output, const int64_t *dims, int64_t length, uint8_t *row)
{
    uint64_t n_outer, n_inner, width = (uint64_t)dims[output->axis];
    fio_product(1, dims, output->axis, &n_outer);
    fio_product(1, dims + output->axis + 1, output->rank - output->axis - 1, &n_inner);
    for (uint64_t step = 0; step < n_outer; step++)
        fio_active.fill(row + (step * width + (uint64_t)length) * n_inner * output->item_nbytes,
                        output->fill, output->item_nbytes, (width - (uint64_t)length) * n_inner);
}

static void finish_row(const fio_job *job, size_t k)
{
    const fio_output *output = &job->request->recipe->outputs[k];
    const fio_result *result = &job->request->results[k];
    int64_t width = result->dims[output->axis];
    int64_t length = output->decoding->dims[output->axis] < 0 ? job->length : width;
    if (job->state == FIO_JOB_BAD) {
        for (int array = 0; array < FIO_N_ARRAYS; array++)
            if (output->wanted[array])
                memset(fio_job_row(job, k, array), 0,
                       result->arrays[array].nbytes / job->request->n_rows);
        return;
    }
    if (output->fill && length < width)
        pad_row(output, result->dims, length, fio_job_row(job, k, FIO_VALUES));
    if (output->wanted[FIO_LENGTHS])
        *(int64_t *)fio_job_row(job, k, FIO_LENGTHS) = length;
    if (output->wanted[FIO_MASK]) {
        uint8_t *mask = fio_job_row(job, k, FIO_MASK);
        memset(mask, 1, (size_t)length);
        memset(mask + length, 0, (size_t)(width - length));
    }
    if (output->wanted[FIO_DECODED])
        *(uint8_t *)fio_job_row(job, k, FIO_DECODED) = 1;
}

fio_status fio_decode_jobs(fio_request *request)
{
    TRY(try_jobs(request, false));
    if (request->n_declined)
        return FIO_NEEDS_DECODING;
    for (const fio_job *job = request->jobs; job < request->jobs + request->n_jobs; job++)
        for (size_t k = job->output; k < request->recipe->n_outputs; k = fio_job_next(job, k))
            finish_row(job, k);
    return FIO_OK;
}
