/* HCCL's collectives. */
#include "operation.h"

enum kind {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    BROADCAST,
    SCATTER,
    ALLTOALL
};

struct collective {
    enum kind kind;
    void *dst;
    const void *src;
    size_t count;
    sley_dtype dtype;
    sley_op op;
    int root;
};

static sley_status queue_collective(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct collective *c = arg;
    switch (c->kind) {
    case ALLREDUCE:
        return sley_allreduce(comm, c->dst, c->src, c->count, c->dtype, c->op, stream);
    case REDUCE:
        return sley_reduce(comm, c->dst, c->src, c->count, c->dtype, c->op, c->root, stream);
    case REDUCE_SCATTER:
        return sley_reduce_scatter(comm, c->dst, c->src, c->count, c->dtype, c->op, stream);
    case ALLGATHER:
        return sley_allgather(comm, c->dst, c->src, c->count, c->dtype, stream);
    case BROADCAST:
        return sley_broadcast(comm, c->dst, c->src, c->count, c->dtype, c->root, stream);
    case SCATTER:
        return sley_scatter(comm, c->dst, c->src, c->count, c->dtype, c->root, stream);
    default:
        return sley_alltoall(comm, c->dst, c->src, c->count, c->dtype, stream);
    }
}

static HcclResult submit(struct collective call, HcclDataType type, HcclReduceOp op, uint32_t root,
                         HcclComm comm, aclrtStream stream)
{
    uint32_t rank = 0, size = 0;
    HcclResult result = cann_hccl_check_rank(comm, root, "root", &size);
    if (result == HCCL_SUCCESS)
        result = HcclGetRankId(comm, &rank);
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_type(&call.dtype, type));
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_op(&call.op, op));
    const struct {
        uint32_t sent, received;
    } blocks[] = {[ALLREDUCE] = {1, 1},         [REDUCE] = {1, rank == root},
                  [REDUCE_SCATTER] = {size, 1}, [ALLGATHER] = {1, size},
                  [BROADCAST] = {0, 1},         [SCATTER] = {rank == root ? size : 0, 1},
                  [ALLTOALL] = {size, size}};
    struct cann_range ranges[] = {{call.src, 0, "sendBuf", -1},
                                  {call.dst, 0, call.kind == BROADCAST ? "buf" : "recvBuf", -1}};
    if (result == HCCL_SUCCESS)
        result = cann_hccl_measure(&ranges[0], call.count, blocks[call.kind].sent, call.dtype);
    if (result == HCCL_SUCCESS)
        result = cann_hccl_measure(&ranges[1], call.count, blocks[call.kind].received, call.dtype);
    if (result != HCCL_SUCCESS)
        return result;
    call.root = (int)root;
    return cann_hccl_submit(
        comm, &(struct cann_operation){queue_collective, &call, ranges, .range_count = 2}, stream);
}

HcclResult HcclAllReduce(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream)
{
    return submit((struct collective){ALLREDUCE, recvBuf, sendBuf, .count = count}, dataType, op, 0,
                  comm, stream);
}

HcclResult HcclReduce(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                      HcclReduceOp op, uint32_t root, HcclComm comm, aclrtStream stream)
{
    return submit((struct collective){REDUCE, recvBuf, sendBuf, .count = count}, dataType, op, root,
                  comm, stream);
}

HcclResult HcclReduceScatter(void *sendBuf, void *recvBuf, uint64_t recvCount,
                             HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream)
{
    return submit((struct collective){REDUCE_SCATTER, recvBuf, sendBuf, .count = recvCount},
                  dataType, op, 0, comm, stream);
}

HcclResult HcclAllGather(void *sendBuf, void *recvBuf, uint64_t sendCount, HcclDataType dataType,
                         HcclComm comm, aclrtStream stream)
{
    return submit((struct collective){ALLGATHER, recvBuf, sendBuf, .count = sendCount}, dataType,
                  HCCL_REDUCE_SUM, 0, comm, stream);
}

HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType, uint32_t root,
                         HcclComm comm, aclrtStream stream)
{
    return submit((struct collective){BROADCAST, buf, buf, .count = count}, dataType,
                  HCCL_REDUCE_SUM, root, comm, stream);
}

HcclResult HcclScatter(void *sendBuf, void *recvBuf, uint64_t recvCount, HcclDataType dataType,
                       uint32_t root, HcclComm comm, aclrtStream stream)
{
    return submit((struct collective){SCATTER, recvBuf, sendBuf, .count = recvCount}, dataType,
                  HCCL_REDUCE_SUM, root, comm, stream);
}

HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount, HcclDataType sendType,
                        const void *recvBuf, uint64_t recvCount, HcclDataType recvType,
                        HcclComm comm, aclrtStream stream)
{
    if (sendCount != recvCount || sendType != recvType)
        return CANN_FAIL(HCCL_E_PARA, "sendCount and sendType must equal recvCount and recvType");
    return submit((struct collective){ALLTOALL, (void *)recvBuf, sendBuf, .count = sendCount},
                  sendType, HCCL_REDUCE_SUM, 0, comm, stream);
}

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "the caller's arrays are passed on as they are");

struct alltoallv {
    struct side {
        const void *buffer;
        const size_t *counts, *offsets;
    } sent, received;
    sley_dtype dtype;
};

static sley_status queue_alltoallv(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct alltoallv *c = arg;
    return sley_alltoallv(comm, (void *)c->received.buffer, c->received.counts, c->received.offsets,
                          c->sent.buffer, c->sent.counts, c->sent.offsets, c->dtype, stream);
}

/* The elements up to the end of the furthest block, or UINT64_MAX if that is too many. */
static uint64_t reach(const struct side *side, uint32_t ranks)
{
    uint64_t furthest = 0;
    for (uint32_t r = 0; r < ranks; r++) {
        uint64_t end = 0;
        if (side->counts[r] > 0 && __builtin_add_overflow(side->offsets[r], side->counts[r], &end))
            return UINT64_MAX;
        furthest = end > furthest ? end : furthest;
    }
    return furthest;
}

HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts, const void *sendOffsets,
                         HcclDataType sendType, const void *recvBuf, const void *recvCounts,
                         const void *recvOffsets, HcclDataType recvType, HcclComm comm,
                         aclrtStream stream)
{
    if (CANN_MISSING(sendCounts) || CANN_MISSING(sendOffsets) || CANN_MISSING(recvCounts) ||
        CANN_MISSING(recvOffsets))
        return HCCL_E_PTR;
    if (sendType != recvType)
        return CANN_FAIL(HCCL_E_PARA, "sendType must equal recvType");
    struct alltoallv call = {
        {sendBuf, sendCounts, sendOffsets}, {recvBuf, recvCounts, recvOffsets}, SLEY_DTYPE_NONE};
    struct cann_range ranges[] = {{sendBuf, 0, "sendBuf", -1}, {recvBuf, 0, "recvBuf", -1}};
    uint32_t size = 0;
    HcclResult result = HcclGetRankSize(comm, &size);
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_type(&call.dtype, sendType));
    if (result == HCCL_SUCCESS)
        result = cann_hccl_measure(&ranges[0], reach(&call.sent, size), 1, call.dtype);
    if (result == HCCL_SUCCESS)
        result = cann_hccl_measure(&ranges[1], reach(&call.received, size), 1, call.dtype);
    if (result != HCCL_SUCCESS)
        return result;
    return cann_hccl_submit(
        comm, &(struct cann_operation){queue_alltoallv, &call, ranges, .range_count = 2}, stream);
}

static sley_status queue_barrier(sley_comm *comm, const void *arg, sley_stream *stream)
{
    (void)arg;
    return sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, stream);
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream)
{
    return cann_hccl_submit(comm, &(struct cann_operation){.queue = queue_barrier}, stream);
}
