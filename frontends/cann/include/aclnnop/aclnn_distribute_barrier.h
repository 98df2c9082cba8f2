/* No rank's stream passes the barrier until all have reached it. */
#ifndef SLEY_CANN_ACLNN_DISTRIBUTE_BARRIER_H
#define SLEY_CANN_ACLNN_DISTRIBUTE_BARRIER_H

#include <aclnn/aclnn_base.h>
#include <hccl/hccl_types.h>

/* xRef has any type, and is never read or written. `group` comes from HcclGetCommName(), and
 * worldSize is that communicator's size. */
SLEY_CANN_API aclnnStatus aclnnDistributeBarrierGetWorkspaceSize(aclTensor *xRef, const char *group,
                                                                 int64_t worldSize,
                                                                 uint64_t *workspaceSize,
                                                                 aclOpExecutor **executor);

SLEY_CANN_API aclnnStatus aclnnDistributeBarrier(void *workspace, uint64_t workspaceSize,
                                                 aclOpExecutor *executor, aclrtStream stream);

#endif
