/* The locator for records whose offsets are listed, and whose fields are adjacent. */
#include "internal.h"

fio_status fio_locate_in_table(fio_request *request, fio_row *row)
{
    const fio_table *table = &row->segment->table;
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
        row->spans[f] = fio_span_at(file, offset, nbytes, dims);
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
