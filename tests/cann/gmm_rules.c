/* Each rule of aclnnGroupedMatMulAllReduce: a valid call, with one thing changed. */
#include "harness.h"

#define INVALID ACLNN_ERR_PARAM_INVALID
#define NULLPTR ACLNN_ERR_PARAM_NULLPTR
#define MOST 66

enum role {
    X,
    WEIGHT,
    BIAS,
    Y,
    ROLES
};

/* Groups of 3 rows, with K = 4 and N = 5. The tensors have no data, which only a run needs. */
static struct call {
    aclTensor *tensors[ROLES][MOST];
    int counts[ROLES]; /* -1 for a null list */
    int64_t ends[MOST];
    int end_count; /* likewise */
    int64_t split;
    const char *group;
    const char *op;
    int64_t turn;
    int64_t mode;
} call;

static const char *pair_group;

static void prepare(int64_t split, int groups, aclDataType type)
{
    call = (struct call){.counts = {split & 1 ? 1 : groups, groups, groups, split & 2 ? 1 : groups},
                         .end_count = groups,
                         .split = split,
                         .group = pair_group,
                         .op = "sum",
                         .mode = 1};
    for (int g = 0; g < MOST; g++) {
        call.tensors[X][g] = TENSOR(NULL, type, split & 1 ? 3 * groups : 3, 4);
        call.tensors[WEIGHT][g] = TENSOR(NULL, type, 4, 5);
        call.tensors[BIAS][g] = TENSOR(NULL, type == ACL_BF16 ? ACL_FLOAT : type, 5);
        call.tensors[Y][g] = TENSOR(NULL, type, split & 2 ? 3 * groups : 3, 5);
        call.ends[g] = 3 * (g + 1);
    }
}

static void swap_in(enum role role, int index, aclTensor *tensor)
{
    OK(aclDestroyTensor(call.tensors[role][index]));
    call.tensors[role][index] = tensor;
}

static aclTensorList *list_of(enum role role, int count)
{
    const aclTensor *const *tensors = (const aclTensor *const *)call.tensors[role];
    return count < 0 ? NULL : aclCreateTensorList(tensors, (uint64_t)count);
}

/* The first phase. It uses up the call. */
static aclnnStatus plan_into(uint64_t *bytes, aclOpExecutor **executor)
{
    aclTensorList *lists[ROLES];
    for (enum role role = X; role < ROLES; role++)
        lists[role] = list_of(role, call.counts[role]);
    aclIntArray *ends = call.end_count < 0 ? NULL : aclCreateIntArray(call.ends, call.end_count);
    aclnnStatus status = aclnnGroupedMatMulAllReduceGetWorkspaceSize(
        lists[X], lists[WEIGHT], lists[BIAS], ends, call.split, call.group, call.op, call.turn,
        call.mode, lists[Y], bytes, executor);
    OK(aclDestroyIntArray(ends));
    for (enum role role = X; role < ROLES; role++) {
        OK(aclDestroyTensorList(lists[role]));
        OK(aclDestroyTensorList(list_of(role, MOST)));
    }
    return status;
}

static aclnnStatus plan(void)
{
    uint64_t bytes;
    aclOpExecutor *executor = NULL;
    aclnnStatus status = plan_into(&bytes, &executor);
    CHECK((status == ACLNN_SUCCESS) == (executor != NULL));
    OK(aclDestroyAclOpExecutor(executor));
    return status;
}

/* The result for two fp16 groups, after the expressions that follow `split`. */
#define WITH(split, ...) (prepare(split, 2, ACL_FLOAT16), __VA_ARGS__, plan())
#define HALVES(...) TENSOR(NULL, ACL_FLOAT16, __VA_ARGS__)
#define AS(format, ...) formatted(DIMS(__VA_ARGS__), ACL_FLOAT16, ACL_FORMAT_##format, NULL)

