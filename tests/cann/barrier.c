/* aclnnDistributeBarrier and V2, with threads for ranks. */
#include "harness.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define INVALID ACLNN_ERR_PARAM_INVALID
#define NULLPTR ACLNN_ERR_PARAM_NULLPTR

static const int32_t SHORT_US = 30000;
static const int32_t LONG_US = 500000000;

static int warnings_while_sharing(struct rank *pair)
{
    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);
    CHECK(log && saved >= 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
    for (int i = 0; i < 6; i++) {
        OK(HcclBarrier(pair[i % 2].comm, pair[i % 2].stream));
        queue_barrier(&pair[i % 2], &LONG_US, NULL);
    }
    for (int r = 0; r < 2; r++)
        OK(aclrtSynchronizeStream(pair[r].stream));
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(log);
    int warnings = 0;
    for (char line[512]; fgets(line, sizeof line, log);)
        warnings += strstr(line, "Ascend forbids") != NULL;
    fclose(log);
    return warnings;
}

static void a_shared_communicator_works_with_one_warning(void **state)
{
    assert_int_equal(warnings_while_sharing(*state), 1);
}

/* The first phase alone. It takes over the three tensors. */
static aclnnStatus plan(aclTensor *x, aclTensor *timeout, aclTensor *table, const char *group,
                        int64_t world)
{
    uint64_t bytes;
    aclOpExecutor *executor = NULL;
    aclnnStatus status = aclnnDistributeBarrierV2GetWorkspaceSize(x, timeout, table, group, world,
                                                                  &bytes, &executor);
    CHECK((status == ACLNN_SUCCESS) == (executor != NULL));
    OK(aclDestroyAclOpExecutor(executor));
    OK(aclDestroyTensorList(aclCreateTensorList((const aclTensor *[]){x, timeout, table}, 3)));
    return status;
}

#define X TENSOR(NULL, ACL_BF16, 4)
#define INT32S(...) TENSOR(NULL, ACL_INT32, __VA_ARGS__)
#define NZ(length) formatted(DIMS(length), ACL_INT32, ACL_FORMAT_FRACTAL_NZ, NULL)

static void the_first_phase_checks_each_rule(void **state)
{
    struct rank *rank = *state;
    const char *group = rank->group;
    char long_name[HCCL_GROUP_NAME_MAX + 1] = "";
    memset(long_name, 'g', HCCL_GROUP_NAME_MAX);
    uint64_t bytes;
    aclOpExecutor *executor;
    for (aclDataType type = ACL_FLOAT; type <= ACL_FLOAT4_E1M2; type++)
        OK(plan(TENSOR(NULL, type, 2, 3), INT32S(1), INT32S(8), group, 2));
    REFUSED(plan(NULL, NULL, NULL, group, 2), NULLPTR, "xRef is NULL");
    REFUSED(plan(X, NULL, NULL, NULL, 2), NULLPTR, "group is NULL");
    REFUSED(aclnnDistributeBarrierGetWorkspaceSize(rank->x_ref, group, 2, NULL, &executor), NULLPTR,
            "workspaceSize is NULL");
    REFUSED(aclnnDistributeBarrierGetWorkspaceSize(rank->x_ref, group, 2, &bytes, NULL), NULLPTR,
            "executor is NULL");
    REFUSED(plan(NZ(4), NULL, NULL, group, 2), INVALID, "xRef has format FRACTAL_NZ");
    REFUSED(plan(X, NULL, NULL, "", 2), INVALID, "group is empty");
    REFUSED(plan(X, NULL, NULL, long_name, 2), INVALID, "group is too long");
    REFUSED(plan(X, NULL, NULL, "world", 2), INVALID, "group is \"world\"");
    REFUSED(plan(X, NULL, NULL, group, 1), INVALID, "worldSize is 1; it must be 2 to 1024");
    REFUSED(plan(X, NULL, NULL, group, 1025), INVALID, "worldSize is 1025");
    REFUSED(plan(X, NULL, NULL, group, 3), INVALID, "group's size, which is 2");
    REFUSED(plan(X, TENSOR(NULL, ACL_INT64, 1), NULL, group, 2), INVALID, "timeOut has type INT64");
    REFUSED(plan(X, INT32S(2), NULL, group, 2), INVALID, "timeOut has shape [2]; it must be [1]");
    REFUSED(plan(X, INT32S(1, 1), NULL, group, 2), INVALID, "timeOut has shape [1, 1]");
    REFUSED(plan(X, NZ(1), NULL, group, 2), INVALID, "timeOut has format FRACTAL_NZ");
    REFUSED(plan(X, NULL, TENSOR(NULL, ACL_FLOAT, 8), group, 2), INVALID, "elasticInfo has type");
    REFUSED(plan(X, NULL, INT32S(20), group, 2), INVALID, "shape [20]; it must be [8]");
    REFUSED(plan(X, NULL, INT32S(2, 4), group, 2), INVALID, "elasticInfo has shape [2, 4]");
    REFUSED(plan(X, NULL, NZ(8), group, 2), INVALID, "elasticInfo has format");
    aclTensor *stale = X;
    OK(aclDestroyTensor(stale));
    REFUSED(plan(stale, NULL, NULL, group, 2), INVALID, "xRef was destroyed");
}

