/* From record numbers to segments, and on to the locator of each. */
#include "internal.h"

/* The last shard that starts at or before the index, which passes over empty ones. */
FIO_INLINE size_t find_shard(const fio_catalog *catalog, int64_t index)
{
    size_t low = 0;
    for (size_t n = catalog->n_shards; n > 1; n -= n / 2)
        low += catalog->starts[low + n / 2] <= index ? n / 2 : 0;
    return low;
}

void fio_request_add(fio_request *request, const fio_catalog *catalog, const int64_t *indices,
                     const int64_t *rows, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        size_t shard = find_shard(catalog, indices[k]);
        fio_row *row = &request->rows[rows ? (size_t)rows[k] : k];
        row->shard = &catalog->shards[shard];
        row->segment = row->shard->segment;
        row->number = (uint64_t)(indices[k] - catalog->starts[shard]);
    }
}

fio_status fio_locate(fio_request *request)
{
    bool frames = false, files = false;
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
        TRY(row->segment->locator == FIO_TABLE ? fio_locate_in_table(request, row)
                                               : fio_locate_in_columns(request, row));
    }
    if (files)
        TRY(fio_locate_files(request));
    return frames ? fio_locate_frames(request) : FIO_OK;
}
