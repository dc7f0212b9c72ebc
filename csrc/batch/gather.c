/*
 * Moves located spans into a planned batch. Each span is copied, checksummed and converted while it
 * is in cache, and each byte of the batch is written once.
 */
#include "cursor.h"

#define CONVERTED_NBYTES 8192 /* at a time, so that the checksum leaves them in cache */

/* One output while it is being filled. */
typedef struct {
    const fio_output *output;
    const fio_result *result;
    uint8_t *next;
    uint64_t strides[FIO_MAX_RANK]; /* in items, of one step along each axis */
    int64_t packed_length;          /* so far */
    bool empty, fill_is_one_byte;
} target;

FIO_INLINE void pad(target *to, uint64_t count)
{
    const fio_output *output = to->output;
    uint64_t nbytes = count * output->item_nbytes;
    if (!nbytes)
        return;
    if (to->fill_is_one_byte)
        memset(to->next, output->fill[0], nbytes);
    else
        fio_active.fill(to->next, output->fill, output->item_nbytes, count);
    to->next += nbytes;
}

#define SWAP(Unit, reverse) \
    for (size_t at = 0; at < nbytes; at += sizeof(Unit)) { \
        Unit unit; \
        memcpy(&unit, in + at, sizeof unit); \
        unit = reverse(unit); \
        memcpy(out + at, &unit, sizeof unit); \
    } \
    break

static void swap(uint8_t *restrict out, const uint8_t *restrict in, size_t nbytes, uint32_t unit)
{
    switch (unit) {
    case 2:
        SWAP(uint16_t, __builtin_bswap16);
    case 4:
        SWAP(uint32_t, __builtin_bswap32);
    default:
        SWAP(uint64_t, __builtin_bswap64);
    }
}

static fio_status convert(target *to, fio_cursor *from, const fio_input *input, uint64_t count)
{
    const fio_conversion *how = &input->conversion;
    for (uint64_t left = count * input->item_nbytes, nbytes; left; left -= nbytes) {
        uint8_t swapped[CONVERTED_NBYTES];
        const uint8_t *data;
        nbytes = min_u64(left, CONVERTED_NBYTES);
        TRY(cursor_take(from, &data, &nbytes));
        cursor_sum(from, data, nbytes);
        if (how->swap_nbytes)
            swap(how->convert ? swapped : to->next, data, nbytes, how->swap_nbytes);
        if (!how->convert) {
            to->next += nbytes;
            continue;
        }
        uint64_t items = nbytes >> __builtin_ctzll(input->item_nbytes);
        data = how->swap_nbytes ? swapped : data;
        if (!fio_active.convert(how, to->next, data, items * how->lanes)) {
            TRY(cursor_close(from)); /* Damage is the likelier cause, so rule it out first. */
            return FIO_UNFIT_VALUE;
        }
        to->next += items * to->output->item_nbytes;
    }
    return FIO_OK;
}

FIO_INLINE fio_status copy(target *to, fio_cursor *from, const fio_input *input, uint64_t count)
{
    if (fio_converts(input)) {
        /* On a copy, so that the plain path's cursor can stay in registers. */
        fio_cursor cursor = *from;
        fio_status status = convert(to, &cursor, input, count);
        *from = cursor;
        return status;
    }
    uint8_t *out = to->next;
    to->next += count * input->item_nbytes;
    return cursor_copy(from, out, count * input->item_nbytes);
}

/* Copies `length` steps along an axis, for a span that is short on axes up to `last_short`. */
static fio_status copy_ragged(target *to, fio_cursor *from, const fio_input *input, uint32_t axis,
                              int64_t length, uint32_t last_short)
{
    if (axis == last_short)
        return copy(to, from, input, (uint64_t)length * to->strides[axis]);
    int64_t inner = from->span->dims[axis + 1];
    for (int64_t step = 0; step < length; step++) {
        TRY(copy_ragged(to, from, input, axis + 1, inner, last_short));
        pad(to, (uint64_t)(to->result->dims[axis + 1] - inner) * to->strides[axis + 1]);
    }
    return FIO_OK;
}

