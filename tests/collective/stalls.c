/* A rank that is held up, where several kinds of operation meet. Ranks are real processes. */
#include "support/peers.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#define WINDOW_INTS 65536

struct scene {
    atomic_bool reused;
};

/* With a scene, it holds its rank up until the peer has given up and reused its buffer. */
static void add_late(void *left, const void *right, size_t count, sley_dtype dtype, void *arg)
{
    (void)dtype;
    struct scene *scene = arg;
    while (scene && !atomic_load(&scene->reused))
        sleep_seconds(0.001);
    for (size_t i = 0; i < count; i++)
        ((int *)left)[i] += ((const int *)right)[i];
}

static void wake_late(sley_comm *comm, void *arg)
{
    struct scene *scene = arg;
    int rank = sley_comm_rank(comm);
    sley_window *window = NULL;
    sley_op op = SLEY_SUM;
    CHECK_OK(sley_window_create(&window, comm, WINDOW_INTS * sizeof(int), NULL));
    CHECK_OK(sley_op_create(&op, comm, add_late, rank == 1 ? scene : NULL));
    CHECK_OK(sley_comm_force(comm, &(sley_choice){.size = sizeof(sley_choice),
                                                  .algorithm = SLEY_ALGORITHM_TWO_SHOT_PUT,
                                                  .windows = SLEY_WINDOWS_DIRECT}));
    int *data = sley_window_data(window, rank);
    line_up();
    if (rank == 0) {
        await_entry(comm, 1);
        CHECK_OK(sley_comm_set_timeout(comm, 500000));
    }
    sley_status st = sley_allreduce(comm, data, data, WINDOW_INTS, SLEY_I32, op, NULL);
    if (rank == 0) {
        memset(data, 1, WINDOW_INTS * sizeof(int));
        atomic_store(&scene->reused, true);
    }
    CHECK_FAILS(st, SLEY_ETIMEDOUT, "timed out");
    CHECK(error_blames(1, 1));
}

static void a_rank_that_wakes_late_in_a_window_fails_too(void **state)
{
    (void)state;
    run_processes(2, NULL, wake_late, shared_zeroes(sizeof(struct scene)));
}

enum wait {
    RECEIVE,
    BARRIER
};

/* Rank 2 stops. Rank 1 waits for it, and rank 0, whose deadline comes first, for rank 1. */
static void stop_at_the_end_of_a_chain(sley_comm *comm, void *arg)
{
    const enum wait *waits = arg;
    int rank = sley_comm_rank(comm);
    line_up();
    if (rank == 2)
        raise(SIGSTOP);
    if (rank == 0) {
        await_record(comm, 1, WAITS_IN("message"));
        CHECK_OK(sley_comm_set_timeout(comm, 50000));
    }
    sley_status st = waits[rank] == BARRIER
                         ? sley_barrier(comm, 0, NULL)
                         : sley_recv(comm, &(int){0}, 1, SLEY_I32, rank + 1, 0, NULL);
    CHECK_FAILS(st, SLEY_ETIMEDOUT, "rank 2 (pid ");
    CHECK(error_blames(1, 2));
}

static void a_rank_that_waits_for_a_message_is_not_blamed(void **state)
{
    (void)state;
    enum wait waits[][2] = {{RECEIVE, RECEIVE}, {BARRIER, RECEIVE}};
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++)
        run_processes(3, NULL, stop_at_the_end_of_a_chain, waits[i]);
}

static void receive_instead(sley_comm *comm, void *arg)
{
    (void)arg;
    if (sley_comm_rank(comm) == 0)
        await_record(comm, 1, WAITS_IN("message"));
    sley_status st = sley_comm_rank(comm) == 1 ? sley_recv(comm, &(int){0}, 1, SLEY_I32, 0, 0, NULL)
                                               : sley_barrier(comm, 50000, NULL);
    CHECK_FAILS(st, SLEY_ETIMEDOUT, "did not arrive");
    CHECK(error_blames(1, 1));
}

static void a_rank_that_waits_for_a_message_from_a_collective_is(void **state)
{
    (void)state;
    run_processes(2, NULL, receive_instead, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_that_wakes_late_in_a_window_fails_too),
        cmocka_unit_test(a_rank_that_waits_for_a_message_is_not_blamed),
        cmocka_unit_test(a_rank_that_waits_for_a_message_from_a_collective_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
