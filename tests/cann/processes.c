/* Eight processes, of which four die, rank 0 among them. The rest go on through elasticInfo. */
#include "harness.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define SIZE 8
#define SURVIVORS 0xd2U /* ranks 1, 4, 6 and 7 */
#define ROUNDS 100

struct shared {
    atomic_int pids[SIZE];
    atomic_int rounds[SIZE];
    atomic_int finished;
    bool stall_first; /* the doomed stay alive until a barrier has timed out on them */
};

static void wait_for_all_pids(struct shared *shared)
{
    for (int r = 0; r < SIZE; r++) {
        while (shared->pids[r] == 0)
            sleep_seconds(0.001);
    }
}

static void meet_survivors(struct rank *rank, struct shared *shared, unsigned left, int round)
{
    int32_t table[4 + 2 * SIZE];
    elastic_table(table, SIZE, left);
    if (round % 16 == rank->id)
        sleep_seconds(0.002);
    shared->rounds[rank->id] = round;
    OK(barrier(rank, round % 2 ? &(int32_t){500000000} : NULL, table));
    for (int r = 0; r < SIZE; r++)
        CHECK(!(left >> r & 1) || shared->rounds[r] >= round);
}

static void live_or_die(struct rank *rank, void *arg)
{
    struct shared *shared = arg;
    OK(barrier(rank, NULL, NULL));
    shared->pids[rank->id] = getpid();
    while (!(SURVIVORS >> rank->id & 1))
        pause();
    wait_for_all_pids(shared);

    if (shared->stall_first) {
        REFUSED(barrier(rank, &(int32_t){200000}, NULL), ACL_ERROR_RT_TIMEOUT, "ranks 0, ");
        meet_survivors(rank, shared, SURVIVORS, 1);
    }
    for (int r = 0; r < SIZE && rank->id == 1; r++) {
        if (!(SURVIVORS >> r & 1))
            CHECK(kill(shared->pids[r], SIGKILL) == 0);
    }
    /* Even with no timeout, the dead are an error and not a hang. */
    REFUSED(barrier(rank, NULL, NULL),
            shared->stall_first ? ACL_ERROR_RT_TIMEOUT : ACL_ERROR_RT_FAILURE, "rank");

    for (int round = 2; round <= ROUNDS; round++) {
        /* The list changes too: rank 1 sits out every third round. */
        unsigned left = round % 3 ? SURVIVORS : SURVIVORS & ~2U;
        if (left >> rank->id & 1)
            meet_survivors(rank, shared, left, round);
    }
    shared->finished++;
}

static void run(bool stall_first)
{
    struct shared *shared = shared_zeroes(sizeof *shared);
    shared->stall_first = stall_first;
    on_processes(SIZE, live_or_die, shared);
    assert_int_equal(shared->finished, 4);
}

static void survivors_go_on_after_deaths(void **state)
{
    (void)state;
    run(false);
}

static void survivors_go_on_after_a_timeout_and_then_deaths(void **state)
{
    (void)state;
    run(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(survivors_go_on_after_deaths),
        cmocka_unit_test(survivors_go_on_after_a_timeout_and_then_deaths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
