/*
 * A request's memory, and the order of its stages.
 *
 * The core never waits for Python or for a store. A stage that needs either returns a status, and
 * the next call starts that stage from its beginning. So every stage must be safe to run again,
 * wherever it stopped. It stops at the first byte of a fetched file that is missing; the survey
 * then lists all that the batch lacks, so that a .fio batch takes two or three rounds.
 */
#include "cursor.h"

#define BLOCK_NBYTES (96u << 10) /* under the size at which malloc maps fresh pages */
#define MIN_HINTED_ROWS 4

enum { FILLING, LOCATED, MATCHED, PLANNED, PLACED, GATHERED, DECODED };

struct fio_block {
    _Alignas(16) struct fio_block *next;
};

void *fio_request_grow(fio_request *request, size_t nbytes)
{
    bool alone = !FIO_SHARES_BLOCKS || nbytes > BLOCK_NBYTES / 4;
    struct fio_block *block =
        nbytes >> 62 ? NULL : fio_buffer_acquire(sizeof *block + (alone ? nbytes : BLOCK_NBYTES));
    if (!block)
        return NULL;
    block->next = request->blocks;
    request->blocks = block;
    uint8_t *memory = (uint8_t *)(block + 1);
    if (!alone) {
        request->free_start = memory + ((nbytes + 15) & ~(size_t)15);
        request->free_end = memory + BLOCK_NBYTES;
    }
    return memory;
}

void *fio_request_allocate(fio_request *request, size_t nbytes)
{
    return fio_allocate(request, nbytes);
}

fio_status fio_request_init(fio_request *request, size_t n_rows)
{
    memset(request, 0, offsetof(fio_request, first_block));
    request->limit_nbytes = INT64_MAX;
    request->free_start = request->first_block + -(uintptr_t)request->first_block % 16;
    request->free_end = request->free_start + sizeof request->first_block - 16;
    if (n_rows >> 48 || !(request->rows = fio_allocate(request, n_rows * sizeof(fio_row))))
        return FIO_NO_MEMORY;
    memset(request->rows, 0, n_rows * sizeof(fio_row));
    request->n_rows = n_rows;
    return FIO_OK;
}

void fio_request_free(fio_request *request)
{
    if (request->results && !request->own_memory)
        for (size_t i = 0; i < request->n_results; i++)
            for (int k = 0; k < FIO_N_ARRAYS; k++)
                fio_buffer_release(request->results[i].arrays[k].data);
    fio_close_files(request);
    for (struct fio_block *block = request->blocks, *next; block; block = next) {
        next = block->next;
        fio_buffer_release(block);
    }
    fio_supply_free(&request->supply);
    memset(request, 0, offsetof(fio_request, first_block));
}

/* With no memory given, each array gets a buffer of its own, so that keeping a batch's labels does
 * not keep its images. */
static fio_status place(fio_request *request, uint8_t *memory)
{
    for (size_t i = 0; i < request->recipe->n_outputs; i++)
        for (int k = 0; k < FIO_N_ARRAYS; k++) {
            fio_array *array = &request->results[i].arrays[k];
            if (!request->recipe->outputs[i].wanted[k])
                continue;
            if (!(array->data = memory ? memory : fio_buffer_acquire(array->nbytes)))
                return FIO_NO_MEMORY;
            if (memory)
                memory += fio_aligned(array->nbytes);
        }
    request->stage = PLACED;
    return FIO_OK;
}

void fio_request_place(fio_request *request, uint8_t *memory) { place(request, memory); }

static fio_status locate(fio_request *request)
{
    if (request->stage == FILLING) {
        TRY(fio_locate(request));
        request->stage = LOCATED;
    }
    for (size_t i = 0; i < request->n_rows; i++)
        if (!request->rows[i].layout)
            return FIO_NEEDS_LAYOUT;
    return request->unopened ? fio_open_spans(request) : FIO_OK;
}

/* A batch leaves this check to fio_match_recipe, which has only the distinct projections to look
 * at. */
static fio_status locate_members(fio_request *request)
{
    TRY(locate(request));
    for (const fio_row *row = request->rows; row < request->rows + request->n_rows; row++)
        if (row->projection && row->projection->has_paths)
            return FIO_NEEDS_MEMBERS;
    /* One record's bytes can be on their way while the caller makes its arrays. */
    const fio_row *row = request->rows;
    for (size_t k = 0; request->n_rows == 1 && row->projection && k < row->projection->n_selected;
         k++)
        fio_prefetch_span(&row->spans[row->projection->fields[k]]);
    return FIO_OK;
}

static fio_status run(fio_request *request)
{
    if (request->stage == FILLING && (request->is_taken = fio_plan_take(request)))
        request->stage = PLANNED;
    if (request->stage < MATCHED) {
        TRY(locate(request));
        TRY(fio_match_recipe(request));
        request->stage = MATCHED;
    }
    if (request->stage < PLANNED) {
        if (request->slices) /* A compressed span can't be sliced. */
            TRY(request->compressed ? FIO_NEEDS_DECOMPRESS : fio_slice_rows(request));
        if (request->decodes)
            TRY(fio_list_jobs(request));
        TRY(fio_plan(request));
        request->stage = PLANNED;
    }
    if (request->compressed)
        return FIO_NEEDS_DECOMPRESS;
    if (request->stage < PLACED)
        TRY(request->own_memory ? FIO_NEEDS_MEMORY : place(request, NULL));
    TRY(request->is_taken ? fio_take(request) : fio_gather(request));
    request->stage = GATHERED;
    return FIO_OK;
}

