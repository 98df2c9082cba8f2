/* Allreduces that a network plug-in carries out: when it is used, and when it fails. */
#include "network/adder.h"

#include <stdlib.h>

#define RANKS 7
#define LONG 5000 /* more than the plug-in takes at once */

/* How many reductions the plug-in does for a sum of whole numbers, whose result is checked. */
static int sums_for(sley_comm *comm, size_t count, sley_dtype dtype)
{
    atomic_int *sums = &adder_state()->sums;
    int before = *sums;
    CHECK_OK(sley_barrier(comm, 0, NULL));
    double values[LONG];
    uint32_t data[LONG];
    for (size_t i = 0; i < count; i++) {
        data[i] = i % 31 + sley_comm_rank(comm);
        values[i] = data[i];
    }
    if (dtype != SLEY_U32 && dtype != SLEY_I32)
        CHECK_OK(sley_convert(data, dtype, values, SLEY_F64, count));
    CHECK_OK(sley_allreduce(comm, data, data, count, dtype, SLEY_SUM, NULL));
    for (size_t i = 0; i < count; i++)
        values[i] = data[i];
    if (dtype != SLEY_U32 && dtype != SLEY_I32)
        CHECK_OK(sley_convert(values, SLEY_F64, data, dtype, count));
    for (size_t i = 0; i < count; i++)
        CHECK(values[i] == RANKS * (i % 31 + 3));
    int after = *sums;
    CHECK_OK(sley_barrier(comm, 0, NULL));
    return after - before;
}

static void sum_by_default(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK(sums_for(comm, 10, SLEY_U32) == 1);
    CHECK(sums_for(comm, 10, SLEY_F32) == 0);
    CHECK(sums_for(comm, 10, SLEY_I32) == 0);
    CHECK(sums_for(comm, 0, SLEY_U32) == 0);
    CHECK_OK(sley_comm_force(
        comm, &(sley_choice){sizeof(sley_choice), .algorithm = SLEY_ALGORITHM_IN_NETWORK}));
    CHECK(sums_for(comm, LONG, SLEY_F32) == 5);
    CHECK(sums_for(comm, LONG, SLEY_BF16) == 5);
    CHECK(sums_for(comm, 10, SLEY_I32) == 0);
}

static void sum_in_any_order(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK(sums_for(comm, 10, SLEY_F32) == 1);
    CHECK(sums_for(comm, 11, SLEY_F16) == 1);
}

static void sum_on_a_broken_switch(sley_comm *comm, void *arg)
{
    (void)arg;
    adder_state()->broken = true;
    uint32_t value = 1;
    CHECK_FAILS(sley_allreduce(comm, &value, &value, 1, SLEY_U32, SLEY_SUM, NULL), SLEY_ESYSTEM,
                "the switch is on fire");
}

static void sum_different_counts(sley_comm *comm, void *arg)
{
    (void)arg;
    uint32_t values[2] = {0};
    int rank = sley_comm_rank(comm);
    CHECK(sley_allreduce(comm, values, values, rank == 4 ? 2 : 1, SLEY_U32, SLEY_SUM, NULL) ==
          SLEY_EMISMATCH);
    CHECK(error_blames(1, 4));
    CHECK(adder_state()->sums == 0);
}

struct trial {
    rank_fn *fn;
    const char *deterministic;
};

static void run_trial(int process, void *arg)
{
    (void)process;
    const struct trial *trial = arg;
    setenv("SLEY_NET", ADDER, true);
    setenv("SLEY_HOSTS", "0,1,0,0,2,3,3", true);
    setenv("SLEY_DETERMINISTIC", trial->deterministic, true);
    run_threads(RANKS, NULL, trial->fn, NULL);
    int abandoned = adder_state()->abandoned;
    CHECK((abandoned > 0) == (trial->fn == sum_different_counts));
}

static void the_network_adds_only_what_it_offers_and_may(void **state)
{
    (void)state;
    fork_ranks(1, run_trial, &(struct trial){sum_by_default, "on"});
    fork_ranks(1, run_trial, &(struct trial){sum_in_any_order, "off"});
}

static void its_failure_reaches_every_rank(void **state)
{
    (void)state;
    fork_ranks(1, run_trial, &(struct trial){sum_on_a_broken_switch, "on"});
}

static void calls_that_differ_are_taken_back(void **state)
{
    (void)state;
    fork_ranks(1, run_trial, &(struct trial){sum_different_counts, "on"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_network_adds_only_what_it_offers_and_may),
        cmocka_unit_test(its_failure_reaches_every_rank),
        cmocka_unit_test(calls_that_differ_are_taken_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
