/* Bad arguments to the rest of the fused family, and ranks that disagree about them. */
#include "support/ranks.h"

#include <math.h>

enum form {
    GATED,
    SCATTER,
    GATHER,
    NORM
};

/* A valid call on two ranks, with M = 6, K = 4 and N = 3, for a test to spoil. */
struct call {
    enum form form;
    float data[8][24];
    int64_t counts[2];
    sley_tensor x, y, weight, up, bias, split, gathered, residual, residual_out, scales;
    sley_norm norm;
    sley_matmul_options options;
};

static struct call *fresh(struct call *c, enum form form)
{
    *c = (struct call){.form = form, .counts = {3, 3}, .options.size = sizeof c->options};
    c->x = sley_matrix(c->data[0], SLEY_F32, form == GATHER ? 3 : 6, form == NORM ? 3 : 4);
    c->y = sley_matrix(c->data[1], SLEY_F32, form == SCATTER ? 3 : 6, 3);
    c->weight = c->up = sley_matrix(c->data[2], SLEY_F32, 4, 3);
    c->bias = c->scales = sley_vector(c->data[3], SLEY_F32, 3);
    c->split = sley_vector(c->counts, SLEY_I64, 2);
    c->gathered = sley_matrix(c->data[4], SLEY_F32, 6, 4);
    c->residual = sley_matrix(c->data[5], SLEY_F32, 6, 3);
    c->residual_out = sley_matrix(c->data[6], SLEY_F32, 6, 3);
    c->norm = (sley_norm){sizeof c->norm, &c->residual_out, &c->residual, .weight = &c->scales};
    c->options.activation = form == GATED ? SLEY_ACTIVATION_SWIGLU : SLEY_ACTIVATION_NONE;
    c->options.up = form == GATED ? &c->up : NULL;
    c->options.split = form == GATED ? NULL : &c->split;
    c->options.gathered = form == GATHER ? &c->gathered : NULL;
    return c;
}

static sley_status attempt(sley_comm *comm, struct call *c)
{
    static __typeof__(sley_matmul) *const calls[] = {sley_matmul, sley_matmul_reduce_scatter,
                                                     sley_allgather_matmul};
    if (c->form == NORM)
        return sley_allreduce_norm(comm, &c->y, &c->x, &c->norm, NULL);
    return calls[c->form](comm, &c->y, &c->x, c->options.packed ? NULL : &c->weight, &c->options,
                          NULL);
}

#define FAILS(form, change, status, text)                                                          \
    (fresh(&c, form)->change, CHECK_FAILS(attempt(comm, &c), status, text))
#define REFUSED(form, change, text) FAILS(form, change, SLEY_EINVAL, text)
// NOLINTBEGIN(bugprone-macro-parentheses): `view` names a member
#define ON_DEVICE(form, view, name)                                                                \
    FAILS(form, view.memory = SLEY_MEMORY_CUDA, SLEY_EUNSUPPORTED, name " is in CUDA memory")
// NOLINTEND(bugprone-macro-parentheses)

static void spoil_gates(sley_comm *comm)
{
    struct call c;
    REFUSED(GATED, options.size = 1, "sley_matmul_options.size is 1");
    REFUSED(GATED, options.activation = 7, "activation is 7");
    REFUSED(GATED, options.activation = 0, "up is set, but activation is not");
    REFUSED(GATED, options.up = NULL, "weight[0] has 3 columns");
    REFUSED(GATED, up.shape[1] = 2, "up[0] must be like its gate: [4,3] of fp32");
    REFUSED(GATED, options.bias = &c.bias, "it must be [2N]");
    REFUSED(GATED, options.up_bias = &c.x, "up_bias[0] has 2 dimensions");
    REFUSED(GATED, options.split = &c.split, "neither a reduce-scatter nor an allgather");
    REFUSED(SCATTER, options.activation = SLEY_ACTIVATION_SWIGLU, "summed over ranks");
    ON_DEVICE(GATED, up, "up[0]");

    sley_weights *packed = NULL;
    sley_weights_options options = {.size = sizeof options, .up = &fresh(&c, GATED)->up};
    CHECK_OK(sley_weights_pack(&packed, &c.weight, 1, &options));
    REFUSED(GATED, options.packed = packed, "pack it with its gates");
    REFUSED(GATHER, options.packed = packed, "gated, but activation is not set");
    sley_weights_destroy(packed);
}

