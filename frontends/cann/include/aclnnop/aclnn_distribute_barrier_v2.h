/* The barrier with a timeout, and among the ranks that are left. */
#ifndef SLEY_CANN_ACLNN_DISTRIBUTE_BARRIER_V2_H
#define SLEY_CANN_ACLNN_DISTRIBUTE_BARRIER_V2_H

#include <aclnnop/aclnn_distribute_barrier.h>

/* Both optional tensors are INT32 and are read in stream order, so a timeout or a bad table is an
 * error from the stream's synchronize. timeOutOptional is [1], in microseconds. elasticInfoOptional
 * is [4 + 2W], for W = worldSize:
 *
 *     0          1 if the group has shrunk; if 0, the rest is ignored
 *     1          ranks left
 *     2, 3       not used
 *     4 + r      the new number of original rank r, or -1 if it was removed
 *     4 + W + i  the original number of new rank i; -1 past the last
 *
 * Survivors pass the original group and worldSize. Removed ranks do not call. */
SLEY_CANN_API aclnnStatus aclnnDistributeBarrierV2GetWorkspaceSize(
    const aclTensor *xRef, const aclTensor *timeOutOptional, const aclTensor *elasticInfoOptional,
    const char *group, int64_t worldSize, uint64_t *workspaceSize, aclOpExecutor **executor);

SLEY_CANN_API aclnnStatus aclnnDistributeBarrierV2(void *workspace, uint64_t workspaceSize,
                                                   aclOpExecutor *executor, aclrtStream stream);

#endif
