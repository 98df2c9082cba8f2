/* Ranks that are processes, which stop, die and fork. */
#include "support/hosts.h"
#include "views.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES 100000
#define ADDS 200

static void add_together(sley_comm *comm, void *arg)
{
    (void)arg;
    float ones[1000];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    sley_window *window = zeroed_window(comm, sizeof ones);
    float *own = own_copy(comm, window);
    sley_tensor dst = sley_vector(own, SLEY_F32, COUNT(ones));
    sley_tensor src = sley_vector(ones, SLEY_F32, COUNT(ones));
    for (int i = 0; i < ADDS * sley_comm_size(comm); i++)
        CHECK_OK(sley_put_add(window, &dst, &src, i / ADDS, NULL));
    barrier(comm);
    for (size_t i = 0; i < COUNT(ones); i++)
        CHECK(own[i] == (float)(ADDS * sley_comm_size(comm)));
}
RANK_TEST(adds_from_processes_lose_no_update, run_processes, 4, add_together)

/* On one core, a rank that adds without a pause holds the lock whenever the other gets to look. */
static void add_beside_busy(sley_comm *comm, void *arg)
{
    static float ones[4096];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    sley_window *window = zeroed_window(comm, 2 * sizeof ones);
    float *own = own_copy(comm, window);
    _Atomic int32_t *done = (_Atomic int32_t *)(own + COUNT(ones));
    sley_tensor dst = sley_vector(own, SLEY_F32, COUNT(ones));
    sley_tensor src = sley_vector(ones, SLEY_F32, COUNT(ones));
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(*(int *)arg, &cores);
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0);
    if (sley_comm_rank(comm) == 0) {
        while (atomic_load(done) == 0)
            CHECK_OK(sley_put_add(window, &dst, &src, 0, NULL));
    } else {
        for (int i = 0; i < 30; i++) {
            usleep(1000);
            CHECK_OK(sley_put_add(window, &dst, &src, 0, NULL));
        }
        sley_tensor flag = sley_vector(done, SLEY_I32, 1);
        sley_tensor one = sley_vector(&(int32_t){1}, SLEY_I32, 1);
        CHECK_OK(sley_put_add(window, &flag, &one, 0, NULL));
        CHECK_OK(sley_flush(window, NULL));
    }
    barrier(comm);
}

static void a_busy_adder_starves_nobody(void **state)
{
    (void)state;
    sley_comm_options options = {sizeof options, .timeout_us = 20000000};
    int core = sched_getcpu();
    run_processes(2, &options, add_beside_busy, &core);
}

static void reach_stopped(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = patterned_window(comm, BYTES);
    line_up();
    if (sley_comm_rank(comm) == 1)
        raise(SIGSTOP);
    void *own = own_copy(comm, window);
    CHECK_FAILS(sley_signal_wait(window, own, SLEY_EQ, 1, 1, 100000, NULL), SLEY_ETIMEDOUT,
                "from rank 1 (pid ");
    CHECK(error_blames(1, 1));
    CHECK_OK(sley_comm_status(comm));
    if (host_of(0) != host_of(1))
        return; /* there a transfer needs the target's process */

    char *local = new_pattern(BYTES, 7);
    char *expected = new_pattern(BYTES, 1);
    sley_tensor here = sley_vector(local, SLEY_U8, BYTES);
    sley_tensor there = sley_vector(own, SLEY_U8, BYTES);
    CHECK_OK(sley_get(window, &here, &there, 1, NULL));
    CHECK(memcmp(local, expected, BYTES) == 0);
    CHECK_OK(sley_put(window, &there, &there, 1, NULL));
    CHECK_OK(sley_flush(window, NULL));
    CHECK_OK(sley_get(window, &here, &there, 1, NULL));
    CHECK(memcmp(local, own, BYTES) == 0);
    free(local);
    free(expected);
}
RANK_TEST(a_stopped_target_is_reached_and_named, run_processes, 2, reach_stopped)

enum way {
    NAMED,
    UNNAMED,
    POLLING,
    WAYS
};

