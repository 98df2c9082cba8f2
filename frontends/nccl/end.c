/* Ending communicators: finalize, destroy, abort and revoke. As in NCCL, a null one is ignored. */
#include "group.h"

static sley_status run_finalize(struct nccl_task *task)
{
    return sley_comm_finalize(atomic_load(&task->rank->comm));
}

static sley_status finalize(ncclComm_t comm)
{
    struct nccl_task task = {.run = run_finalize};
    sley_status st = nccl_rank_enter(&task.rank, comm);
    if (st != SLEY_OK)
        return st;
    if (!atomic_load(&task.rank->revoked))
        return nccl_group_submit(&task, NULL);
    nccl_rank_release(task.rank);
    return NCCL_MISUSE("comm was revoked, so it cannot be finalized; destroy it");
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return nccl_group_result(comm ? finalize(comm) : SLEY_OK);
}
NCCL_ALIAS(ncclCommFinalize);

/* The empty task keeps the rank until its group has run. */
static sley_status destroy(ncclComm_t comm)
{
    struct nccl_task task = {0};
    sley_status st = nccl_rank_hold(&task.rank, comm);
    if (st != SLEY_OK)
        return st;
    nccl_rank_close(task.rank);
    if (!atomic_load(&task.rank->comm))
        atomic_store(&task.rank->aborted, true);
    return nccl_group_submit(&task, NULL);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return nccl_group_result(comm ? destroy(comm) : SLEY_OK);
}
NCCL_ALIAS(ncclCommDestroy);

/* Many programs end by aborting. A rank that surely has nothing under way just leaves, so that it
 * does not fail a peer that is still finishing their last collective.
 *
 * Freeing a rank waits for its GPU, where a kernel of another communicator may be spinning. So in a
 * group that is left to the end, when all have been aborted. */
static sley_status abort_rank(ncclComm_t comm)
{
    struct nccl_rank *rank = NULL;
    sley_status st = nccl_rank_hold(&rank, comm);
    if (st != SLEY_OK)
        return st;
    atomic_store(&rank->aborted, true);
    bool has_gpu = atomic_load(&rank->device) >= 0;
    if (nccl_rank_close(rank) > 0 || atomic_load(&rank->busy) || has_gpu)
        sley_comm_abort(atomic_load(&rank->comm));
    if (has_gpu)
        return nccl_group_submit(&(struct nccl_task){.rank = rank}, NULL);
    nccl_rank_release(rank);
    return SLEY_OK;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return nccl_result(comm ? abort_rank(comm) : SLEY_OK);
}
NCCL_ALIAS(ncclCommAbort);

static sley_status revoke_rank(ncclComm_t comm)
{
    struct nccl_rank *rank = NULL;
    sley_status st = nccl_rank_hold(&rank, comm);
    if (st == SLEY_OK && !atomic_load(&rank->comm))
        st = NCCL_MISUSE("comm has not started, so it can only be aborted or destroyed");
    if (st == SLEY_OK && !atomic_exchange(&rank->revoked, true)) {
        nccl_rank_set_outcome(rank, (struct nccl_failure){0});
        sley_comm_abort(atomic_load(&rank->comm));
    }
    nccl_rank_release(rank);
    return st;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (flags != NCCL_REVOKE_DEFAULT)
        return nccl_result(NCCL_INVALID("flags is %d; it must be NCCL_REVOKE_DEFAULT", flags));
    return nccl_result(comm ? revoke_rank(comm) : SLEY_OK);
}
NCCL_ALIAS(ncclCommRevoke);
