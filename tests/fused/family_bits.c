/* On values whose sums are not exact, each fused operator gives the bits of its separate steps, and
 * the same ones whatever the threads, the ranks' timing and the caller's rounding mode. */
#include "support/ranks.h"
#include "support/values.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

/* Several batches and stretches of y, and several rounds and steps of x. */
enum {
    RANKS = 3,
    M = 450,
    K = 24,
    N = 700,
    NARROW = 40,
    MOST_MATRICES = 16
};

static const int32_t counts[RANKS] = {M - 57, 0, 57};

struct bench {
    sley_comm *comm;
    int rank;
    int64_t first; /* of this rank's rows */
    sley_tensor split;
    uint64_t hash;
    int matrices;
    float *memory[MOST_MATRICES];
};

static sley_tensor matrix(struct bench *bench, int64_t rows, int64_t cols, uint64_t seed)
{
    float *values = malloc((rows * cols + 1) * sizeof *values);
    CHECK(values && bench->matrices < MOST_MATRICES);
    for (int64_t i = 0; i < rows * cols; i++)
        values[i] = (float)((int64_t)(random_bits(&seed) >> 41) - (1 << 22)) * 0x1p-22F;
    bench->memory[bench->matrices++] = values;
    return sley_matrix(values, SLEY_F32, rows, cols);
}

/* `got` must be the rows of `want` from `first` on. */
static void expect(struct bench *bench, sley_tensor got, sley_tensor want, int64_t first)
{
    int64_t count = got.shape[0] * got.shape[1];
    CHECK(memcmp(got.data, (float *)want.data + first * want.shape[1], count * 4) == 0);
    for (int64_t i = 0; i < count; i++)
        bench->hash = bench->hash * 1099511628211U + ((uint32_t *)got.data)[i];
}

static void check_sums(struct bench *bench)
{
    sley_comm *comm = bench->comm;
    sley_tensor x = matrix(bench, M, K, bench->rank);
    sley_tensor weight = matrix(bench, K, N, 10 + bench->rank);
    sley_tensor want = matrix(bench, M, N, 1);
    sley_tensor got = matrix(bench, M, N, 2);
    sley_tensor own = matrix(bench, counts[bench->rank], N, 3);
    sley_matmul_options options = {.size = sizeof options, .split = &bench->split};
    CHECK_OK(sley_matmul_allreduce(comm, &want, &x, &weight, NULL, NULL));
    CHECK_OK(sley_matmul_reduce_scatter(comm, &own, &x, &weight, &options, NULL));
    expect(bench, own, want, bench->first);

    sley_tensor residual = matrix(bench, M, N, 20);
    sley_tensor want_residual = matrix(bench, M, N, 4);
    sley_tensor got_residual = matrix(bench, M, N, 5);
    sley_tensor scales = sley_vector(matrix(bench, 1, N, 21).data, SLEY_F32, N);
    sley_norm norm = {sizeof norm, &want_residual, &residual, .weight = &scales};
    CHECK_OK(sley_rms_norm(comm, &want, &want, &norm, NULL));
    norm.residual_out = &got_residual;
    options = (sley_matmul_options){.size = sizeof options, .norm = &norm};
    CHECK_OK(sley_matmul_allreduce(comm, &got, &x, &weight, &options, NULL));
    expect(bench, got, want, 0);
    expect(bench, got_residual, want_residual, 0);

    CHECK_OK(sley_matmul(comm, &got, &x, &weight, NULL, NULL));
    CHECK_OK(sley_allreduce_norm(comm, &got, &got, &norm, NULL));
    expect(bench, got, want, 0);
    expect(bench, got_residual, want_residual, 0);
    CHECK_OK(sley_broadcast(comm, want.data, want.data, (size_t)M * N, SLEY_F32, 0, NULL));
    expect(bench, got, want, 0);
}

static void check_allgather(struct bench *bench)
{
    sley_tensor all = matrix(bench, M, N, 30);
    sley_tensor x =
        sley_matrix((float *)all.data + bench->first * N, SLEY_F32, counts[bench->rank], N);
    sley_tensor weight = matrix(bench, N, 2 * NARROW, 40 + bench->rank);
    sley_tensor want = matrix(bench, M, NARROW, 1);
    sley_tensor got = matrix(bench, M, NARROW, 2);
    sley_weights *packed = NULL;
    CHECK_OK(sley_weights_pack(&packed, &weight, 1,
                               &(sley_weights_options){sizeof(sley_weights_options), .gated = 1}));
    sley_matmul_options options = {sizeof options, packed, .activation = SLEY_ACTIVATION_SWIGLU};
    CHECK_OK(sley_matmul(bench->comm, &want, &all, NULL, &options, NULL));
    options.split = &bench->split;
    CHECK_OK(sley_allgather_matmul(bench->comm, &got, &x, NULL, &options, NULL));
    expect(bench, got, want, 0);
    sley_weights_destroy(packed);
}

static void run_all(sley_comm *comm, void *hashes)
{
    struct bench bench = {comm, sley_comm_rank(comm),
                          .split = sley_vector(counts, SLEY_I32, RANKS)};
    for (int r = 0; r < RANKS; r++)
        bench.first += r < bench.rank ? counts[r] : 0;
    if (sley_comm_threads(comm) > 1 && bench.rank == 1) {
        fesetround(FE_UPWARD);
        sleep_seconds(0.01);
    }
    check_sums(&bench);
    check_allgather(&bench);
    ((uint64_t *)hashes)[bench.rank] = bench.hash;
    while (bench.matrices > 0)
        free(bench.memory[--bench.matrices]);
}

static void fused_or_not_the_bits_are_the_same(void **state)
{
    (void)state;
    uint64_t hashes[2][RANKS];
    for (int i = 0; i < 2; i++) {
        sley_comm_options options = {.size = sizeof options, .threads = 1 + 2 * i};
        run_threads(RANKS, &options, run_all, hashes[i]);
    }
    assert_memory_equal(hashes[0], hashes[1], sizeof hashes[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(fused_or_not_the_bits_are_the_same)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
