/* Communicators and collectives. */
#include "harness.h"
#include "support/values.h"

#include <string.h>

#define COUNT 37

static const struct type {
    HcclDataType hccl;
    size_t bytes;
    sley_dtype real; /* none for an integer */
    bool is_signed;
} types[] = {
    {HCCL_DATA_TYPE_INT8, 1, SLEY_DTYPE_NONE, true},
    {HCCL_DATA_TYPE_INT16, 2, SLEY_DTYPE_NONE, true},
    {HCCL_DATA_TYPE_INT32, 4, SLEY_DTYPE_NONE, true},
    {HCCL_DATA_TYPE_INT64, 8, SLEY_DTYPE_NONE, true},
    {HCCL_DATA_TYPE_UINT8, 1, SLEY_DTYPE_NONE, false},
    {HCCL_DATA_TYPE_UINT16, 2, SLEY_DTYPE_NONE, false},
    {HCCL_DATA_TYPE_UINT32, 4, SLEY_DTYPE_NONE, false},
    {HCCL_DATA_TYPE_UINT64, 8, SLEY_DTYPE_NONE, false},
    {HCCL_DATA_TYPE_FP16, 2, SLEY_F16, true},
    {HCCL_DATA_TYPE_BFP16, 2, SLEY_BF16, true},
    {HCCL_DATA_TYPE_FP32, 4, SLEY_F32, true},
    {HCCL_DATA_TYPE_FP64, 8, SLEY_F64, true},
};

static void fill(int64_t *buffer, const struct type *type, int64_t value)
{
    for (int i = 0; i < COUNT; i++) {
        if (type->real)
            store_real(buffer, type->real, i, (double)value);
        else
            memcpy((char *)buffer + i * type->bytes, &value, type->bytes);
    }
}

static void reduce_everything(struct rank *rank, void *arg)
{
    (void)arg;
    static const int64_t inputs[] = {-2, 3, 5};
    for (const struct type *type = types; type < types + sizeof types / sizeof *types; type++) {
        const int64_t results[] = {[HCCL_REDUCE_SUM] = 6,
                                   [HCCL_REDUCE_PROD] = -30,
                                   [HCCL_REDUCE_MAX] = type->is_signed ? 5 : -2,
                                   [HCCL_REDUCE_MIN] = type->is_signed ? -2 : 3};
        for (HcclReduceOp op = HCCL_REDUCE_SUM; op <= HCCL_REDUCE_MIN; op++) {
            int64_t send[COUNT];
            int64_t apart[COUNT];
            int64_t expected[COUNT];
            int64_t *recv = op % 2 ? send : apart;
            fill(send, type, inputs[rank->id]);
            fill(expected, type, results[op]);
            OK(HcclAllReduce(send, recv, COUNT, type->hccl, op, rank->comm, NULL));
            OK(aclrtSynchronizeStream(NULL));
            CHECK(memcmp(recv, expected, COUNT * type->bytes) == 0);
        }
    }
    OK(HcclAllReduce(NULL, NULL, 0, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, rank->comm, NULL));
    OK(aclrtSynchronizeStream(NULL));
}

static void allreduce_takes_every_type_and_op(void **state)
{
    (void)state;
    on_threads(3, reduce_everything, NULL);
}

static HcclResult sum(struct rank *rank, int32_t *values, uint64_t count)
{
    return HcclAllReduce(values, values, count, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, rank->comm,
                         rank->stream);
}

static void communicators_on_the_same_devices_advance_apart(void **state)
{
    struct rank *stalled = *state;
    struct rank *other = ranks_create(2);
    int32_t values[2] = {3, 4};
    assert_string_not_equal(stalled[0].group, other[0].group);
    assert_string_not_equal(other[0].group, other[1].group);
    gate_close(stalled, stalled[0].stream);
    for (int r = 0; r < 2; r++)
        OK(sum(&other[r], &values[r], 1));
    for (int r = 0; r < 2; r++)
        OK(aclrtSynchronizeStream(other[r].stream));
    assert_true(values[0] == 7 && values[1] == 7);
    gate_open(stalled);
    ranks_destroy(other);
}

