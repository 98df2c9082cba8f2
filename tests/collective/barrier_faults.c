/* The member barrier among processes, some of which are killed or stopped. */
#include "support/hosts.h"
#include "support/ranks.h"

#include <signal.h>
#include <stdatomic.h>

#define LONG_US 60000000

static const int everyone[] = {0, 1, 2, 3, 4, 5, 6, 7};
static const int survivors[] = {1, 4, 6, 7};

static atomic_int *passed;

static void lose_half(sley_comm *comm, void *arg)
{
    int fate = *(int *)arg;
    int rank = sley_comm_rank(comm);
    CHECK_OK(sley_barrier_among(comm, everyone, 8, LONG_US, NULL));
    /* Between hosts, a rank's last messages can die with it. */
    for (++*passed; spans_hosts() && *passed % 8 != 0;)
        sleep_seconds(0.001);
    if (rank == 0 || rank == 2 || rank == 3 || rank == 5)
        raise(fate);

    sley_status expected = fate == SIGKILL ? SLEY_EPEER : SLEY_ETIMEDOUT;
    int64_t timeout_us = fate == SIGKILL ? LONG_US : spans_hosts() ? 2000000 : 500000;
    const char *text = fate == SIGKILL ? "died" : "ranks 0, 2, 3, 5 did not arrive";
    CHECK_OK(sley_barrier_among(comm, survivors, 4, LONG_US, NULL));
    CHECK_FAILS(sley_barrier(comm, timeout_us, NULL), expected, text);
    for (int i = 0; i < 200; i++)
        CHECK_OK(sley_barrier_among(comm, survivors, 4, LONG_US, NULL));
    /* The other survivors leave meanwhile, and are not the cause. */
    if (fate == SIGKILL && rank == 6)
        sleep_seconds(0.2);
    CHECK_FAILS(sley_barrier_among(comm, everyone, 8, timeout_us, NULL), expected, text);
}

static void survivors_go_on(void **state)
{
    (void)state;
    passed = shared_zeroes(sizeof *passed);
    run_processes(8, NULL, lose_half, &(int){SIGKILL});
    run_processes(8, NULL, lose_half, &(int){SIGSTOP});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(survivors_go_on)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
