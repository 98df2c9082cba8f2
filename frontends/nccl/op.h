/* Data types and reductions. */
#ifndef NCCL_OP_H
#define NCCL_OP_H

#include "rank.h"

sley_status nccl_dtype_read(sley_dtype *dtype, ncclDataType_t given);

/* The op for one call on `stream`, and its end once that call has returned. */
sley_status nccl_op_open(sley_op *op, struct nccl_rank *rank, ncclRedOp_t given, sley_dtype dtype,
                         sley_stream *stream);
void nccl_op_close(struct nccl_rank *rank, sley_op op);

#endif