static void required_arguments(void **state)
{
    (void)state;
    uint64_t bytes;
    aclOpExecutor *executor;
    REFUSED(WITH(0, call.counts[X] = -1), NULLPTR, "x is NULL");
    REFUSED(WITH(0, call.counts[WEIGHT] = -1), NULLPTR, "weight is NULL");
    REFUSED(WITH(0, call.counts[Y] = -1), NULLPTR, "y is NULL");
    REFUSED(WITH(0, call.group = NULL), NULLPTR, "group is NULL");
    REFUSED(WITH(0, call.op = NULL), NULLPTR, "reduceOp is NULL");
    REFUSED(WITH(0, swap_in(WEIGHT, 1, NULL)), NULLPTR, "weight[1] is NULL");
    prepare(0, 2, ACL_BF16);
    REFUSED(plan_into(NULL, &executor), NULLPTR, "workspaceSize is NULL");
    prepare(0, 2, ACL_BF16);
    REFUSED(plan_into(&bytes, NULL), NULLPTR, "executor is NULL");
    OK(WITH(0, call.counts[BIAS] = -1, call.end_count = -1));
    OK(WITH(2, call.counts[BIAS] = 0, call.end_count = 0));
}

static void attributes(void **state)
{
    (void)state;
    REFUSED(WITH(0, call.split = 4), INVALID, "splitItem is 4; it must be 0 to 3");
    REFUSED(WITH(0, call.split = -1), INVALID, "splitItem is -1");
    REFUSED(WITH(0, call.op = "max"), INVALID, "reduceOp is \"max\"; it must be \"sum\"");
    REFUSED(WITH(0, call.turn = 2), INVALID, "commTurn is 2; it must be 0");
    REFUSED(WITH(0, call.mode = 0), INVALID, "streamMode is 0; it must be 1");
    REFUSED(WITH(0, call.group = "hccl_world"), INVALID, "group is \"hccl_world\"");
    REFUSED(WITH(0, call.group = "sley_hccl_1"), INVALID, "HcclGetCommName");
    REFUSED(WITH(0, aclDestroyTensor(call.tensors[Y][1])), INVALID, "y[1] was destroyed");
}

static void lengths(void **state)
{
    (void)state;
    REFUSED(WITH(0, call.counts[WEIGHT] = 0), INVALID, "weight has 0 tensors");
    REFUSED(WITH(0, call.counts[X] = 3), INVALID,
            "x has 3 tensors; with splitItem 0 it must have 2");
    REFUSED(WITH(2, call.counts[X] = 1), INVALID, "x has 1 tensors");
    REFUSED(WITH(1, call.counts[X] = 2), INVALID, "with splitItem 1 it must have 1");
    REFUSED(WITH(3, call.counts[X] = 2), INVALID, "x has 2 tensors");
    REFUSED(WITH(1, call.counts[Y] = 1), INVALID, "y has 1 tensors");
    REFUSED(WITH(2, call.counts[Y] = 2), INVALID, "y has 2 tensors");
    REFUSED(WITH(3, call.counts[Y] = 2), INVALID, "y has 2 tensors");
    REFUSED(WITH(0, call.counts[BIAS] = 1), INVALID, "bias has 1 tensors");
}

static void group_list(void **state)
{
    (void)state;
    REFUSED(WITH(1, call.end_count = -1), INVALID, "groupList has 0 entries");
    REFUSED(WITH(3, call.end_count = 3), INVALID, "groupList has 3 entries");
    REFUSED(WITH(3, call.ends[0] = -1), INVALID, "groupList[0] is -1; it must be at least 0");
    REFUSED(WITH(3, call.ends[0] = 7), INVALID, "groupList[1] is 6; it must be at least 7");
    REFUSED(WITH(3, call.ends[1] = 5), INVALID, "ends at 5; it must end at x's 6 rows");
    REFUSED(WITH(1, call.ends[0] = 2), INVALID, "y[0] has shape [3, 5]; it must be [2, 5]");
    OK(WITH(3, call.ends[0] = 0));
    OK(WITH(2, call.ends[0] = -1));
}

