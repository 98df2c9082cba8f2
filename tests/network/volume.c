/* What crosses between hosts, as a plug-in counts it: no more than the operation needs. */
#include "network/adder.h"

#include <stdlib.h>

#define RANKS 12 /* on three hosts of four */
#define BYTES (RANKS << 17)
#define ROWS 1000

struct tally {
    int64_t bytes, messages;
};

static struct tally tally_now(sley_comm *comm)
{
    CHECK_OK(sley_barrier(comm, 0, NULL));
    struct tally tally = {adder_state()->bytes, adder_state()->messages};
    CHECK_OK(sley_barrier(comm, 0, NULL));
    return tally;
}

/* Since `*before`, the hosts together have sent `copies` of BYTES. */
static void check_sent(sley_comm *comm, struct tally *before, double copies)
{
    struct tally now = tally_now(comm);
    double sent = (double)(now.bytes - before->bytes) / BYTES;
    CHECK(sent > copies - 0.01 && sent < copies + 0.2);
    *before = now;
}

static void multiply(sley_comm *comm, void *y, sley_gmm_collective collective)
{
    enum {
        M = 384,
        N = BYTES / 4 / M
    };
    static const uint16_t zeros[N];
    sley_tensor weight = sley_matrix(zeros, SLEY_BF16, 1, N);
    sley_tensor in = sley_matrix(zeros, SLEY_BF16, M, 1);
    sley_tensor out =
        sley_matrix(y, SLEY_BF16, collective == SLEY_GMM_ALLREDUCE ? M : M / RANKS, N);
    sley_gmm_plan *plan = NULL;
    CHECK_OK(sley_gmm_plan_create(&plan, comm,
                                  &(sley_gmm_desc){sizeof(sley_gmm_desc), .groups = 1,
                                                   .weight = &weight, .collective = collective}));
    CHECK_OK(sley_gmm_run(plan, &(sley_gmm_args){sizeof(sley_gmm_args), &out, 1, &in, .x_count = 1},
                          NULL));
    sley_gmm_plan_destroy(plan);
}

/* Each host sends the two thirds of its one subtree that others own, and a result goes to two. */
static void run_collectives(sley_comm *comm, void *arg)
{
    (void)arg;
    char *src = calloc(2, BYTES);
    char *dst = src + BYTES;
    CHECK(src);
    struct tally tally = tally_now(comm);
    CHECK_OK(sley_allreduce(comm, dst, src, BYTES / 4, SLEY_F32, SLEY_SUM, NULL));
    check_sent(comm, &tally, 2 + 2);
    CHECK_OK(sley_allreduce(comm, dst, src, BYTES / 2, SLEY_BF16, SLEY_AVG, NULL));
    check_sent(comm, &tally, 2 * 2 + 2);
    CHECK_OK(sley_reduce_scatter(comm, dst, src, BYTES / 4 / RANKS, SLEY_F32, SLEY_MAX, NULL));
    check_sent(comm, &tally, 2);
    CHECK_OK(sley_allgather(comm, dst, src, BYTES / RANKS, SLEY_U8, NULL));
    check_sent(comm, &tally, 2);
    CHECK_OK(sley_broadcast(comm, dst, src, BYTES, SLEY_U8, 5, NULL));
    check_sent(comm, &tally, 2);
    multiply(comm, dst, SLEY_GMM_ALLREDUCE);
    check_sent(comm, &tally, 2 + 2 * 0.5);
    /* A result goes to one host at most; a third are summed in the host that keeps them. */
    multiply(comm, dst, SLEY_GMM_REDUCE_SCATTER);
    check_sent(comm, &tally, 2 + 0.5 * 2 / 3);
    free(src);
}

static void move_rows(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = NULL;
    int rank = sley_comm_rank(comm);
    CHECK_OK(sley_window_create(&window, comm, ROWS * sizeof(int32_t[5]), NULL));
    struct tally before = tally_now(comm);
    int32_t sent[ROWS][2];
    int32_t back[ROWS][2];
    for (int i = 0; i < 2 * ROWS; i++)
        sent[i / 2][i % 2] = i;
    sley_tensor remote = sley_matrix(sley_window_data(window, rank), SLEY_I32, ROWS, 2);
    sley_tensor from = sley_matrix(sent, SLEY_I32, ROWS, 2);
    sley_tensor into = sley_matrix(back, SLEY_I32, ROWS, 2);
    remote.stride[0] = 5;
    if (rank == 0) {
        CHECK_OK(sley_put(window, &remote, &from, RANKS - 1, NULL));
        CHECK_OK(sley_put_add(window, &remote, &from, RANKS - 1, NULL));
        CHECK_OK(sley_flush(window, NULL));
        CHECK_OK(sley_get(window, &into, &remote, RANKS - 1, NULL));
        for (int i = 0; i < 2 * ROWS; i++)
            CHECK(back[i / 2][i % 2] == 2 * i);
    }
    /* Heartbeats are counted too. */
    CHECK(tally_now(comm).messages - before.messages < ROWS / 2);
    CHECK_OK(sley_window_destroy(window));
}

static void a_host_sends_each_subtree_once_and_receives_each_result_once(void **state)
{
    (void)state;
    run_threads(RANKS, NULL, run_collectives, NULL);
}

static void rows_travel_together(void **state)
{
    (void)state;
    run_threads(RANKS, NULL, move_rows, NULL);
}

int main(void)
{
    setenv("SLEY_NET", ADDER, true);
    setenv("SLEY_HOSTS", "0,0,0,0,1,1,1,1,2,2,2,2", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_sends_each_subtree_once_and_receives_each_result_once),
        cmocka_unit_test(rows_travel_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