/* Copies and pads `length` steps along `axis`, which is the output's. */
FIO_INLINE fio_status copy_steps(target *to, fio_cursor *from, const fio_input *input,
                                 uint32_t axis, int64_t length)
{
    const fio_output *output = to->output;
    const int64_t *widths = to->result->dims;
    uint64_t missing = output->mode == FIO_PAD ? (uint64_t)(widths[axis] - length) : 0;
    uint32_t last_short = output->rank - 1;
    while (last_short > axis && from->span->dims[last_short] == widths[last_short])
        last_short--;

    if (output->pad_left)
        pad(to, missing * to->strides[axis]);
    uint8_t *start = to->next;
    if (last_short > axis) {
        fio_cursor cursor = *from;
        TRY(copy_ragged(to, &cursor, input, axis, length, last_short));
        *from = cursor;
    } else {
        TRY(copy(to, from, input, (uint64_t)length * to->strides[axis]));
    }
    if (output->first && length)
        fio_active.fill(start, output->first, output->item_nbytes, to->strides[axis]);
    if (!output->pad_left)
        pad(to, missing * to->strides[axis]);
    return FIO_OK;
}

/* For an output whose axis is not the first: walks the axes before it, from `axis` on. */
static fio_status copy_outer(target *to, fio_cursor *from, const fio_input *input, uint32_t axis,
                             int64_t length)
{
    const fio_output *output = to->output;
    const int64_t *dims = from->span->dims, *widths = to->result->dims;
    if (axis < output->axis) {
        for (int64_t step = 0; step < dims[axis]; step++)
            TRY(copy_outer(to, from, input, axis + 1, length));
        pad(to, (uint64_t)(widths[axis] - dims[axis]) * to->strides[axis]);
        return FIO_OK;
    }
    TRY(copy_steps(to, from, input, axis, length));
    if (output->mode == FIO_PACK) /* past the other rows' share */
        to->next += (uint64_t)(widths[axis] - length) * to->strides[axis] * output->item_nbytes;
    uint64_t cut_nbytes = (uint64_t)(dims[axis] - length) * input->item_nbytes;
    while (++axis < output->rank)
        cut_nbytes *= (uint64_t)dims[axis];
    return cursor_skip(from, cut_nbytes);
}

FIO_INLINE fio_status copy_row(target *to, fio_cursor *from, const fio_input *input, int64_t length)
{
    const fio_output *output = to->output;
    if (!output->axis)
        return copy_steps(to, from, input, 0, length);
    if (output->mode == FIO_PACK)
        to->next = to->result->arrays[FIO_VALUES].data
                 + (uint64_t)to->packed_length * to->strides[output->axis] * output->item_nbytes;
    fio_cursor cursor = *from;
    fio_status status = copy_outer(to, &cursor, input, 0, length);
    *from = cursor;
    return status;
}

FIO_INLINE void describe_row(target *to, size_t row, int64_t length)
{
    const fio_array *arrays = to->result->arrays;
    const bool *wanted = to->output->wanted;
    if (wanted[FIO_LENGTHS])
        ((int64_t *)arrays[FIO_LENGTHS].data)[row] = length;
    if (wanted[FIO_MASK]) {
        size_t width = (size_t)to->result->dims[to->output->axis];
        bool left = to->output->pad_left;
        size_t split = left ? width - (size_t)length : (size_t)length;
        memset(arrays[FIO_MASK].data + row * width, !left, split);
        memset(arrays[FIO_MASK].data + row * width + split, left, width - split);
    }
    if (wanted[FIO_POSITIONS]) {
        int64_t *positions = (int64_t *)arrays[FIO_POSITIONS].data + to->packed_length;
        for (int64_t k = 0; k < length; k++)
            positions[k] = k;
    }
    if (wanted[FIO_SEGMENTS]) {
        int64_t *segments = (int64_t *)arrays[FIO_SEGMENTS].data + to->packed_length;
        for (int64_t k = 0; k < length; k++)
            segments[k] = (int64_t)row;
    }
    if (to->output->mode == FIO_PACK)
        to->packed_length += length;
    if (wanted[FIO_OFFSETS])
        ((int32_t *)arrays[FIO_OFFSETS].data)[row + 1] = (int32_t)to->packed_length;
}

static fio_status widen(fio_request *request, fio_span *span)
{
    uint64_t count = (uint64_t)span->dims[0], nbytes = count * sizeof(int64_t);
    uint8_t *wide = fio_allocate(request, nbytes);
    if (!wide)
        return FIO_NO_MEMORY;
    fio_active.convert(&span->narrow->conversion, wide, span->data, count);
    *span = (fio_span){.data = wide, .nbytes = nbytes, .dims = span->dims};
    return FIO_OK;
}

