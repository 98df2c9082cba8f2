/* Start-up from a unique id, and all that can go wrong in it. */
#include "comm/common.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void join_and_sum(const sley_unique_id *id, int rank, int size)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, id, rank, size, NULL));
    CHECK(sley_comm_rank(comm) == rank && sley_comm_size(comm) == size);
    check_sum(comm);
    sley_comm_destroy(comm);
}

static void join_after_the_first(int rank, void *arg)
{
    struct scene *scene = arg;
    if (rank != scene->variant)
        await_sockets(&scene->ids[0], 1);
    join_and_sum(&scene->ids[0], rank, 4);
}

static void any_rank_may_come_first(void **state)
{
    (void)state;
    for (int first = 0; first < 4; first++)
        play(4, join_after_the_first, first);
}

static void *join_as_next_rank(void *arg)
{
    struct scene *scene = arg;
    join_and_sum(&scene->ids[0], atomic_fetch_add(&scene->stage, 1), 6);
    return NULL;
}

static void join_with_threads(int process, void *arg)
{
    pthread_t threads[3];
    for (int i = 0; i <= process; i++)
        CHECK(pthread_create(&threads[i], NULL, join_as_next_rank, arg) == 0);
    for (int i = 0; i <= process; i++)
        pthread_join(threads[i], NULL);
}

static void threads_and_processes_mix(void **state)
{
    (void)state;
    play(3, join_with_threads, 0);
}

static void join_own_job(int process, void *arg)
{
    struct scene *scene = arg;
    for (int round = 0; round < 10; round++)
        join_and_sum(&scene->ids[process % 2], process / 2, process % 2 ? 2 : 3);
}

static void two_jobs_at_once_each_reuse_their_id(void **state)
{
    (void)state;
    play(5, join_own_job, 0);
}

/* Start as a rank of the scene's first id, and fail. */
static sley_status fail_to_join(struct scene *scene, int rank, int size, double seconds)
{
    sley_comm *comm = NULL;
    sley_status st =
        sley_comm_init(&comm, &scene->ids[0], rank, size, OPTIONS(.timeout_us = SECONDS(seconds)));
    CHECK(comm == NULL);
    return st;
}

/* Join first, and then wait in the background. */
static sley_comm *be_first(struct scene *scene, int rank, int size)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, size, OPTIONS(.nonblocking = SLEY_ON)));
    await_sockets(&scene->ids[0], 1);
    atomic_store(&scene->stage, 1);
    return comm;
}

static void wait_for_absentees(int process, void *arg)
{
    struct scene *scene = arg;
    if (process == 0) {
        sley_comm *comm = be_first(scene, 3, 5);
        CHECK_FAILS(sley_comm_wait(comm, 0), SLEY_ETIMEDOUT, "ranks 0, 2, 4 did not join");
        sley_comm_destroy(comm);
    } else {
        AWAIT(scene->stage == 1);
        CHECK_FAILS(fail_to_join(scene, 1, 5, 2), SLEY_ETIMEDOUT, "ranks 0, 2, 4 did not join");
        CHECK(error_blames(3, 0, 2, 4));
    }
}

static void missing_ranks_are_listed(void **state)
{
    (void)state;
    play(2, wait_for_absentees, 0);
}

static void come_too_late(int rank, void *arg)
{
    struct scene *scene = arg;
    AWAIT(scene->stage == rank);
    CHECK_FAILS(fail_to_join(scene, rank, 2, 0.1), SLEY_ETIMEDOUT, "did not join");
    CHECK(error_blames(1, 1 - rank));
    scene->stage++;
    AWAIT(scene->stage == 2);
    join_and_sum(&scene->ids[0], rank, 2);
}

static void a_late_rank_is_named_and_all_may_try_again(void **state)
{
    (void)state;
    play(2, come_too_late, 0);
}

static const struct clash {
    int rank, size;
    const char *transport, *message;
} clashes[] = {{0, 2, "shm", "rank 0 joined twice"},
               {1, 3, "shm", "gives the size as 3, and rank 0 as 2"},
               {1, 2, "test", "SLEY_TRANSPORT differs"}};

static void clash_with_the_first(int process, void *arg)
{
    struct scene *scene = arg;
    const struct clash *clash = &clashes[scene->variant];
    setenv("SLEY_TRANSPORT", process == 0 ? "shm" : clash->transport, 1);
    sley_status st = SLEY_OK;
    if (process == 0) {
        st = sley_comm_wait(be_first(scene, 0, 2), 0);
    } else {
        AWAIT(scene->stage == 1);
        st = fail_to_join(scene, clash->rank, clash->size, 60);
    }
    CHECK_FAILS(st, SLEY_EMISMATCH, clash->message);
    CHECK(error_blames(1, clash->rank));
}

