/* From record numbers to spans, for tables and strides. frames.c does the same for .fio. */
#include "internal.h"

/* The last segment that starts at or before the index, which passes over empty ones. */
FIO_INLINE size_t find_segment(const fio_catalog *catalog, int64_t index)
{
    size_t low = 0;
    for (size_t n = catalog->n_segments; n > 1; n -= n / 2)
        low += catalog->starts[low + n / 2] <= index ? n / 2 : 0;
    return low;
}

void fio_request_add(fio_request *request, const fio_catalog *catalog, const int64_t *indices,
                     const int64_t *rows, size_t count, const void *selection)
{
    for (size_t k = 0; k < count; k++) {
        size_t segment = find_segment(catalog, indices[k]);
        fio_row *row = &request->rows[rows ? (size_t)rows[k] : k];
        row->segment = catalog->segments[segment];
        row->number = (uint64_t)(indices[k] - catalog->starts[segment]);
        row->selection = selection;
        row->verify = catalog->verify;
    }
}

static fio_status locate_row(fio_request *request, fio_row *row)
{
    const fio_segment *segment = row->segment;
    bool table = segment->locator == FIO_TABLE;
    uint64_t number = row->number;
    const fio_layout *layout = segment->layouts[segment->which ? segment->which[number] : 0];
    const int64_t *dims = segment->dims;
    if (table)
        dims += segment->which ? (uint64_t)segment->dims_starts[number] : number * layout->n_dims;
    if (!(row->spans = fio_allocate(request, layout->n_fields * sizeof(fio_span))))
        return FIO_NO_MEMORY;

    uint64_t offset = table ? (uint64_t)segment->offsets[number] : 0, nbytes;
    for (uint32_t slot = 0; slot < layout->n_fields; slot++) {
        const fio_field *field = &layout->fields[slot];
        if (!fio_product(field->item_nbytes, dims, field->rank, &nbytes))
            return FIO_OUT_OF_BOUNDS;
        bool packed = segment->packed && segment->packed[slot].offsets;
        if (packed) {
            offset = (uint64_t)segment->packed[slot].offsets[number];
            nbytes = (uint64_t)segment->packed[slot].sizes[number];
        } else if (!table && (__builtin_mul_overflow(number, nbytes, &offset)
                              || __builtin_add_overflow(offset, segment->offsets[slot], &offset))) {
            return FIO_OUT_OF_BOUNDS;
        }
        if (!fio_within(segment->source, offset, nbytes))
            return FIO_OUT_OF_BOUNDS;
        row->spans[slot] = fio_span_at(segment->source, offset, nbytes, dims);
        if (segment->checksums && row->verify) {
            row->spans[slot].crc = segment->checksums[number];
            row->spans[slot].flags = FIO_SPAN_CHECK;
        }
        if (packed) {
            row->spans[slot].flags |= FIO_SPAN_PACKED;
            request->packed = true;
        }
        dims += field->rank;
        offset += nbytes;
    }
    row->layout = layout;
    return FIO_OK;
}

fio_status fio_locate(fio_request *request)
{
    bool frames = false;
    for (size_t i = 0; i < request->n_rows; i++) {
        fio_row *row = &request->rows[i];
        if (row->segment && row->segment->locator == FIO_FRAMES) {
            frames = true;
        } else if (row->segment) {
            request->problem.row = i;
            TRY(locate_row(request, row));
        }
    }
    return frames ? fio_locate_frames(request) : FIO_OK;
}