typedef struct {
    fio_status (*step)(fio_request *);
    fio_request *request;
} step_call;

static fio_status call_step(void *argument)
{
    step_call *call = argument;
    return call->step(call->request);
}

static fio_status remember(fio_request *request, fio_status status)
{
    if (status >= FIO_OS_ERROR) {
        request->problem.status = status;
        request->problem.error = errno;
    }
    return status;
}

bool fio_is_scattered(const fio_request *request)
{
    const fio_row *rows = request->rows;
    for (size_t i = 1; i < request->n_rows; i++)
        if (!rows[i].segment || rows[i].number != rows[i - 1].number + 1)
            return true;
    return false;
}

static fio_status supplied(fio_request *request, fio_status (*step)(fio_request *),
                           fio_wanted wanted)
{
    fio_use_supply(&request->supply);
    /* One record is fetched straight after it is located, and that call is a tenth of its cost. */
    if (step != fio_fetch || request->n_rows > 1 || request->stage == FILLING)
        fio_guard_install();
    fio_status status = fio_guarded_again(call_step, &(step_call){step, request});
    remember(request, status);
    if (status == FIO_NEEDS_BYTES) {
        if (request->stage == FILLING)
            fio_survey_places(request, wanted);
        if (wanted != FIO_WANTS_PLACES)
            fio_survey_spans(request, wanted);
    }
    fio_use_supply(NULL);
    return status;
}

static fio_status perform(fio_request *request, fio_status (*step)(fio_request *),
                          fio_wanted wanted)
{
    TRY(request->problem.status);
    size_t n_read = request->n_rows;
    for (const fio_join *join = request->joins; join; join = join->next)
        n_read -= join->n_rows;
    if (request->joins) /* outside the guard, which does not nest */
        TRY(remember(request, fio_join_rows(request, step == run && !request->slices)));
    bool may_hint = n_read >= MIN_HINTED_ROWS && fio_is_scattered(request);
    if (request->stage == FILLING)
        request->cold = may_hint && fio_is_cold();
    fio_reads before = may_hint ? fio_reads_since((fio_reads){0}) : (fio_reads){0};
    fio_status status = supplied(request, step, wanted);
    if (may_hint)
        fio_note_reads(request->n_rows, request->cold, fio_reads_since(before));
    return status;
}

fio_status fio_request_locate(fio_request *request)
{
    return perform(request, locate_members, FIO_WANTS_PLACES);
}
fio_status fio_request_fetch(fio_request *request)
{
    return perform(request, fio_fetch, FIO_WANTS_DESTINATIONS);
}
fio_status fio_request_check(fio_request *request)
{
    return perform(request, fio_check, FIO_WANTS_ALL);
}

fio_status fio_request_survey(fio_request *request)
{
    TRY(request->problem.status);
    if (request->stage == FILLING) {
        TRY(supplied(request, fio_locate, FIO_WANTS_SELECTED));
        request->stage = LOCATED;
    }
    fio_use_supply(&request->supply);
    fio_status status = fio_survey_spans(request, FIO_WANTS_SELECTED);
    fio_use_supply(NULL);
    return status;
}

bool fio_request_is_done(const fio_request *request) { return request->stage == DECODED; }

static fio_status perform_unguarded(fio_request *request, fio_status (*step)(fio_request *))
{
    fio_use_supply(&request->supply);
    fio_status status = remember(request, step(request));
    fio_use_supply(NULL);
    return status;
}

fio_status fio_request_run(fio_request *request)
{
    while (request->stage < GATHERED) {
        fio_status status = perform(request, run, FIO_WANTS_SELECTED);
        TRY(status == FIO_NEEDS_LENGTHS ? perform_unguarded(request, fio_measure_jobs) : status);
    }
    TRY(request->problem.status);
    if (request->stage < DECODED) {
        fio_status status = request->n_jobs ? perform_unguarded(request, fio_decode_jobs) : FIO_OK;
        fio_release_descriptors(request);
        TRY(status);
        request->stage = DECODED;
    }
    return FIO_OK;
}

void fio_request_rematch(fio_request *request)
{
    request->stage = LOCATED;
    request->recipe = NULL;
    request->variants = NULL;
    request->results = NULL;
    for (fio_row *row = request->rows; row < request->rows + request->n_rows; row++) {
        row->bindings = NULL;
        for (uint32_t f = 0; f < row->layout->n_fields; f++)
            request->compressed |= row->spans[f].flags & FIO_SPAN_COMPRESSED;
    }
}

fio_status fio_request_resolve(fio_request *request, size_t row, const fio_layout *layout,
                               const fio_projection *projection)
{
    TRY(request->problem.status);
    request->problem.row = row;
    TRY(remember(request, fio_parse_inline_frame(request, &request->rows[row], layout)));
    request->rows[row].layout = layout;
    request->rows[row].projection = projection;
    return FIO_OK;
}