static void ranks_that_disagree_are_all_told(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        play(2, clash_with_the_first, i);
}

/* Rank 2 never comes. The victim is killed once the other two have met. */
static void be_killed_in_the_lobby(int rank, void *arg)
{
    struct scene *scene = arg;
    AWAIT(rank == 0 || scene->stage == 1);
    sley_comm *comm = be_first(scene, rank, 3);
    if (rank == 1) {
        AWAIT(count_lines("/proc/self/maps", "memfd:sley") > 0);
        scene->pids[1] = getpid();
    }
    AWAIT(scene->pids[1] != 0);
    if (rank == scene->variant)
        raise(SIGKILL);
    CHECK_FAILS(sley_comm_wait(comm, 0), SLEY_EPEER, "died during start-up");
    CHECK(error_blames(1, scene->variant));
    sley_comm_destroy(comm);
}

static void a_killed_rank_is_named(void **state)
{
    (void)state;
    play(2, be_killed_in_the_lobby, 0);
    play(2, be_killed_in_the_lobby, 1);
}

static void await_stop(int pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    AWAIT(count_lines(path, "(stopped)") > 0);
}

static void come_to_a_stopped_rank(int rank, void *arg)
{
    struct scene *scene = arg;
    if (rank == 0) {
        scene->pids[0] = getpid();
        be_first(scene, 0, 3);
        AWAIT(count_threads("sley-keeper") == 1); /* by now it listens */
        raise(SIGSTOP);
    }
    char text[64];
    AWAIT(scene->stage == 1);
    await_stop(scene->pids[0]);
    snprintf(text, sizeof text, "(pid %d) does not answer", scene->pids[0]);
    CHECK_FAILS(fail_to_join(scene, 1, 3, 0.1), SLEY_ETIMEDOUT, text);
}

static void a_first_rank_that_has_stopped_is_named_by_pid(void **state)
{
    (void)state;
    play(2, come_to_a_stopped_rank, 0);
}

/* Rank 0 comes first and lets rank 1 in, but is stopped before rank 2 comes. */
static void stop_the_first(int rank, void *arg)
{
    struct scene *scene = arg;
    if (rank == 0) {
        scene->pids[0] = getpid();
        sley_comm_wait(be_first(scene, 0, 3), 0);
        return;
    }
    AWAIT(scene->stage >= rank);
    if (rank == 2) {
        CHECK(fail_to_join(scene, 2, 3, 0.1) == SLEY_ETIMEDOUT);
        return;
    }
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], 1, 3,
                            OPTIONS(.nonblocking = SLEY_ON, .timeout_us = SECONDS(3))));
    AWAIT(count_lines("/proc/self/maps", "memfd:sley") > 0);
    kill(scene->pids[0], SIGSTOP);
    await_stop(scene->pids[0]);
    scene->stage = 2;
    CHECK_FAILS(sley_comm_wait(comm, 0), SLEY_ETIMEDOUT, "rank 0 stalled");
    CHECK(error_blames(1, 0));
    sley_comm_destroy(comm);
}

static void a_rank_that_was_never_let_in_is_not_blamed(void **state)
{
    (void)state;
    play(3, stop_the_first, 0);
}

static int connect_to_own_job(const sley_unique_id *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *place = meeting_place(id);
    memcpy(address.sun_path + 1, place, strlen(place));
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(place);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    AWAIT(connect(fd, (struct sockaddr *)&address, size) == 0);
    return fd;
}

static void come_after_strays(int rank, void *arg)
{
    struct scene *scene = arg;
    if (rank == 1) {
        for (int i = 0; i < 3; i++)
            connect_to_own_job(&scene->ids[0]);
        close(connect_to_own_job(&scene->ids[0]));
        CHECK(write(connect_to_own_job(&scene->ids[0]), "hello\n", 6) == 6);

        sley_unique_id wrong = scene->ids[0];
        wrong.bytes[20] ^= 1;
        sley_comm *comm = NULL;
        CHECK_FAILS(sley_comm_init(&comm, &wrong, 1, 2, NULL), SLEY_EMISMATCH, "token");
    }
    join_and_sum(&scene->ids[0], rank, 2);
}

static void strays_neither_stall_nor_join(void **state)
{
    (void)state;
    play(2, come_after_strays, 0);
}

