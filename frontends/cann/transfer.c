/* HCCL's rooted and all-to-all collectives, and its sends and receives. */
#include "collective.h"

#include <stdlib.h>

enum kind {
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

/* Make `range` cover `blocks` times `count` elements. One that is not used covers nothing. */
static HcclResult measure(struct cann_range *range, uint64_t count, uint64_t blocks,
                          sley_dtype dtype)
{
    if (__builtin_mul_overflow(count, blocks * sley_dtype_size(dtype), &range->bytes))
        return CANN_FAIL(HCCL_E_PARA, "%s cannot hold %" PRIu64 " elements", range->name, count);
    if (range->bytes > 0 && !range->start)
        return CANN_FAIL(HCCL_E_PTR, "%s is NULL", range->name);
    if (range->bytes == 0)
        range->start = NULL;
    return HCCL_SUCCESS;
}

static HcclResult check_rank(HcclComm comm, uint32_t rank, const char *name, uint32_t *size)
{
    HcclResult result = HcclGetRankSize(comm, size);
    if (result == HCCL_SUCCESS && rank >= *size)
        return CANN_FAIL(HCCL_E_PARA, "%s is %" PRIu32 "; ranks are from 0 to %" PRIu32, name, rank,
                         *size - 1);
    return result;
}

static HcclResult submit(struct collective call, HcclDataType type, HcclReduceOp op, uint32_t root,
                         HcclComm comm, aclrtStream stream)
{
    uint32_t rank = 0, size = 0;
    HcclResult result = check_rank(comm, root, "root", &size);
    if (result == HCCL_SUCCESS)
        result = HcclGetRankId(comm, &rank);
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_type(&call.dtype, type));
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_op(&call.op, op));
    const struct {
        uint32_t sent, received;
    } blocks[] = {[REDUCE] = {1, rank == root},
                  [REDUCE_SCATTER] = {size, 1},
                  [ALLGATHER] = {1, size},
                  [BROADCAST] = {0, 1},
                  [SCATTER] = {rank == root ? size : 0, 1},
                  [ALLTOALL] = {size, size}};
    struct cann_range ranges[] = {{call.src, 0, "sendBuf", -1},
                                  {call.dst, 0, call.kind == BROADCAST ? "buf" : "recvBuf", -1}};
    if (result == HCCL_SUCCESS)
        result = measure(&ranges[0], call.count, blocks[call.kind].sent, call.dtype);
    if (result == HCCL_SUCCESS)
        result = measure(&ranges[1], call.count, blocks[call.kind].received, call.dtype);
    if (result != HCCL_SUCCESS)
        return result;
    call.root = (int)root;
    return cann_hccl_submit(
        comm, &(struct cann_operation){queue_collective, &call, ranges, .range_count = 2}, stream);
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
        result = measure(&ranges[0], reach(&call.sent, size), 1, call.dtype);
    if (result == HCCL_SUCCESS)
        result = measure(&ranges[1], reach(&call.received, size), 1, call.dtype);
    if (result != HCCL_SUCCESS)
        return result;
    return cann_hccl_submit(
        comm, &(struct cann_operation){queue_alltoallv, &call, ranges, .range_count = 2}, stream);
}

struct batch {
    const HcclSendRecvItem *items;
    uint32_t count;
};

static sley_status queue_batch(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct batch *batch = arg;
    sley_status st = sley_group_start();
    for (uint32_t i = 0; st == SLEY_OK && i < batch->count; i++) {
        const HcclSendRecvItem *item = &batch->items[i];
        sley_dtype dtype = SLEY_DTYPE_NONE;
        cann_hccl_type(&dtype, item->dataType);
        int peer = (int)item->remoteRank;
        st = item->sendRecvType == HCCL_SEND
                 ? sley_send(comm, item->buf, item->count, dtype, peer, 0, stream)
                 : sley_recv(comm, item->buf, item->count, dtype, peer, 0, stream);
    }
    sley_status ended = sley_group_end();
    return st != SLEY_OK ? st : ended;
}

static HcclResult check_item(struct cann_range *range, const HcclSendRecvItem *item, HcclComm comm)
{
    if (item->sendRecvType != HCCL_SEND && item->sendRecvType != HCCL_RECV)
        return CANN_FAIL(HCCL_E_PARA, "sendRecvType is %d, not an HcclSendRecvType",
                         (int)item->sendRecvType);
    sley_dtype dtype = SLEY_DTYPE_NONE;
    HcclResult result = check_rank(comm, item->remoteRank, "the peer", &(uint32_t){0});
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_type(&dtype, item->dataType));
    *range = (struct cann_range){item->buf, 0, "buf", -1};
    return result == HCCL_SUCCESS ? measure(range, item->count, 1, dtype) : result;
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t itemNum, HcclComm comm,
                             aclrtStream stream)
{
    if (CANN_MISSING(items))
        return HCCL_E_PTR;
    if (itemNum > INT32_MAX)
        return CANN_FAIL(HCCL_E_PARA, "itemNum is %" PRIu32 "; the limit is 2^31 - 1", itemNum);
    struct cann_range *ranges = cann_alloc((itemNum + (size_t)1) * sizeof *ranges);
    HcclResult result = ranges ? HCCL_SUCCESS : HCCL_E_MEMORY;
    for (uint32_t i = 0; result == HCCL_SUCCESS && i < itemNum; i++) {
        result = check_item(&ranges[i], &items[i], comm);
        if (result != HCCL_SUCCESS && itemNum > 1)
            sley_fail(SLEY_EINVAL, "item %" PRIu32 ": %s", i, sley_last_error());
    }
    struct batch batch = {items, itemNum};
    if (result == HCCL_SUCCESS)
        result = cann_hccl_submit(
            comm,
            &(struct cann_operation){queue_batch, &batch, ranges, .range_count = (int)itemNum},
            stream);
    free(ranges);
    return result;
}

HcclResult HcclSend(void *buf, uint64_t count, HcclDataType dataType, uint32_t peer, HcclComm comm,
                    aclrtStream stream)
{
    return HcclBatchSendRecv(&(HcclSendRecvItem){HCCL_SEND, buf, count, dataType, peer}, 1, comm,
                             stream);
}

HcclResult HcclRecv(void *buf, uint64_t count, HcclDataType dataType, uint32_t peer, HcclComm comm,
                    aclrtStream stream)
{
    return HcclBatchSendRecv(&(HcclSendRecvItem){HCCL_RECV, buf, count, dataType, peer}, 1, comm,
                             stream);
}
