/* What only shows between hosts: a passive target, its checks, and a link that mends. */
#include "onesided/window.h"
#include "support/hosts.h"
#include "support/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WORDS = 1 << 18,
    BYTES = WORDS * sizeof(int32_t),
    PATIENCE_MS = 60000
};

static struct board {
    atomic_int step;
    pid_t pid;
    unsigned char blocks[2][1024];
} * board;

static void await(int step)
{
    AWAIT(board->step >= step);
}

static void run(rank_fn *fn, void *arg)
{
    board = shared_zeroes(sizeof *board);
    run_processes(2, NULL, fn, arg);
}

static void sum_across(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    CHECK(strcmp(sley_comm_transport(comm, rank), "shm") == 0);
    CHECK(strcmp(sley_comm_transport(comm, 1 - rank), "ucx") == 0);
    int32_t value = 10 + rank;
    CHECK_OK(sley_allreduce(comm, &value, &value, 1, SLEY_I32, SLEY_SUM, NULL));
    CHECK(value == 21);
}

static void start_from_the_later_ranks_id(int rank, void *arg)
{
    (void)arg;
    sley_unique_id *id = (sley_unique_id *)board->blocks[0];
    if (rank == 1) {
        CHECK_OK(sley_unique_id_create(id));
        board->step = 1;
        sleep_seconds(0.2);
    }
    await(1);
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, id, rank, 2, NULL));
    sum_across(comm, NULL);
    sley_comm_destroy(comm);
}

static void a_job_starts_from_an_id(void **state)
{
    (void)state;
    run(sum_across, NULL);
    fork_ranks(2, start_from_the_later_ranks_id, NULL);
}

static sley_status gather_on_the_board(void *dst, const void *src, size_t bytes, void *rank)
{
    CHECK(bytes <= sizeof board->blocks[0]);
    memcpy(board->blocks[*(int *)rank], src, bytes);
    board->step++;
    await(2);
    for (int r = 0; r < 2; r++)
        memcpy((char *)dst + r * bytes, board->blocks[r], bytes);
    return SLEY_OK;
}

static void start_from_an_allgather(int rank, void *arg)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init_allgather(&comm, gather_on_the_board, &rank, rank, 2, NULL));
    sum_across(comm, arg);
    sley_comm_destroy(comm);
}

static void a_job_starts_from_the_callers_allgather(void **state)
{
    (void)state;
    board = shared_zeroes(sizeof *board);
    fork_ranks(2, start_from_an_allgather, NULL);
}

/* Rank 1 makes no call from before rank 0's first until after its last. */
static void serve_asleep(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = NULL;
    CHECK_OK(sley_window_create(&window, comm, BYTES, NULL));
    int32_t *own = sley_window_data(window, sley_comm_rank(comm));
    if (sley_comm_rank(comm) == 1) {
        for (int i = 0; i < WORDS; i++)
            own[i] = i;
        board->step = 1;
        await(2);
        for (int i = 0; i < WORDS; i++)
            CHECK(own[i] == 3 * i);
    } else {
        static int32_t words[WORDS];
        sley_tensor local = sley_vector(words, SLEY_I32, WORDS);
        sley_tensor remote = sley_vector(own, SLEY_I32, WORDS);
        CHECK(sley_window_data(window, 1) == NULL);
        await(1);
        CHECK_OK(sley_get(window, &local, &remote, 1, NULL));
        for (int i = 0; i < WORDS; i++)
            CHECK(words[i] == i);
        CHECK_OK(sley_put(window, &remote, &local, 1, NULL));
        CHECK_OK(sley_fence(window, NULL));
        for (int round = 0; round < 2; round++)
            CHECK_OK(sley_put_add(window, &remote, &local, 1, NULL));
        CHECK_OK(sley_flush(window, NULL));
        board->step = 2;
    }
    CHECK_OK(sley_window_destroy(window));
}

static void a_passive_target_serves_gets_and_puts(void **state)
{
    (void)state;
    run(serve_asleep, NULL);
}

/* Rank 0 owns the one element. It is free to leave once its call has returned. */
static void sum_by_get(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    CHECK_OK(sley_comm_force(comm, &(sley_choice){.size = sizeof(sley_choice),
                                                  .algorithm = SLEY_ALGORITHM_TWO_SHOT_GET}));
    for (unsigned char value = 1; value <= 10; value++) {
        CHECK_OK(sley_allreduce(comm, board->blocks[rank], &value, 1, SLEY_U8, SLEY_SUM, NULL));
        CHECK(rank == 1 || board->blocks[1][0] == 2 * value);
    }
}

static void an_owner_stays_until_its_results_have_been_fetched(void **state)
{
    (void)state;
    run(sum_by_get, NULL);
}

enum reach {
    PUT,
    ADD,
    GET,
    SIGNAL,
    REACHES
};

static sley_status reach_past_the_end(sley_window *window, enum reach reach)
{
    static int32_t words[WORDS];
    memset(words, 1, sizeof words);
    char *own = sley_window_data(window, 0);
    sley_tensor local = sley_vector(words, SLEY_I32, 1000);
    sley_tensor remote = sley_vector(own + BYTES - 8, SLEY_I32, 1000);
    window->bytes *= 2; /* as if its memory were corrupt, so that its own check passes */
    sley_status st =
        reach == PUT   ? sley_put(window, &remote, &local, 1, NULL)
        : reach == ADD ? sley_put_add(window, &remote, &local, 1, NULL)
        : reach == GET ? sley_get(window, &local, &remote, 1, NULL)
                       : sley_signal(window, (int64_t *)(own + BYTES), SLEY_SIGNAL_SET, 1, 1, NULL);
    window->bytes /= 2;
    return st;
}

