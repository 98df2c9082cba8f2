/* A whole layer: router, dispatch, gated experts and combine, against one process in fp64. */
#include "support/ranks.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EXPERTS 8 /* and one that is shared */
#define TOP_K 3
#define HIDDEN 48
#define INNER 32
#define TOKENS 41 /* of all ranks */
#define MOST_ROWS (TOKENS * (TOP_K + 1))

/* All of it bf16, and so exact in every type. */
static struct {
    double x[TOKENS][HIDDEN];
    double router[HIDDEN][EXPERTS];
    double gate[EXPERTS + 1][HIDDEN][INNER], up[EXPERTS + 1][HIDDEN][INNER];
    double down[EXPERTS + 1][INNER][HIDDEN];
} model;

static double reference[TOKENS][HIDDEN];

struct run {
    int ranks, tensor_ranks, threads;
    sley_dtype dtype;
    const char *hosts, *transport; /* settings, or null */
    sley_unique_id id;
    float (*y)[HIDDEN]; /* shared with the test */
};

/* The softmax of the best scores. */
static void choose(int32_t *ids, double *weights, double *scores)
{
    double total = 0;
    for (int k = 0; k < TOP_K; k++) {
        ids[k] = 0;
        for (int expert = 1; expert < EXPERTS; expert++)
            ids[k] = scores[expert] > scores[ids[k]] ? expert : ids[k];
        total += weights[k] = exp(scores[ids[k]]);
        scores[ids[k]] = -INFINITY;
    }
    for (int k = 0; k < TOP_K; k++)
        weights[k] /= total;
}

static void add_expert(int token, int expert, double weight)
{
    for (int i = 0; i < INNER; i++) {
        double gate = 0;
        double up = 0;
        for (int h = 0; h < HIDDEN; h++) {
            gate += model.x[token][h] * model.gate[expert][h][i];
            up += model.x[token][h] * model.up[expert][h][i];
        }
        for (int h = 0; h < HIDDEN; h++)
            reference[token][h] += weight * gate / (1 + exp(-gate)) * up * model.down[expert][i][h];
    }
}

static int make_model(void **state)
{
    (void)state;
    uint64_t seed = 8;
    double *values = (double *)&model;
    for (size_t i = 0; i < sizeof model / sizeof *values; i++) {
        uint16_t bits;
        store_real(&bits, SLEY_BF16, 0, random_real(&seed) / 2);
        values[i] = load_real(&bits, SLEY_BF16, 0);
    }
    for (int token = 0; token < TOKENS; token++) {
        double scores[EXPERTS] = {0};
        for (int i = 0; i < HIDDEN * EXPERTS; i++)
            scores[i % EXPERTS] +=
                model.x[token][i / EXPERTS] * model.router[i / EXPERTS][i % EXPERTS];
        int32_t ids[TOP_K];
        double weights[TOP_K];
        choose(ids, weights, scores);
        for (int k = 0; k < TOP_K; k++)
            add_expert(token, ids[k], weights[k]);
        add_expert(token, EXPERTS, 1);
    }
    return 0;
}

/* A copy of part of a matrix with `stride` columns. It lasts as long as the process. */
static sley_tensor cut_out(const double *start, sley_dtype dtype, int rows, int columns, int stride)
{
    void *data = shared_zeroes((size_t)(rows * columns + 1) * sley_dtype_size(dtype));
    for (int i = 0; start && i < rows * columns; i++)
        store_real(data, dtype, i, start[i / columns * stride + i % columns]);
    return sley_matrix(data, dtype, rows, columns);
}

struct experts {
    int slots, inner;
    sley_gmm_plan *gated, *down;
};

