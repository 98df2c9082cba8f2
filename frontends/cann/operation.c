#include "operation.h"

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

HcclResult cann_hccl_measure(struct cann_range *range, uint64_t count, uint64_t blocks,
                             sley_dtype dtype)
{
    if (__builtin_mul_overflow(count, blocks * sley_dtype_size(dtype), &range->bytes))
        return CANN_FAIL(HCCL_E_PARA, "the count is %" PRIu64 ", more than %s can hold", count,
                         range->name);
    if (range->bytes > 0 && !range->start)
        return CANN_FAIL(HCCL_E_PTR, "%s is NULL", range->name);
    if (range->bytes == 0)
        range->start = NULL;
    return HCCL_SUCCESS;
}

HcclResult cann_hccl_check_rank(HcclComm comm, uint32_t rank, const char *name, uint32_t *size)
{
    HcclResult result = HcclGetRankSize(comm, size);
    if (result == HCCL_SUCCESS && rank >= *size)
        return CANN_FAIL(HCCL_E_PARA, "%s is %" PRIu32 "; ranks are from 0 to %" PRIu32, name, rank,
                         *size - 1);
    return result;
}