static void an_executor_serves_one_run(void **state)
{
    struct rank *pair = *state;
    void *space = pair->workspace;
    uint64_t bytes;
    aclOpExecutor *executor;
    aclOpExecutor *orphan;
    OK(aclnnDistributeBarrierGetWorkspaceSize(pair->x_ref, pair->group, 2, &bytes, &executor));
    OK(aclnnDistributeBarrierGetWorkspaceSize(pair->x_ref, pair->group, 2, &bytes, &orphan));
    assert_in_range(bytes, 1, WORKSPACE_BYTES);
    REFUSED(aclnnDistributeBarrier(space, bytes - 1, executor, NULL), INVALID, "workspaceSize is");
    REFUSED(aclnnDistributeBarrier(NULL, bytes, executor, NULL), NULLPTR, "workspace is NULL");
    REFUSED(aclnnDistributeBarrier((char *)space + WORKSPACE_BYTES - 1, bytes, executor, NULL),
            INVALID, "workspace needs");
    REFUSED(aclnnDistributeBarrier(space, bytes, executor, space), INVALID, "not a stream");
    REFUSED(aclnnDistributeBarrier(space, bytes, NULL, NULL), NULLPTR, "executor is NULL");
    REFUSED(aclnnGroupedMatMulAllReduce(space, bytes, executor, NULL), INVALID, "executor is for");

    OK(aclnnDistributeBarrier(space, bytes, executor, pair->stream));
    REFUSED(aclnnDistributeBarrier(space, bytes, executor, NULL), INVALID, "its one run");
    REFUSED(aclDestroyAclOpExecutor(executor), INVALID, "its one run");
    OK(barrier(&pair[1], NULL, NULL));
    OK(aclrtSynchronizeStream(pair->stream));

    OK(HcclCommDestroy(pair->comm));
    pair->comm = NULL;
    REFUSED(aclnnDistributeBarrier(space, bytes, orphan, NULL), INVALID, "communicator was destr");
    REFUSED(plan(X, NULL, NULL, pair->group, 2), INVALID, "not been destroyed");
}

static void a_timeout_names_the_absent_and_the_rest_go_on(void **state)
{
    (void)state;
    struct rank *ranks = ranks_create(4);
    int32_t table[12];
    elastic_table(table, 4, 1 << 1 | 1 << 3);
    REFUSED(barrier(&ranks[1], &SHORT_US, NULL), ACL_ERROR_RT_TIMEOUT, "ranks 0, 2");
    REFUSED(barrier(&ranks[3], NULL, NULL), ACL_ERROR_RT_TIMEOUT, "ranks 0, 2");
    REFUSED(barrier(&ranks[1], &SHORT_US, table), ACL_ERROR_RT_TIMEOUT, "rank 3");
    for (int round = 0; round < 3; round++) {
        queue_barrier(&ranks[1], &LONG_US, table);
        OK(barrier(&ranks[3], NULL, table));
        OK(aclrtSynchronizeStream(ranks[1].stream));
    }
    ranks_destroy(ranks);
}

