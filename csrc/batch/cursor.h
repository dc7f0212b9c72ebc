/*
 * Reads a span from start to end, checking it on the way, whether it is in memory or must be read
 * with pread. Each byte is fetched once and checksummed while it is in cache.
 */
#ifndef FIO_CURSOR_H
#define FIO_CURSOR_H

#include "io/fetched.h"

#define WINDOW_NBYTES (64u << 10)
#define DIRECT_NBYTES (256u << 10) /* per pread into an output, so that it stays cached */

typedef struct {
    fio_request *request;
    const fio_span *span;
    const uint8_t *next;
    uint64_t ready_nbytes;  /* at next */
    uint64_t unread_nbytes; /* still in the file, after those */
    uint32_t state;
    bool check;
    uint64_t generation; /* of a fetched file that is read in place, else 0 */
} fio_cursor;

FIO_INLINE fio_cursor cursor_open(fio_request *request, const fio_span *span)
{
    const uint8_t *data = span->data;
    uint64_t generation = 0;
    /* Once a request has a window, it reads fetched files through that. */
    if (UNLIKELY(!data) && span->nbytes && span->file && span->file->fetched && span->file->view
        && !request->window
        && (generation = fio_fetched_begin(span->file, span->offset, span->nbytes)))
        data = span->file->view + span->offset;
    return (fio_cursor){request,
                        span,
                        data,
                        data ? span->nbytes : 0,
                        data ? 0 : span->nbytes,
                        ~span->seed,
                        span->flags & FIO_SPAN_CHECK,
                        generation};
}

FIO_INLINE fio_status cursor_pread(fio_cursor *cursor, uint8_t *out, uint64_t nbytes)
{
    const fio_span *span = cursor->span;
    uint64_t offset = span->offset + span->nbytes - cursor->unread_nbytes;
    if (!nbytes || nbytes > cursor->unread_nbytes)
        return FIO_OUT_OF_BOUNDS;
    cursor->unread_nbytes -= nbytes;
    return fio_file_copy(span->file, offset, nbytes, out);
}

/* Points at the next bytes: at most *nbytes, and never part of a number. */
FIO_INLINE fio_status cursor_take(fio_cursor *cursor, const uint8_t **data, uint64_t *nbytes)
{
    if (!cursor->ready_nbytes) {
        fio_request *request = cursor->request;
        if (!request->window && !(request->window = fio_request_grow(request, WINDOW_NBYTES)))
            return FIO_NO_MEMORY;
        cursor->next = request->window;
        cursor->ready_nbytes = min_u64(cursor->unread_nbytes, WINDOW_NBYTES);
        TRY(cursor_pread(cursor, request->window, cursor->ready_nbytes));
    }
    *data = cursor->next;
    *nbytes = min_u64(*nbytes, cursor->ready_nbytes);
    cursor->next += *nbytes;
    cursor->ready_nbytes -= *nbytes;
    return FIO_OK;
}

FIO_INLINE void cursor_sum(fio_cursor *cursor, const uint8_t *data, uint64_t nbytes)
{
    if (cursor->check)
        cursor->state = fio_active.crc(cursor->state, data, nbytes);
}

FIO_INLINE fio_status cursor_copy(fio_cursor *cursor, uint8_t *out, uint64_t nbytes)
{
    for (uint64_t step; nbytes; out += step, nbytes -= step) {
        const uint8_t *data;
        step = nbytes;
        if (!cursor->ready_nbytes && nbytes >= min_u64(cursor->unread_nbytes, WINDOW_NBYTES)) {
            TRY(cursor_pread(cursor, out, step = min_u64(nbytes, DIRECT_NBYTES)));
            cursor_sum(cursor, out, step);
            continue;
        }
        TRY(cursor_take(cursor, &data, &step));
        if (cursor->check)
            cursor->state = fio_active.copy_crc(cursor->state, out, data, step);
        else
            fio_copy(out, data, step);
    }
    return FIO_OK;
}

/* Passes over bytes that are not wanted, but that the checksum covers. */
FIO_INLINE fio_status cursor_skip(fio_cursor *cursor, uint64_t nbytes)
{
    for (uint64_t step; nbytes; nbytes -= step) {
        const uint8_t *data;
        step = nbytes;
        TRY(cursor_take(cursor, &data, &step));
        cursor_sum(cursor, data, step);
    }
    return FIO_OK;
}

/* Checks the whole span, with whatever was not wanted of it. */
FIO_INLINE fio_status cursor_close(fio_cursor *cursor)
{
    const fio_span *span = cursor->span;
    if (cursor->check)
        TRY(cursor_skip(cursor, cursor->ready_nbytes + cursor->unread_nbytes));
    if (UNLIKELY(cursor->generation) && !fio_fetched_holds(span->file, cursor->generation)) {
        /* The stage starts again, with a window, where an eviction spoils only one small copy. */
        cursor->request->window = fio_request_grow(cursor->request, WINDOW_NBYTES);
        return cursor->request->window ? fio_lack(span->file, span->offset, span->nbytes)
                                       : FIO_NO_MEMORY;
    }
    if (!cursor->check)
        return span->file && span->file->map ? fio_file_intact(span->file) : FIO_OK;
    return ~cursor->state == span->crc ? FIO_OK : FIO_BAD_CHECKSUM;
}

/* Copies a span to `out`, checks it, and points it at the copy. */
FIO_INLINE fio_status fio_move_span(fio_request *request, fio_span *span, uint8_t *out)
{
    fio_cursor cursor = cursor_open(request, span);
    TRY(cursor_copy(&cursor, out, span->nbytes));
    TRY(cursor_close(&cursor));
    span->data = out;
    span->file = NULL;
    span->destination = NULL;
    span->flags &= ~(uint32_t)FIO_SPAN_CHECK;
    return FIO_OK;
}

/* How far ahead of the copy a span's first bytes are asked for, and how many of them. In a longer
 * span, a line of each of the next pages is enough to have their addresses translated early. */
#define AHEAD_ROWS 4
#define AHEAD_NBYTES 2048
#define AHEAD_PAGES_NBYTES 32768

FIO_INLINE void fio_prefetch_span(const fio_span *span)
{
    const uint8_t *data = span->data;
    if (!data) {
        if (!span->file || !span->file->view)
            return;
        data = span->file->view + span->offset;
        fio_prefetch_chunk(span->file, span->offset);
    }
    uintptr_t end = (uintptr_t)data + min_u64(span->nbytes, AHEAD_NBYTES);
    for (uintptr_t line = (uintptr_t)data & -(uintptr_t)64; line < end; line += 64)
        __builtin_prefetch((const void *)line);
    uintptr_t last = (uintptr_t)data + min_u64(span->nbytes, AHEAD_PAGES_NBYTES);
    for (uintptr_t page = (end + 4095) & -(uintptr_t)4096; page < last; page += 4096)
        __builtin_prefetch((const void *)page);
}

/* Rows that are only copied follow each other so closely that asking for all their lines would fill
 * the queue of misses, and stall. The first lines set the processor's own read-ahead going. */
#define AHEAD_COPIED_ROWS 12

FIO_INLINE void fio_prefetch_row(const uint8_t *data, uint64_t nbytes)
{
    __builtin_prefetch(data);
    __builtin_prefetch(data + min_u64(nbytes - 1, 64));
}

FIO_INLINE void fio_hint_span(fio_hints *hints, const fio_span *span)
{
    if (span->file && !(span->flags & FIO_SPAN_HINTED))
        fio_hint(hints, span->file, span->offset, span->nbytes);
}

#endif
