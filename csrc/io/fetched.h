/* Reading the mapped copy of a fetched file. What is read counts only if the generation that
 * fio_fetched_begin gave is still the file's afterwards. */
#ifndef FIO_FETCHED_H
#define FIO_FETCHED_H

#include "internal.h"

#define FRESH_TICKS 8 /* A chunk's time is not written again until it is this old. */

typedef struct {
    uint32_t present, used;
} fio_chunk;

extern uint32_t fio_tick __attribute__((visibility("hidden")));

/* Adds the range to what this thread's supply is missing, and returns FIO_NEEDS_BYTES. */
fio_status fio_lack(fio_file *file, uint64_t offset, uint64_t nbytes);

FIO_INLINE uint64_t chunks_in(uint64_t nbytes)
{
    return (nbytes + FIO_CHUNK_NBYTES - 1) / FIO_CHUNK_NBYTES;
}

FIO_INLINE uint64_t table_offset(const fio_file *file)
{
    return chunks_in(file->opened_size) * FIO_CHUNK_NBYTES;
}

FIO_INLINE uint64_t *generation_of(const fio_file *file)
{
    return (uint64_t *)(file->view + table_offset(file));
}

FIO_INLINE fio_chunk *chunks_of(const fio_file *file)
{
    return (fio_chunk *)(generation_of(file) + 1);
}

/* For a file that has a view, whether or not it is fetched. */
FIO_INLINE void fio_prefetch_chunk(const fio_file *file, uint64_t offset)
{
    if (!file->map)
        __builtin_prefetch(&chunks_of(file)[offset / FIO_CHUNK_NBYTES]);
}

/* Marks the range as used. It gives 0 if some of it is absent. */
FIO_INLINE uint64_t fio_fetched_begin(const fio_file *file, uint64_t offset, uint64_t nbytes)
{
    fio_chunk *chunks = chunks_of(file);
    uint64_t generation = __atomic_load_n(generation_of(file), __ATOMIC_ACQUIRE);
    uint32_t now = __atomic_load_n(&fio_tick, __ATOMIC_RELAXED);
    for (uint64_t k = offset / FIO_CHUNK_NBYTES; k < chunks_in(offset + nbytes); k++) {
        if (UNLIKELY(!__atomic_load_n(&chunks[k].present, __ATOMIC_ACQUIRE)))
            return 0;
        if (UNLIKELY(now - __atomic_load_n(&chunks[k].used, __ATOMIC_RELAXED) > FRESH_TICKS))
            __atomic_store_n(&chunks[k].used, now, __ATOMIC_RELAXED);
    }
    return generation;
}

FIO_INLINE bool fio_fetched_holds(const fio_file *file, uint64_t generation)
{
#ifndef __SANITIZE_THREAD__ /* which has no fences */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
    return generation == __atomic_load_n(generation_of(file), __ATOMIC_RELAXED);
}

/* One try, which is a few instructions for a size that is known. Without `out`, it only looks. */
FIO_INLINE bool fio_try_fetched(const fio_file *file, uint64_t offset, uint64_t nbytes, void *out)
{
    uint64_t generation = file->fetched && file->view ? fio_fetched_begin(file, offset, nbytes) : 0;
    if (generation && out)
        memcpy(out, file->view + offset, nbytes);
    return generation && fio_fetched_holds(file, generation);
}

#endif