static void tensors_are_read_in_stream_order(void **state)
{
    struct rank *gate = *state;
    struct rank *pair = ranks_create(2);
    /* Every other entry, as a strided view. At first the table is nonsense. */
    int32_t *data = on_device(NULL, 16 * sizeof *data);
    int32_t alone[16] = {1, 9, 1, 9, 0, 9, 0, 9, 0, 9, -1, 9, 0, 9, -1, 9};
    OK(aclrtMemset(data, sizeof alone, 0x55, sizeof alone));
    aclTensor *table =
        aclCreateTensor(DIMS(8), ACL_INT32, (int64_t[]){2}, 0, ACL_FORMAT_ND, DIMS(16), data);
    uint64_t bytes;
    aclOpExecutor *executor;
    gate_close(gate, pair->stream);
    OK(aclrtMemcpyAsync(data, sizeof alone, alone, sizeof alone, ACL_MEMCPY_HOST_TO_DEVICE,
                        pair->stream));
    OK(aclnnDistributeBarrierV2GetWorkspaceSize(pair->x_ref, NULL, table, pair->group, 2, &bytes,
                                                &executor));
    OK(aclnnDistributeBarrierV2(pair->workspace, bytes, executor, pair->stream));
    OK(aclrtMemsetAsync(data, sizeof alone, 0x55, sizeof alone, pair->stream));
    OK(aclDestroyTensor(table));
    gate_open(gate);
    OK(aclrtSynchronizeStream(pair->stream));
    OK(aclrtFree(data));
    ranks_destroy(pair);
}

static void the_barrier_keeps_its_call_order_across_streams(void **state)
{
    struct rank *gate = *state;
    struct rank *pair = ranks_create(2);
    int32_t values[2] = {1, 2};
    gate_close(gate, pair[0].stream);
    for (int r = 0; r < 2; r++) {
        OK(aclrtSetCurrentContext(pair[r].context));
        queue_barrier(&pair[r], &LONG_US, NULL);
        OK(HcclAllReduce(&values[r], &values[r], 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM,
                         pair[r].comm, NULL));
    }
    sleep_seconds(0.02);
    gate_open(gate);
    for (int r = 0; r < 2; r++) {
        OK(aclrtSetCurrentContext(pair[r].context));
        OK(aclrtSynchronizeDevice());
        assert_int_equal(values[r], 3);
    }
    ranks_destroy(pair);
}

static void bad_tables_are_errors_not_hangs(void **state)
{
    (void)state;
    static const struct {
        int index;
        int32_t value;
        const char *text;
    } faults[] = {
        {0, 2, "elasticInfo[0] is 2"},       {1, 0, "ranks left, is 0"},
        {1, 9, "ranks left, is 9"},          {1, 3, "elasticInfo[15] is 7"},
        {1, 5, "elasticInfo[16] is -1"},     {4, -1, "elasticInfo[4] is -1; it must be 0"},
        {6, 1, "elasticInfo[6] is 1"},       {6, -2, "elasticInfo[6] is -2"},
        {6, INT32_MAX, "elasticInfo[6] is"}, {13, 0, "as elasticInfo[13] is 0"},
        {14, 8, "elasticInfo[14] is 8"},
    };
    const int32_t example[20] = {1, 4, 0, 0, 0, 1, -1, -1, -1, -1,
                                 2, 3, 0, 1, 6, 7, -1, -1, -1, -1};
    struct rank *ranks = ranks_create(8);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        int32_t table[20];
        memcpy(table, example, sizeof table);
        table[faults[i].index] = faults[i].value;
        REFUSED(barrier(ranks, NULL, table), ACL_ERROR_INVALID_PARAM, faults[i].text);
    }
    REFUSED(barrier(&ranks[2], NULL, example), ACL_ERROR_INVALID_PARAM, "rank 2 was removed");
    REFUSED(barrier(ranks, &(int32_t){-5}, example), ACL_ERROR_INVALID_PARAM, "timeOut is -5");
    /* The others hear of rank 0's refusal, once. */
    for (int i = 1; i < 4; i++)
        queue_barrier(&ranks[example[12 + i]], NULL, example);
    for (int i = 1; i < 4; i++)
        REFUSED(aclrtSynchronizeStream(ranks[example[12 + i]].stream), ACL_ERROR_RT_FAILURE,
                "refused its own arguments");
    for (int i = 3; i >= 0; i--)
        queue_barrier(&ranks[example[12 + i]], NULL, example);
    for (int i = 0; i < 4; i++)
        OK(aclrtSynchronizeStream(ranks[example[12 + i]].stream));
    ranks_destroy(ranks);
}

