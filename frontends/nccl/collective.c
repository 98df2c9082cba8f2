#include "collective.h"

#include "device.h"
#include "group.h"
#include "op.h"

static sley_status dispatch(sley_comm *comm, const struct nccl_call *call, sley_dtype dtype,
                            sley_op op, sley_stream *stream)
{
    void *dst = call->dst;
    const void *src = call->src;
    size_t count = call->count;
    switch (call->kind) {
    case NCCL_ALLREDUCE:
        return sley_allreduce(comm, dst, src, count, dtype, op, stream);
    case NCCL_REDUCE:
        return sley_reduce(comm, dst, src, count, dtype, op, call->peer, stream);
    case NCCL_REDUCE_SCATTER:
        return sley_reduce_scatter(comm, dst, src, count, dtype, op, stream);
    case NCCL_BROADCAST:
        return sley_broadcast(comm, dst, src, count, dtype, call->peer, stream);
    case NCCL_ALLGATHER:
        return sley_allgather(comm, dst, src, count, dtype, stream);
    case NCCL_ALLTOALL:
        return sley_alltoall(comm, dst, src, count, dtype, stream);
    case NCCL_GATHER:
        return sley_gather(comm, dst, src, count, dtype, call->peer, stream);
    case NCCL_SCATTER:
        return sley_scatter(comm, dst, src, count, dtype, call->peer, stream);
    case NCCL_SEND:
        return sley_send(comm, src, count, dtype, call->peer, 0, stream);
    default:
        return sley_recv(comm, dst, count, dtype, call->peer, 0, stream);
    }
}

/* The buffer that every rank uses, root or not. */
static const void *telling_buffer(const struct nccl_call *call)
{
    bool receives =
        call->kind == NCCL_BROADCAST || call->kind == NCCL_SCATTER || call->kind == NCCL_RECV;
    return receives ? call->dst : call->src;
}

static sley_status run(struct nccl_rank *rank, const struct nccl_call *call)
{
    if (atomic_load(&rank->revoked))
        return NCCL_MISUSE(
            "comm was revoked, or shrunk after a failure; split, shrink or destroy it");
    sley_dtype dtype = SLEY_DTYPE_NONE;
    sley_op op = SLEY_SUM;
    sley_stream *stream = NULL;
    sley_status st = nccl_dtype_read(&dtype, call->datatype);
    if (st == SLEY_OK && call->config)
        st = nccl_call_config_check(call->config);
    if (st == SLEY_OK)
        st = nccl_stream_open(&stream, rank, call->stream, telling_buffer(call), call->count);
    if (st == SLEY_OK)
        st = nccl_op_open(&op, rank, call->op, dtype, stream);
    if (st == SLEY_OK)
        st = dispatch(atomic_load(&rank->comm), call, dtype, op, stream);
    else if (call->kind != NCCL_SEND && call->kind != NCCL_RECV)
        nccl_rank_refuse(rank, st);
    nccl_op_close(rank, op);
    sley_stream_destroy(stream);
    return st;
}

ncclResult_t nccl_call(const struct nccl_call *call)
{
    struct nccl_rank *rank = NULL;
    sley_status st = nccl_rank_enter(&rank, call->comm);
    if (st == SLEY_OK)
        st = run(rank, call);
    nccl_rank_release(rank);
    return nccl_group_result(st);
}

ncclResult_t ncclAllReduce(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(
        &(struct nccl_call){NCCL_ALLREDUCE, src, dst, count, datatype, op, 0, comm, stream, NULL});
}
NCCL_ALIAS(ncclAllReduce);

ncclResult_t ncclReduce(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(
        &(struct nccl_call){NCCL_REDUCE, src, dst, count, datatype, op, root, comm, stream, NULL});
}
NCCL_ALIAS(ncclReduce);

ncclResult_t ncclReduceScatter(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_REDUCE_SCATTER, src, dst, count, datatype, op, 0,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclReduceScatter);

ncclResult_t ncclBroadcast(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_BROADCAST, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclBroadcast);

ncclResult_t ncclAllGather(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_ALLGATHER, src, dst, count, datatype, ncclSum, 0,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclAllGather);

ncclResult_t ncclAlltoAll(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_ALLTOALL, src, dst, count, datatype, ncclSum, 0, comm,
                                         stream, NULL});
}
NCCL_ALIAS(ncclAlltoAll);

ncclResult_t ncclGather(const void *src, void *dst, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_GATHER, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclGather);

ncclResult_t ncclScatter(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                         int root, ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_SCATTER, src, dst, count, datatype, ncclSum, root,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclScatter);

ncclResult_t ncclBcast(void *data, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_BROADCAST, data, data, count, datatype, ncclSum, root,
                                         comm, stream, NULL});
}
NCCL_ALIAS(ncclBcast);

ncclResult_t ncclSend(const void *src, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_SEND, src, NULL, count, datatype, ncclSum, peer, comm,
                                         stream, NULL});
}
NCCL_ALIAS(ncclSend);

ncclResult_t ncclRecv(void *dst, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return nccl_call(&(struct nccl_call){NCCL_RECV, NULL, dst, count, datatype, ncclSum, peer, comm,
                                         stream, NULL});
}
NCCL_ALIAS(ncclRecv);
