/* Who is blamed for a stall when the ranks' records of their waits are out of date. */
#include "support/ranks.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define LONG_US 20000000
#define SHORT_US 180000 /* less than the time for which a record of a wait is believed */

/* Rank 1 is stopped while it waits for rank 2, which then arrives. Its record still says that it
 * waits for rank 2 when rank 0 gives up on the next barrier. */
static void stop_in_a_wait(sley_comm *comm, void *arg)
{
    pid_t *victim = arg;
    int rank = sley_comm_rank(comm);
    if (rank == 1)
        *victim = getpid();
    CHECK_OK(sley_barrier(comm, LONG_US, NULL));
    if (rank == 2) {
        sleep_seconds(0.5);
        kill(*victim, SIGSTOP);
        sleep_seconds(0.01);
    }
    sley_status st = sley_barrier(comm, LONG_US, NULL);
    /* On a slow machine, rank 1 may have been stopped before it reached that barrier. */
    if (st == SLEY_OK)
        st = sley_barrier(comm, rank == 0 ? SHORT_US : LONG_US, NULL);
    CHECK_FAILS(st, SLEY_ETIMEDOUT, "rank 1 (pid ");
    CHECK(error_blames(1, 1));
}

static void a_rank_stopped_in_a_wait_does_not_pass_the_blame_on(void **state)
{
    (void)state;
    run_processes(3, NULL, stop_in_a_wait, shared_zeroes(sizeof(pid_t)));
}

struct scene {
    pid_t victim;
    atomic_bool timed_out;
};

/* Rank 1 is stopped in a member barrier, which then fails for want of rank 2. Its seat still says
 * that it has arrived when the others try again. */
static void stop_in_a_meeting(sley_comm *comm, void *arg)
{
    static const int all[] = {0, 1, 2};
    struct scene *scene = arg;
    int rank = sley_comm_rank(comm);
    if (rank == 1)
        scene->victim = getpid();
    CHECK_OK(sley_barrier(comm, LONG_US, NULL));
    if (rank == 1) {
        sley_barrier_among(comm, all, 3, LONG_US, NULL);
    } else if (rank == 0) {
        sleep_seconds(0.2);
        kill(scene->victim, SIGSTOP);
        sleep_seconds(0.05);
        CHECK_FAILS(sley_barrier_among(comm, all, 3, 1000, NULL), SLEY_ETIMEDOUT, "did not arrive");
        atomic_store(&scene->timed_out, true);
    }
    while (!atomic_load(&scene->timed_out))
        sleep_seconds(0.001);
    CHECK_FAILS(sley_barrier_among(comm, all, 3, 1000000, NULL), SLEY_ETIMEDOUT,
                "rank 1 did not arrive");
    CHECK(error_blames(1, 1));
}

static void a_seat_left_from_a_failed_barrier_is_no_arrival(void **state)
{
    (void)state;
    run_processes(3, NULL, stop_in_a_meeting, shared_zeroes(sizeof(struct scene)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_stopped_in_a_wait_does_not_pass_the_blame_on),
        cmocka_unit_test(a_seat_left_from_a_failed_barrier_is_no_arrival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
