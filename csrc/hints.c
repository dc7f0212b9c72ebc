/*
 * Advice to the kernel's page cache.
 *
 * A cold disk needs a whole batch's reads in flight at once, and no read-ahead around each. Asking
 * for that takes a system call per record, which would triple the cost of a warm batch. So hints
 * are given only while recent batches have had to go to the disk.
 */
#include "internal.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define QUIET_BATCHES 8 /* in a row, before hints stop */
#define JOIN_NBYTES 4096

static atomic_int batches_to_hint;

static int load(void) { return atomic_load_explicit(&batches_to_hint, memory_order_relaxed); }
static void store(int n) { atomic_store_explicit(&batches_to_hint, n, memory_order_relaxed); }

bool fio_is_cold(void) { return load() > 0; }

void fio_expect_cold(void)
{
    if (!fio_is_cold())
        store(1);
}

void fio_observe_disk(void)
{
    static _Thread_local long seen;
    struct rusage usage;
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &usage);
#else
    getrusage(RUSAGE_SELF, &usage);
#endif
    long reads = usage.ru_inblock + usage.ru_majflt;
    int left = load();
    if (reads != seen)
        store(QUIET_BATCHES);
    else if (left > 0)
        store(left - 1);
    seen = reads;
}

void fio_hints_flush(fio_hints *hints)
{
    fio_source *source = hints->source;
    hints->source = NULL;
    if (source && source->map) {
        uint64_t start = hints->start - hints->start % (uint64_t)sysconf(_SC_PAGESIZE);
        madvise((void *)(source->map + start), hints->end - start, MADV_WILLNEED);
    } else if (source) {
#ifdef POSIX_FADV_WILLNEED
        int fd;
        if (fio_descriptor_borrow(source, &fd) != FIO_OK)
            return; /* The read itself will say why. */
        posix_fadvise(fd, (off_t)hints->start, (off_t)(hints->end - hints->start),
                      POSIX_FADV_WILLNEED);
        fio_descriptor_return(source, fd);
#endif
    }
}

void fio_hint(fio_hints *hints, fio_source *source, uint64_t offset, uint64_t nbytes)
{
    if (!nbytes || offset >= source->size)
        return;
    uint64_t end = offset + min_u64(nbytes, source->size - offset);
    if (source == hints->source && offset >= hints->start && offset <= hints->end + JOIN_NBYTES) {
        hints->end = end > hints->end ? end : hints->end;
        return;
    }
    fio_hints_flush(hints);
    *hints = (fio_hints){source, offset, end};
}

void fio_start_writeback(int fd, uint64_t offset, uint64_t nbytes)
{
#ifdef __linux__
    /* Without a WAIT flag this reports no write error, and so leaves any for fsync to find. */
    sync_file_range(fd, (off_t)offset, (off_t)nbytes, SYNC_FILE_RANGE_WRITE);
#else
    (void)fd, (void)offset, (void)nbytes;
#endif
}
