/*
 * A queue of requests, and the threads that run them.
 *
 * Taking the GIL back from a busy training loop can cost 5 ms, so these threads never take it. A
 * request that needs Python is handed back as far as it has come.
 */
#include "internal.h"

#include <pthread.h>
#include <signal.h>

enum { WAITING, RUNNING, DONE };

struct fio_workers {
    pthread_mutex_t lock;
    pthread_cond_t submitted, finished;
    fio_request *first, *last;
    bool stopping;
    unsigned n_threads;
    pthread_t threads[];
};

/* Called, and returns, with the lock held. */
static void run_first(fio_workers *workers)
{
    fio_request *request = workers->first;
    workers->first = request->next;
    request->progress = RUNNING;
    pthread_mutex_unlock(&workers->lock);
    fio_request_run(request);
    pthread_mutex_lock(&workers->lock);
    request->progress = DONE;
    pthread_cond_signal(&workers->finished);
}

static void *work(void *argument)
{
    fio_workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping) {
        if (workers->first)
            run_first(workers);
        else
            pthread_cond_wait(&workers->submitted, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

fio_workers *fio_workers_start(unsigned n_threads)
{
    fio_workers *workers = calloc(1, sizeof *workers + n_threads * sizeof(pthread_t));
    if (!workers)
        return NULL;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->submitted, NULL);
    pthread_cond_init(&workers->finished, NULL);
    /* Ctrl-C must reach the program's own threads. A blocked fault would skip its handler. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    /* With fewer threads than asked for, even none, the waiting caller does the work. */
    while (workers->n_threads < n_threads
           && pthread_create(&workers->threads[workers->n_threads], NULL, work, workers) == 0)
        workers->n_threads++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return workers;
}

void fio_workers_submit(fio_workers *workers, fio_request *request)
{
    request->next = NULL;
    request->progress = WAITING;
    pthread_mutex_lock(&workers->lock);
    *(workers->first ? &workers->last->next : &workers->first) = request;
    workers->last = request;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->submitted);
}

bool fio_workers_poll(fio_workers *workers, const fio_request *request)
{
    pthread_mutex_lock(&workers->lock);
    bool done = request->progress == DONE;
    pthread_mutex_unlock(&workers->lock);
    return done;
}

void fio_workers_wait(fio_workers *workers, fio_request *request)
{
    pthread_mutex_lock(&workers->lock);
    while (request->progress != DONE) {
        if (workers->first && (!workers->first->decodes || !workers->n_threads))
            run_first(workers);
        else
            pthread_cond_wait(&workers->finished, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
}

void fio_workers_stop(fio_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->submitted);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->n_threads; i++)
        pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->submitted);
    pthread_cond_destroy(&workers->finished);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
