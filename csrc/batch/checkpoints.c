/*
 * Checks a slice of a large field without reading all of the field each time.
 *
 * A field has one checksum. The first slice of it reads it whole, and keeps the CRC so far at the
 * start of each block. A later slice is checked between two of those, so a byte that changes after
 * the first pass is still noticed.
 */
#include "cursor.h"
#include "kept.h"

#define BLOCK_NBYTES 4096

fio_status fio_narrow_to_blocks(fio_request *request, fio_span *span, uint64_t start, uint64_t stop)
{
    uint64_t first = start / BLOCK_NBYTES, last = (stop + BLOCK_NBYTES - 1) / BLOCK_NBYTES;
    uint32_t seed = 0, crc = 0;
    fio_key key = {span->file->serial, span->offset, span->nbytes, span->crc, 0};
    size_t kept_nbytes;
    const uint32_t *kept = fio_kept_borrow(&key, &kept_nbytes);
    if (kept) {
        seed = kept[first], crc = kept[last];
        fio_kept_return();
    } else {
        /* In the request's memory, since a fault on the mapping would abandon any other. */
        uint64_t n_blocks = (span->nbytes + BLOCK_NBYTES - 1) / BLOCK_NBYTES;
        uint32_t *so_far = fio_allocate(request, (n_blocks + 1) * sizeof *so_far);
        if (!so_far)
            return FIO_NO_MEMORY;
        fio_cursor cursor = cursor_open(request, span);
        so_far[0] = 0;
        for (uint64_t k = 0; k < n_blocks; k++) {
            TRY(cursor_skip(&cursor, min_u64(span->nbytes - k * BLOCK_NBYTES, BLOCK_NBYTES)));
            so_far[k + 1] = ~cursor.state;
        }
        TRY(cursor_close(&cursor));
        fio_keep(&key, so_far, (n_blocks + 1) * sizeof *so_far);
        seed = so_far[first], crc = so_far[last];
    }
    uint64_t skipped_nbytes = first * BLOCK_NBYTES;
    span->nbytes = min_u64(last * BLOCK_NBYTES, span->nbytes) - skipped_nbytes;
    span->offset += skipped_nbytes;
    span->data = span->data ? span->data + skipped_nbytes : NULL;
    span->lead_nbytes = (uint32_t)(start - skipped_nbytes);
    span->seed = seed;
    span->crc = crc;
    return FIO_OK;
}
