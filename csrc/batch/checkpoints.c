/*
 * Checks a slice of a large field without reading all of the field each time.
 *
 * A field has one checksum. The first slice of it reads it whole, and keeps the CRC so far at the
 * start of each block. A later slice is checked between two of those, so a byte that changes after
 * the first pass is still noticed.
 */
#include "cursor.h"

#include <pthread.h>

#define BLOCK_NBYTES 4096
#define N_BUCKETS 65536
#define MAX_KEPT_NBYTES (64u << 20) /* which stand for 64 GiB; past this, all are dropped */

typedef struct checkpoints {
    struct checkpoints *next;
    uint64_t serial, offset, nbytes;
    uint32_t crc;
    uint32_t so_far[]; /* at each block's start, and at the end */
} checkpoints;

static checkpoints *buckets[N_BUCKETS];
static size_t kept_nbytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

void fio_checkpoints_init(void) { pthread_atfork(take_lock, drop_lock, drop_lock); }

static checkpoints **bucket_of(const fio_span *span)
{
    return &buckets[(span->offset + (span->file->serial << 40)) * 0x9E3779B97F4A7C15u >> 48];
}

static const checkpoints *find(const fio_span *span)
{
    const checkpoints *kept = *bucket_of(span);
    while (kept
           && (kept->serial != span->file->serial || kept->offset != span->offset
               || kept->nbytes != span->nbytes || kept->crc != span->crc))
        kept = kept->next;
    return kept;
}

static void keep(const fio_span *span, const uint32_t *so_far, size_t nbytes)
{
    checkpoints *made = malloc(sizeof *made + nbytes);
    if (!made)
        return;
    *made = (checkpoints){NULL, span->file->serial, span->offset, span->nbytes, span->crc};
    memcpy(made->so_far, so_far, nbytes);
    take_lock();
    if (find(span)) { /* Another thread was quicker. */
        free(made);
    } else {
        if (kept_nbytes > MAX_KEPT_NBYTES) {
            for (size_t k = 0; k < N_BUCKETS; k++)
                for (checkpoints *old; (old = buckets[k]); free(old))
                    buckets[k] = old->next;
            kept_nbytes = 0;
        }
        made->next = *bucket_of(span);
        *bucket_of(span) = made;
        kept_nbytes += sizeof *made + nbytes;
    }
    drop_lock();
}

fio_status fio_narrow_to_blocks(fio_request *request, fio_span *span, uint64_t start, uint64_t stop)
{
    uint64_t first = start / BLOCK_NBYTES, last = (stop + BLOCK_NBYTES - 1) / BLOCK_NBYTES;
    uint32_t seed = 0, crc = 0;
    take_lock();
    const checkpoints *kept = find(span);
    if (kept)
        seed = kept->so_far[first], crc = kept->so_far[last];
    drop_lock();
    if (!kept) {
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
        keep(span, so_far, (n_blocks + 1) * sizeof *so_far);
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
