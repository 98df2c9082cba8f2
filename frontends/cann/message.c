/* HCCL's sends and receives. */
#include "operation.h"

#include <stdlib.h>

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
    HcclResult result = cann_hccl_check_rank(comm, item->remoteRank, "the peer", &(uint32_t){0});
    if (result == HCCL_SUCCESS)
        result = cann_hccl_result(cann_hccl_type(&dtype, item->dataType));
    *range = (struct cann_range){item->buf, 0, "buf", -1};
    return result == HCCL_SUCCESS ? cann_hccl_measure(range, item->count, 1, dtype) : result;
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
