/* With many ranks, memory follows the pairs that talk, and an allreduce takes few steps. */
#include "support/ranks.h"

#include <stdlib.h>

#define RANKS SLEY_MAX_RANKS
#define SUMMING_RANKS 256 /* each spends 2 MiB of staging */
#define FLOATS 20000

static int64_t shared_bytes(sley_comm *comm)
{
    sley_comm_info info = {.size = sizeof info};
    CHECK_OK(sley_barrier(comm, 0, NULL));
    CHECK_OK(sley_comm_get_info(comm, &info));
    CHECK_OK(sley_barrier(comm, 0, NULL));
    return info.shared_bytes;
}

static void pass_round_the_ring(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    int64_t before = shared_bytes(comm);
    int32_t got = -1;
    int sender = -1;
    CHECK_OK(sley_send(comm, &(int32_t){rank}, 1, SLEY_I32, (rank + 1) % RANKS, 0, NULL));
    CHECK_OK(sley_recv_any(comm, &got, &sender, 1, SLEY_I32, 0, NULL));
    CHECK(got == (rank + RANKS - 1) % RANKS && sender == got);
    /* A queue for every pair would take twice this, even with pages of 64 KiB. */
    CHECK(shared_bytes(comm) - before < RANKS * INT64_C(512) * 1024);
}

static void sum_in_few_steps(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_choice choice = {.size = sizeof choice};
    CHECK_OK(sley_comm_get_choice(comm, &choice, FLOATS, SLEY_F32, SLEY_SUM));
    CHECK(choice.chunk_bytes >= FLOATS * (int64_t)sizeof(float));
    float *values = malloc(FLOATS * sizeof *values);
    CHECK(values);
    for (int i = 0; i < FLOATS; i++)
        values[i] = (float)(i % 251 + sley_comm_rank(comm) % 2);
    CHECK_OK(sley_allreduce(comm, values, values, FLOATS, SLEY_F32, SLEY_SUM, NULL));
    for (int i = 0; i < FLOATS; i++)
        CHECK(values[i] == ((float)(i % 251) + 0.5F) * SUMMING_RANKS);
    free(values);
}

static void test_receives_from_any_rank(void **state)
{
    (void)state;
    run_threads(RANKS, NULL, pass_round_the_ring, NULL);
}

static void test_an_allreduce(void **state)
{
    (void)state;
    run_threads(SUMMING_RANKS, NULL, sum_in_few_steps, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_receives_from_any_rank),
                                       cmocka_unit_test(test_an_allreduce)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
