/* The process's one cache of open files. It takes at most a quarter of the descriptor limit. */
#include "internal.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAX_SLOTS 4096

static struct {
    fio_source *source; /* NULL in a free slot */
    int fd;
    unsigned borrowers;
} slots[MAX_SLOTS];
static size_t hand;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

static void after_fork(void)
{
    /* The borrowers were other threads. Reading first keeps the unused pages shared. */
    for (size_t i = 0; i < MAX_SLOTS; i++)
        if (slots[i].borrowers)
            slots[i].borrowers = 0;
    drop_lock();
}

void fio_descriptors_init(void) { pthread_atfork(take_lock, drop_lock, after_fork); }

static void empty(size_t slot)
{
    close(slots[slot].fd);
    slots[slot].source->slot = -1;
    slots[slot].source = NULL;
}

/* Gives the descriptor a slot, unless the source has one by now or all are borrowed. */
static bool insert(fio_source *source, int fd, unsigned borrowers)
{
    struct rlimit limit;
    size_t n_slots = getrlimit(RLIMIT_NOFILE, &limit) ? 16 : min_u64(limit.rlim_cur / 4, MAX_SLOTS);
    bool inserted = false;
    take_lock();
    /* A free slot comes first: passing files must not push out one whose path has gone. */
    size_t slot = 0;
    while (slot < n_slots && slots[slot].source)
        slot++;
    for (size_t tries = 0; slot == n_slots && tries < n_slots; tries++)
        if (!slots[hand = (hand + 1) % n_slots].borrowers)
            slot = hand;
    if (source->slot < 0 && slot < n_slots) {
        if (slots[slot].source)
            empty(slot);
        slots[slot].source = source;
        slots[slot].fd = fd;
        slots[slot].borrowers = borrowers;
        source->slot = (int)slot;
        inserted = true;
    }
    drop_lock();
    return inserted;
}

void fio_descriptor_keep(fio_source *source, int fd)
{
    if (!insert(source, fd, 0))
        close(fd);
}

void fio_descriptor_forget(fio_source *source)
{
    take_lock();
    if (source->slot >= 0)
        empty((size_t)source->slot);
    drop_lock();
}

fio_status fio_descriptor_borrow(fio_source *source, int *fd)
{
    take_lock();
    int slot = source->slot;
    if (slot >= 0) {
        slots[slot].borrowers++;
        *fd = slots[slot].fd;
    }
    drop_lock();
    if (slot < 0) {
        TRY(fio_source_reopen(source, fd));
        insert(source, *fd, 1);
    }
    return FIO_OK;
}

void fio_descriptor_return(fio_source *source, int fd)
{
    int error = errno;
    take_lock();
    bool cached = source->slot >= 0 && slots[source->slot].fd == fd;
    if (cached)
        slots[source->slot].borrowers--;
    drop_lock();
    if (!cached)
        close(fd);
    errno = error;
}