static void give_bad_arguments(int rank, void *arg)
{
    (void)rank;
    const sley_unique_id *id = &((struct scene *)arg)->ids[0];
    sley_comm *comm = NULL;
    CHECK_FAILS(sley_comm_init(NULL, id, 0, 1, NULL), SLEY_EINVAL, "comm is null");
    CHECK_FAILS(sley_comm_init(&comm, NULL, 0, 1, NULL), SLEY_EINVAL, "id is null");
    CHECK_FAILS(sley_comm_init(&comm, &(sley_unique_id){{0}}, 0, 1, NULL), SLEY_EINVAL,
                "did not come from");
    CHECK_FAILS(sley_comm_init(&comm, id, 2, 2, NULL), SLEY_EINVAL, "rank is 2");
    CHECK_FAILS(sley_comm_init(&comm, id, 0, 1025, NULL), SLEY_EINVAL, "size is 1025");
    CHECK_FAILS(sley_comm_init_all(&comm, 0, NULL), SLEY_EINVAL, "size is 0");

    const struct {
        const sley_comm_options *options;
        const char *message;
    } cases[] = {
        {&(sley_comm_options){0}, "sley_comm_options.size is 0"},
        {OPTIONS(.timeout_us = -2), "the timeout is -2"},
        {OPTIONS(.threads = 257), "threads is 257"},
        {OPTIONS(.nonblocking = 3), "nonblocking is 3"},
        {OPTIONS(.share = SLEY_ON), "only a split"},
        {OPTIONS(.bind = SLEY_ON, .nonblocking = SLEY_ON), "call sley_comm_bind()"},
        {OPTIONS(.staging_bytes = 4096), "staging_bytes is 4096"},
        {OPTIONS(.name = "0123456789012345678901234567890123456789012345678901234567890123"),
         "name is longer"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK_FAILS(sley_comm_init(&comm, id, 0, 2, cases[i].options), SLEY_EINVAL,
                    cases[i].message);

    struct {
        sley_comm_options known;
        int64_t future;
    } newer = {{.size = sizeof newer}, 1};
    CHECK_FAILS(sley_comm_init_all(&comm, 1, &newer.known), SLEY_EUNSUPPORTED, "sets a member");
    CHECK(comm == NULL);
    sley_comm_options torn = {.size = offsetof(sley_comm_options, name) + 4};
    CHECK_FAILS(sley_comm_init_all(&comm, 1, &torn), SLEY_EINVAL, "set it to sizeof");
    /* An older program's struct ends before `threads`. */
    sley_comm_options older = {.size = 16, .timeout_us = 5, .threads = -1};
    CHECK_OK(sley_comm_init_all(&comm, 1, &older));
    CHECK(info_of(comm).timeout_us == 5);
}

static const char *const bad_settings[][2] = {{"SLEY_TIMEOUT", "soon"},
                                              {"SLEY_THREADS", "-1"},
                                              {"SLEY_TRANSPORT", "pigeon"},
                                              {"SLEY_STAGING_BYTES", "1000"}};

static void give_a_bad_setting(int process, void *arg)
{
    (void)arg;
    setenv(bad_settings[process][0], bad_settings[process][1], 1);
    sley_comm *comm = NULL;
    CHECK_FAILS(sley_comm_init_all(&comm, 1, NULL), SLEY_EINVAL, bad_settings[process][0]);
    CHECK(error_has(bad_settings[process][1]));
}

static void bad_input_is_refused_by_name(void **state)
{
    (void)state;
    play(1, give_bad_arguments, 0);
    play(4, give_a_bad_setting, 0);
}

static void be_killed_at_random(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, 3, OPTIONS(.nonblocking = SLEY_ON)));
    double until = now_seconds() + (scene->variant * 7919 + rank * 613) % 3000 * 1e-6;
    while (now_seconds() < until)
        sley_comm_wait(comm, 100);
    raise(SIGKILL);
}

static void nothing_is_left_after_kill(void **state)
{
    (void)state;
    for (int round = 0; round < 100; round++) {
        struct scene *scene = new_scene(round);
        fork_ranks(3, be_killed_at_random, scene);
        assert_int_equal(count_lines("/proc/net/unix", meeting_place(&scene->ids[0])), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_rank_may_come_first),
        cmocka_unit_test(threads_and_processes_mix),
        cmocka_unit_test(two_jobs_at_once_each_reuse_their_id),
        cmocka_unit_test(missing_ranks_are_listed),
        cmocka_unit_test(a_late_rank_is_named_and_all_may_try_again),
        cmocka_unit_test(ranks_that_disagree_are_all_told),
        cmocka_unit_test(a_killed_rank_is_named),
        cmocka_unit_test(a_first_rank_that_has_stopped_is_named_by_pid),
        cmocka_unit_test(a_rank_that_was_never_let_in_is_not_blamed),
        cmocka_unit_test(strays_neither_stall_nor_join),
        cmocka_unit_test(bad_input_is_refused_by_name),
        cmocka_unit_test(nothing_is_left_after_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