static void calls_that_differ_fail_both_ranks(void **state)
{
    struct rank *pair = *state;
    int32_t values[2][2] = {{0}};
    HcclResult error;
    OK(HcclGetCommAsyncError(pair->comm, &error));
    assert_int_equal(error, HCCL_SUCCESS);
    for (int r = 0; r < 2; r++)
        OK(sum(&pair[r], values[r], 1 + r));
    for (int r = 0; r < 2; r++)
        REFUSED(aclrtSynchronizeStream(pair[r].stream), ACL_ERROR_RT_FAILURE, "allreduce");
    OK(HcclGetCommAsyncError(pair->comm, &error));
    assert_int_equal(error, HCCL_E_PARA);
}

static void destroy_lets_queued_work_end(void **state)
{
    struct rank *pair = *state;
    int32_t values[2] = {3, 4};
    uint32_t size;
    for (int r = 0; r < 2; r++)
        OK(sum(&pair[r], &values[r], 1));
    for (int r = 0; r < 2; r++) {
        OK(HcclCommDestroy(pair[r].comm));
        OK(aclrtSynchronizeStream(pair[r].stream));
        assert_int_equal(values[r], 7);
        REFUSED(HcclCommDestroy(pair[r].comm), HCCL_E_PARA, "destroyed");
        REFUSED(HcclGetRankSize(pair[r].comm, &size), HCCL_E_PARA, "destroyed");
        REFUSED(HcclBarrier(pair[r].comm, pair[r].stream), HCCL_E_PARA, "destroyed");
        pair[r].comm = NULL;
    }
}

static void destroy_does_not_wait_for_an_absent_peer(void **state)
{
    struct rank *pair = *state;
    queue_barrier(pair, NULL, NULL);
    OK(HcclCommDestroy(pair->comm));
    pair->comm = NULL;
    REFUSED(aclrtSynchronizeStream(pair->stream), ACL_ERROR_RT_FAILURE, "abort");
}

static void bad_arguments_are_named(void **state)
{
    struct rank *rank = *state;
    HcclComm comms[2];
    HcclRootInfo root = {{0}};
    int32_t devices[2] = {0, 16};
    int32_t *block = on_device(NULL, 8);
    REFUSED(HcclCommInitAll(2, devices, comms), HCCL_E_PARA, "devices[1]");
    REFUSED(HcclCommInitAll(0, devices, comms), HCCL_E_PARA, "ndev is 0");
    REFUSED(HcclCommInitAll(2, NULL, comms), HCCL_E_PTR, "devices is NULL");
    REFUSED(HcclCommInitRootInfo(2, &root, 0, comms), HCCL_E_PARA, "HcclGetRootInfo");
    OK(HcclGetRootInfo(&root));
    REFUSED(HcclCommInitRootInfo(2, &root, 2, comms), HCCL_E_PARA, "rank is 2");
    REFUSED(HcclCommInitRootInfo(1025, &root, 0, comms), HCCL_E_PARA, "nRanks is 1025");
    REFUSED(HcclGetCommName(rank->comm, NULL), HCCL_E_PTR, "name is NULL");
    REFUSED(HcclBarrier(NULL, NULL), HCCL_E_PTR, "comm is NULL");
    REFUSED(sum(rank, NULL, 1), HCCL_E_PTR, "sendBuf is NULL");
    REFUSED(sum(rank, block, 3), HCCL_E_PARA, "sendBuf needs 12 bytes");
    REFUSED(sum(rank, block, UINT64_MAX), HCCL_E_PARA, "count is");
    REFUSED(
        HcclAllReduce(block, block, 0, HCCL_DATA_TYPE_INT128, HCCL_REDUCE_SUM, rank->comm, NULL),
        HCCL_E_NOT_SUPPORT, "INT128");
    REFUSED(HcclAllReduce(block, block, 1, HCCL_DATA_TYPE_INT8, (HcclReduceOp)4, rank->comm, NULL),
            HCCL_E_PARA, "op is 4");
    OK(aclrtFree(block));
    for (HcclResult result = HCCL_SUCCESS; result <= HCCL_E_RESERVED; result++)
        assert_true(strlen(HcclGetErrorString(result)) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allreduce_takes_every_type_and_op),
        PAIR_TEST(communicators_on_the_same_devices_advance_apart),
        PAIR_TEST(calls_that_differ_fail_both_ranks),
        PAIR_TEST(destroy_lets_queued_work_end),
        PAIR_TEST(destroy_does_not_wait_for_an_absent_peer),
        PAIR_TEST(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
