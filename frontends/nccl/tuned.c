/* The collectives of versions after 2.28 that take an ncclCollConfig_t. */
#include "collective.h"

NCCL_UNLISTED(ncclResult_t, ncclAllReduceConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
              const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_ALLREDUCE, src, dst, count, datatype, op, 0, comm,
                                         stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclReduceConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
              cudaStream_t stream, const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_REDUCE, src, dst, count, datatype, op, root, comm,
                                         stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclReduceScatterConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
              const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_REDUCE_SCATTER, src, dst, count, datatype, op, 0,
                                         comm, stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclBroadcastConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream,
              const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_BROADCAST, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclAllGatherConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream, const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_ALLGATHER, src, dst, count, datatype, ncclSum, 0,
                                         comm, stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclAlltoAllConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream, const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_ALLTOALL, src, dst, count, datatype, ncclSum, 0, comm,
                                         stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclGatherConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream,
              const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_GATHER, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, config});
}

NCCL_UNLISTED(ncclResult_t, ncclScatterConfig, const void *src, void *dst, size_t count,
              ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream,
              const void *config)
{
    return nccl_call(&(struct nccl_call){NCCL_SCATTER, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, config});
}