static void overreach(sley_comm *comm, void *reach)
{
    int rank = sley_comm_rank(comm);
    sley_window *windows[2];
    for (int i = 0; i < 2; i++)
        CHECK_OK(sley_window_create(&windows[i], comm, BYTES, NULL));
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    board->step++;
    await(2);
    sley_status st = rank == 0 ? reach_past_the_end(windows[0], *(enum reach *)reach) : SLEY_OK;
    /* A signal must not announce data that was refused. */
    if (st == SLEY_OK && rank == 0)
        sley_signal(windows[0], sley_window_data(windows[0], 0), SLEY_SIGNAL_SET, 1, 1, NULL);
    if (st == SLEY_OK)
        st = sley_signal_wait(windows[0], sley_window_data(windows[0], rank), SLEY_EQ, 1, 1 - rank,
                              SLEY_TIMEOUT_DEFAULT, NULL);
    CHECK_FAILS(st, SLEY_EPEER, "outside the windows of rank 1");
    CHECK(error_blames(1, 0));
    static const char zeros[BYTES];
    for (int i = 0; i < 2; i++)
        CHECK(memcmp(sley_window_data(windows[i], rank), zeros, BYTES) == 0);
}

static void the_target_refuses_a_range_outside_its_window(void **state)
{
    (void)state;
    for (enum reach reach = PUT; reach < REACHES; reach++)
        run(overreach, &reach);
}

static void sum_through_an_outage(sley_comm *comm, void *arg)
{
    sum_across(comm, arg);
    if (sley_comm_rank(comm) == 0) {
        plug_host_of(1, false);
        board->step = 1;
        sleep_seconds(0.5);
        plug_host_of(1, true);
    }
    await(1);
    sum_across(comm, arg);
}

static void a_short_outage_is_no_failure(void **state)
{
    (void)state;
    if (!hosts_are_real())
        skip();
    run(sum_through_an_outage, NULL);
}

static void the_longest_timeout_does_not_wrap(void **state)
{
    (void)state;
    sley_comm_options options = {.size = sizeof options, .timeout_us = INT64_MAX};
    run_processes(2, &options, sum_across, NULL);
}

static sley_comm *lasting;

static void finish_lasting(void)
{
    sum_across(lasting, NULL);
    CHECK_OK(sley_comm_finalize(lasting));
    sley_comm_destroy(lasting);
}

/* A C++ program's static objects are destroyed at this point too. */
static void finish_at_exit(int rank, void *id)
{
    CHECK(atexit(finish_lasting) == 0);
    sley_comm_options options = {.size = sizeof options, .timeout_us = PATIENCE_MS * 500};
    CHECK_OK(sley_comm_init(&lasting, id, rank, 2, &options));
    exit(0);
}

static void a_handler_from_before_init_may_communicate_at_exit(void **state)
{
    (void)state;
    sley_unique_id id;
    CHECK_OK(sley_unique_id_create(&id));
    fork_ranks(2, finish_at_exit, &id);
}

static void *abort_soon(void *comm)
{
    sleep_seconds(0.2);
    sley_comm_abort(comm);
    return NULL;
}

static bool is_stopped(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "r");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    return strrchr(text, ')')[2] == 'T';
}

/* The barrier first waits for the put to land, which it never does. */
static void abort_behind_a_put(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = NULL;
    CHECK_OK(sley_window_create(&window, comm, BYTES, NULL));
    if (sley_comm_rank(comm) == 1) {
        board->pid = getpid();
        board->step = 1;
        await(2);
        raise(SIGSTOP);
    }
    await(1);
    board->step = 2;
    while (!is_stopped(board->pid))
        sleep_seconds(0.01);
    sley_tensor word = sley_vector(sley_window_data(window, 0), SLEY_I32, 1);
    CHECK_OK(sley_put(window, &word, &word, 1, NULL));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_soon, comm) == 0);
    double start = now_seconds();
    CHECK_FAILS(sley_barrier_among(comm, (int[]){0, 1}, 2, SLEY_TIMEOUT_NEVER, NULL), SLEY_EABORTED,
                "aborted");
    CHECK(now_seconds() - start < 15); /* the heartbeat limit is 20 */
    pthread_join(thread, NULL);
    kill(board->pid, SIGKILL);
}

static void an_abort_ends_a_member_barrier_whose_puts_cannot_land(void **state)
{
    (void)state;
    run(abort_behind_a_put, NULL);
}

/* An argument picks the tests by a pattern. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_starts_from_an_id),
        cmocka_unit_test(a_job_starts_from_the_callers_allgather),
        cmocka_unit_test(a_passive_target_serves_gets_and_puts),
        cmocka_unit_test(an_owner_stays_until_its_results_have_been_fetched),
        cmocka_unit_test(the_target_refuses_a_range_outside_its_window),
        cmocka_unit_test(a_short_outage_is_no_failure),
        cmocka_unit_test(the_longest_timeout_does_not_wrap),
        cmocka_unit_test(a_handler_from_before_init_may_communicate_at_exit),
        cmocka_unit_test(an_abort_ends_a_member_barrier_whose_puts_cannot_land),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
