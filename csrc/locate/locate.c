/* From record numbers to segments, and on to the locator of each. */
#include "internal.h"

void fio_request_add(fio_request *request, const fio_catalog *catalog, const int64_t *indices,
                     const int64_t *rows, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        size_t shard = fio_last_start(catalog->starts, catalog->n_shards, indices[k]);
        fio_row *row = &request->rows[rows ? (size_t)rows[k] : k];
        row->shard = &catalog->shards[shard];
        row->segment = row->shard->segment;
        row->number = (uint64_t)(indices[k] - catalog->starts[shard]);
    }
}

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
        TRY(row->segment->locator == FIO_TABLE ? fio_locate_in_table(request, row)
                                               : fio_locate_in_columns(request, row));
    }
    if (files)
        TRY(fio_locate_files(request));
    if (strips)
        TRY(fio_locate_in_strips(request));
    return frames ? fio_locate_frames(request) : FIO_OK;
}
