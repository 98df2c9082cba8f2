/* Both barriers on thread ranks: rounds, deadlines and member lists. */
#include "rounds.h"
#include "support/peers.h"

#define SHORT_US 100000
#define LONG_US 60000000

static void nobody_leaves_early(void **state)
{
    (void)state;
    for (int among = 0; among < 2; among++) {
        run_threads(2, NULL, run_rounds, plan_rounds(1000, among));
        run_threads(5, NULL, run_rounds, plan_rounds(300, among));
        run_threads(21, NULL, run_rounds, plan_rounds(60, among));
    }
}

static const int everyone[] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,
                               10, 11, 12, 13, 14, 15, 16, 17, 18, 19};

/* Ranks 0 and 2 stay away until the others have given up. Only rank 1 has a short deadline. */
static void stay_away(sley_comm *comm, void *arg)
{
    struct rounds *rounds = arg;
    int rank = sley_comm_rank(comm);
    int size = sley_comm_size(comm);
    atomic_int *failed = &rounds->reached[0];
    if (rank == 0 || rank == 2) {
        AWAIT(atomic_load(failed) == size - 2);
    } else {
        for (int peer = 3; rank == 1 && peer < size; peer++)
            await_record(comm, peer, rounds->among ? WAITS_IN("barrier") : WAITS_IN("collective"));
        int64_t timeout_us = rank == 1 ? SHORT_US : SLEY_TIMEOUT_NEVER;
        sley_status st = rounds->among ? sley_barrier_among(comm, everyone, size, timeout_us, NULL)
                                       : sley_barrier(comm, timeout_us, NULL);
        CHECK_FAILS(st, SLEY_ETIMEDOUT, "after 0.1 s: ranks 0, 2 did not arrive");
        CHECK(error_blames(2, 0, 2));
        atomic_fetch_add(failed, 1);
    }
    /* A member barrier works again at once. The other has failed the communicator, for those who
     * come late too. */
    CHECK_OK(sley_barrier_among(comm, everyone, size, LONG_US, NULL));
    CHECK(sley_barrier(comm, LONG_US, NULL) == (rounds->among ? SLEY_OK : SLEY_ETIMEDOUT));
}

static void a_timeout_lists_the_missing_ranks_for_all(void **state)
{
    (void)state;
    for (int among = 0; among < 2; among++) {
        run_threads(5, NULL, stay_away, plan_rounds(0, among));
        run_threads(20, NULL, stay_away, plan_rounds(0, among));
    }
}

static void differ(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_status st = sley_comm_rank(comm) == 0
                         ? sley_barrier_among(comm, everyone, 3, LONG_US, NULL)
                         : sley_barrier_among(comm, everyone, 2, LONG_US, NULL);
    CHECK_FAILS(st, SLEY_EMISMATCH, "rank 0 is at a barrier among ranks 0, 1, 2");
    CHECK(error_has("rank 1 is at a barrier among ranks 0, 1"));
    CHECK_OK(sley_barrier_among(comm, everyone, 2, LONG_US, NULL));
}

static void differ_or_watch(sley_comm *comm, void *arg)
{
    if (sley_comm_rank(comm) < 2)
        differ(comm, arg);
    CHECK_OK(sley_barrier(comm, LONG_US, NULL));
}

static void lists_that_differ_are_shown(void **state)
{
    (void)state;
    run_threads(3, NULL, differ_or_watch, NULL);
}

static void mix_barriers(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_status st = sley_comm_rank(comm) == 1
                         ? sley_barrier(comm, SLEY_TIMEOUT_NEVER, NULL)
                         : sley_barrier_among(comm, everyone, 3, SLEY_TIMEOUT_NEVER, NULL);
    CHECK_FAILS(st, SLEY_EMISMATCH, "rank 1 waits for all ranks in barrier");
    CHECK_OK(sley_barrier_among(comm, everyone, 3, LONG_US, NULL));
}

static void the_two_barriers_do_not_wait_for_each_other_for_ever(void **state)
{
    (void)state;
    run_threads(3, NULL, mix_barriers, NULL);
}

static void bad_lists_are_refused(void **state)
{
    (void)state;
    sley_comm *comms[3];
    CHECK_OK(sley_comm_init_all(comms, 3, NULL));
    sley_comm *comm = comms[0];
    CHECK_FAILS(sley_barrier_among(comm, NULL, 1, 0, NULL), SLEY_EINVAL, "members is null");
    CHECK_FAILS(sley_barrier_among(comm, everyone, 0, 0, NULL), SLEY_EINVAL, "count is 0");
    CHECK_FAILS(sley_barrier_among(comm, (int[]){0, 3}, 2, 0, NULL), SLEY_EINVAL, "[1] is 3");
    CHECK_FAILS(sley_barrier_among(comm, (int[]){0, 0}, 2, 0, NULL), SLEY_EINVAL, "rank 0 twice");
    CHECK_FAILS(sley_barrier_among(comm, (int[]){1, 2}, 2, 0, NULL), SLEY_EINVAL, "the caller");
    CHECK_FAILS(sley_barrier_among(comm, everyone, 1, -2, NULL), SLEY_EINVAL, "timeout is -2");
    CHECK_OK(sley_barrier_among(comm, everyone, 1, 0, NULL));
    for (int r = 0; r < 3; r++)
        sley_comm_destroy(comms[r]);
}

static void an_abort_ends_the_wait(void **state)
{
    (void)state;
    sley_comm *comms[2];
    sley_stream *stream = NULL;
    CHECK_OK(sley_comm_init_all(comms, 2, NULL));
    CHECK_OK(sley_stream_create(&stream, NULL));
    CHECK_OK(sley_barrier_among(comms[0], everyone, 2, SLEY_TIMEOUT_NEVER, stream));
    assert_int_equal(sley_stream_wait(stream, 20000), SLEY_EPENDING);
    sley_comm_abort(comms[0]);
    CHECK_FAILS(sley_stream_wait(stream, LONG_US), SLEY_EABORTED, "rank 0");
    sley_stream_destroy(stream);
    sley_comm_destroy(comms[0]);
    sley_comm_destroy(comms[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_leaves_early),
        cmocka_unit_test(a_timeout_lists_the_missing_ranks_for_all),
        cmocka_unit_test(lists_that_differ_are_shown),
        cmocka_unit_test(the_two_barriers_do_not_wait_for_each_other_for_ever),
        cmocka_unit_test(bad_lists_are_refused),
        cmocka_unit_test(an_abort_ends_the_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
