/* The locator for records in Arrow's layout. It reads Arrow's own offsets, and keeps no index. */
#include "internal.h"

static const int64_t no_dims[1];

/* Where item `index` of an array is, if `count` items from there are within the file. */
FIO_INLINE bool place_of(const fio_file *file, int64_t array, int64_t index, int64_t count,
                         uint64_t item_nbytes, uint64_t *offset, uint64_t *nbytes)
{
    return array >= 0 && fio_product(item_nbytes, &index, 1, offset)
        && fio_product(item_nbytes, &count, 1, nbytes)
        && fio_within(file, *offset += (uint64_t)array, *nbytes);
}

FIO_INLINE fio_status read_items(fio_file *file, int64_t array, int64_t index, int64_t count,
                                 uint64_t item_nbytes, void *out)
{
    uint64_t offset, nbytes;
    if (!place_of(file, array, index, count, item_nbytes, &offset, &nbytes))
        return FIO_OUT_OF_BOUNDS;
    if (!file->map)
        return fio_file_copy(file, offset, nbytes, out);
    memcpy(out, file->map + offset, nbytes);
    return FIO_OK;
}

/* Whether bits `start` to `stop` are all set. With `out`, each also becomes a byte there. */
static fio_status read_bits(fio_file *file, int64_t array, int64_t start, int64_t stop,
                            uint8_t *out, bool *all)
{
    uint8_t bytes[512];
    *all = true;
    while (start < stop) {
        int64_t first = start / 8, count = (stop - 1) / 8 + 1 - first;
        count = (int64_t)min_u64((uint64_t)count, sizeof bytes);
        TRY(read_items(file, array, first, count, 1, bytes));
        for (; start < stop && start / 8 < first + count; start++) {
            uint8_t bit = bytes[start / 8 - first] >> start % 8 & 1;
            *all &= bit;
            if (out)
                *out++ = bit;
        }
    }
    return FIO_OK;
}

/* Where an entry's children start and stop. */
FIO_INLINE fio_status read_bounds(fio_file *file, const fio_node *node, uint32_t offset_nbytes,
                                  int64_t entry, int64_t *bounds)
{
    if (offset_nbytes == 8) {
        TRY(read_items(file, node->data, entry, 2, 8, bounds));
    } else {
        int32_t narrow[2];
        TRY(read_items(file, node->data, entry, 2, 4, narrow));
        bounds[0] = narrow[0];
        bounds[1] = narrow[1];
    }
    return 0 <= bounds[0] && bounds[0] <= bounds[1] && bounds[1] <= node[1].length
             ? FIO_OK
             : FIO_BAD_OFFSETS;
}

FIO_INLINE fio_status leave_empty(fio_span *span, uint32_t flags)
{
    *span = (fio_span){.data = (const uint8_t *)no_dims, .dims = no_dims, .flags = flags};
    return FIO_OK;
}

/* Points a span of items from `start` on at a copy, in which `null` stands for those that are. */
static fio_status replace_nulls(fio_request *request, const fio_node *node, int64_t start,
                                const uint8_t *null, uint64_t item_nbytes, fio_span *span)
{
    uint64_t count = span->nbytes / item_nbytes;
    uint8_t *items = fio_allocate(request, span->nbytes + count), *valid = items + span->nbytes;
    bool all;
    if (!items)
        return FIO_NO_MEMORY;
    TRY(fio_file_copy(span->file, span->offset, span->nbytes, items));
    TRY(read_bits(span->file, node->validity, start, start + (int64_t)count, valid, &all));
    for (uint64_t k = 0; k < count; k++)
        if (!valid[k])
            memcpy(items + k * item_nbytes, null, item_nbytes);
    *span = (fio_span){.data = items, .nbytes = span->nbytes, .dims = span->dims};
    return FIO_OK;
}

