/* Who is blamed for a stall when the ranks' records of their waits are out of date. */
#include "support/peers.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define LONG_US 60000000
#define SHORT_US 180000 /* less than the time for which a record of a wait is believed */

/* Rank 2 stops rank 1, whose process is `pid`, once that waits for it in a collective. */
static void stop_behind_this_rank(const sley_comm *comm, pid_t pid)
{
    await_record(comm, 1, WAITS_IN("collective") ",\"for\":2,");
    kill(pid, SIGSTOP);
    await_record(comm, 1, IS_STOPPED);
}

/* Rank 1 is stopped while it waits for rank 2, which then arrives. Its record still says that it
 * waits for rank 2 when rank 0 gives up on the next barrier. */
static void stop_in_a_wait(sley_comm *comm, void *arg)
{
    pid_t *victim = arg;
    int rank = sley_comm_rank(comm);
    if (rank == 1)
        *victim = getpid();
    line_up();
    if (rank == 2)
        stop_behind_this_rank(comm, *victim);
    CHECK_OK(sley_barrier(comm, LONG_US, NULL));
    if (rank == 0)
        await_record(comm, 2, WAITS_IN("collective"));
    CHECK_FAILS(sley_barrier(comm, rank == 0 ? SHORT_US : LONG_US, NULL), SLEY_ETIMEDOUT,
                "rank 1 (pid ");
    CHECK(error_blames(1, 1));
}

static void a_rank_stopped_in_a_wait_does_not_pass_the_blame_on(void **state)
{
    (void)state;
    run_processes(3, NULL, stop_in_a_wait, shared_zeroes(sizeof(pid_t)));
}

/* Rank 1 waits for rank 2, which never comes, and then gets no more CPU. Rank 0, which waits for
 * rank 1, gives up when that has long been silent. */
static void starve_a_waiter(sley_comm *comm, void *arg)
{
    pid_t *waiter = arg;
    int rank = sley_comm_rank(comm);
    if (rank == 1)
        *waiter = getpid();
    line_up();
    if (rank == 2) {
        stop_behind_this_rank(comm, *waiter);
        AWAIT(sley_comm_status(comm) != SLEY_OK);
        return;
    }
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    CHECK_OK(sley_barrier(comm, LONG_US, stream));
    await_record(comm, 1, IS_STOPPED);
    sley_posted *post = NULL;
    CHECK_OK(sley_post_recv(&post, comm, &(int){0}, 1, SLEY_I32, 1, 0));
    CHECK_OK(sley_comm_set_timeout(comm, 2 * SHORT_US));
    CHECK_FAILS(sley_posted_wait(post, NULL, 0), SLEY_ETIMEDOUT, "held up by rank 2");
    CHECK(error_blames(1, 2));
    CHECK(sley_stream_wait(stream, 0) == SLEY_ETIMEDOUT);
    sley_stream_destroy(stream);
}

static void a_starved_waiter_does_pass_it_on(void **state)
{
    (void)state;
    run_processes(3, NULL, starve_a_waiter, shared_zeroes(sizeof(pid_t)));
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
    line_up();
    if (rank == 1) {
        sley_barrier_among(comm, all, 3, LONG_US, NULL);
    } else if (rank == 0) {
        await_record(comm, 1, WAITS_IN("barrier"));
        kill(scene->victim, SIGSTOP);
        await_record(comm, 1, IS_STOPPED);
        CHECK_FAILS(sley_barrier_among(comm, all, 3, 1000, NULL), SLEY_ETIMEDOUT, "did not arrive");
        atomic_store(&scene->timed_out, true);
        await_record(comm, 2, WAITS_IN("barrier"));
    }
    AWAIT(atomic_load(&scene->timed_out));
    CHECK_FAILS(sley_barrier_among(comm, all, 3, rank == 0 ? SHORT_US : LONG_US, NULL),
                SLEY_ETIMEDOUT, "rank 1 did not arrive");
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
        cmocka_unit_test(a_starved_waiter_does_pass_it_on),
        cmocka_unit_test(a_seat_left_from_a_failed_barrier_is_no_arrival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
