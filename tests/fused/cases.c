/* The fused operator's particular promises, and its corner cases. */
#include "layer.h"
#include "support/values.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static sley_gmm_plan *plan_for(sley_comm *comm, sley_gmm_desc desc)
{
    sley_gmm_plan *plan = NULL;
    desc.size = sizeof desc;
    CHECK_OK(sley_gmm_plan_create(&plan, comm, &desc));
    return plan;
}

static void run(sley_gmm_plan *plan, sley_tensor y, sley_tensor x, const sley_tensor *rows)
{
    sley_gmm_args args = {sizeof args, &y, 1, &x, 1, .rows = rows};
    CHECK_OK(sley_gmm_run(plan, &args, NULL));
}

static void run_shape(sley_comm *comm, void *shape)
{
    layer_run_and_check(comm, shape);
}

static void many_groups_and_many_rows(void **state)
{
    (void)state;
    static const int cases[][2] = {{1, 4097}, {511, 1}, {512, 7}, {513, 1}, {1024, 1}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct shape shape;
        shape_uniform(&shape, cases[i][0], cases[i][1], 5, 19);
        shape.seed = 4; /* runs on a stream too */
        shape.one_x = i == 1;
        run_threads(2, NULL, run_shape, &shape);
    }
}

/* Row counts change at every step, as an MoE layer's do; often all are zero. Rank 1 has K = 0. */
static void route(sley_comm *comm, void *arg)
{
    (void)arg;
    int64_t k = sley_comm_rank(comm) == 1 ? 0 : 1;
    float w[3] = {1, 10, 100};
    float x[6] = {1, 2, 3, 4, 5, 6};
    sley_tensor weight[3];
    for (int g = 0; g < 3; g++)
        weight[g] = sley_matrix(k ? &w[g] : NULL, SLEY_F32, k, 1);
    sley_gmm_plan *plan = plan_for(comm, (sley_gmm_desc){.groups = 3, .weight = weight});
    for (int step = 0; step < 1000; step++) {
        int32_t counts[3] = {step % 3, step / 3 % 2, step / 6 % 3};
        sley_tensor rows = sley_vector(counts, SLEY_I32, 3);
        float y[6] = {0};
        run(plan, sley_matrix(y, SLEY_F32, 6, 1), sley_matrix(k ? x : NULL, SLEY_F32, 6, k), &rows);
        int row = 0;
        for (int g = 0; g < 3; g++) {
            for (int i = 0; i < counts[g]; i++, row++)
                CHECK(y[row] == 2 * x[row] * w[g]);
        }
        CHECK(y[row] == 0);
    }
    sley_gmm_plan_destroy(plan);
}

static void rows_change_from_run_to_run(void **state)
{
    (void)state;
    run_threads(3, NULL, route, NULL);
}

static void special_values(sley_comm *comm, void *arg)
{
    sley_dtype dtype = *(sley_dtype *)arg;
    int rank = sley_comm_rank(comm);
    /* Rows: NaN on one rank; an infinity on one; opposite infinities; nothing special. */
    const double values[4] = {rank == 2 ? -NAN : 1, rank == 1 ? -INFINITY : 1,
                              rank == 0 ? INFINITY : -INFINITY, 1};
    float x[4];
    float w[3];
    float y[4][3];
    for (int i = 0; i < 4; i++) {
        store_real(x, dtype, i, values[i]);
        store_real(w, dtype, i % 3, 2);
    }
    sley_tensor weight = sley_matrix(w, dtype, 1, 3);
    sley_gmm_plan *plan = plan_for(comm, (sley_gmm_desc){.groups = 1, .weight = &weight});
    run(plan, sley_matrix(y, dtype, 4, 3), sley_matrix(x, dtype, 4, 1), NULL);
    float want[4][3];
    for (int i = 0; i < 12; i++)
        store_real(want, dtype, i, (const double[]){NAN, -INFINITY, NAN, 6}[i / 3]);
    CHECK(memcmp((char *)y, (char *)want, 12 * sley_dtype_size(dtype)) == 0);
    sley_gmm_plan_destroy(plan);
}

static void nan_and_infinity_propagate(void **state)
{
    (void)state;
    for (sley_dtype dtype = SLEY_F32; dtype <= SLEY_BF16; dtype++)
        run_threads(3, NULL, special_values, &dtype);
}

/* In fp32 these give 0, 1, 2 or 3, by the order of the sum. The promised tree,
 * ((a + b) + (c + d)) + e, loses both b and d and gives 1. */
static void order_of_ranks(sley_comm *comm, void *arg)
{
    (void)arg;
    const float terms[5] = {0x1p25F, 1, -0x1p25F, 1, 1};
    float one = 1;
    float y = 0;
    sley_tensor weight = sley_matrix(&one, SLEY_F32, 1, 1);
    sley_gmm_plan *plan = plan_for(comm, (sley_gmm_desc){.groups = 1, .weight = &weight});
    fesetround(FE_UPWARD);
    run(plan, sley_vector(&y, SLEY_F32, 1), sley_vector(&terms[sley_comm_rank(comm)], SLEY_F32, 1),
        NULL);
    CHECK(fegetround() == FE_UPWARD);
    CHECK(y == 1);
    sley_gmm_plan_destroy(plan);
}

