#include "op.h"

#include <string.h>

sley_status nccl_dtype_read(sley_dtype *dtype, ncclDataType_t given)
{
    static const sley_dtype dtypes[ncclNumTypes] = {
        [ncclInt8] = SLEY_I8,       [ncclUint8] = SLEY_U8,          [ncclInt32] = SLEY_I32,
        [ncclUint32] = SLEY_U32,    [ncclInt64] = SLEY_I64,         [ncclUint64] = SLEY_U64,
        [ncclFloat16] = SLEY_F16,   [ncclFloat32] = SLEY_F32,       [ncclFloat64] = SLEY_F64,
        [ncclBfloat16] = SLEY_BF16, [ncclFloat8e4m3] = SLEY_F8E4M3, [ncclFloat8e5m2] = SLEY_F8E5M2};
    if ((unsigned)given >= ncclNumTypes)
        return NCCL_INVALID("datatype is %d, which is no ncclDataType_t", (int)given);
    *dtype = dtypes[given];
    return SLEY_OK;
}

static sley_status fail_unknown(ncclRedOp_t op)
{
    return NCCL_INVALID("op is %d, which was not made on this communicator, or has been destroyed",
                        (int)op);
}

/* Sley takes a scalar by value, so one that earlier work on a stream may write is waited for. */
static sley_status fetch_scalar(struct nccl_record *record, sley_stream *stream)
{
    if (stream) {
        sley_status st = sley_cuda_copy(&record->value, record->data, record->bytes, stream);
        return st == SLEY_OK ? sley_stream_wait(stream, SLEY_TIMEOUT_NEVER) : st;
    }
    if (sley_pointer_memory(record->data, NULL) != SLEY_MEMORY_HOST)
        return NCCL_INVALID("the op's scalar is on a GPU, but the buffers are on the host");
    memcpy(&record->value, record->data, record->bytes);
    return SLEY_OK;
}

sley_status nccl_op_open(sley_op *op, struct nccl_rank *rank, ncclRedOp_t given, sley_dtype dtype,
                         sley_stream *stream)
{
    static const sley_op built_in[ncclNumOps] = {[ncclSum] = SLEY_SUM,
                                                 [ncclProd] = SLEY_PROD,
                                                 [ncclMax] = SLEY_MAX,
                                                 [ncclMin] = SLEY_MIN,
                                                 [ncclAvg] = SLEY_AVG};
    if ((unsigned)given < ncclNumOps) {
        *op = built_in[given];
        return SLEY_OK;
    }
    struct nccl_record record = {.kind = NCCL_RECORD_OP, .key = (unsigned)given};
    if (!nccl_records_find(&rank->records, &record))
        return fail_unknown(given);
    if (record.dtype != dtype)
        return NCCL_INVALID("op was made for %s, but the data is %s", sley_dtype_name(record.dtype),
                            sley_dtype_name(dtype));
    sley_status st = record.data ? fetch_scalar(&record, stream) : SLEY_OK;
    if (st != SLEY_OK)
        return st;
    return sley_op_create_premul_sum(op, atomic_load(&rank->comm), &record.value, dtype);
}

void nccl_op_close(struct nccl_rank *rank, sley_op op)
{
    if (op > SLEY_BXOR)
        sley_op_destroy(atomic_load(&rank->comm), op);
}

static sley_status describe(struct nccl_record *record, void *scalar, ncclDataType_t datatype,
                            ncclScalarResidence_t residence)
{
    if (NCCL_REQUIRE(scalar) != SLEY_OK || nccl_dtype_read(&record->dtype, datatype) != SLEY_OK)
        return SLEY_EINVAL;
    record->bytes = sley_dtype_size(record->dtype);
    if (residence == ncclScalarDevice)
        record->data = scalar;
    else if (residence != ncclScalarHostImmediate)
        return NCCL_INVALID("residence is %d, which is no ncclScalarResidence_t", (int)residence);
    else
        memcpy(&record->value, scalar, record->bytes);
    return SLEY_OK;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    struct nccl_rank *rank = NULL;
    struct nccl_record record = {.kind = NCCL_RECORD_OP};
    sley_status st = op ? nccl_rank_hold(&rank, comm) : NCCL_REQUIRE(op);
    if (st == SLEY_OK)
        st = describe(&record, scalar, datatype, residence);
    if (st == SLEY_OK)
        st = nccl_records_add(&rank->records, &record);
    if (st == SLEY_OK)
        *op = (ncclRedOp_t)record.key;
    nccl_rank_release(rank);
    return nccl_result(st);
}
NCCL_ALIAS(ncclRedOpCreatePreMulSum);

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    struct nccl_rank *rank = NULL;
    struct nccl_record record = {.kind = NCCL_RECORD_OP, .key = (unsigned)op};
    sley_status st = nccl_rank_hold(&rank, comm);
    if (st == SLEY_OK && !nccl_records_take(&rank->records, &record))
        st = fail_unknown(op);
    nccl_rank_release(rank);
    return nccl_result(st);
}
NCCL_ALIAS(ncclRedOpDestroy);
