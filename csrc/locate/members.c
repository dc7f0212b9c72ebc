/* The locator for records whose fields each lie by themselves, as the members of an archive do. */
#include "internal.h"

fio_status fio_locate_members(fio_request *request, fio_row *row)
{
    const fio_members *members = &row->segment->members;
    fio_file *file = row->segment->file;
    size_t which = (size_t)members->which[row->number];
    const fio_layout *layout = row->segment->layouts[which];
    const int64_t *offsets = members->offsets + members->firsts[row->number];
    const int64_t *sizes = members->sizes + members->firsts[row->number];
    if (!(row->spans = fio_allocate(request, layout->n_fields * sizeof(fio_span))))
        return FIO_NO_MEMORY;
    for (uint32_t f = 0; f < layout->n_fields; f++) {
        if (!layout->fields[f].rank) {
            row->spans[f] = (fio_span){
                .data = (const uint8_t *)&sizes[f], .nbytes = sizeof *sizes, .dims = sizes};
            continue;
        }
        if (!fio_within(file, (uint64_t)offsets[f], (uint64_t)sizes[f]))
            return FIO_OUT_OF_BOUNDS;
        fio_set_span(&row->spans[f], file, (uint64_t)offsets[f], (uint64_t)sizes[f], &sizes[f]);
        row->spans[f].flags = FIO_SPAN_ENCODED;
    }
    fio_set_layout(row, which);
    return FIO_OK;
}