static void ranks_are_summed_pairwise_whatever_the_rounding_mode(void **state)
{
    (void)state;
    run_threads(5, NULL, order_of_ranks, NULL);
}

enum {
    M = 230,
    K = 301,
    N = 150
};

struct invariance {
    sley_dtype dtype;
    bool recorded;
    uint32_t y[M][N];
};

static void compare_batches(sley_comm *comm, void *arg)
{
    struct invariance *shared = arg;
    uint64_t random = (uint64_t)sley_comm_rank(comm);
    size_t size = sley_dtype_size(shared->dtype);
    char *values = malloc((M + N) * size * K);
    uint32_t(*y)[N] = malloc(sizeof shared->y);
    CHECK(values && y);
    for (int i = 0; i < (M + N) * K; i++)
        store_real(values, shared->dtype, i, random_real(&random));
    sley_tensor weight = sley_matrix(values + size * M * K, shared->dtype, K, N);
    sley_weights *packed = NULL;
    CHECK_OK(sley_weights_pack(&packed, &weight, 1, NULL));
    sley_gmm_plan *plan = plan_for(comm, (sley_gmm_desc){.groups = 1, .packed = packed});

    run(plan, sley_matrix(y, SLEY_F32, M, N), sley_matrix(values, shared->dtype, M, K), NULL);
    if (!shared->recorded && sley_comm_rank(comm) == 0)
        memcpy(shared->y, y, sizeof shared->y);
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK(memcmp(y, shared->y, sizeof shared->y) == 0);
    for (int first = 0, rows = 1; first + rows <= M; first += rows, rows += 1 + rows / 2) {
        run(plan, sley_matrix(y, SLEY_F32, rows, N),
            sley_matrix(values + size * first * K, shared->dtype, rows, K), NULL);
        CHECK(memcmp(y, shared->y[first], rows * sizeof *y) == 0);
    }
    sley_gmm_plan_destroy(plan);
    sley_weights_destroy(packed);
    free(y);
    free(values);
}

static void a_row_depends_on_neither_its_batch_nor_the_threads(void **state)
{
    (void)state;
    static struct invariance shared;
    for (shared.dtype = SLEY_F32; shared.dtype <= SLEY_BF16; shared.dtype++) {
        for (int threads = 1; threads <= 3; threads += 2) {
            shared.recorded = threads > 1;
            sley_comm_options options = {.size = sizeof options, .threads = threads};
            run_threads(2, &options, compare_batches, &shared);
        }
    }
}

/* Rank 1 makes no call at all. */
static void multiply_locally(sley_comm *comm, void *arg)
{
    (void)arg;
    float values[2] = {3, 4};
    float y = 0;
    sley_tensor weight = sley_matrix(values, SLEY_F32, 2, 1);
    if (sley_comm_rank(comm) == 1)
        return;
    sley_gmm_plan *plan = plan_for(
        comm, (sley_gmm_desc){.groups = 1, .weight = &weight, .collective = SLEY_GMM_LOCAL});
    run(plan, sley_vector(&y, SLEY_F32, 1), sley_vector(values, SLEY_F32, 2), NULL);
    CHECK(y == 25);
    sley_gmm_plan_destroy(plan);
}

static void a_local_plan_needs_no_peer(void **state)
{
    (void)state;
    run_threads(2, NULL, multiply_locally, NULL);
}

/* Rows of x, w and y that lie more than 2^32 elements apart, in memory that is never touched. */
static void reach_far(sley_comm *comm, void *arg)
{
    (void)arg;
    const int64_t far = (INT64_C(1) << 32) + 3;
    size_t bytes = (far + 64) * 2;
    uint16_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    sley_tensor views[3];
    for (int v = 0; v < 3; v++) {
        views[v] = sley_matrix(memory + 8 * v, SLEY_BF16, 2, 2);
        views[v].stride[0] = far;
        for (int i = 0; i < 4; i++)
            store_real(views[v].data, SLEY_BF16, i / 2 * far + i % 2, i + 1);
    }
    sley_gmm_plan *plan = plan_for(comm, (sley_gmm_desc){.groups = 1, .weight = &views[0]});
    run(plan, views[2], views[1], NULL);
    for (int i = 0; i < 4; i++)
        CHECK(load_real(views[2].data, SLEY_BF16, i / 2 * far + i % 2) ==
              2 * ((const double[]){7, 10, 15, 22})[i]);
    sley_gmm_plan_destroy(plan);
    munmap(memory, bytes);
}

static void offsets_take_64_bits(void **state)
{
    (void)state;
    run_threads(2, NULL, reach_far, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_groups_and_many_rows),
        cmocka_unit_test(rows_change_from_run_to_run),
        cmocka_unit_test(nan_and_infinity_propagate),
        cmocka_unit_test(ranks_are_summed_pairwise_whatever_the_rounding_mode),
        cmocka_unit_test(a_row_depends_on_neither_its_batch_nor_the_threads),
        cmocka_unit_test(a_local_plan_needs_no_peer),
        cmocka_unit_test(offsets_take_64_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