static void types_and_formats(void **state)
{
    (void)state;
    prepare(0, 2, ACL_FLOAT);
    REFUSED(plan(), INVALID, "x[0] has type FLOAT; it must be FLOAT16 or BF16");
    prepare(0, 2, ACL_BF16);
    swap_in(BIAS, 1, TENSOR(NULL, ACL_BF16, 5));
    REFUSED(plan(), INVALID, "bias[1] has type BF16; it must be FLOAT,");
    REFUSED(WITH(0, swap_in(BIAS, 0, TENSOR(NULL, ACL_FLOAT, 5))), INVALID, "must be FLOAT16");
    REFUSED(WITH(0, swap_in(X, 1, TENSOR(NULL, ACL_BF16, 3, 4))), INVALID, "x[1] has type BF16");
    REFUSED(WITH(0, swap_in(WEIGHT, 0, TENSOR(NULL, ACL_INT8, 4, 5))), INVALID, "type INT8");
    REFUSED(WITH(0, swap_in(Y, 0, TENSOR(NULL, ACL_FLOAT, 3, 5))), INVALID, "y[0] has type FLOAT");
    REFUSED(WITH(0, swap_in(WEIGHT, 1, AS(FRACTAL_NZ, 4, 5))), INVALID, "format FRACTAL_NZ");
    REFUSED(WITH(0, swap_in(X, 0, AS(NHWC, 1, 1, 3, 4))), INVALID, "x[0] has format NHWC");
    REFUSED(WITH(0, swap_in(Y, 0, AS(NCHW, 3, 5))), INVALID, "y[0] has format NCHW");
    OK(WITH(0, swap_in(X, 0, AS(NCL, 2, 3, 4)), swap_in(Y, 0, AS(NCL, 2, 3, 5))));
    OK(WITH(0, swap_in(X, 0, AS(NCHW, 1, 2, 3, 4)), swap_in(Y, 0, AS(ND, 1, 2, 3, 5))));
    OK(WITH(0, swap_in(X, 0, AS(ND, 1, 1, 2, 3, 4)), swap_in(Y, 0, AS(NCDHW, 1, 1, 2, 3, 5))));
}

static void shapes(void **state)
{
    (void)state;
    REFUSED(WITH(0, swap_in(X, 0, HALVES(4))), INVALID, "shape [4]; it must have 2 to 6 dimen");
    REFUSED(WITH(0, swap_in(X, 0, HALVES(1, 1, 1, 1, 1, 3, 4))), INVALID, "2 to 6 dimensions");
    REFUSED(WITH(2, swap_in(X, 0, HALVES(1, 3, 4))), INVALID, "2 dimensions unless");
    REFUSED(WITH(0, swap_in(WEIGHT, 0, HALVES(1, 4, 5))), INVALID, "weight[0] has shape [1, 4, 5]");
    REFUSED(WITH(1, swap_in(WEIGHT, 1, HALVES(6, 5))), INVALID, "its K must be the last dimension");
    REFUSED(WITH(2, swap_in(WEIGHT, 1, HALVES(4, 7))), INVALID, "[6, 5]; it must be [6, 7]");
    REFUSED(WITH(2, swap_in(Y, 0, HALVES(7, 5))), INVALID, "y[0] has shape [7, 5]");
    REFUSED(WITH(0, swap_in(Y, 1, HALVES(1, 3, 5))), INVALID, "it must be [3, 5]");
    REFUSED(WITH(0, swap_in(BIAS, 1, HALVES(4))), INVALID, "bias[1] has shape [4]; it must be [5]");
    REFUSED(WITH(0, swap_in(BIAS, 1, HALVES(1, 5))), INVALID, "1 dimension");
}

static aclTensor *matrix(int64_t rows, int64_t cols, bool transposed)
{
    int64_t strides[] = {transposed ? 1 : cols, transposed ? rows : 1};
    return aclCreateTensor(DIMS(rows, cols), ACL_FLOAT16, strides, 0, ACL_FORMAT_ND, NULL, 0, NULL);
}

static aclnnStatus plan_sizes(int64_t m, int64_t k, int64_t n, bool x_flipped, bool w_flipped)
{
    return WITH(0, swap_in(X, 0, matrix(m, k, x_flipped)),
                swap_in(WEIGHT, 0, matrix(k, n, w_flipped)), swap_in(Y, 0, HALVES(m, n)),
                call.counts[BIAS] = 0);
}

#define LIMITED(result, text)                                                                      \
    CHECK(limits_are_on()                                                                          \
              ? (result) == INVALID &&message_has(text) && message_has("SLEY_CANN_LIMITS")         \
              : (result) == ACLNN_SUCCESS)

