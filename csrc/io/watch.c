/*
 * Notices that an open file has been rewritten in place.
 *
 * A file is known by a sample of its content. A read looks at the file's times if that has not been
 * done for most of a second, and compares the sample only if they have changed.
 */
#include "internal.h"

#include <sys/stat.h>
#include <time.h>
#ifndef __linux__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

#define N_BLOCKS 8
#define BLOCK_NBYTES 4096
#define INTERVAL_NS 900000000

#define LOAD(variable) __atomic_load_n(&variable, __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&variable, value, __ATOMIC_RELAXED)

static uint64_t in_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

int64_t fio_mtime_ns(const struct stat *info) { return (int64_t)in_ns(info->st_mtim); }

bool fio_is_same_inode(const fio_file *file, const struct stat *info)
{
    return (uint64_t)info->st_dev == file->device && (uint64_t)info->st_ino == file->inode;
}

int64_t fio_coarse_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)in_ns(now);
}

static fio_status take_sample(fio_file *file, int fd, uint32_t *sample)
{
    uint64_t start = file->watch_start, nbytes = file->watch_stop - start, offsets[N_BLOCKS];
    bool whole = nbytes <= N_BLOCKS * BLOCK_NBYTES;
    size_t count = whole ? (nbytes + BLOCK_NBYTES - 1) / BLOCK_NBYTES : N_BLOCKS;
    for (size_t k = 0; k < count; k++)
        offsets[k] = start + k * (whole ? BLOCK_NBYTES : (nbytes - BLOCK_NBYTES) / (N_BLOCKS - 1));
    if (!whole) {
        offsets[count - 1] = file->watch_stop - BLOCK_NBYTES;
        /* All in flight at once, and without the read-ahead around each that a fault would bring.
         */
        fio_hints hints = {0};
        for (size_t k = 0; fd < 0 && k < count; k++)
            fio_hint(&hints, file, offsets[k], BLOCK_NBYTES);
        fio_hints_flush(&hints);
    }
    fio_status lacking = FIO_OK;
    for (size_t k = 0; file->fetched && k < count; k++) {
        uint64_t piece = min_u64(file->watch_stop - offsets[k], BLOCK_NBYTES);
        if (fio_fetched_copy(file, offsets[k], piece, NULL) != FIO_OK)
            lacking = FIO_NEEDS_BYTES;
    }
    TRY(lacking);
    *sample = 0;
    for (size_t k = 0; k < count; k++) {
        uint8_t block[BLOCK_NBYTES];
        uint64_t piece = min_u64(file->watch_stop - offsets[k], BLOCK_NBYTES);
        TRY(fd < 0 ? fio_file_copy(file, offsets[k], piece, block)
                   : fio_read_fully(fd, offsets[k], piece, block));
        *sample = fio_crc32c(*sample, block, piece);
    }
    return FIO_OK;
}

fio_status fio_file_compare(fio_file *file, int fd, const struct stat *info)
{
    uint32_t sample;
    if (info && (uint64_t)info->st_size < file->watch_stop)
        return FIO_SHRUNK;
    TRY(take_sample(file, fd, &sample));
    return sample == file->sample ? FIO_OK : FIO_REPLACED;
}

fio_status fio_file_recheck(fio_file *file, int64_t now_ns)
{
    struct stat info;
    bool found;
    if (file->map) {
        /* If the path has gone, or leads to a new file, the mapping still shows the old one. */
        found = stat(file->path, &info) == 0 && fio_is_same_inode(file, &info);
    } else {
        int fd;
        TRY(fio_descriptor_borrow(file, &fd));
        found = fstat(fd, &info) == 0;
        fio_descriptor_return(file, fd);
    }
    /* None is kept from the opening, since a write in the same tick of the clock would match it. */
    uint64_t stamp =
        found ? in_ns(info.st_ctim) + 3 * in_ns(info.st_mtim) + (uint64_t)info.st_size : 0;
    if (!stamp || stamp != LOAD(file->seen_stamp))
        TRY(fio_file_compare(file, -1, found ? &info : NULL));
    STORE(file->seen_stamp, stamp);
    STORE(file->due_ns, now_ns + INTERVAL_NS);
    return FIO_OK;
}

static fio_status recheck_now(void *file) { return fio_file_recheck(file, fio_coarse_now_ns()); }

fio_status fio_file_check(fio_file *file)
{
    bool due = file->watched && fio_coarse_now_ns() >= LOAD(file->due_ns);
    return due ? fio_guarded(recheck_now, file) : FIO_OK;
}

static fio_status first_sample(void *file)
{
    return take_sample(file, -1, &((fio_file *)file)->sample);
}

fio_status fio_file_watch(fio_file *file, uint64_t start, uint64_t stop)
{
    if (start > stop || stop > file->size)
        return FIO_OUT_OF_BOUNDS;
    file->watched = false;
    file->watch_start = start;
    file->watch_stop = stop;
    TRY(fio_guarded(first_sample, file));
    file->due_ns = fio_coarse_now_ns() + INTERVAL_NS;
    file->watched = !file->fetched; /* Each fetch names the version that it is of. */
    return FIO_OK;
}
