#include "group.h"

static _Thread_local struct {
    size_t depth;
    struct nccl_batch *batch;
    struct nccl_failure failure;
} group;

sley_status nccl_group_submit(const struct nccl_task *task, const int *excluded)
{
    if (group.depth > 0)
        return nccl_batch_add(&group.batch, task, excluded);
    struct nccl_batch *alone = NULL;
    sley_status st = nccl_batch_add(&alone, task, excluded);
    return st == SLEY_OK ? nccl_batch_run(alone) : st;
}

ncclResult_t nccl_group_result(sley_status status)
{
    if (group.depth > 0)
        nccl_failure_keep(&group.failure, status);
    return nccl_result(status);
}

ncclResult_t ncclGroupStart(void)
{
    return nccl_result(group.depth++ == 0 ? sley_group_start() : SLEY_OK);
}
NCCL_ALIAS(ncclGroupStart);

/* What was accepted runs even if another call was refused, since peers may be waiting for it. */
ncclResult_t ncclGroupEnd(void)
{
    if (group.depth == 0)
        return nccl_result(NCCL_MISUSE("this thread has not started a group"));
    if (--group.depth > 0)
        return ncclSuccess;
    nccl_failure_keep(&group.failure, sley_group_end());
    sley_status st = nccl_batch_run(group.batch);
    group.batch = NULL;
    return nccl_result(group.failure.status != SLEY_OK ? nccl_failure_take(&group.failure) : st);
}
NCCL_ALIAS(ncclGroupEnd);

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info)
{
    (void)info;
    return nccl_result(
        NCCL_MISUSE("Sley does not estimate a group's time; the group is still open, "
                    "and ncclGroupEnd will run it"));
}
NCCL_ALIAS(ncclGroupSimulateEnd);
