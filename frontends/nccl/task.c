#include "task.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One rank's tasks, in a list of such. */
struct nccl_batch {
    struct nccl_batch *next;
    struct nccl_rank *rank; /* held once */
    struct nccl_task *tasks, **end;
    struct nccl_task *running;
    struct nccl_failure failure;
    ncclComm_t *unstarted; /* the program's copy of the handle, until start-up has ended well */
    pthread_t thread;
    bool has_thread;
};

static struct nccl_batch *share_of(struct nccl_batch **batch, struct nccl_rank *rank)
{
    while (*batch && (*batch)->rank != rank)
        batch = &(*batch)->next;
    if (*batch)
        nccl_rank_release(rank);
    else if ((*batch = nccl_alloc(sizeof **batch)))
        **batch = (struct nccl_batch){.rank = rank, .end = &(*batch)->tasks};
    return *batch;
}

static void withdraw(struct nccl_rank *rank, ncclComm_t *handle)
{
    nccl_rank_close(rank);
    *handle = NULL;
}

sley_status nccl_batch_add(struct nccl_batch **batch, const struct nccl_task *task,
                           const int *excluded)
{
    size_t extra = (size_t)task->count * sizeof *excluded;
    struct nccl_task *copy = nccl_alloc(sizeof *copy + extra);
    struct nccl_batch *share = copy ? share_of(batch, task->rank) : NULL;
    if (!share) {
        free(copy);
        if (task->starts)
            withdraw(task->rank, task->out);
        nccl_rank_release(task->rank);
        nccl_rank_release(task->parent);
        return SLEY_ENOMEM;
    }
    if (!task->run) {
        free(copy);
        return SLEY_OK;
    }
    *copy = *task;
    if (extra > 0)
        memcpy(copy->excluded, excluded, extra);
    if (task->starts)
        share->unstarted = task->out;
    *share->end = copy;
    share->end = &copy->next;
    return SLEY_OK;
}

/* After a failure, the tasks that are left are only freed. */
static void run_tasks(struct nccl_batch *share)
{
    for (struct nccl_task *task; (task = share->tasks); free(task)) {
        share->tasks = task->next;
        share->running = task;
        if (atomic_load(&share->rank->aborted))
            nccl_failure_keep(&share->failure, sley_fail(SLEY_EABORTED, "comm was aborted"));
        if (share->failure.status == SLEY_OK)
            nccl_failure_keep(&share->failure, task->run(task));
        if (share->failure.status == SLEY_OK)
            share->unstarted = NULL;
        share->running = NULL;
        sley_comm_destroy(task->made);
        nccl_rank_release(task->parent);
    }
}

/* The thread that aborts cannot reach what a task has in the making. */
static bool pass_on_abort(void *arg)
{
    const struct nccl_batch *share = arg;
    const struct nccl_task *task = share->running;
    if (!task || !atomic_load(&share->rank->aborted))
        return false;
    sley_comm_abort(task->made);
    if (task->parent)
        sley_comm_abort(atomic_load(&task->parent->comm));
    return true;
}

static void *run_on_thread(void *share)
{
    sley_set_wait_hook(pass_on_abort, share);
    run_tasks(share);
    sley_set_wait_hook(NULL, NULL);
    return NULL;
}

/* It needs no hold, since the rank's last holder joins it. */
static void *run_in_background(void *arg)
{
    struct nccl_batch *share = arg;
    run_on_thread(share);
    nccl_rank_set_outcome(share->rank, share->failure);
    atomic_store(&share->rank->busy, false);
    free(share);
    return NULL;
}

/* Signals are for the program's own threads. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), struct nccl_batch *share)
{
    sigset_t all;
    sigset_t callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, share);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error != 0)
        nccl_failure_keep(&share->failure,
                          sley_fail(SLEY_ESYSTEM, "cannot start a thread: %s", strerror(error)));
    return error == 0;
}

/* A share that goes to the background leaves a stand-in with no tasks, to release the hold. */
static bool start_background(struct nccl_batch *share)
{
    struct nccl_rank *rank = share->rank;
    struct nccl_batch *moved = nccl_alloc(sizeof *moved);
    if (!moved) {
        nccl_failure_keep(&share->failure, SLEY_ENOMEM);
        return false;
    }
    *moved = *share;
    nccl_rank_join(rank);
    atomic_store(&rank->busy, true);
    if (!start_thread(&rank->thread, run_in_background, moved)) {
        atomic_store(&rank->busy, false);
        share->failure = moved->failure;
        free(moved);
        return false;
    }
    rank->thread_process = getpid();
    *share = (struct nccl_batch){.next = share->next, .rank = rank};
    return true;
}

static sley_status finish(struct nccl_batch *batch)
{
    struct nccl_failure first = {0};
    for (struct nccl_batch *share; (share = batch); free(share)) {
        batch = share->next;
        if (share->has_thread)
            pthread_join(share->thread, NULL);
        else
            run_tasks(share);
        if (share->unstarted)
            withdraw(share->rank, share->unstarted);
        nccl_failure_keep(&first, nccl_failure_take(&share->failure));
        nccl_rank_release(share->rank);
    }
    return nccl_failure_take(&first);
}

/* A lone blocking rank needs no thread. */
sley_status nccl_batch_run(struct nccl_batch *batch)
{
    bool pending = false;
    for (struct nccl_batch *share = batch; share; share = share->next) {
        if (share->tasks && share->rank->config.nonblocking)
            pending = start_background(share) || pending;
        else if (share->tasks && batch->next)
            share->has_thread = start_thread(&share->thread, run_on_thread, share);
    }
    sley_status st = finish(batch);
    return st == SLEY_OK && pending ? SLEY_EPENDING : st;
}

void nccl_batch_cancel(struct nccl_batch *batch, sley_status status)
{
    for (struct nccl_batch *share = batch; share; share = share->next)
        nccl_failure_keep(&share->failure, status);
    finish(batch);
}
