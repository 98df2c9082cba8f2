/* The member barrier among processes, some of which are killed or stopped. */
#include "support/peers.h"

#include <signal.h>

#define SHORT_US 100000
#define LONG_US 60000000

static const int everyone[] = {0, 1, 2, 3, 4, 5, 6, 7};
static const int survivors[] = {1, 4, 6, 7};

/* Rank 1 gives up on stopped ranks first, once the other survivors have come, and tells them. */
static int64_t timeout_for(const sley_comm *comm, int fate, bool among)
{
    if (fate == SIGKILL || sley_comm_rank(comm) != survivors[0])
        return LONG_US;
    for (int i = 1; i < 4; i++) {
        if (among)
            await_record(comm, survivors[i], "\"members\":[0,1,2,3,4,5,6,7]");
        else
            await_entry(comm, survivors[i]);
    }
    return SHORT_US;
}

static void lose_half(sley_comm *comm, void *arg)
{
    int fate = *(int *)arg;
    int rank = sley_comm_rank(comm);
    CHECK_OK(sley_barrier_among(comm, everyone, 8, LONG_US, NULL));
    line_up();
    if (rank == 0 || rank == 2 || rank == 3 || rank == 5)
        raise(fate);

    sley_status expected = fate == SIGKILL ? SLEY_EPEER : SLEY_ETIMEDOUT;
    const char *text = fate == SIGKILL ? "died" : "ranks 0, 2, 3, 5 did not arrive";
    CHECK_OK(sley_barrier_among(comm, survivors, 4, LONG_US, NULL));
    CHECK_FAILS(sley_barrier(comm, timeout_for(comm, fate, false), NULL), expected, text);
    for (int i = 0; i < 200; i++)
        CHECK_OK(sley_barrier_among(comm, survivors, 4, LONG_US, NULL));
    /* The other survivors leave meanwhile, and are not the cause. */
    if (fate == SIGKILL && rank == 6)
        sleep_seconds(0.2);
    CHECK_FAILS(sley_barrier_among(comm, everyone, 8, timeout_for(comm, fate, true), NULL),
                expected, text);
}

static void survivors_go_on(void **state)
{
    (void)state;
    run_processes(8, NULL, lose_half, &(int){SIGKILL});
    run_processes(8, NULL, lose_half, &(int){SIGSTOP});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(survivors_go_on)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