/* A rank has its share of the inner columns of each of its experts. */
static struct experts load_experts(sley_comm *comm, const sley_moe *moe, const struct run *run)
{
    int ids[EXPERTS + 1];
    struct experts experts = {sley_moe_local_experts(moe, ids, EXPERTS + 1, sley_comm_rank(comm)),
                              .inner = INNER / run->tensor_ranks};
    int first = sley_comm_rank(comm) % run->tensor_ranks * experts.inner;
    sley_tensor gate[EXPERTS + 1];
    sley_tensor up[EXPERTS + 1];
    sley_tensor down[EXPERTS + 1];
    for (int i = 0; i < experts.slots; i++) {
        gate[i] =
            cut_out((double *)model.gate[ids[i]] + first, run->dtype, HIDDEN, experts.inner, INNER);
        up[i] =
            cut_out((double *)model.up[ids[i]] + first, run->dtype, HIDDEN, experts.inner, INNER);
        down[i] = cut_out((double *)model.down[ids[i]] + first * HIDDEN, run->dtype, experts.inner,
                          HIDDEN, HIDDEN);
    }
    sley_gmm_desc desc = {sizeof desc, experts.slots, down, .collective = SLEY_GMM_LOCAL};
    CHECK_OK(sley_gmm_plan_create(&experts.down, comm, &desc));
    desc.weight = gate;
    desc.up = up;
    desc.activation = SLEY_ACTIVATION_SWIGLU;
    CHECK_OK(sley_gmm_plan_create(&experts.gated, comm, &desc));
    return experts;
}

static void multiply(sley_gmm_plan *plan, const sley_tensor *y, const sley_tensor *x,
                     const sley_tensor *counts, sley_stream *stream)
{
    sley_gmm_args args = {sizeof args, y, 1, x, 1, .rows = counts};
    CHECK_OK(sley_gmm_run(plan, &args, stream));
}

static void route_tokens(sley_comm *comm, const sley_tensor *ids, const sley_tensor *weights,
                         const sley_tensor *x)
{
    sley_tensor router = cut_out((double *)model.router, x->dtype, HIDDEN, EXPERTS, EXPERTS);
    sley_tensor scores = cut_out(NULL, SLEY_F32, (int)x->shape[0], EXPERTS, 0);
    sley_gmm_desc desc = {sizeof desc, 1, &router, .collective = SLEY_GMM_LOCAL};
    sley_gmm_plan *plan = NULL;
    CHECK_OK(sley_gmm_plan_create(&plan, comm, &desc));
    multiply(plan, &scores, x, NULL, NULL);
    sley_gmm_plan_destroy(plan);
    for (int token = 0; token < x->shape[0]; token++) {
        double wide[EXPERTS];
        double chosen[TOP_K];
        for (int expert = 0; expert < EXPERTS; expert++)
            wide[expert] = load_real(scores.data, SLEY_F32, token * EXPERTS + expert);
        choose((int32_t *)ids->data + token * TOP_K, chosen, wide);
        for (int k = 0; k < TOP_K; k++)
            store_real(weights->data, SLEY_F32, token * TOP_K + k, chosen[k]);
    }
}

/* Batches grow with the rank, and of 8 ranks the first has none. */
static int first_token(int rank, int ranks)
{
    return TOKENS * rank * rank / (ranks * ranks);
}

/* The whole layer is queued at once: the counts reach the matmuls in stream order. */
static void run_layer(sley_comm *comm, sley_moe *moe, const struct run *run)
{
    int first = first_token(sley_comm_rank(comm), run->ranks);
    int tokens = first_token(sley_comm_rank(comm) + 1, run->ranks) - first;
    struct experts experts = load_experts(comm, moe, run);
    int32_t count_data[EXPERTS + 1];
    sley_tensor counts = sley_vector(count_data, SLEY_I32, experts.slots);
    sley_tensor x = cut_out((double *)model.x + first * HIDDEN, run->dtype, tokens, HIDDEN, HIDDEN);
    sley_tensor ids = cut_out(NULL, SLEY_I32, tokens, TOP_K, 0);
    sley_tensor weights = cut_out(NULL, SLEY_F32, tokens, TOP_K, 0);
    sley_tensor rows = cut_out(NULL, run->dtype, MOST_ROWS, HIDDEN, 0);
    sley_tensor inner = cut_out(NULL, run->dtype, MOST_ROWS, experts.inner, 0);
    sley_tensor y = sley_matrix(run->y + first, SLEY_F32, tokens, HIDDEN);
    route_tokens(comm, &ids, &weights, &x);

    sley_moe_route *route = NULL;
    sley_stream *stream = NULL;
    CHECK_OK(sley_moe_route_create(&route, moe));
    CHECK_OK(sley_stream_create(&stream, NULL));
    sley_moe_dispatch_args dispatch = {sizeof dispatch, &rows, .counts = &counts, .x = &x,
                                       .ids = &ids};
    sley_moe_combine_args combine = {sizeof combine, &y, &rows, .weights = &weights};
    CHECK_OK(sley_moe_dispatch(route, &dispatch, stream));
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, stream));
    multiply(experts.gated, &inner, &rows, &counts, stream);
    multiply(experts.down, &rows, &inner, &counts, stream);
    CHECK_OK(sley_moe_combine(route, &combine, stream));
    sley_moe_route_destroy(route);
    sley_gmm_plan_destroy(experts.gated);
    sley_gmm_plan_destroy(experts.down);
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    sley_stream_destroy(stream);
}

