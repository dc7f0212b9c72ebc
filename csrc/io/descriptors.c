/* The process's one cache of open files. It takes at most a quarter of the descriptor limit. */
#include "internal.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAX_CACHED 4096

static struct {
    fio_file *file; /* NULL in a free place */
    int fd;
    unsigned borrowers;
} cache[MAX_CACHED];
static size_t hand;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

static void after_fork(void)
{
    /* The borrowers were other threads. Reading first keeps the unused pages shared. */
    for (size_t i = 0; i < MAX_CACHED; i++)
        if (cache[i].borrowers)
            cache[i].borrowers = 0;
    drop_lock();
}

void fio_descriptors_init(void) { pthread_atfork(take_lock, drop_lock, after_fork); }

static void empty(size_t at)
{
    close(cache[at].fd);
    cache[at].file->cached_at = -1;
    cache[at].file = NULL;
}

/* Gives the descriptor a place, unless the file has one by now or all are borrowed. */
static bool insert(fio_file *file, int fd, unsigned borrowers)
{
    struct rlimit limit;
    size_t capacity =
        getrlimit(RLIMIT_NOFILE, &limit) ? 16 : min_u64(limit.rlim_cur / 4, MAX_CACHED);
    bool inserted = false;
    take_lock();
    /* A free place comes first: passing files must not push out one whose path has gone. */
    size_t at = 0;
    while (at < capacity && cache[at].file)
        at++;
    for (size_t tries = 0; at == capacity && tries < capacity; tries++)
        if (!cache[hand = (hand + 1) % capacity].borrowers)
            at = hand;
    if (file->cached_at < 0 && at < capacity) {
        if (cache[at].file)
            empty(at);
        cache[at].file = file;
        cache[at].fd = fd;
        cache[at].borrowers = borrowers;
        file->cached_at = (int)at;
        inserted = true;
    }
    drop_lock();
    return inserted;
}

void fio_descriptor_keep(fio_file *file, int fd)
{
    if (!insert(file, fd, 0))
        close(fd);
}

void fio_descriptor_forget(fio_file *file)
{
    take_lock();
    if (file->cached_at >= 0)
        empty((size_t)file->cached_at);
    drop_lock();
}

fio_status fio_descriptor_borrow(fio_file *file, int *fd)
{
    take_lock();
    int at = file->cached_at;
    if (at >= 0) {
        cache[at].borrowers++;
        *fd = cache[at].fd;
    }
    drop_lock();
    if (at < 0) {
        TRY(fio_file_reopen(file, fd));
        insert(file, *fd, 1);
    }
    return FIO_OK;
}

void fio_descriptor_return(fio_file *file, int fd)
{
    int error = errno;
    take_lock();
    bool cached = file->cached_at >= 0 && cache[file->cached_at].fd == fd;
    if (cached)
        cache[file->cached_at].borrowers--;
    drop_lock();
    if (!cached)
        close(fd);
    errno = error;
}