FIO_INLINE fio_status gather_span(fio_request *request, target *to, size_t i, size_t k)
{
    const fio_output *output = to->output;
    const fio_row *row = &request->rows[i];
    const fio_input *input = row->bindings[k].input;
    fio_span *span = &row->spans[row->bindings[k].field];
    request->problem.field = row->bindings[k].field;
    fio_at_row(request, i);
    if (UNLIKELY(span->flags & FIO_SPAN_NARROW)) {
        if (output->mode < FIO_LOAD && !fio_converts(input))
            input = span->narrow;
        else
            TRY(widen(request, span));
    }
    if (output->mode >= FIO_LOAD) {
        if (output->mode == FIO_DECODE || (!span->file && !(span->flags & FIO_SPAN_CHECK)))
            return FIO_OK;
        uint8_t *memory = fio_allocate(request, span->nbytes);
        return memory ? fio_move_span(request, span, memory) : FIO_NO_MEMORY;
    }
    fio_cursor from = cursor_open(request, span);
    if (UNLIKELY(span->lead_nbytes))
        TRY(cursor_skip(&from, span->lead_nbytes));
    if (output->rank) {
        int64_t length = fio_kept_length(output, span);
        if (!to->empty)
            TRY(copy_row(to, &from, input, length));
        describe_row(to, i, length);
    } else {
        TRY(copy(to, &from, input, 1));
    }
    return cursor_close(&from);
}

static void aim(target *to, const fio_output *output, const fio_result *result)
{
    *to = (target){.output = output,
                   .result = result,
                   .next = result->arrays[FIO_VALUES].data,
                   .empty = !result->arrays[FIO_VALUES].nbytes};
    if (output->mode >= FIO_LOAD)
        return;
    uint64_t stride = 1;
    for (uint32_t axis = output->rank; axis--; stride *= (uint64_t)result->dims[axis])
        to->strides[axis] = stride;
    to->fill_is_one_byte = output->mode != FIO_PAD || !output->fill || !output->item_nbytes
                        || !memcmp(output->fill, output->fill + 1, output->item_nbytes - 1);
    if (output->wanted[FIO_OFFSETS])
        *(int32_t *)result->arrays[FIO_OFFSETS].data = 0;
}

/* Has the pages of all spans looked up at once. The look-ups overlap only in a loop this short. */
static void touch_pages(const fio_request *request)
{
    for (size_t k = 0; k < request->recipe->n_outputs; k++)
        for (const fio_row *row = request->rows; row < request->rows + request->n_rows; row++) {
            const fio_span *span = fio_input_span(row, k);
            __builtin_prefetch(span->data);
            __builtin_prefetch((const void *)((uintptr_t)span->data + span->nbytes));
        }
}

fio_status fio_gather(fio_request *request)
{
    const fio_output *outputs = request->recipe->outputs;
    size_t n_outputs = request->recipe->n_outputs, n_rows = request->n_rows;
    target *targets = fio_allocate(request, n_outputs * sizeof *targets);
    if (!targets)
        return FIO_NO_MEMORY;
    for (size_t k = 0; k < n_outputs; k++)
        aim(&targets[k], &outputs[k], &request->results[k]);

    fio_hints hints = fio_hints_for(request);
    for (size_t i = 0; request->cold && i < n_rows; i++)
        for (size_t k = 0; k < n_outputs; k++)
            if (fio_reads_whole(&outputs[k]))
                fio_hint_span(&hints, fio_input_span(&request->rows[i], k));
    fio_hints_flush(&hints);
    if (fio_can_stack(request))
        return fio_stack(request);

    if (fio_is_scattered(request))
        touch_pages(request);
    for (size_t i = 0; i < n_rows; i++)
        for (size_t k = 0; k < n_outputs; k++) {
            if (i + AHEAD_ROWS < n_rows)
                fio_prefetch_span(fio_input_span(&request->rows[i + AHEAD_ROWS], k));
            request->problem.output = k;
            TRY(gather_span(request, &targets[k], i, k));
        }
    for (size_t k = 0; k < n_outputs; k++)
        if (outputs[k].shift_by)
            TRY(fio_shift_rows(request, k));
    return FIO_OK;
}
