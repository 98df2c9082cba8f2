/* Rank processes that die, stop and disagree. */
#include "harness.h"

#include <signal.h>

static void lose_rank_one(struct place *place)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm = NULL;
    ncclComm_t rest = NULL;
    int x = 1;
    config.blocking = 0;
    NCCL_OK(ncclCommSplit(place->comm, 0, 0, &comm, &config));
    line_up();
    if (place->rank == 1)
        raise(SIGKILL);
    while (settle(place->comm) == ncclSuccess)
        sleep_seconds(0.001);
    NCCL_FAILS(settle(place->comm), ncclRemoteError, "rank 1");
    NCCL_FAILS(ncclAllReduce(&x, &x, 1, ncclInt, ncclSum, comm, NULL), ncclRemoteError, "rank 1");
    CHECK(ncclCommSplit(comm, 0, 0, &rest, NULL) == ncclInProgress);
    NCCL_FAILS(settle(comm), ncclRemoteError, "rank 1");
    CHECK(ncclCommShrink(comm, (int[]){1}, 1, &rest, NULL, NCCL_SHRINK_ABORT) == ncclInProgress);
    NCCL_OK(settle(comm));
    NCCL_OK(ncclCommAbort(comm));
    check_member(rest, place->rank - (place->rank > 1), 3, place->rank, 0 + 2 + 3);
    CHECK(ncclCommFinalize(rest) == ncclInProgress);
    NCCL_OK(settle(rest));
    NCCL_OK(ncclCommDestroy(rest));
}

static void survivors_name_a_killed_rank_and_go_on(void **state)
{
    (void)state;
    on_processes(4, lose_rank_one, NULL);
}

static void differ_in_count(struct place *place)
{
    int x[2] = {0};
    line_up();
    NCCL_FAILS(ncclAllReduce(x, x, 1 + place->rank, ncclInt, ncclSum, place->comm, NULL),
               ncclInvalidUsage, "allreduce");
}

static void calls_that_differ_are_an_error(void **state)
{
    (void)state;
    on_processes(2, differ_in_count, NULL);
}

static void refuse_on_rank_one(struct place *place)
{
    int x = 0;
    line_up();
    NCCL_FAILS(ncclAllReduce(&x, &x, 1, place->rank ? 99 : ncclInt, ncclSum, place->comm, NULL),
               place->rank ? ncclInvalidArgument : ncclRemoteError, "datatype is 99");
}

static void a_bad_argument_reaches_the_peers(void **state)
{
    (void)state;
    on_processes(2, refuse_on_rank_one, NULL);
}

static void end_by_aborting(struct place *place)
{
    int x = place->rank == 0 ? 7 : 0;
    check_member(place->comm, place->rank, 2, 1, 2);
    if (place->rank == 0) {
        NCCL_OK(ncclSend(&x, 1, ncclInt, 1, place->comm, NULL));
        NCCL_OK(ncclCommAbort(place->comm));
        place->comm = NULL;
    }
    line_up();
    if (place->rank == 1)
        CHECK(ncclRecv(&x, 1, ncclInt, 0, place->comm, NULL) == ncclSuccess && x == 7);
}

static void an_idle_abort_spares_a_slower_peer(void **state)
{
    (void)state;
    on_processes(2, end_by_aborting, NULL);
}

static void stop_rank_one(struct place *place)
{
    int x = 0;
    line_up();
    if (place->rank == 1)
        raise(SIGSTOP);
    NCCL_FAILS(ncclAllReduce(&x, &x, 1, ncclInt, ncclSum, place->comm, NULL), ncclRemoteError,
               "rank 1");
}

static void a_stopped_rank_is_named_at_the_deadline(void **state)
{
    (void)state;
    on_processes(2, stop_rank_one, NULL);
}

/* With an argument, it runs only the test that needs a short SLEY_TIMEOUT. */
int main(int argc, char **argv)
{
    (void)argv;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(survivors_name_a_killed_rank_and_go_on),
        cmocka_unit_test(calls_that_differ_are_an_error),
        cmocka_unit_test(a_bad_argument_reaches_the_peers),
        cmocka_unit_test(an_idle_abort_spares_a_slower_peer),
    };
    const struct CMUnitTest slow[] = {cmocka_unit_test(a_stopped_rank_is_named_at_the_deadline)};
    return argc > 1 ? cmocka_run_group_tests(slow, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