static void spoil_splits(sley_comm *comm)
{
    struct call c;
    REFUSED(SCATTER, split.shape[0] = 3, "split must have one dimension, of the 2 ranks");
    REFUSED(SCATTER, split.dtype = SLEY_F64, "split is fp64");
    REFUSED(SCATTER, counts[1] = -1, "split gives rank 1 -1 rows");
    REFUSED(SCATTER, counts[1] = INT64_MAX, "split gives rank 1 9223372036854775807 rows");
    REFUSED(SCATTER, counts[1] = 2, "split adds up to 5 rows, but there are 6");
    REFUSED(SCATTER, y.shape[0] = 2, "y has 2 rows, but must hold this rank's 3 of 6");
    REFUSED(SCATTER, options.gathered = &c.gathered, "this is not an allgather");
    REFUSED(GATHER, x.shape[0] = 2, "x has 2 rows, but must hold this rank's 3 of 6");
    REFUSED(GATHER, y.shape[0] = 5, "y has 5 rows");
    REFUSED(GATHER, gathered.shape[0] = 5, "gathered has 5 rows");
    REFUSED(GATHER, gathered.shape[1] = 3, "gathered must be like x: [..., 4] of fp32");
    REFUSED(GATHER, gathered.stride[0] = 0, "the strides of gathered");
    REFUSED(GATHER, gathered.data = c.data[0], "gathered overlaps x");
    ON_DEVICE(GATHER, gathered, "gathered");
    ON_DEVICE(SCATTER, split, "split");
}

static void spoil_norms(sley_comm *comm)
{
    struct call c;
    REFUSED(NORM, norm.size = 0, "sley_norm.size is 0");
    REFUSED(NORM, norm.epsilon = -1, "norm.epsilon is -1");
    REFUSED(NORM, norm.weight_offset = NAN, "norm.weight_offset is nan");
    REFUSED(NORM, norm.residual = NULL, "norm.residual is null");
    REFUSED(NORM, norm.residual_out = NULL, "norm.residual_out is null");
    REFUSED(NORM, residual.shape[0] = 5, "norm.residual has 5 rows, but y has 6");
    REFUSED(NORM, residual.dtype = SLEY_F16, "norm.residual is fp16");
    REFUSED(NORM, residual_out.data = c.data[1], "y overlaps norm.residual_out");
    REFUSED(NORM, residual_out.data = c.data[5] + 1, "without being the same view");
    REFUSED(NORM, residual_out.stride[0] = 1, "the strides of norm.residual_out");
    REFUSED(NORM, scales.shape[0] = 2, "the last dimension of norm.weight is 2");
    REFUSED(NORM, scales.stride[0] = 2, "has stride 2; a norm needs 1");
    REFUSED(NORM, y.dtype = SLEY_I32, "y is int32");
    REFUSED(NORM, y.ndim = 0, "y has no dimensions");
    REFUSED(NORM, x.dtype = SLEY_BF16, "x is bf16");
    REFUSED(NORM, x.stride[0] = 4, "an allreduce needs it dense");
    REFUSED(SCATTER, options.norm = &c.norm, "norm.residual has 6 rows, but y has 3");
    ON_DEVICE(NORM, residual, "norm.residual");
    ON_DEVICE(NORM, scales, "norm.weight");
}

static void spoil_each(sley_comm *comm, void *arg)
{
    (void)arg;
    spoil_gates(comm);
    spoil_splits(comm);
    spoil_norms(comm);
    /* Every rank refused every one of those, so they are still in step. */
    struct call c;
    for (enum form form = GATED; form <= NORM; form++)
        CHECK_OK(attempt(comm, fresh(&c, form)));
}

static void each_bad_argument_is_named(void **state)
{
    (void)state;
    run_threads(2, NULL, spoil_each, NULL);
}

struct dispute {
    enum form form;
    const char *first_call;
};

static void disagree(sley_comm *comm, void *arg)
{
    const struct dispute *dispute = arg;
    struct call c;
    fresh(&c, dispute->form);
    if (sley_comm_rank(comm) == 1) {
        c.counts[0] = 4;
        c.counts[1] = 2;
        if (c.form == NORM)
            c.x.shape[0] = c.y.shape[0] = c.residual.shape[0] = c.residual_out.shape[0] = 0;
    }
    CHECK_FAILS(attempt(comm, &c), SLEY_EMISMATCH, dispute->first_call);
    CHECK(error_has("but rank 1 (pid"));
}

static void ranks_whose_calls_differ_get_an_error(void **state)
{
    (void)state;
    run_threads(2, NULL, disagree,
                &(struct dispute){SCATTER, "gmm_reduce_scatter(groups 1, rows 6"});
    run_threads(2, NULL, disagree, &(struct dispute){GATHER, "allgather_matmul(rows 6, K 4, fp32"});
    run_threads(2, NULL, disagree,
                &(struct dispute){NORM, "allreduce_norm(rows 6, N 3, fp32, fp32 residual"});
}

static void refuse_alone(sley_comm *comm, void *arg)
{
    (void)arg;
    struct call c;
    if (sley_comm_rank(comm) == 1)
        REFUSED(GATHER, weight.ndim = 1, "weight[0] has 1 dimensions");
    CHECK_FAILS(attempt(comm, fresh(&c, GATHER)), SLEY_EPEER,
                "allgather_matmul(refused: weight[0]");
    CHECK(error_blames(1, 1));
}

static void a_refused_call_does_not_pair_with_the_next(void **state)
{
    (void)state;
    run_threads(2, NULL, refuse_alone, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_bad_argument_is_named),
        cmocka_unit_test(ranks_whose_calls_differ_get_an_error),
        cmocka_unit_test(a_refused_call_does_not_pair_with_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
