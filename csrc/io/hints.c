/*
 * Advice to the kernel's page cache.
 *
 * A cold disk needs a whole batch's reads in flight at once, and no read-ahead around each. Asking
 * for that takes a system call per record, which would triple the cost of a warm batch. So hints
 * are given only while recent batches have had to go to the disk, for more than a stray page.
 *
 * Reading single pages is a slow way to fill the cache, though. So if the open files fit in memory,
 * and an eighth of their bytes has been read page by page, each hint is widened to the 128 KiB
 * around it. Widening stops once as many bytes have been read as the files hold: if they are still
 * cold by then, they do not fit in memory after all.
 */
#include "internal.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define QUIET_BATCHES 8   /* in a row, before hints stop */
#define ROWS_PER_MISS 128 /* hinting this many takes about as long as one read from a fast disk */
#define NARROW_SHARE 8    /* one part in this many of the open files is read page by page */
#define WIDE_NBYTES (128u << 10)
#define JOIN_NBYTES 4096

#define LOAD(variable) atomic_load_explicit(&variable, memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&variable, value, memory_order_relaxed)
#define ADD(variable, value) atomic_fetch_add_explicit(&variable, value, memory_order_relaxed)

/* Threads may lose each other's stores, which only makes the advice less apt. */
static atomic_int batches_to_hint;
static _Atomic uint64_t open_nbytes, unread_nbytes, memory_nbytes;

void fio_set_memory(uint64_t nbytes) { STORE(memory_nbytes, nbytes); }

bool fio_is_cold(void) { return LOAD(batches_to_hint) > 0; }

void fio_note_opened(uint64_t nbytes)
{
    ADD(open_nbytes, nbytes);
    ADD(unread_nbytes, nbytes);
    if (!fio_is_cold())
        STORE(batches_to_hint, 1);
}

void fio_note_closed(uint64_t nbytes)
{
    uint64_t left = ADD(open_nbytes, -nbytes) - nbytes;
    STORE(unread_nbytes, min_u64(LOAD(unread_nbytes), left));
}

fio_reads fio_reads_since(fio_reads before)
{
    struct rusage usage;
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &usage);
#else
    getrusage(RUSAGE_SELF, &usage);
#endif
    return (fio_reads){(uint64_t)usage.ru_majflt - before.faults,
                       512 * (uint64_t)usage.ru_inblock - before.nbytes};
}

void fio_note_reads(size_t n_rows, bool hinted, fio_reads reads)
{
    /* A page fault also reads the pages around it. Those bytes cost one wait, so they count once.
     */
    uint64_t misses = reads.faults + (hinted || !reads.faults ? reads.nbytes / 4096 : 0);
    int left = LOAD(batches_to_hint);
    if (misses >= 2 + n_rows / ROWS_PER_MISS)
        STORE(batches_to_hint, QUIET_BATCHES);
    else if (left > 0)
        STORE(batches_to_hint, left - 1);
    if (reads.nbytes) {
        uint64_t unread = LOAD(unread_nbytes);
        STORE(unread_nbytes, unread - min_u64(unread, reads.nbytes));
    }
}

fio_hints fio_hints_for(const fio_request *request)
{
    if (!request->cold)
        return (fio_hints){0};
    uint64_t open = LOAD(open_nbytes), unread = LOAD(unread_nbytes);
    bool fits = open <= LOAD(memory_nbytes) / 2;
    return (fio_hints){.wide = fits && unread && unread < open - open / NARROW_SHARE};
}

void fio_hints_flush(fio_hints *hints)
{
    fio_file *file = hints->file;
    hints->file = NULL;
    if (file && file->view) {
        uint64_t start = hints->start - hints->start % (uint64_t)sysconf(_SC_PAGESIZE);
        madvise((void *)(file->view + start), hints->end - start, MADV_WILLNEED);
    } else if (file) {
#ifdef POSIX_FADV_WILLNEED
        int fd;
        if (fio_descriptor_borrow(file, &fd) != FIO_OK)
            return; /* The read itself will say why. */
        posix_fadvise(fd, (off_t)hints->start, (off_t)(hints->end - hints->start),
                      POSIX_FADV_WILLNEED);
        fio_descriptor_return(file, fd);
#endif
    }
}

void fio_hint(fio_hints *hints, fio_file *file, uint64_t offset, uint64_t nbytes)
{
    if (!nbytes || offset >= file->size)
        return;
    uint64_t end = offset + min_u64(nbytes, file->size - offset);
    if (hints->wide) {
        offset -= offset % WIDE_NBYTES;
        end = min_u64(end + -end % WIDE_NBYTES, file->size);
    }
    if (file == hints->file && offset >= hints->start && offset <= hints->end + JOIN_NBYTES) {
        hints->end = end > hints->end ? end : hints->end;
        return;
    }
    fio_hints_flush(hints);
    *hints = (fio_hints){file, offset, end, hints->wide};
}
