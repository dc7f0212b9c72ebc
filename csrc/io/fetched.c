/*
 * Objects in a store, read from the cache's sparse copy of each. fastio.h has the copy's layout.
 *
 * Other processes fill and evict chunks at any time, and an evicted chunk reads as zeros. So no
 * span points into such a file, and a read counts only if the generation is the same before and
 * after.
 */
#include "fetched.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define TRIES 3
#define ENTRIES_AT_ONCE 512

static _Thread_local fio_supply *supply;
uint32_t fio_tick;
static bool any_fetched;

uint64_t fio_fetched_nbytes(const fio_file *file)
{
    return table_offset(file) + sizeof(uint64_t) + chunks_in(file->opened_size) * sizeof(fio_chunk);
}

fio_status fio_file_open_fetched(fio_file *file, const char *path, uint64_t size, fio_io io)
{
    *file = (fio_file){.cached_at = -1, .fetched = true, .serial = fio_next_serial()};
    if (!(file->path = strdup(path)))
        return FIO_NO_MEMORY;
    file->size = file->opened_size = size;
    __atomic_store_n(&any_fetched, true, __ATOMIC_RELAXED);
    fio_note_opened(size);
    /* Zeros stand in for the copy until there is one: they say that nothing is present. */
    if (io != FIO_IO_PREAD)
        file->view = fio_try_to_map(-1, fio_fetched_nbytes(file));
    fio_file_attach(file);
    return FIO_OK;
}

void fio_file_attach(fio_file *file)
{
#ifdef __linux__
    struct stat info;
    uint64_t nbytes = fio_fetched_nbytes(file);
    int fd = file->view ? open(file->path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    if (fstat(fd, &info) == 0 && (uint64_t)info.st_size == nbytes
        && !fio_is_same_inode(file, &info)) {
        /* In one step, under other threads' reads. They see another generation, and try again. */
        void *map = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        if (map != MAP_FAILED && mremap(map, nbytes, nbytes, flags, file->view) != MAP_FAILED)
            file->device = (uint64_t)info.st_dev, file->inode = (uint64_t)info.st_ino;
        else if (map != MAP_FAILED)
            munmap(map, nbytes);
    }
    close(fd);
#else
    (void)file; /* Nothing makes copies here. */
#endif
}

void fio_use_supply(fio_supply *chosen)
{
    if (!__atomic_load_n(&any_fetched, __ATOMIC_RELAXED))
        return;
    if (!(supply = chosen))
        return;
    chosen->missing.count = 0;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    if (__atomic_load_n(&fio_tick, __ATOMIC_RELAXED) != (uint32_t)(now_ns >> FIO_TICK_BITS))
        __atomic_store_n(&fio_tick, (uint32_t)(now_ns >> FIO_TICK_BITS), __ATOMIC_RELAXED);
}

fio_status fio_ranges_add(fio_ranges *ranges, fio_range range)
{
    if (ranges->count == ranges->capacity) {
        size_t capacity = 2 * ranges->capacity + 16;
        fio_range *items = realloc(ranges->items, capacity * sizeof *items);
        if (!items)
            return FIO_NO_MEMORY;
        ranges->items = items;
        ranges->capacity = capacity;
    }
    ranges->items[ranges->count++] = range;
    return FIO_OK;
}

void fio_supply_free(fio_supply *freed)
{
    free(freed->missing.items);
    free(freed->given.items);
    *freed = (fio_supply){0};
}

fio_status fio_lack(fio_file *file, uint64_t offset, uint64_t nbytes)
{
    if (!supply)
        return FIO_NEEDS_BYTES;
    /* Records in stored order come as a few interleaved runs, such as an index and its frames. */
    fio_ranges *missing = &supply->missing;
    for (size_t k = missing->count; k && missing->count - k < 4; k--) {
        fio_range *last = &missing->items[k - 1];
        uint64_t end = last->offset + last->nbytes;
        if (last->file == file && offset >= last->offset
            && offset / FIO_CHUNK_NBYTES <= chunks_in(end)) {
            last->nbytes = (offset + nbytes > end ? offset + nbytes : end) - last->offset;
            return FIO_NEEDS_BYTES;
        }
    }
    TRY(fio_ranges_add(missing, (fio_range){file, offset, nbytes, NULL}));
    return FIO_NEEDS_BYTES;
}

static fio_status copy_given(fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    /* They are asked for in the order that they were given, so the search goes on from the last. */
    for (size_t left = supply ? supply->given.count : 0; left; left--) {
        const fio_range *given = &supply->given.items[supply->hand %= supply->given.count];
        if (given->file == file && offset >= given->offset
            && offset + nbytes <= given->offset + given->nbytes) {
            if (out)
                memcpy(out, given->data + (offset - given->offset), nbytes);
            return FIO_OK;
        }
        supply->hand++;
    }
    return fio_lack(file, offset, nbytes);
}

static bool read_at(int fd, uint64_t offset, uint64_t nbytes, void *out)
{
    return fio_read_fully(fd, offset, nbytes, out) == FIO_OK;
}

static bool copy_from(int fd, const fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    uint64_t table = table_offset(file), before, after, stop = chunks_in(offset + nbytes);
    uint32_t now = __atomic_load_n(&fio_tick, __ATOMIC_RELAXED);
    if (!read_at(fd, table, sizeof before, &before) || !before)
        return false;
    for (uint64_t first = offset / FIO_CHUNK_NBYTES; first < stop; first += ENTRIES_AT_ONCE) {
        fio_chunk entries[ENTRIES_AT_ONCE];
        uint64_t count = min_u64(stop - first, ENTRIES_AT_ONCE);
        uint64_t at = table + sizeof before + first * sizeof(fio_chunk);
        if (!read_at(fd, at, count * sizeof(fio_chunk), entries))
            return false;
        for (uint64_t k = 0; k < count; k++) {
            /* Only the time is written, since the chunk may have been evicted by now. */
            off_t used_at = (off_t)(at + k * sizeof(fio_chunk) + offsetof(fio_chunk, used));
            if (!entries[k].present
                || (now - entries[k].used > FRESH_TICKS && pwrite(fd, &now, 4, used_at) != 4))
                return false;
        }
    }
    return (!out || read_at(fd, offset, nbytes, out)) && read_at(fd, table, sizeof after, &after)
        && before == after;
}

/* A kept descriptor could be of a copy that has been removed, so each read opens the path. */
static bool copy_unmapped(const fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    int fd = open(file->path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool copied = copy_from(fd, file, offset, nbytes, out);
    close(fd);
    return copied;
}

fio_status fio_fetched_copy(fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    if (UNLIKELY(!nbytes))
        return FIO_OK;
    if (!file->view)
        return copy_unmapped(file, offset, nbytes, out) ? FIO_OK
                                                        : copy_given(file, offset, nbytes, out);
    for (int k = 0; k < TRIES; k++) /* An eviction anywhere in the file spoils a try. */
        if (fio_try_fetched(file, offset, nbytes, out))
            return FIO_OK;
    return copy_given(file, offset, nbytes, out);
}