static void be_rank(int rank, void *arg)
{
    const struct run *run = arg;
    if (run->hosts)
        setenv("SLEY_HOSTS", run->hosts, 1);
    if (run->transport)
        setenv("SLEY_TRANSPORT", run->transport, 1);
    sley_comm *comm = NULL;
    sley_comm_options options = {sizeof options, .threads = run->threads};
    CHECK_OK(sley_comm_init(&comm, &run->id, rank, run->ranks, &options));
    CHECK(!run->hosts || sley_comm_hosts(comm) > 1);
    sley_moe *moe = NULL;
    sley_moe_desc desc = {sizeof desc, EXPERTS, 1, .tensor_ranks = run->tensor_ranks};
    CHECK_OK(sley_moe_create(&moe, comm, &desc));
    run_layer(comm, moe, run);
    sley_moe_destroy(moe);
    sley_comm_destroy(comm);
}

/* Results reach about 2. In bf16, the inner rows and the experts' results are each rounded. */
static const float *run_and_check(struct run run)
{
    run.y = shared_zeroes(TOKENS * sizeof *run.y);
    CHECK_OK(sley_unique_id_create(&run.id));
    fork_ranks(run.ranks, be_rank, &run);
    for (int token = 0; token < TOKENS; token++) {
        for (int h = 0; h < HIDDEN; h++)
            assert_true(fabs(run.y[token][h] - reference[token][h]) <
                        (run.dtype == SLEY_F32 ? 5e-6 : 2e-2));
    }
    return (const float *)run.y;
}

static void check_every_way(int ranks, int tensor_ranks, sley_dtype dtype)
{
    const struct run runs[] = {
        {ranks, tensor_ranks, 1, dtype, .hosts = NULL},
        {ranks, tensor_ranks, 2, dtype, .hosts = NULL},
        {ranks, tensor_ranks, 1, dtype, "0,1,1,2", .transport = "test"},
#ifdef HAVE_NETWORK
        {ranks, tensor_ranks, 1, dtype, .hosts = ranks == 2 ? "0,1" : "0,0,1,1"},
#endif
    };
    const float *first = run_and_check(runs[0]);
    for (size_t i = 1; i < sizeof runs / sizeof runs[0]; i++)
        assert_memory_equal(first, run_and_check(runs[i]), sizeof(float[TOKENS][HIDDEN]));
}

static void a_layer_matches_fp64_with_the_same_bits_anywhere(void **state)
{
    (void)state;
    check_every_way(2, 1, SLEY_F32);
    check_every_way(4, 1, SLEY_BF16);
    check_every_way(8, 1, SLEY_F32);
}

static void experts_may_be_split_over_ranks(void **state)
{
    (void)state;
    check_every_way(4, 2, SLEY_F32);
    check_every_way(8, 4, SLEY_BF16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_matches_fp64_with_the_same_bits_anywhere),
        cmocka_unit_test(experts_may_be_split_over_ranks),
    };
    return cmocka_run_group_tests(tests, make_model, NULL);
}
