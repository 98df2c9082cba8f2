/* A collective that cannot end names the rank at fault. Ranks are real processes. */
#include "support/peers.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static sley_status sum_floats(sley_comm *comm, size_t count)
{
    float *data = calloc(count + 1, sizeof *data);
    CHECK(data);
    sley_status st = sley_allreduce(comm, data, data, count, SLEY_F32, SLEY_SUM, NULL);
    free(data);
    return st;
}

static void stop_before_the_seventh(sley_comm *comm, void *arg)
{
    pid_t *pid = arg;
    if (sley_comm_rank(comm) == 2)
        *pid = getpid();
    for (int i = 0; i < 6; i++)
        CHECK_OK(sum_floats(comm, 1024));
    await_record(comm, 2, "\"finished\":6,");
    line_up();
    if (sley_comm_rank(comm) == 2)
        raise(SIGSTOP);
    CHECK_OK(sley_comm_set_timeout(comm, timeout_without(comm, 2, 200000)));
    char host[65] = "";
    char expected[200];
    gethostname(host, sizeof host - 1);
    snprintf(expected, sizeof expected, "rank 2 (pid %d on %s) last finished operation 6", *pid,
             host);
    CHECK_FAILS(sum_floats(comm, 1024), SLEY_ETIMEDOUT, expected);
    CHECK(error_has("operation 7, allreduce(1024 x fp32, sum"));
    CHECK(error_blames(1, 2));
    CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_ETIMEDOUT, expected);
    CHECK_FAILS(sley_comm_status(comm), SLEY_ETIMEDOUT, expected);
}

static void a_stopped_rank_is_named_with_what_it_did_last(void **state)
{
    (void)state;
    run_processes(4, NULL, stop_before_the_seventh, shared_zeroes(sizeof(pid_t)));
}

static void lose_rank_zero(sley_comm *comm, void *arg)
{
    bool dies = *(bool *)arg;
    CHECK_OK(sum_floats(comm, 1));
    line_up();
    if (sley_comm_rank(comm) == 0) {
        sleep_seconds(0.1); /* the others are asleep by then */
        if (dies)
            raise(SIGKILL);
        return;
    }
    CHECK_FAILS(sum_floats(comm, 1 << 20), SLEY_EPEER,
                dies ? "died before operation 2" : "destroyed its communicator before operation 2");
    CHECK(error_blames(1, 0));
}

static void a_lost_rank_is_noticed_with_no_deadline(void **state)
{
    (void)state;
    sley_comm_options options = {.size = sizeof options, .timeout_us = SLEY_TIMEOUT_NEVER};
    run_processes(3, &options, lose_rank_zero, &(bool){true});
    run_processes(3, &options, lose_rank_zero, &(bool){false});
    run_processes(40, &options, lose_rank_zero, &(bool){true});
}

static void exit_at_once(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK_OK(sum_floats(comm, 300000));
    /* Between hosts, only exit() sees its last messages delivered. */
    if (sley_comm_hosts(comm) > 1)
        exit(0);
    _exit(0);
}

static void a_rank_that_has_done_its_share_may_go(void **state)
{
    (void)state;
    for (int i = 0; i < 5; i++)
        run_processes(6, NULL, exit_at_once, NULL);
}

struct call {
    size_t count;
    sley_dtype dtype; /* none for a barrier */
    sley_op op;
    const char *text;
};

static void call_differently(sley_comm *comm, void *arg)
{
    const struct call *pair = arg;
    const struct call *call = &pair[sley_comm_rank(comm) == 1];
    void *data = calloc(call->count + 1, 4);
    CHECK(data);
    sley_status st =
        call->dtype ? sley_allreduce(comm, data, data, call->count, call->dtype, call->op, NULL)
                    : sley_barrier(comm, 0, NULL);
    CHECK_FAILS(st, SLEY_EMISMATCH, pair[0].text);
    CHECK(error_has(pair[1].text));
    CHECK(error_has("rank 1 (pid"));
    free(data);
}

static void calls_that_differ_are_both_shown(void **state)
{
    (void)state;
    struct call pairs[][2] = {
        {{1024, SLEY_F32, SLEY_SUM, "(1024 x"}, {1000, SLEY_F32, SLEY_SUM, "(1000 x"}},
        {{0, SLEY_F32, SLEY_SUM, "(0 x"}, {8, SLEY_F32, SLEY_SUM, "(8 x"}},
        {{8, SLEY_F32, SLEY_SUM, "(8 x"}, {1 << 24, SLEY_F32, SLEY_SUM, "(16777216 x"}},
        {{8, SLEY_F32, SLEY_SUM, "fp32"}, {8, SLEY_I32, SLEY_SUM, "int32"}},
        {{8, SLEY_F32, SLEY_SUM, "sum"}, {8, SLEY_F32, SLEY_MAX, "max"}},
        {{0, SLEY_DTYPE_NONE, SLEY_SUM, "barrier"}, {0, SLEY_F32, SLEY_SUM, "allreduce"}},
    };
    sley_comm_options options = {.size = sizeof options, .timeout_us = SLEY_TIMEOUT_NEVER};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        run_processes(3, &options, call_differently, pairs[i]);
    run_processes(20, &options, call_differently, pairs[5]);
}

