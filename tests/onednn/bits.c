/* The promises that hold through oneDNN, on values whose sums are not exact: the same bits on every
 * rank and every run, with any number of threads, and from a reduce-scatter. */
#include "support/ranks.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

/* Two tiles of rows, two blocks along K, and a ragged last unit. */
enum {
    RANKS = 2,
    M = 210,
    K = 1100,
    N = 150
};

struct record {
    sley_dtype dtype;
    bool packed, filled;
    uint32_t y[M][N];
};

static void compare(sley_comm *comm, void *arg)
{
    struct record *record = arg;
    const int rank = sley_comm_rank(comm);
    const size_t size = sley_dtype_size(record->dtype);
    char *values = malloc(size * (M + N) * K);
    uint32_t(*sums)[N] = malloc(sizeof record->y);
    CHECK(values && sums);
    uint64_t seed = (uint64_t)rank;
    for (int i = 0; i < (M + N) * K; i++)
        store_real(values, record->dtype, i, random_real(&seed));
    const sley_tensor x = sley_matrix(values, record->dtype, M, K);
    const sley_tensor matrix = sley_matrix(values + size * M * K, record->dtype, K, N);
    const sley_tensor *weight = record->packed ? NULL : &matrix;
    sley_weights *packed = NULL;
    if (record->packed)
        CHECK_OK(sley_weights_pack(&packed, &matrix, 1, NULL));
    const sley_matmul_options options = {.size = sizeof options, .packed = packed};

    for (int run = 0; run < 3; run++) {
        const sley_tensor y = sley_matrix(sums, SLEY_F32, M, N);
        CHECK_OK(sley_matmul_allreduce(comm, &y, &x, weight, &options, NULL));
        if (rank == 0 && run == 0 && !record->filled)
            memcpy(record->y, sums, sizeof record->y);
        CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
        CHECK(memcmp(sums, record->y, sizeof record->y) == 0);
    }
    const sley_tensor own = sley_matrix(sums, SLEY_F32, M / RANKS, N);
    CHECK_OK(sley_matmul_reduce_scatter(comm, &own, &x, weight, &options, NULL));
    CHECK(memcmp(sums, record->y[rank * M / RANKS], sizeof record->y / RANKS) == 0);
    sley_weights_destroy(packed);
    free(sums);
    free(values);
}

static void test_ranks_runs_and_threads_agree(void **state)
{
    (void)state;
    static struct record record;
    for (int form = 0; form < 6; form++) {
        record.dtype = SLEY_F32 + form / 2;
        record.packed = form % 2;
        for (int threads = 1; threads <= 3; threads += 2) {
            record.filled = threads > 1;
            run_threads(RANKS, &(sley_comm_options){sizeof(sley_comm_options), .threads = threads},
                        compare, &record);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_ranks_runs_and_threads_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
