/* Ranks that live only as long as a thread. A handle may pass from thread to thread, so the end of
 * one means nothing unless the program has said that it does. */
#include "comm/phase.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static int key_error = -1;

/* Its address names the thread. */
static _Thread_local char token;

static void on_thread_end(void *ended)
{
    sley_handles_lock();
    for (sley_comm *comm = NULL; (comm = sley_comm_next(comm));) {
        if (comm->tied_to != ended || !sley_comm_has_started(comm) ||
            atomic_load(&comm->phase) == SLEY_PHASE_CLOSING)
            continue;
        comm->tied_to = NULL;
        atomic_compare_exchange_strong(&sley_comm_member(comm, comm->rank)->state,
                                       &(int32_t){SLEY_MEMBER_PRESENT}, SLEY_MEMBER_DEAD);
    }
    sley_handles_unlock();
}

static void create_key(void)
{
    key_error = pthread_key_create(&key, on_thread_end);
}

/* A thread may outlive the library. */
__attribute__((destructor)) static void delete_key(void)
{
    if (key_error == 0)
        pthread_key_delete(key);
}

sley_status sley_comm_tie_to_thread(sley_comm *comm)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    pthread_once(&once, create_key);
    int error = key_error != 0 ? key_error : pthread_setspecific(key, &token);
    if (error != 0)
        return sley_fail_errno(error, "cannot watch for the end of this thread");
    sley_handles_lock();
    comm->tied_to = &token;
    sley_handles_unlock();
    return SLEY_OK;
}
