/* For each group g, every rank receives y[g] = sum over ranks of (x[g] . weight[g] + bias[g]). */
#ifndef SLEY_CANN_ACLNN_GROUPED_MAT_MUL_ALL_REDUCE_H
#define SLEY_CANN_ACLNN_GROUPED_MAT_MUL_ALL_REDUCE_H

#include <aclnn/aclnn_base.h>
#include <hccl/hccl_types.h>

/* splitItem 0: x and y have a tensor for each group. 1: one x, whose rows the cumulative ends in
 * groupListOptional cut. 2: one y. 3: both. `bias` may be NULL. `group` comes from
 * HcclGetCommName(); reduceOp is "sum", commTurn 0 and streamMode 1. */
SLEY_CANN_API aclnnStatus aclnnGroupedMatMulAllReduceGetWorkspaceSize(
    const aclTensorList *x, const aclTensorList *weight, const aclTensorList *bias,
    const aclIntArray *groupListOptional, int64_t splitItem, const char *group,
    const char *reduceOp, int64_t commTurn, int64_t streamMode, const aclTensorList *y,
    uint64_t *workspaceSize, aclOpExecutor **executor);

SLEY_CANN_API aclnnStatus aclnnGroupedMatMulAllReduce(void *workspace, uint64_t workspaceSize,
                                                      aclOpExecutor *executor, aclrtStream stream);

#endif
