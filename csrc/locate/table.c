/* The locator for records whose offsets are listed, and whose fields are adjacent. */
#include "internal.h"

static fio_status locate_by_index(fio_request *request, fio_row *row)
{
    const fio_table *table = &row->segment->table;
    fio_file *file = row->segment->file, *index = table->index;
    TRY(fio_check_if_due(index, fio_coarse_now_ns()));
    int64_t *dims = fio_allocate(request, sizeof *dims);
    if (!dims || !(row->spans = fio_allocate(request, sizeof(fio_span))))
        return FIO_NO_MEMORY;
    uint64_t offset, nbytes;
    int32_t length;
    uint64_t offset_at = table->offsets_at + 8 * row->number;
    uint64_t length_at = table->lengths_at + 4 * row->number;
    if (index->map) {
        memcpy(&offset, index->map + offset_at, sizeof offset);
        memcpy(&length, index->map + length_at, sizeof length);
        TRY(fio_file_intact(index));
    } else {
        /* Both are tried, so that a store is asked for both at once. */
        fio_status status = fio_file_copy(index, offset_at, sizeof offset, &offset);
        TRY(fio_file_copy(index, length_at, sizeof length, &length));
        TRY(status);
    }
    *dims = length;
    if (!fio_product(row->segment->layouts[0]->fields[0].item_nbytes, dims, 1, &nbytes)
        || !fio_within(file, offset, nbytes))
        return FIO_OUT_OF_BOUNDS;
    fio_set_span(&row->spans[0], file, offset, nbytes, dims);
    fio_set_layout(row, 0);
    return FIO_OK;
}

fio_status fio_locate_in_table(fio_request *request, fio_row *row)
{
    const fio_table *table = &row->segment->table;
    if (table->index)
        return locate_by_index(request, row);
    fio_file *file = row->segment->file;
    uint64_t number = row->number, which = table->which ? (uint64_t)table->which[number] : 0;
    const fio_layout *layout = row->segment->layouts[which];
    const int64_t *dims = table->dims;
    dims += table->which ? (uint64_t)table->dims_starts[number] : number * layout->n_dims;
    if (!(row->spans = fio_allocate(request, layout->n_fields * sizeof(fio_span))))
        return FIO_NO_MEMORY;

    uint64_t offset = (uint64_t)table->offsets[number], nbytes;
    for (uint32_t f = 0; f < layout->n_fields; f++) {
        const fio_field *field = &layout->fields[f];
        if (!fio_product(field->item_nbytes, dims, field->rank, &nbytes)
            || !fio_within(file, offset, nbytes))
            return FIO_OUT_OF_BOUNDS;
        fio_set_span(&row->spans[f], file, offset, nbytes, dims);
        if (table->checksums && row->shard->verify) {
            row->spans[f].crc = table->checksums[number];
            row->spans[f].flags = FIO_SPAN_CHECK;
        }
        dims += field->rank;
        offset += nbytes;
    }
    fio_set_layout(row, which);
    return FIO_OK;
}
