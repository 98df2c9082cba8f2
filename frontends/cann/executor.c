#include "executor.h"

#include "stream.h"

#include <string.h>

/* Scratch lives in the communicator, so the workspace is never touched. One is asked for all the
 * same: a program that forgets it would otherwise work here and fail on Ascend. */
#define WORKSPACE_BYTES 512

aclnnStatus cann_executor_publish(struct cann_executor *made, uint64_t *workspace_size,
                                  aclOpExecutor **executor)
{
    *workspace_size = WORKSPACE_BYTES;
    *executor = cann_publish(made);
    return ACLNN_SUCCESS;
}

static aclnnStatus run(struct cann_executor *executor, void *workspace, uint64_t workspace_size,
                       aclrtStream stream)
{
    if (workspace_size < WORKSPACE_BYTES)
        return CANN_FAIL(ACLNN_ERR_PARAM_INVALID,
                         "workspaceSize is %" PRIu64 "; it must be at least the %d bytes that the "
                         "first phase asked for",
                         workspace_size, WORKSPACE_BYTES);
    if (CANN_MISSING(workspace))
        return ACLNN_ERR_PARAM_NULLPTR;
    struct cann_range range = {workspace, WORKSPACE_BYTES, "workspace", -1};
    struct cann_stream *held;
    if (cann_memory_check(&range, 1) != SLEY_OK || cann_stream_hold(stream, &held) != ACL_SUCCESS)
        return ACLNN_ERR_PARAM_INVALID;
    sley_status st = cann_close(executor, "executor");
    if (st == SLEY_OK)
        st = cann_comm_submit(executor->comm, &executor->operation, held->queue);
    cann_release(held);
    return cann_aclnn_status(st);
}

aclnnStatus cann_executor_run(const char *operator_name, void *workspace, uint64_t workspace_size,
                              aclOpExecutor *executor, aclrtStream stream)
{
    if (CANN_MISSING(executor))
        return ACLNN_ERR_PARAM_NULLPTR;
    struct cann_executor *held = cann_hold(executor, CANN_EXECUTOR, "executor");
    if (!held)
        return ACLNN_ERR_PARAM_INVALID;
    aclnnStatus status = strcmp(held->operator_name, operator_name) == 0
                             ? run(held, workspace, workspace_size, stream)
                             : CANN_FAIL(ACLNN_ERR_PARAM_INVALID, "executor is for %s, not %s",
                                         held->operator_name, operator_name);
    cann_release(held);
    return status;
}
