/* Memory for batches. A fresh page costs a fault and a clearing, so dropped buffers are reused. */
#include "internal.h"

#include <pthread.h>
#include <sys/mman.h>

#define SMALL_NBYTES (64u << 10) /* malloc recycles these well enough */
#define HUGE_NBYTES (4u << 20)
#define MAX_IDLE 32
#define MAX_IDLE_NBYTES (512u << 20)

/* A buffer's capacity is kept in the FIO_ALIGNMENT bytes before it. */
static uint8_t *idle[MAX_IDLE]; /* the most recently used, and so the warmest, last */
static size_t n_idle, idle_nbytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

void fio_buffers_init(void) { pthread_atfork(take_lock, drop_lock, drop_lock); }

static size_t capacity_of(const uint8_t *block) { return load_u64(block); }

static uint8_t *remove_idle(size_t i)
{
    uint8_t *block = idle[i];
    memmove(idle + i, idle + i + 1, (--n_idle - i) * sizeof *idle);
    idle_nbytes -= capacity_of(block);
    return block;
}

static uint8_t *reuse(size_t nbytes)
{
    uint8_t *block = NULL;
    take_lock();
    for (size_t i = n_idle; i-- && !block;)
        if (capacity_of(idle[i]) >= nbytes && capacity_of(idle[i]) / 2 <= nbytes)
            block = remove_idle(i);
    drop_lock();
    return block;
}

static uint8_t *create(size_t capacity)
{
    void *block;
    if (posix_memalign(&block, FIO_ALIGNMENT, FIO_ALIGNMENT + capacity) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (capacity >= HUGE_NBYTES) {
        size_t skip = -(uintptr_t)block % SMALL_NBYTES; /* to a page boundary, whatever the size */
        madvise((uint8_t *)block + skip, capacity - SMALL_NBYTES, MADV_HUGEPAGE);
    }
#endif
    memcpy(block, &capacity, sizeof capacity);
    return block;
}

void *fio_buffer_acquire(size_t nbytes)
{
    if (nbytes >> 62)
        return NULL;
    uint8_t *block = nbytes > SMALL_NBYTES ? reuse(nbytes) : NULL;
    if (!block && nbytes > SMALL_NBYTES && nbytes < MAX_IDLE_NBYTES) {
        /* Eight sizes per doubling, so that the next batch fits though it is a little wider. */
        size_t step = (size_t)1 << (60 - __builtin_clzll(nbytes));
        nbytes = (nbytes + step - 1) / step * step;
    }
    if (!block)
        block = create(nbytes);
    return block ? block + FIO_ALIGNMENT : NULL;
}

void fio_buffer_release(void *buffer)
{
    if (!buffer)
        return;
    uint8_t *block = (uint8_t *)buffer - FIO_ALIGNMENT, *spare[MAX_IDLE];
    size_t capacity = capacity_of(block), n_spare = 0;
    if (capacity <= SMALL_NBYTES || capacity > MAX_IDLE_NBYTES) {
        free(block);
        return;
    }
    take_lock();
    while (n_idle == MAX_IDLE || idle_nbytes + capacity > MAX_IDLE_NBYTES)
        spare[n_spare++] = remove_idle(0);
    idle[n_idle++] = block;
    idle_nbytes += capacity;
    drop_lock();
    while (n_spare)
        free(spare[--n_spare]);
}
