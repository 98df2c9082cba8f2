/* The fused operator on process ranks, which may differ in their threads, and may fail. */
#include "layer.h"

#include <signal.h>
#include <sys/time.h>

static void mixed_threads(int rank, void *arg)
{
    sley_comm *comm = NULL;
    sley_comm_options options = {.size = sizeof options, .threads = 1 + rank};
    CHECK_OK(sley_comm_init(&comm, arg, rank, 3, &options));
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct shape shape;
        shape_draw(&shape, seed);
        layer_run_and_check(comm, &shape);
    }
    sley_comm_destroy(comm);
}

static void ranks_may_differ_in_threads(void **state)
{
    (void)state;
    sley_unique_id id;
    CHECK_OK(sley_unique_id_create(&id));
    fork_ranks(3, mixed_threads, &id);
}

static int fate;

static void meet_fate(int signal_number)
{
    (void)signal_number;
    raise(fate);
}

/* Many rounds, so that the loss is nearly always met between a thread's strips. */
static sley_status gather_and_multiply(sley_comm *comm)
{
    static float own[2000][64], weights[64][64], all[3 * 2000][64];
    sley_tensor x = sley_matrix(own, SLEY_F32, 2000, 64);
    sley_tensor weight = sley_matrix(weights, SLEY_F32, 64, 64);
    sley_tensor y = sley_matrix(all, SLEY_F32, 3 * 2000, 64);
    return sley_allgather_matmul(comm, &y, &x, &weight, NULL, NULL);
}

/* Rank 1 dies or stops at some point of a run of runs, which are allgathers if `arg` is set. */
static void lose_a_rank(sley_comm *comm, void *arg)
{
    struct shape shape;
    shape_uniform(&shape, 2, 400, 16, 1024);
    struct layer *layer = layer_create(comm, &shape);
    CHECK_OK(sley_comm_set_timeout(comm, fate == SIGSTOP ? 2000000 : SLEY_TIMEOUT_NEVER));
    line_up();
    if (sley_comm_rank(comm) == 1) {
        signal(SIGALRM, meet_fate);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
    }
    sley_status st = SLEY_OK;
    while (st == SLEY_OK)
        st = arg ? gather_and_multiply(comm) : sley_gmm_run(layer->plan, &layer->args, NULL);
    CHECK_FAILS(st, fate == SIGKILL ? SLEY_EPEER : SLEY_ETIMEDOUT, "rank 1 (pid ");
    CHECK(error_blames(1, 1));
    layer_destroy(layer);
}

static void a_killed_rank_is_named(void **state)
{
    (void)state;
    fate = SIGKILL;
    run_processes(3, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 2},
                  lose_a_rank, NULL);
    run_processes(3, &(sley_comm_options){.size = sizeof(sley_comm_options), .threads = 2},
                  lose_a_rank, &fate);
}

static void a_stopped_rank_is_named(void **state)
{
    (void)state;
    fate = SIGSTOP;
    run_processes(3, NULL, lose_a_rank, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_may_differ_in_threads),
        cmocka_unit_test(a_killed_rank_is_named),
        cmocka_unit_test(a_stopped_rank_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