/* Rank 2 dies. Rank 1 waits for it, and rank 0 for rank 1, which is not to blame. */
static void wait_for_dead(sley_comm *comm, void *arg)
{
    enum way way = *(const enum way *)arg;
    int rank = sley_comm_rank(comm);
    sley_window *window = zeroed_window(comm, sizeof(int64_t));
    int64_t *signal = own_copy(comm, window);
    line_up();
    if (rank == 2) {
        sleep_seconds(0.02);
        raise(SIGKILL);
    }
    sley_status st = SLEY_EPENDING;
    if (way != POLLING)
        st = sley_signal_wait(window, signal, SLEY_EQ, 1, way == NAMED ? rank + 1 : SLEY_ANY_RANK,
                              SLEY_TIMEOUT_NEVER, NULL);
    while (st == SLEY_EPENDING)
        st = sley_signal_test(window, signal, SLEY_EQ, 1, rank + 1);
    CHECK_FAILS(st, SLEY_EPEER, "died");
    CHECK(error_blames(1, 2));
    CHECK(sley_window_destroy(window) == SLEY_EPEER);
}

static void a_death_ends_waits_and_is_named(void **state)
{
    (void)state;
    for (enum way way = 0; way < WAYS; way++)
        run_processes(3, NULL, wait_for_dead, &way);
}

static int fate;

static void meet_fate(int number)
{
    (void)number;
    raise(fate);
}

/* Rank 1 is stopped or killed in the middle of an add, when it reads past its source. */
static void add_behind_casualty(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, 1024);
    sley_tensor dst = sley_vector(own_copy(comm, window), SLEY_F32, 256);
    sley_tensor src = sley_vector(guarded_alloc(sley_comm_rank(comm) ? 512 : 1024), SLEY_F32, 256);
    int target = 1; /* its own copy, which it reaches without a transport */
    line_up();
    if (sley_comm_rank(comm) == 1) {
        signal(SIGSEGV, meet_fate);
        sley_put_add(window, &dst, &src, target, NULL);
    }
    CHECK_OK(sley_comm_set_timeout(comm, fate == SIGSTOP ? 200000 : SLEY_TIMEOUT_NEVER));
    sley_status st = SLEY_OK;
    while (st == SLEY_OK) {
        sley_put_add(window, &dst, &src, target, NULL);
        CHECK_OK(sley_flush(window, NULL));
        st = sley_comm_status(comm);
    }
    CHECK_FAILS(st, fate == SIGKILL ? SLEY_EPEER : SLEY_ETIMEDOUT,
                fate == SIGKILL ? "died" : "stalled in an atomic add");
    CHECK(error_blames(1, 1));
}

static void a_rank_lost_in_an_add_is_named(void **state)
{
    (void)state;
    if (host_of(0) != host_of(1))
        skip(); /* the ranks share no lock */
    fate = SIGKILL;
    run_processes(2, NULL, add_behind_casualty, NULL);
    fate = SIGSTOP;
    run_processes(2, NULL, add_behind_casualty, NULL);
}

static void fork_child(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, BYTES);
    static char local[BYTES];
    sley_tensor here = sley_vector(local, SLEY_U8, BYTES);
    sley_tensor there = sley_vector(own_copy(comm, window), SLEY_U8, BYTES);
    sley_request request;
    CHECK_OK(sley_get_async(window, &request, &here, &there, 0, SLEY_MOVER_ENGINE));
    pid_t child = fork();
    if (child == 0) {
        CHECK_FAILS(sley_request_wait(comm, request, 0), SLEY_EINVAL, "forked");
        CHECK_FAILS(sley_put(window, &there, &here, 0, NULL), SLEY_EINVAL, "forked");
        _exit(0);
    }
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(sley_request_wait(comm, request, 0));
}
RANK_TEST(a_forked_child_is_refused, run_processes, 1, fork_child)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adds_from_processes_lose_no_update),
        cmocka_unit_test(a_busy_adder_starves_nobody),
        cmocka_unit_test(a_stopped_target_is_reached_and_named),
        cmocka_unit_test(a_death_ends_waits_and_is_named),
        cmocka_unit_test(a_rank_lost_in_an_add_is_named),
        cmocka_unit_test(a_forked_child_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
