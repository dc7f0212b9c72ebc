/* A hash table, which is emptied when it is full. */
#include "kept.h"

#include <pthread.h>

#define N_BUCKETS 65536
#define MAX_KEPT_NBYTES (64u << 20) /* which are the checkpoints of 64 GiB */

typedef struct entry {
    struct entry *next;
    fio_key key;
    size_t nbytes;
    uint64_t data[];
} entry;

static entry *buckets[N_BUCKETS];
static size_t kept_nbytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

void fio_kept_init(void) { pthread_atfork(take_lock, drop_lock, drop_lock); }

fio_key fio_lasting_key(const fio_span *span)
{
    const fio_file *file = span->file;
    if (file->fetched || file->watched)
        return (fio_key){file->serial, span->offset, span->nbytes, UINT64_MAX, 0};
    return (fio_key){file->inode, span->offset, span->nbytes, ~file->device,
                     (uint64_t)file->mtime_ns};
}

static entry **bucket_of(const fio_key *key)
{
    return &buckets[(key->offset + (key->file << 40)) * 0x9E3779B97F4A7C15u >> 48];
}

static const entry *find(const fio_key *key)
{
    const entry *kept = *bucket_of(key);
    while (kept && memcmp(&kept->key, key, sizeof *key))
        kept = kept->next;
    return kept;
}

const void *fio_kept_borrow(const fio_key *key, size_t *nbytes)
{
    take_lock();
    const entry *kept = find(key);
    if (!kept) {
        drop_lock();
        return NULL;
    }
    *nbytes = kept->nbytes;
    return kept->data;
}

void fio_kept_return(void) { drop_lock(); }

void fio_keep(const fio_key *key, const void *data, size_t nbytes)
{
    entry *made = malloc(sizeof *made + nbytes);
    if (!made)
        return;
    *made = (entry){NULL, *key, nbytes};
    memcpy(made->data, data, nbytes);
    take_lock();
    if (find(key)) { /* Another thread was quicker. */
        free(made);
    } else {
        if (kept_nbytes > MAX_KEPT_NBYTES) {
            for (size_t k = 0; k < N_BUCKETS; k++)
                for (entry *old; (old = buckets[k]); free(old))
                    buckets[k] = old->next;
            kept_nbytes = 0;
        }
        made->next = *bucket_of(key);
        *bucket_of(key) = made;
        kept_nbytes += sizeof *made + nbytes;
    }
    drop_lock();
}
