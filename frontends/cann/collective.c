/* HCCL's allreduce and barrier, and what its other operations share with them. */
#include "collective.h"

#include "stream.h"

HcclResult cann_hccl_submit(HcclComm comm, const struct cann_operation *operation,
                            aclrtStream stream)
{
    if (CANN_MISSING(comm))
        return HCCL_E_PTR;
    struct cann_stream *held;
    if (cann_stream_hold(stream, &held) != ACL_SUCCESS)
        return HCCL_E_PARA;
    sley_status st = cann_comm_submit(comm, operation, held->queue);
    cann_release(held);
    return cann_hccl_result(st);
}

sley_status cann_hccl_type(sley_dtype *dtype, HcclDataType type)
{
    static const sley_dtype dtypes[] = {
        [HCCL_DATA_TYPE_INT8] = SLEY_I8,    [HCCL_DATA_TYPE_INT16] = SLEY_I16,
        [HCCL_DATA_TYPE_INT32] = SLEY_I32,  [HCCL_DATA_TYPE_INT64] = SLEY_I64,
        [HCCL_DATA_TYPE_UINT8] = SLEY_U8,   [HCCL_DATA_TYPE_UINT16] = SLEY_U16,
        [HCCL_DATA_TYPE_UINT32] = SLEY_U32, [HCCL_DATA_TYPE_UINT64] = SLEY_U64,
        [HCCL_DATA_TYPE_FP16] = SLEY_F16,   [HCCL_DATA_TYPE_BFP16] = SLEY_BF16,
        [HCCL_DATA_TYPE_FP32] = SLEY_F32,   [HCCL_DATA_TYPE_FP64] = SLEY_F64,
    };
    if (type == HCCL_DATA_TYPE_INT128)
        return CANN_FAIL(SLEY_EUNSUPPORTED, "dataType is INT128, which is not supported");
    if ((size_t)type >= CANN_COUNT(dtypes))
        return CANN_INVALID("dataType is %d, not an HcclDataType", (int)type);
    *dtype = dtypes[type];
    return SLEY_OK;
}

sley_status cann_hccl_op(sley_op *op, HcclReduceOp given)
{
    static const sley_op ops[] = {[HCCL_REDUCE_SUM] = SLEY_SUM,
                                  [HCCL_REDUCE_PROD] = SLEY_PROD,
                                  [HCCL_REDUCE_MAX] = SLEY_MAX,
                                  [HCCL_REDUCE_MIN] = SLEY_MIN};
    if ((size_t)given >= CANN_COUNT(ops))
        return CANN_INVALID("op is %d, not an HcclReduceOp", (int)given);
    *op = ops[given];
    return SLEY_OK;
}

struct reduction {
    void *dst;
    const void *src;
    size_t count;
    sley_dtype dtype;
    sley_op op;
};

static sley_status queue_allreduce(sley_comm *comm, const void *arg, sley_stream *stream)
{
    const struct reduction *call = arg;
    return sley_allreduce(comm, call->dst, call->src, call->count, call->dtype, call->op, stream);
}

HcclResult HcclAllReduce(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream)
{
    if (count > 0 && (CANN_MISSING(sendBuf) || CANN_MISSING(recvBuf)))
        return HCCL_E_PTR;
    struct reduction call = {.dst = recvBuf, .src = sendBuf, .count = count};
    sley_status st = cann_hccl_type(&call.dtype, dataType);
    if (st == SLEY_OK)
        st = cann_hccl_op(&call.op, op);
    if (st != SLEY_OK)
        return cann_hccl_result(st);
    size_t bytes;
    if (__builtin_mul_overflow(count, sley_dtype_size(call.dtype), &bytes))
        return CANN_FAIL(HCCL_E_PARA, "count is %" PRIu64 ", more than memory can hold", count);
    struct cann_range ranges[] = {{sendBuf, bytes, "sendBuf", -1}, {recvBuf, bytes, "recvBuf", -1}};
    struct cann_operation operation = {
        .queue = queue_allreduce, .arg = &call, .ranges = ranges, .range_count = 2};
    return cann_hccl_submit(comm, &operation, stream);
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
