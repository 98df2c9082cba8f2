/* What HCCL's operations share. */
#ifndef CANN_OPERATION_H
#define CANN_OPERATION_H

#include "comm.h"

#include <hccl/hccl.h>

HcclResult cann_hccl_submit(HcclComm comm, const struct cann_operation *operation,
                            aclrtStream stream);

sley_status cann_hccl_type(sley_dtype *dtype, HcclDataType type);
sley_status cann_hccl_op(sley_op *op, HcclReduceOp given);

/* Make `range` cover `blocks` times `count` elements. One that is not used covers nothing. */
HcclResult cann_hccl_measure(struct cann_range *range, uint64_t count, uint64_t blocks,
                             sley_dtype dtype);

/* Refuse a `rank`, an argument called `name`, that `comm` lacks, and give the size of `comm`. */
HcclResult cann_hccl_check_rank(HcclComm comm, uint32_t rank, const char *name, uint32_t *size);

#endif
