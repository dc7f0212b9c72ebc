/* Hands each row to the locator of its segment. */
#include "internal.h"

fio_status fio_locate(fio_request *request)
{
    bool frames = false, files = false, strips = false;
    int64_t now_ns = fio_coarse_now_ns();
    for (size_t i = 0; i < request->n_rows; i++) {
        fio_row *row = &request->rows[i];
        if (!row->segment)
            continue;
        if (row->segment->locator == FIO_FRAMES) {
            frames = true; /* Their checks hold the file's id, so they need no watching. */
            continue;
        }
        if (row->segment->locator == FIO_FILES) {
            files = true;
            continue;
        }
        fio_at_row(request, i);
        TRY(fio_check_if_due(row->segment->file, now_ns));
        if (row->segment->locator == FIO_STRIPS) {
            strips = true;
            continue;
        }
        if (row->segment->locator == FIO_COLUMNS) {
            size_t first = i;
            while (i + 1 < request->n_rows && request->rows[i + 1].segment == row->segment)
                i++;
            TRY(fio_locate_in_columns(request, first, i + 1));
        } else if (row->segment->locator == FIO_TABLE) {
            TRY(fio_locate_in_table(request, row));
        } else {
            TRY(fio_locate_members(request, row));
        }
    }
    if (files)
        TRY(fio_locate_files(request));
    if (strips)
        TRY(fio_locate_in_strips(request));
    return frames ? fio_locate_frames(request) : FIO_OK;
}
