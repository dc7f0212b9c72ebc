/* Turns the SIGBUS of a file that has shrunk under its mapping into a status. */
#include "internal.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

/* A key rather than _Thread_local, whose first use in a thread may allocate inside the handler. */
static pthread_key_t landing_key;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction displaced;
static volatile sig_atomic_t passed_on;

static void on_sigbus(int number, siginfo_t *info, void *context)
{
    bool fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR;
    sigjmp_buf *landing = pthread_getspecific(landing_key);
    if (landing && fault) {
        /* A library that wraps sigaction may have blocked the signal in spite of SA_NODEFER. */
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        siglongjmp(*landing, 1);
    }
    /* Not a fault in one of our mappings, so the previous handler gets it. That handler may chain
     * back to this one, so a second visit is fatal instead of looping. A fault is raised again by
     * the same instruction when we return; any other signal must be raised by hand. */
    struct sigaction fatal = {.sa_handler = SIG_DFL};
    sigaction(number, passed_on ? &fatal : &displaced, NULL);
    passed_on = 1;
    if (!fault)
        raise(number);
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }

void fio_guard_init(void)
{
    pthread_key_create(&landing_key, NULL);
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

/* torch's workers and faulthandler install their own handler at any time, so look each time. */
void fio_guard_install(void)
{
    struct sigaction present, found;
    sigaction(SIGBUS, NULL, &present);
    if (present.sa_sigaction == on_sigbus)
        return;
    /* SA_NODEFER leaves the signal unblocked, so the jump has no mask to restore. */
    struct sigaction ours = {.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO | SA_NODEFER};
    take_lock();
    sigaction(SIGBUS, &ours, &found);
    if (found.sa_sigaction != on_sigbus) {
        displaced = found;
        passed_on = 0;
    }
    drop_lock();
}

fio_status fio_guarded(fio_status (*function)(void *), void *argument)
{
    fio_guard_install();
    return fio_guarded_again(function, argument);
}

fio_status fio_guarded_again(fio_status (*function)(void *), void *argument)
{
    sigjmp_buf landing;
    if (sigsetjmp(landing, 0)) {
        pthread_setspecific(landing_key, NULL);
        return FIO_SHRUNK;
    }
    if (pthread_setspecific(landing_key, &landing) != 0)
        return FIO_NO_MEMORY;
    fio_status status = function(argument);
    pthread_setspecific(landing_key, NULL);
    return status;
}
