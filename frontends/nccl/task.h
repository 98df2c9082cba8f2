/* The calls that make and end communicators. In Sley they block, while NCCL lets one thread have
 * many under way, in a group or without blocking. So each is a task, and a rank's tasks run in
 * order on a thread of their own. */
#ifndef NCCL_TASK_H
#define NCCL_TASK_H

#include "rank.h"

struct nccl_task {
    sley_status (*run)(struct nccl_task *task); /* null only keeps `rank` until the others run */
    /* The task holds both. It is `rank` whose state tells of its progress. */
    struct nccl_rank *rank, *parent;
    /* The program's variable for a new handle. If `starts`, that is `rank`'s and is already set. */
    ncclComm_t *out;
    bool starts;
    sley_comm *made; /* a new communicator that no rank has yet; an abort reaches it here */
    struct nccl_task *next;

    /* The call's arguments. */
    struct nccl_config config;
    sley_unique_id id;
    int color, key, flags, count;
    int excluded[];
};

/* Tasks that are yet to run. Null is none. */
struct nccl_batch;

/* Add a copy of `task`, with `task->count` ranks from `excluded`. Its holds pass to the batch, and
 * are released if this fails. */
sley_status nccl_batch_add(struct nccl_batch **batch, const struct nccl_task *task,
                           const int *excluded);

/* Run and free the batch. Gives the first failure of a blocking rank, or else SLEY_EPENDING if a
 * non-blocking one goes on in the background. */
sley_status nccl_batch_run(struct nccl_batch *batch);

/* Free the batch as if each task had failed with `status`, whose message is the last error. */
void nccl_batch_cancel(struct nccl_batch *batch, sley_status status);

#endif
