/* Bad arguments to the fused operator, and ranks that disagree about them. */
#include "support/ranks.h"

/* A valid call of two groups, with K = 4 and N = 3, for a test to spoil. */
struct call {
    float x_data[20], w_data[12], y_data[15];
    int64_t counts[2];
    sley_tensor x, y, rows, weight[2], bias[2];
    sley_gmm_desc desc;
    sley_gmm_args args;
};

static struct call *fresh(struct call *c)
{
    *c = (struct call){.counts = {2, 3}};
    c->x = sley_matrix(c->x_data, SLEY_F32, 5, 4);
    c->y = sley_matrix(c->y_data, SLEY_F32, 5, 3);
    c->rows = sley_vector(c->counts, SLEY_I64, 2);
    c->weight[0] = c->weight[1] = sley_matrix(c->w_data, SLEY_F32, 4, 3);
    c->bias[1] = sley_vector(c->w_data, SLEY_F32, 3);
    c->desc = (sley_gmm_desc){sizeof c->desc, .groups = 2, .weight = c->weight, .bias = c->bias};
    c->args = (sley_gmm_args){sizeof c->args, &c->y, 1, &c->x, 1, .rows = &c->rows};
    return c;
}

static sley_status attempt(sley_comm *comm, struct call *c)
{
    sley_gmm_plan *plan = NULL;
    sley_status st = sley_gmm_plan_create(&plan, comm, &c->desc);
    if (st == SLEY_OK)
        st = sley_gmm_run(plan, &c->args, NULL);
    sley_gmm_plan_destroy(plan);
    return st;
}

#define REFUSED(change, text) (fresh(&c)->change, CHECK_FAILS(attempt(comm, &c), SLEY_EINVAL, text))

static void spoil_each(sley_comm *comm, void *arg)
{
    (void)arg;
    struct call c;
    REFUSED(desc.size = 0, "sley_gmm_desc.size is 0");
    REFUSED(desc.groups = 0, "groups is 0");
    REFUSED(desc.groups = 1025, "from 1 to 1024");
    REFUSED(desc.weight = NULL, "neither is set");
    REFUSED(desc.collective = 99, "collective is 99");
    REFUSED(weight[1].ndim = 1, "weight[1] has 1 dimensions");
    REFUSED(weight[1].dtype = SLEY_I32, "weight[1] is int32");
    REFUSED(weight[1].dtype = SLEY_F16, "but weight[0] is fp32");
    REFUSED(weight[0].data = NULL, "weight[0] is not empty, but its data is null");
    REFUSED(bias[1].shape[0] = 2, "N is 3");
    REFUSED(bias[1].dtype = SLEY_BF16, "bias[1] is bf16");
    REFUSED(args.x = NULL, "x is null");
    REFUSED(args.y_count = 3, "y_count is 3");
    REFUSED(args.rows = NULL, "rows is null");
    REFUSED(x.ndim = 9, "x[0] has 9 dimensions");
    REFUSED(x.shape[0] = -1, "x[0] has length -1");
    REFUSED(x.shape[0] = INT64_MAX, "2^56");
    REFUSED(x.stride[0] = INT64_MIN, "2^56");
    REFUSED(x.shape[1] = 3, "K of group 0 is 4");
    REFUSED(x.dtype = SLEY_BF16, "x[0] is bf16");
    REFUSED(y.dtype = SLEY_F16, "y[0] is fp16");
    REFUSED(y.stride[0] = 2, "make its elements overlap");
    REFUSED(y.data = c.x_data + 1, "y overlaps x");
    REFUSED(y.shape[0] = 4, "y has 4 rows, but group 1 needs 3 after the first 2");
    REFUSED(rows.dtype = SLEY_F64, "rows is fp64");
    REFUSED(rows.shape[0] = 1, "of the 2 groups");
    REFUSED(counts[1] = -1, "group 1 has -1 rows");
    REFUSED(counts[1] = INT64_MAX, "group 1 has 9223372036854775807 rows");
    fresh(&c)->x.memory = SLEY_MEMORY_CUDA;
    CHECK_FAILS(attempt(comm, &c), SLEY_EUNSUPPORTED, "x[0] is in CUDA memory");
    /* Every rank refused every one of those, so they are still in step. */
    CHECK_OK(attempt(comm, fresh(&c)));
}

static void each_bad_argument_is_named(void **state)
{
    (void)state;
    run_threads(2, NULL, spoil_each, NULL);
}

static void refuse_alone(sley_comm *comm, void *arg)
{
    (void)arg;
    struct call c;
    if (sley_comm_rank(comm) == 1)
        REFUSED(counts[0] = 9, "x has 5 rows");
    CHECK_FAILS(attempt(comm, fresh(&c)), SLEY_EPEER, "gmm_allreduce(refused: x has 5 rows");
    CHECK(error_blames(1, 1));
}

static void a_refused_call_does_not_pair_with_the_next(void **state)
{
    (void)state;
    run_threads(3, NULL, refuse_alone, NULL);
}

static void disagree(sley_comm *comm, void *arg)
{
    struct call c;
    fresh(&c);
    if (sley_comm_rank(comm) == 2) {
        c.counts[0] = ((int64_t *)arg)[0];
        c.counts[1] = ((int64_t *)arg)[1];
    }
    CHECK_FAILS(attempt(comm, &c), SLEY_EMISMATCH, "called gmm_allreduce(groups 2, rows 5,");
    CHECK(error_has("but rank 2 (pid"));
}

static void ranks_whose_rows_differ_get_an_error(void **state)
{
    (void)state;
    run_threads(3, NULL, disagree, (int64_t[]){3, 2});
    run_threads(3, NULL, disagree, (int64_t[]){0, 0});
}

static void structs_may_grow(void **state)
{
    (void)state;
    struct call c;
    struct {
        sley_weights_options known;
        int64_t newer;
    } options = {.known.size = sizeof options};
    sley_weights *packed = NULL;
    assert_int_equal(sley_weights_pack(&packed, fresh(&c)->weight, 2, &options.known), SLEY_OK);
    assert_true(sley_weights_bytes(packed) >= 2 * sizeof c.w_data);
    sley_weights_destroy(packed);
    options.newer = 1;
    assert_int_equal(sley_weights_pack(&packed, c.weight, 2, &options.known), SLEY_EUNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_bad_argument_is_named),
        cmocka_unit_test(a_refused_call_does_not_pair_with_the_next),
        cmocka_unit_test(ranks_whose_rows_differ_get_an_error),
        cmocka_unit_test(structs_may_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