FIO_INLINE fio_status locate_field(fio_request *request, fio_file *file, const fio_nest *nest,
                                   const fio_node *node, const fio_field *field, int64_t start,
                                   fio_span *span)
{
    int64_t stop = start + 1, first_size = -1, bounds[2];
    bool all = true;
    for (uint32_t depth = 0;; depth++, node++) {
        if (stop > node->length)
            return FIO_BAD_OFFSETS;
        if (UNLIKELY(node->validity >= 0)) {
            TRY(read_bits(file, node->validity, start, stop, NULL, &all));
            if (!all
                && !(nest->null && request->known && (depth == nest->n_levels || !field->rank)))
                return leave_empty(span, depth ? FIO_SPAN_IRREGULAR : FIO_SPAN_NULL);
            if (!all && !field->rank) {
                *span =
                    (fio_span){.data = nest->null, .nbytes = field->item_nbytes, .dims = no_dims};
                return FIO_OK;
            }
        }
        if (depth == nest->n_levels)
            break;
        const fio_level *level = &nest->levels[depth];
        if (!level->offset_nbytes) {
            if (__builtin_mul_overflow(stop, level->size, &stop))
                return FIO_BAD_OFFSETS;
            start *= level->size;
            node += level->skipped_nodes;
            continue;
        }
        int64_t last = stop;
        stop = 0;
        for (int64_t entry = start, first = start; entry < last; entry++) {
            TRY(read_bounds(file, node, level->offset_nbytes, entry, bounds));
            if (level->size >= 0 && bounds[1] - bounds[0] != level->size)
                return leave_empty(span, FIO_SPAN_IRREGULAR);
            start = entry == first ? bounds[0] : start;
            stop = bounds[1];
        }
        start = stop ? start : 0;
        first_size = first_size < 0 ? stop - start : first_size;
    }

    const int64_t *dims = nest->dims;
    if (field->rank && dims[0] < 0) {
        int64_t *own = fio_allocate(request, field->rank * sizeof *own);
        if (!own)
            return FIO_NO_MEMORY;
        own[0] = first_size;
        for (uint32_t axis = 1; axis < field->rank; axis++)
            own[axis] = dims[axis];
        dims = own;
    }
    /* The dimensions decide how much is read, since the batch is planned by them. */
    uint64_t count, offset, nbytes;
    if (!fio_product(1, dims, field->rank, &count) || (int64_t)count != stop - start)
        return FIO_BAD_OFFSETS;
    if (UNLIKELY(nest->bits)) {
        if (count / 8 > file->size)
            return FIO_OUT_OF_BOUNDS;
        uint8_t *bytes = fio_allocate(request, count);
        *span = (fio_span){.data = bytes, .nbytes = count, .dims = dims};
        return bytes ? read_bits(file, node->data, start, stop, bytes, &all) : FIO_NO_MEMORY;
    }
    if (!place_of(file, node->data, start, stop - start, field->item_nbytes, &offset, &nbytes))
        return FIO_OUT_OF_BOUNDS;
    /* Member by member: gcc copies a whole span through the stack here, which stalls the load. */
    memset(span, 0, sizeof *span);
    span->data = file->map ? file->map + offset : NULL;
    span->file = file;
    span->offset = offset;
    span->nbytes = nbytes;
    span->dims = dims;
    return UNLIKELY(!all)
             ? replace_nulls(request, node, start, nest->null, field->item_nbytes, span)
             : FIO_OK;
}

FIO_INLINE bool is_in_strips(const fio_row *row)
{
    return row->segment && row->segment->locator == FIO_STRIPS;
}

/* Finds a row's strip, which it keeps in `offset`, and asks early for the offsets that it needs. */
FIO_INLINE void approach(fio_row *row, fio_hints *hints)
{
    const fio_strips *strips = &row->segment->strips;
    fio_file *file = row->segment->file;
    row->offset = fio_last_start(strips->starts, strips->count, (int64_t)row->number);
    uint64_t within = row->number - (uint64_t)strips->starts[row->offset];
    for (uint32_t f = 0; f < row->segment->layouts[0]->n_fields; f++) {
        const fio_nest *nest = &strips->nests[f];
        if (nest->irregular || !nest->n_levels || !nest->levels->offset_nbytes)
            continue;
        const fio_node *node = &strips->nodes[row->offset * strips->n_nodes + nest->first_node];
        uint64_t width = nest->levels->offset_nbytes, at = (uint64_t)node->data + within * width;
        if (!fio_within(file, at, 2 * width))
            continue;
        if (hints)
            fio_hint(hints, file, at, 2 * width);
        else if (file->view)
            __builtin_prefetch(file->view + at);
    }
}

FIO_INLINE fio_status locate_row(fio_request *request, fio_row *row)
{
    const fio_strips *strips = &row->segment->strips;
    const fio_layout *layout = row->segment->layouts[0];
    const fio_node *nodes = &strips->nodes[row->offset * strips->n_nodes];
    int64_t within = (int64_t)row->number - strips->starts[row->offset];
    bool is_usual = true;
    if (!(row->spans = fio_allocate(request, layout->n_fields * sizeof(fio_span))))
        return FIO_NO_MEMORY;
    for (uint32_t f = 0; f < layout->n_fields; f++) {
        const fio_nest *nest = &strips->nests[f];
        if (nest->irregular) {
            leave_empty(&row->spans[f], FIO_SPAN_IRREGULAR);
            continue;
        }
        request->problem.field = f;
        TRY(locate_field(request, row->segment->file, nest, nodes + nest->first_node,
                         &layout->fields[f], within, &row->spans[f]));
        is_usual &= !row->spans[f].flags;
    }
    if (is_usual)
        fio_set_layout(row, 0);
    return fio_file_intact(row->segment->file);
}

fio_status fio_locate_in_strips(fio_request *request)
{
    fio_hints hints = fio_hints_for(request);
    for (fio_row *row = request->rows; row < request->rows + request->n_rows; row++)
        if (is_in_strips(row))
            approach(row, request->cold ? &hints : NULL);
    fio_hints_flush(&hints);
    for (size_t i = 0; i < request->n_rows; i++)
        if (is_in_strips(&request->rows[i])) {
            fio_at_row(request, i);
            TRY(locate_row(request, &request->rows[i]));
        }
    return FIO_OK;
}
