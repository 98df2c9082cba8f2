/* A handle's life: non-blocking calls, finalize, abort, the status, forks and stale handles. */
#include "comm/common.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NONBLOCKING OPTIONS(.nonblocking = SLEY_ON)

static sley_comm *start(const sley_unique_id *id, int rank, int size)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, id, rank, size, NONBLOCKING));
    return comm;
}

static void one_thread_starts_and_ends_every_rank(void **state)
{
    (void)state;
    const sley_unique_id *id = new_scene(0)->ids;
    sley_comm *comms[3] = {start(id, 0, 3), start(id, 1, 3)};
    CHECK_FAILS(sley_comm_wait(comms[0], 1000), SLEY_EPENDING, "still starting");
    CHECK(sley_comm_size(comms[1]) == 3 && sley_comm_threads(comms[1]) == -1);
    comms[2] = start(id, 2, 3);
    for (int r = 0; r < 3; r++) {
        CHECK_OK(sley_barrier_among(comms[r], &r, 1, 0, NULL)); /* which waits for start-up */
        CHECK_OK(sley_comm_status(comms[r]));
    }
    for (int r = 0; r < 3; r++) {
        CHECK(r == 0 || sley_comm_status(comms[0]) == SLEY_EPENDING);
        CHECK_OK(sley_comm_finalize(comms[r]));
        CHECK_FAILS(sley_barrier(comms[r], 0, NULL), SLEY_EINVAL, "has been finalized");
    }
    for (int r = 0; r < 3; r++) {
        CHECK_OK(sley_comm_wait(comms[r], 0));
        CHECK(info_of(comms[r]).operations == 1);
        sley_comm_destroy(comms[r]);
    }
}

static void abort_and_destroy_end_a_start_up(void **state)
{
    (void)state;
    for (int aborter = 0; aborter < 2; aborter++) {
        const sley_unique_id *id = new_scene(0)->ids;
        AWAIT(count_threads("sley-") == 0);
        sley_comm *comms[2] = {start(id, 0, 3)};
        await_sockets(id, 1);
        comms[1] = start(id, 1, 3);
        AWAIT(count_threads("sley-keeper") == 2); /* both are in */
        sley_comm_abort(comms[aborter]);
        for (int r = 0; r < 2; r++) {
            CHECK_FAILS(sley_comm_wait(comms[r], 0), SLEY_EABORTED, "aborted");
            CHECK(error_blames(1, aborter));
            CHECK_FAILS(sley_barrier(comms[r], 0, NULL), SLEY_EABORTED, "aborted");
            sley_comm_destroy(comms[r]);
        }
    }
    const sley_unique_id *id = new_scene(0)->ids;
    sley_comm_destroy(start(id, 0, 2));
    assert_int_equal(count_lines("/proc/net/unix", meeting_place(id)), 0);
}

static sley_status sum_in_turn(sley_comm *comm, void *arg, bool cancelled)
{
    (void)arg;
    CHECK(!cancelled);
    check_sum(comm);
    return SLEY_OK;
}

static void destroy_lets_queued_work_end_in_the_background(void **state)
{
    (void)state;
    sley_comm *comms[2];
    sley_stream *stream = NULL;
    CHECK_OK(sley_comm_init_all(comms, 2, NONBLOCKING));
    CHECK_OK(sley_stream_create(&stream, NULL));
    CHECK_OK(sley_barrier(comms[0], 0, stream));
    CHECK_OK(sley_comm_call(comms[0], sum_in_turn, NULL, stream));
    sley_comm_destroy(comms[0]);
    CHECK_FAILS(sley_barrier(comms[0], 0, NULL), SLEY_EINVAL, "has been destroyed");
    CHECK_OK(sley_barrier(comms[1], 0, NULL));
    check_sum(comms[1]);
    CHECK_OK(sley_stream_wait(stream, 0));
    CHECK_FAILS(sley_barrier(comms[1], 0, NULL), SLEY_EPEER, "destroyed its communicator");
    sley_comm_destroy(comms[1]);
    sley_stream_destroy(stream);
}

static void *destroy_main(void *comm)
{
    sley_comm_destroy(comm);
    return NULL;
}

