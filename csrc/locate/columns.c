/* The locator for records that are a row of each of several arrays. */
#include "internal.h"

/* One field of rows `first` to `stop`, which are of one segment. */
static fio_status locate_field(fio_request *request, size_t first, size_t stop, uint32_t f)
{
    const fio_row *rows = request->rows;
    const fio_segment *segment = rows[first].segment;
    const fio_field *field = &segment->layouts[0]->fields[f];
    /* Copies, which the compiler knows that no span overwrites. */
    const fio_column column = segment->columns[f];
    const uint64_t size = segment->file->size;
    fio_file *file = segment->file;
    uint64_t row_nbytes;
    bool is_sound = fio_product(field->item_nbytes, column.dims, field->rank, &row_nbytes);
    for (size_t i = first; i < stop; i++) {
        uint64_t number = rows[i].number, offset, nbytes = row_nbytes;
        if (column.block_sizes)
            nbytes = (uint64_t)column.block_sizes[fio_block_of(&column, number)];
        if (!is_sound || !fio_place_in_column(&column, number, row_nbytes, &offset) || offset > size
            || nbytes > size - offset) {
            fio_at_row(request, i);
            return FIO_OUT_OF_BOUNDS;
        }
        fio_span *span = &rows[i].spans[f];
        fio_set_span(span, file, offset, nbytes, column.dims);
        span->flags = column.block_sizes ? FIO_SPAN_COMPRESSED : 0;
    }
    request->compressed |= column.block_sizes != NULL;
    return FIO_OK;
}

fio_status fio_locate_in_columns(fio_request *request, size_t first, size_t stop)
{
    fio_row *rows = request->rows;
    uint32_t n_fields = rows[first].segment->layouts[0]->n_fields;
    fio_span *spans = fio_allocate(request, (stop - first) * n_fields * sizeof *spans);
    if (!spans)
        return FIO_NO_MEMORY;
    for (size_t i = first; i < stop; i++, spans += n_fields)
        rows[i].spans = spans;
    for (uint32_t f = 0; f < n_fields; f++)
        TRY(locate_field(request, first, stop, f));
    for (size_t i = first; i < stop; i++)
        fio_set_layout(&rows[i], 0);
    return FIO_OK;
}
