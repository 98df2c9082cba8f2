/* What HCCL's operations share. */
#ifndef CANN_COLLECTIVE_H
#define CANN_COLLECTIVE_H

#include "comm.h"

#include <hccl/hccl.h>

HcclResult cann_hccl_submit(HcclComm comm, const struct cann_operation *operation,
                            aclrtStream stream);

sley_status cann_hccl_type(sley_dtype *dtype, HcclDataType type);
sley_status cann_hccl_op(sley_op *op, HcclReduceOp given);

#endif