static void abort_ends_a_destroy_that_waits_on_a_window(void **state)
{
    (void)state;
    for (sley_switch nonblocking = SLEY_ON; nonblocking <= SLEY_OFF; nonblocking++) {
        sley_comm *comm = NULL;
        sley_window *window = NULL;
        sley_stream *stream = NULL;
        pthread_t destroyer;
        CHECK_OK(sley_comm_init_all(&comm, 1, OPTIONS(.nonblocking = nonblocking)));
        CHECK_OK(sley_stream_create(&stream, NULL));
        CHECK_OK(sley_window_create(&window, comm, 64, NULL));
        CHECK_OK(sley_signal_wait(window, sley_window_data(window, 0), SLEY_EQ, 1, 0,
                                  SLEY_TIMEOUT_NEVER, stream));
        CHECK(pthread_create(&destroyer, NULL, destroy_main, comm) == 0);
        if (nonblocking == SLEY_ON)
            pthread_join(destroyer, NULL);
        sleep_seconds(0.02);
        sley_comm_abort(comm);
        CHECK_FAILS(sley_stream_wait(stream, 0), SLEY_EABORTED, "aborted");
        if (nonblocking == SLEY_OFF)
            pthread_join(destroyer, NULL);
        sley_stream_destroy(stream);
    }
}

static void finalize_too_early(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_status st = sley_comm_rank(comm) ? sley_comm_finalize(comm) : sley_barrier(comm, 0, NULL);
    CHECK_FAILS(st, SLEY_EMISMATCH, "called finalize");
}

static void finalize_catches_a_rank_with_more_to_do(void **state)
{
    (void)state;
    run_threads(2, NULL, finalize_too_early, NULL);
}

static void *watch_until_destroyed(void *comm)
{
    while (sley_comm_status(comm) != SLEY_EINVAL)
        sley_comm_abort(comm);
    sley_comm_abort(comm);
    return NULL;
}

static void a_watchdog_may_race_with_destroy(void **state)
{
    (void)state;
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (int round = 0; round < 20; round++) {
        sley_comm *comms[2];
        pthread_t watchdog;
        CHECK_OK(sley_comm_init_all(comms, 2, NULL));
        CHECK_OK(sley_barrier(comms[0], SLEY_TIMEOUT_NEVER, stream));
        CHECK(pthread_create(&watchdog, NULL, watch_until_destroyed, comms[0]) == 0);
        sley_comm_destroy(comms[0]);
        pthread_join(watchdog, NULL);
        CHECK(sley_stream_wait(stream, 0) == SLEY_EABORTED);
        sley_comm_destroy(comms[1]);
    }
    sley_stream_destroy(stream);
}

static void stale_and_foreign_handles_are_refused(void **state)
{
    (void)state;
    sley_comm *comm = NULL;
    sley_window *window = NULL;
    sley_gate *gate = NULL;
    CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
    CHECK_OK(sley_window_create(&window, comm, 64, NULL));
    CHECK_OK(sley_gate_create(&gate, window, sley_window_data(window, 0), 1));
    sley_gmm_plan *plan = plan_of(comm, &(float){1});

    void *foreign[] = {(void *)8, &comm, (char *)comm + 8, window};
    for (size_t i = 0; i < sizeof foreign / sizeof *foreign; i++) {
        CHECK_FAILS(sley_barrier(foreign[i], 0, NULL), SLEY_EINVAL, "is not a communicator");
        CHECK(sley_comm_rank(foreign[i]) == -1);
        sley_comm_abort(foreign[i]);
        sley_comm_destroy(foreign[i]);
    }
    check_sum(comm);
    sley_comm_destroy(comm);

    sley_comm *next = NULL;
    CHECK_OK(sley_comm_init_all(&next, 1, NULL));
    CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_EINVAL, "communicator has been destroyed");
    CHECK_FAILS(run_plan(plan, &(float){0}, &(float){1}), SLEY_EINVAL, "has been destroyed");
    CHECK_FAILS(sley_gate_pass(gate, 0), SLEY_EINVAL, "window has been destroyed");
    CHECK_FAILS(sley_window_destroy(window), SLEY_EINVAL, "window has been destroyed");
    CHECK(sley_window_data(window, 0) == NULL && sley_comm_size(comm) == -1);
    sley_comm_abort(comm);
    sley_comm_destroy(comm);
    check_sum(next);
    sley_comm_destroy(next);
    sley_gate_destroy(gate);
    sley_gmm_plan_destroy(plan);
}

enum ending {
    KILLED,
    DESTROYED,
    EXITED,
    KILLED_AFTER_FINALIZE
};

