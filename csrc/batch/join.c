/*
 * Rows that are made of slices of records, as windows and packed rows are.
 *
 * The slices are a request of their own, which checks them and packs them end to end. A row's spans
 * then point into that, or at a padded copy, and the row is batched like any other.
 */
#include "internal.h"

#define IGNORED (-100)
#define SPARE_POSITIONS 64

/* One row's share of the runs. */
typedef struct {
    const fio_slice *first, *end;
    int64_t start; /* in the packed arrays */
    int64_t count; /* of its elements, which may be one more than the row's length */
} share;

/* Sets out[at] and on to 0, 1, 2, ... It may write up to SPARE_POSITIONS more, since a loop with
 * no remainder to finish is mispredicted only once. */
static void count_up(void *out, bool is_narrow, int64_t at, int64_t count)
{
    if (is_narrow) {
        typedef uint16_t eight __attribute__((vector_size(16), aligned(2), may_alias));
        eight positions = {0, 1, 2, 3, 4, 5, 6, 7}, *next = (eight *)((uint16_t *)out + at);
        for (int64_t k = 0; k < count; k += SPARE_POSITIONS)
            for (int part = 0; part < SPARE_POSITIONS / 8; part++, positions += 8)
                *next++ = positions;
    } else {
        for (int64_t k = 0; k < count; k++)
            ((int64_t *)out)[at + k] = k;
    }
}

static void fill_positions(void *out, bool is_narrow, int64_t length, share runs)
{
    int64_t at = 0;
    for (const fio_slice *run = runs.first; run < runs.end && at < length; run++) {
        int64_t count = run->stop - run->start < length - at ? run->stop - run->start : length - at;
        count_up(out, is_narrow, at, count);
        at += count;
    }
    count_up(out, is_narrow, at, length - at);
}

#define IGNORE_EQUAL(Item) \
    { \
        Item wanted; \
        memcpy(&wanted, mask->item, sizeof wanted); \
        for (int64_t k = 0; k < count; k++) \
            out[k] = ((const Item *)items)[start + k] == wanted ? IGNORED : out[k]; \
    } \
    break

/* `out` holds `count` elements of the runs, from `start` on. */
static void apply_mask(int64_t *restrict out, const fio_request *runs, const fio_join_mask *mask,
                       int64_t start, int64_t count)
{
    const void *items = runs->results[mask->output].arrays[FIO_VALUES].data;
    switch (runs->recipe->outputs[mask->output].item_nbytes) {
    case 1:
        IGNORE_EQUAL(uint8_t);
    case 2:
        IGNORE_EQUAL(uint16_t);
    case 4:
        IGNORE_EQUAL(uint32_t);
    default:
        IGNORE_EQUAL(uint64_t);
    }
}

static void fill_labels(int64_t *out, const fio_join *join, const fio_joined_field *field,
                        share runs, const uint8_t *values, uint64_t item_nbytes)
{
    int64_t length = join->length, shift = field->role != FIO_JOIN_LABELS, at = 0;
    int64_t count = runs.count - shift < length ? runs.count - shift : length;
    values += (uint64_t)shift * item_nbytes;
    if (field->widening.convert)
        fio_active.convert(&field->widening, (uint8_t *)out, values, (uint64_t)count);
    else
        memcpy(out, values, (size_t)count * sizeof *out);
    for (size_t k = 0; k < join->n_masks; k++)
        apply_mask(out, join->runs, &join->masks[k], runs.start + shift, count);
    for (int64_t k = count; k < length; k++)
        out[k] = IGNORED;
    for (const fio_slice *run = runs.first; field->role != FIO_JOIN_NEXT && run < runs.end; run++) {
        int64_t end = at + run->stop - run->start, place = shift ? end - 1 : at;
        if (place < length)
            out[place] = IGNORED;
        at = end;
    }
}

/* Gives a span a row of items. The gather can widen them straight into the batch, which
 * saves a copy of them. */
static fio_status take_items(fio_request *request, const fio_joined_field *field,
                             const uint8_t *items, uint64_t item_nbytes, bool for_gather,
                             fio_span *span)
{
    uint64_t count = (uint64_t)span->dims[0];
    span->data = items;
    if (!field->widening.convert)
        return FIO_OK;
    if (!for_gather) {
        uint8_t *wide = fio_allocate(request, span->nbytes);
        if (!(span->data = wide))
            return FIO_NO_MEMORY;
        fio_active.convert(&field->widening, wide, items, count);
        return FIO_OK;
    }
    fio_input *input = fio_allocate(request, sizeof *input);
    if (!input)
        return FIO_NO_MEMORY;
    *input = (fio_input){item_nbytes, field->widening};
    span->narrow = input;
    span->nbytes = count * item_nbytes;
    span->flags = FIO_SPAN_NARROW;
    return FIO_OK;
}

