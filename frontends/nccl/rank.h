/* What an ncclComm_t stands for. The handle is not an address but a number that is never used
 * again, so a stale one is refused. A rank lasts while its handle is open or any call holds it,
 * which lets one thread abort it under another. */
#ifndef NCCL_RANK_H
#define NCCL_RANK_H

#include "config.h"
#include "records.h"

#include <stdatomic.h>
#include <sys/types.h>

struct nccl_rank {
    ncclComm_t handle;
    int number, size;
    struct nccl_config config;
    atomic_int device;         /* or -1 */
    _Atomic(sley_comm *) comm; /* null until start-up has ended well */
    atomic_bool aborted, revoked;
    struct nccl_records records;

    /* Tasks in the background. */
    atomic_bool busy;
    pthread_mutex_t lock;
    struct nccl_failure outcome; /* of the latest ones; under the lock */
    pthread_t thread;
    pid_t thread_process; /* 0 if there is no thread to join */
};

/* A rank with an open handle, held by the caller. */
sley_status nccl_rank_create(struct nccl_rank **rank, int number, int size, int device,
                             const struct nccl_config *config);

/* Hold the rank behind an open handle. */
sley_status nccl_rank_hold(struct nccl_rank **rank, ncclComm_t comm);

/* The same, if it has started and has nothing in progress. */
sley_status nccl_rank_enter(struct nccl_rank **rank, ncclComm_t comm);

/* The last release of a closed rank waits for its background, and destroys it. Null is ignored, and
 * the last error stays as it is. */
void nccl_rank_release(struct nccl_rank *rank);

/* Make a held rank's handle stale. Returns how many other calls hold it. */
int nccl_rank_close(struct nccl_rank *rank);

/* Tell the peers that this rank refused a collective with `status` and the last error, which stays.
 * Otherwise its next call would pair with their current one. Returns `status`. */
sley_status nccl_rank_refuse(struct nccl_rank *rank, sley_status status);

/* How the latest tasks in the background ended. The rank takes over the message. */
void nccl_rank_set_outcome(struct nccl_rank *rank, struct nccl_failure outcome);
sley_status nccl_rank_outcome(struct nccl_rank *rank);

/* Wait for the background. */
void nccl_rank_join(struct nccl_rank *rank);

#endif
