/* The locator for records that are a row of each of several arrays. */
#include "internal.h"

FIO_INLINE fio_status locate_field(fio_file *file, const fio_column *column, const fio_field *field,
                                   uint64_t number, fio_span *span)
{
    /* Most columns are one block, and a division would be much of a small row's cost. */
    uint64_t block = number < column->block_rows ? 0 : number / column->block_rows;
    uint64_t offset, nbytes;
    if (!fio_product(field->item_nbytes, column->dims, field->rank, &nbytes)
        || __builtin_mul_overflow(number - block * column->block_rows, nbytes, &offset)
        || __builtin_add_overflow(offset, column->block_offsets[block], &offset))
        return FIO_OUT_OF_BOUNDS;
    if (column->block_sizes)
        nbytes = (uint64_t)column->block_sizes[block];
    if (!fio_within(file, offset, nbytes))
        return FIO_OUT_OF_BOUNDS;
    *span = fio_span_at(file, offset, nbytes, column->dims);
    span->flags = column->block_sizes ? FIO_SPAN_COMPRESSED : 0;
    return FIO_OK;
}

fio_status fio_locate_in_columns(fio_request *request, fio_row *row)
{
    const fio_segment *segment = row->segment;
    const fio_layout *layout = segment->layouts[0];
    if (!(row->spans = fio_allocate(request, layout->n_fields * sizeof(fio_span))))
        return FIO_NO_MEMORY;
    for (uint32_t f = 0; f < layout->n_fields; f++) {
        const fio_column *column = &segment->columns[f];
        TRY(locate_field(segment->file, column, &layout->fields[f], row->number, &row->spans[f]));
        request->compressed |= column->block_sizes != NULL;
    }
    fio_set_layout(row, 0);
    return FIO_OK;
}