static fio_status join_field(fio_request *request, const fio_join *join, uint32_t f, share runs,
                             bool for_gather, fio_span *span)
{
    const fio_joined_field *field = &join->fields[f];
    const fio_result *packed = &join->runs->results[field->output];
    uint32_t rank = join->layout->fields[f].rank;
    uint64_t item_nbytes = join->runs->recipe->outputs[field->output].item_nbytes, step;
    int64_t *dims = fio_allocate(request, rank * sizeof *dims);
    if (!dims)
        return FIO_NO_MEMORY;
    memcpy(dims, packed->dims, rank * sizeof *dims);
    dims[0] = join->length;
    *span = (fio_span){.dims = dims};
    fio_product(item_nbytes, dims + 1, rank - 1, &step);
    if (!fio_product(join->layout->fields[f].item_nbytes, dims, rank, &span->nbytes)
        || span->nbytes > request->limit_nbytes)
        return FIO_NO_MEMORY;

    if (field->role == FIO_JOIN_POSITIONS) {
        bool is_narrow = field->widening.convert;
        item_nbytes = is_narrow ? sizeof(uint16_t) : sizeof(int64_t);
        void *positions =
            fio_allocate(request, ((uint64_t)join->length + SPARE_POSITIONS) * item_nbytes);
        if (!positions)
            return FIO_NO_MEMORY;
        fill_positions(positions, is_narrow, join->length, runs);
        return take_items(request, field, positions, item_nbytes, for_gather, span);
    }
    const uint8_t *values = packed->arrays[FIO_VALUES].data + (uint64_t)runs.start * step;
    if (field->role == FIO_JOIN_VALUES && runs.count >= join->length)
        return take_items(request, field, values, item_nbytes, for_gather, span);
    if (field->role == FIO_JOIN_NEXT && runs.count > join->length && !join->n_masks)
        return take_items(request, field, values + step, item_nbytes, for_gather, span);
    uint64_t made_nbytes =
        field->role == FIO_JOIN_VALUES ? (uint64_t)join->length * step : span->nbytes;
    void *made = fio_allocate(request, made_nbytes);
    if (!(span->data = made))
        return FIO_NO_MEMORY;
    if (field->role != FIO_JOIN_VALUES) {
        fill_labels(made, join, field, runs, values, step);
    } else if (made_nbytes) {
        uint64_t nbytes = (uint64_t)runs.count * step;
        memcpy(made, values, nbytes);
        fio_active.fill((uint8_t *)made + nbytes, field->fill, item_nbytes,
                        (made_nbytes - nbytes) / item_nbytes);
        return take_items(request, field, made, item_nbytes, for_gather, span);
    }
    return FIO_OK;
}

static fio_status join_all(fio_request *request, const fio_join *join, bool for_gather)
{
    share runs = {0};
    for (size_t k = 0; k < join->n_rows; k++) {
        runs = (share){join->runs->slices + join->firsts[k],
                       join->runs->slices + join->firsts[k + 1], runs.start + runs.count, 0};
        for (const fio_slice *run = runs.first; run < runs.end; run++)
            runs.count += run->stop - run->start;
        fio_row *row = &request->rows[join->rows ? (size_t)join->rows[k] : k];
        if (!(row->spans = fio_allocate(request, join->layout->n_fields * sizeof(fio_span))))
            return FIO_NO_MEMORY;
        for (uint32_t f = 0; f < join->layout->n_fields; f++)
            TRY(join_field(request, join, f, runs, for_gather, &row->spans[f]));
        row->layout = join->layout;
        row->projection = join->projection;
    }
    return FIO_OK;
}

fio_status fio_join_rows(fio_request *request, bool for_gather)
{
    for (const fio_join *join = request->joins; join; join = join->next)
        if (fio_request_run(join->runs) != FIO_OK)
            return FIO_NEEDS_RUNS;
    for (const fio_join *join = request->joins; join; join = join->next)
        TRY(join_all(request, join, for_gather && !join->projection->has_paths));
    request->joins = NULL;
    return FIO_OK;
}