/* Rank 1 refuses a call, and then either makes another or waits for the others to find out. */
static void refuse(sley_comm *comm, void *arg)
{
    if (sley_comm_rank(comm) == 1) {
        CHECK(sley_allreduce(comm, NULL, NULL, 8, SLEY_F32, SLEY_SUM, NULL) == SLEY_EINVAL);
        while (*(bool *)arg && sley_comm_status(comm) == SLEY_OK)
            sleep_seconds(0.001);
    }
    CHECK_FAILS(sum_floats(comm, 8), SLEY_EPEER, "allreduce(refused: dst is null");
    CHECK(error_blames(1, 1));
}

static void a_refusal_reaches_the_peers(void **state)
{
    (void)state;
    run_processes(3, NULL, refuse, &(bool){true});
    run_processes(3, NULL, refuse, &(bool){false});
}

/* Rank 1 stops rank 0, which is waiting for it, for longer than rank 0's deadline. */
static void suspend_the_waiter(sley_comm *comm, void *arg)
{
    pid_t *waiter = arg;
    if (sley_comm_rank(comm) == 0)
        *waiter = getpid();
    CHECK_OK(sley_barrier(comm, 0, NULL));
    if (sley_comm_rank(comm) == 1) {
        await_entry(comm, 0);
        await_record(comm, 0, WAITS_IN("collective"));
        kill(*waiter, SIGSTOP);
        sleep_seconds(1.5);
        kill(*waiter, SIGCONT);
        sleep_seconds(0.05);
    }
    CHECK_OK(sley_barrier(comm, 1500000, NULL));
}

static void time_spent_suspended_is_not_held_against_a_peer(void **state)
{
    (void)state;
    run_processes(2, NULL, suspend_the_waiter, shared_zeroes(sizeof(pid_t)));
}

static void print_to_closed_streams(int rank, void *id)
{
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, id, rank, 2, NULL));
    CHECK(write(STDIN_FILENO, "text", 4) < 0 && write(STDOUT_FILENO, "text", 4) < 0);
    CHECK_OK(sum_floats(comm, 8));
    sley_comm_destroy(comm);
}

static void shared_memory_never_becomes_a_standard_stream(void **state)
{
    (void)state;
    sley_unique_id id;
    CHECK_OK(sley_unique_id_create(&id));
    fork_ranks(2, print_to_closed_streams, &id);
}

static double cpu_seconds(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

static void wait_long(sley_comm *comm, void *arg)
{
    (void)arg;
    if (sley_comm_rank(comm) == 0)
        sleep_seconds(1);
    double before = cpu_seconds();
    CHECK_OK(sley_barrier(comm, 0, NULL));
    CHECK(cpu_seconds() - before < 0.1);
}

static void a_long_wait_sleeps(void **state)
{
    (void)state;
    run_processes(2, NULL, wait_long, NULL);
}

static void abort_at_once(sley_comm *comm, void *arg)
{
    (void)arg;
    if (sley_comm_rank(comm) == 0)
        sley_comm_abort(comm);
    AWAIT(sley_comm_status(comm) == SLEY_EABORTED);
}

/* Between hosts, the news can overtake the last message of start-up. */
static void an_early_failure_spoils_no_start_up(void **state)
{
    (void)state;
    for (int round = 0; round < 5; round++)
        run_processes(8, NULL, abort_at_once, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stopped_rank_is_named_with_what_it_did_last),
        cmocka_unit_test(a_lost_rank_is_noticed_with_no_deadline),
        cmocka_unit_test(a_rank_that_has_done_its_share_may_go),
        cmocka_unit_test(calls_that_differ_are_both_shown),
        cmocka_unit_test(an_early_failure_spoils_no_start_up),
        cmocka_unit_test(a_refusal_reaches_the_peers),
        cmocka_unit_test(time_spent_suspended_is_not_held_against_a_peer),
        cmocka_unit_test(shared_memory_never_becomes_a_standard_stream),
        cmocka_unit_test(a_long_wait_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
