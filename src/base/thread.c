#include "base/thread.h"

#include "base/error.h"

#include <signal.h>
#include <stdatomic.h>

sley_status sley_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    /* A fault in a user's callback must still reach the user's handler. */
    sigset_t blocked;
    sigset_t saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    int error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (error != 0)
        return sley_fail_errno(error, "cannot start thread %s", name);
    pthread_setname_np(*thread, name);
    return SLEY_OK;
}

atomic_uint sley_forks;

static void count_fork(void)
{
    atomic_fetch_add_explicit(&sley_forks, 1, memory_order_relaxed);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}
