/* Collectives, sends and receives. */
#ifndef NCCL_COLLECTIVE_H
#define NCCL_COLLECTIVE_H

#include "error.h"

enum nccl_call_kind {
    NCCL_ALLREDUCE,
    NCCL_REDUCE,
    NCCL_REDUCE_SCATTER,
    NCCL_BROADCAST,
    NCCL_ALLGATHER,
    NCCL_ALLTOALL,
    NCCL_GATHER,
    NCCL_SCATTER,
    NCCL_SEND,
    NCCL_RECV
};

struct nccl_call {
    enum nccl_call_kind kind;
    const void *src;
    void *dst;
    size_t count;
    ncclDataType_t datatype;
    ncclRedOp_t op;
    int peer; /* or the root */
    ncclComm_t comm;
    cudaStream_t stream;
    const void *config; /* an ncclCollConfig_t, or null */
};

ncclResult_t nccl_call(const struct nccl_call *call);

#endif