static void end_while_idle(sley_comm *comm, void *arg)
{
    enum ending ending = *(enum ending *)arg;
    CHECK_OK(ending == KILLED_AFTER_FINALIZE ? sley_comm_finalize(comm) : SLEY_OK);
    line_up();
    if (sley_comm_rank(comm) == 1) {
        if (ending == EXITED)
            exit(0);
        if (ending != DESTROYED)
            raise(SIGKILL);
        return;
    }
    sley_peer_info peer = {.size = sizeof peer};
    AWAIT(sley_comm_get_peer(comm, &peer, 1) == SLEY_OK && peer.state != SLEY_PEER_ALIVE);
    CHECK(peer.state == (ending == DESTROYED ? SLEY_PEER_LEFT : SLEY_PEER_DEAD));
    if (ending == KILLED)
        CHECK(sley_comm_status(comm) == SLEY_EPEER && error_has("died") && error_blames(1, 1));
    else
        CHECK_OK(sley_comm_status(comm));
}

static void the_status_tells_a_death_from_a_good_end(void **state)
{
    (void)state;
    for (enum ending ending = KILLED; ending <= KILLED_AFTER_FINALIZE; ending++)
        run_processes(2, NULL, end_while_idle, &ending);
}

static void be_a_data_loader(sley_comm *comm, int rank)
{
    CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_EINVAL, "forked from");
    CHECK_FAILS(sley_comm_status(comm), SLEY_EINVAL, "forked from");
    CHECK(sley_comm_rank(comm) == rank);
    sley_comm_abort(comm);
    sley_comm_destroy(comm);
    sley_comm *own = NULL;
    CHECK_OK(sley_comm_init_all(&own, 1, NULL));
    check_sum(own);
    sley_comm_destroy(own);
    exit(0);
}

static void fork_during_traffic(sley_comm *comm, void *arg)
{
    atomic_int *done = arg;
    int rank = sley_comm_rank(comm);
    for (int i = 0; i < 4; i++) {
        check_sum(comm);
        pid_t child = fork();
        if (child == 0)
            be_a_data_loader(comm, rank);
        check_sum(comm);
        int status = -1;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    line_up();
    if (rank == 1 && fork() == 0) {
        AWAIT(*done);
        _exit(0);
    }
    if (rank == 1)
        raise(SIGKILL);
    AWAIT(sley_comm_status(comm) == SLEY_EPEER);
    CHECK(error_blames(1, 1));
    *done = 1;
}

static void forked_children_do_no_harm_and_hide_no_death(void **state)
{
    (void)state;
    run_processes(2, NULL, fork_during_traffic, shared_zeroes(sizeof(atomic_int)));
}

/* The child must not keep the job's socket, which the next communicator needs. */
static void fork_during_start_up(int rank, void *arg)
{
    struct scene *scene = arg;
    AWAIT(rank == 0 || scene->stage == 1);
    for (int round = 0; round < 2; round++) {
        sley_comm *comm = start(&scene->ids[0], rank, 2);
        if (rank == 0 && round == 0) {
            AWAIT(count_threads("sley-keeper") == 1);
            if (fork() == 0) {
                AWAIT(scene->stage >= 2);
                _exit(0);
            }
            scene->stage = 1;
        }
        check_sum(comm);
        sley_comm_destroy(comm);
    }
    scene->stage++;
}

static void a_fork_during_start_up_does_no_harm(void **state)
{
    (void)state;
    play(2, fork_during_start_up, 0);
}

/* With the argument "threads", the tests whose ranks are threads. */
int main(int argc, char **argv)
{
    (void)argv;
    const struct CMUnitTest threads[] = {
        cmocka_unit_test(one_thread_starts_and_ends_every_rank),
        cmocka_unit_test(abort_and_destroy_end_a_start_up),
        cmocka_unit_test(destroy_lets_queued_work_end_in_the_background),
        cmocka_unit_test(abort_ends_a_destroy_that_waits_on_a_window),
        cmocka_unit_test(finalize_catches_a_rank_with_more_to_do),
        cmocka_unit_test(a_watchdog_may_race_with_destroy),
        cmocka_unit_test(stale_and_foreign_handles_are_refused),
    };
    const struct CMUnitTest processes[] = {
        cmocka_unit_test(the_status_tells_a_death_from_a_good_end),
        cmocka_unit_test(forked_children_do_no_harm_and_hide_no_death),
        cmocka_unit_test(a_fork_during_start_up_does_no_harm),
    };
    return argc > 1 ? cmocka_run_group_tests(threads, NULL, NULL)
                    : cmocka_run_group_tests(processes, NULL, NULL);
}