static void a_refusal_reaches_a_barrier_of_all_ranks(void **state)
{
    (void)state;
    struct rank *ranks = ranks_create(2);
    queue_barrier(&ranks[1], NULL, NULL);
    REFUSED(barrier(ranks, NULL, (int32_t[8]){7}), ACL_ERROR_INVALID_PARAM, "elasticInfo[0] is 7");
    REFUSED(aclrtSynchronizeStream(ranks[1].stream), ACL_ERROR_RT_FAILURE, "elasticInfo[0] is 7");
    ranks_destroy(ranks);
}

static void tables_that_differ_between_ranks_are_errors(void **state)
{
    (void)state;
    struct rank *ranks = ranks_create(3);
    int32_t tables[2][10];
    elastic_table(tables[0], 3, 0x3);
    elastic_table(tables[1], 3, 0x7);
    for (int r = 0; r < 2; r++)
        queue_barrier(&ranks[r], NULL, tables[r]);
    for (int r = 0; r < 2; r++)
        REFUSED(aclrtSynchronizeStream(ranks[r].stream), ACL_ERROR_RT_FAILURE, "rank");
    ranks_destroy(ranks);
}

static void a_device_reports_a_failure_and_waits_for_all_its_streams(void **state)
{
    struct rank *pair = *state;
    char skipped = 0;
    char done = 0;
    OK(aclrtSetCurrentContext(pair->context));
    queue_barrier(pair, &SHORT_US, NULL);
    OK(aclrtMemsetAsync(&skipped, 1, 1, 1, pair->stream));
    OK(aclrtMemsetAsync(&done, 1, 1, 1, NULL));
    REFUSED(aclrtSynchronizeDevice(), ACL_ERROR_RT_TIMEOUT, "rank 1");
    assert_true(done && !skipped);
    OK(aclrtSynchronizeDevice());
}

static void a_table_that_has_not_shrunk_is_ignored(void **state)
{
    struct rank *pair = *state;
    queue_barrier(pair, NULL, (int32_t[]){0, 4, 0, 0, 0, 1, -1, -1});
    CHECK(aclrtSynchronizeStreamWithTimeout(pair->stream, 20) == ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    OK(barrier(&pair[1], NULL, NULL));
    OK(aclrtSynchronizeStream(pair->stream));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_shared_communicator_works_with_one_warning),
        PAIR_TEST(the_first_phase_checks_each_rule),
        PAIR_TEST(an_executor_serves_one_run),
        cmocka_unit_test(a_timeout_names_the_absent_and_the_rest_go_on),
        PAIR_TEST(tensors_are_read_in_stream_order),
        PAIR_TEST(the_barrier_keeps_its_call_order_across_streams),
        cmocka_unit_test(bad_tables_are_errors_not_hangs),
        cmocka_unit_test(a_refusal_reaches_a_barrier_of_all_ranks),
        cmocka_unit_test(tables_that_differ_between_ranks_are_errors),
        PAIR_TEST(a_device_reports_a_failure_and_waits_for_all_its_streams),
        PAIR_TEST(a_table_that_has_not_shrunk_is_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