static void limits_hold_unless_lifted(void **state)
{
    (void)state;
    prepare(3, 64, ACL_BF16);
    OK(plan());
    prepare(3, 65, ACL_BF16);
    LIMITED(plan(), "weight has 65 tensors; it must have 1 to 64");
    OK(WITH(0, call.end_count = 64));
    LIMITED(WITH(0, call.end_count = 65), "groupList has 65 entries");
    OK(plan_sizes(65536, 65535, 65535, false, false));
    OK(plan_sizes(65535, 65536, 65535, true, false));
    OK(plan_sizes(2, 2, 65536, false, true));
    LIMITED(plan_sizes(2, 65536, 2, false, false), "x[0] has shape [2, 65536]");
    LIMITED(plan_sizes(65536, 2, 2, true, false), "x[0] has shape [65536, 2], transposed");
    LIMITED(plan_sizes(2, 2, 65536, false, false), "weight[0] has shape [2, 65536]");
    LIMITED(plan_sizes(2, 65536, 2, true, true), "weight[0] has shape [65536, 2], transposed");
    OK(plan_sizes(2147483632, 2, 2, false, false));
    LIMITED(plan_sizes(2147483633, 2, 2, false, false), "below 2147483647");
    for (int size = 1; size <= 9; size++) {
        struct rank *ranks = ranks_create(size);
        if (size == 2 || size == 4 || size == 8)
            OK(WITH(0, call.group = ranks->group));
        else
            LIMITED(WITH(0, call.group = ranks->group), "2, 4 or 8");
        ranks_destroy(ranks);
    }
}

static void a_run_needs_memory_behind_its_tensors(void **state)
{
    struct rank *rank = *state;
    OK(aclrtSetCurrentContext(rank->context));
    void *blocks[] = {NULL, on_device(NULL, 23), on_device(NULL, 24)};
    const char *texts[] = {"x[0] needs 24 bytes, but its address is NULL", "ends after 23",
                           "freed"};
    OK(aclrtFree(blocks[2]));
    for (int i = 0; i < 3; i++) {
        uint64_t bytes;
        aclOpExecutor *executor;
        prepare(0, 1, ACL_BF16);
        swap_in(X, 0, TENSOR(blocks[i], ACL_BF16, 3, 4));
        OK(plan_into(&bytes, &executor));
        REFUSED(aclnnGroupedMatMulAllReduce(rank->workspace, bytes, executor, NULL), INVALID,
                texts[i]);
    }
    OK(aclrtFree(blocks[1]));
}

static void an_offset_cannot_leave_the_allocation(void **state)
{
    struct rank *rank = *state;
    OK(aclrtSetCurrentContext(rank->context));
    void *block = on_device(NULL, 24);
    const int64_t offsets[] = {12, 4096, -1};
    const char *texts[] = {"x[0] needs 48 bytes, but its allocation ends after 24",
                           "x[0] needs 8216 bytes", "x[0] begins 2 bytes before"};
    for (int i = 0; i < 3; i++) {
        uint64_t bytes;
        aclOpExecutor *executor;
        prepare(0, 1, ACL_BF16);
        swap_in(
            X, 0,
            aclCreateTensor(DIMS(3, 4), ACL_BF16, NULL, offsets[i], ACL_FORMAT_ND, NULL, 0, block));
        OK(plan_into(&bytes, &executor));
        REFUSED(aclnnGroupedMatMulAllReduce(rank->workspace, bytes, executor, NULL), INVALID,
                texts[i]);
    }
    OK(aclrtFree(block));
}

static int set_up(void **state)
{
    make_pair(state);
    pair_group = ((struct rank *)*state)->group;
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(required_arguments),
        cmocka_unit_test(attributes),
        cmocka_unit_test(lengths),
        cmocka_unit_test(group_list),
        cmocka_unit_test(types_and_formats),
        cmocka_unit_test(shapes),
        cmocka_unit_test(limits_hold_unless_lifted),
        cmocka_unit_test(a_run_needs_memory_behind_its_tensors),
        cmocka_unit_test(an_offset_cannot_leave_the_allocation),
    };
    return cmocka_run_group_tests(tests, set_up, destroy_pair);
}
