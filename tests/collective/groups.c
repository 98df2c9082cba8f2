/* Groups with non-blocking handles, the fused operator and callbacks. One thread drives all ranks.
 */
#include "support/ranks.h"

#define RANKS 3

static const sley_comm_options nonblocking = {
    .size = sizeof nonblocking, .timeout_us = 20000000, .nonblocking = SLEY_ON};

static void start_all(sley_comm **comms)
{
    sley_unique_id id;
    CHECK_OK(sley_unique_id_create(&id));
    for (int r = 0; r < RANKS; r++)
        CHECK_OK(sley_comm_init(&comms[r], &id, r, RANKS, &nonblocking));
}

/* y = x w, summed over the ranks; then the sum of every rank's y, passed to the next rank. */
static void record_layer(sley_comm *comm, float *values, sley_stream *stream)
{
    int rank = sley_comm_rank(comm);
    sley_tensor x = sley_matrix(&values[0], SLEY_F32, 1, 1);
    sley_tensor w = sley_matrix(&values[1], SLEY_F32, 1, 1);
    sley_tensor y = sley_matrix(&values[2], SLEY_F32, 1, 1);
    sley_gmm_plan *plan = NULL;
    CHECK_OK(sley_gmm_plan_create(
        &plan, comm, &(sley_gmm_desc){.size = sizeof(sley_gmm_desc), .groups = 1, .weight = &w}));
    sley_gmm_args args = {.size = sizeof args, .y = &y, .y_count = 1, .x = &x, .x_count = 1};
    CHECK_OK(sley_gmm_run(plan, &args, stream));
    sley_gmm_plan_destroy(plan);
    CHECK_OK(sley_allreduce(comm, &values[3], &values[2], 1, SLEY_F32, SLEY_SUM, stream));
    CHECK_OK(sley_send(comm, &values[3], 1, SLEY_F32, (rank + 1) % RANKS, 0, stream));
    CHECK_OK(sley_recv_any(comm, &values[4], NULL, 1, SLEY_F32, 0, stream));
}

static void a_group_runs_between_a_non_blocking_init_and_finalize(void **state)
{
    (void)state;
    sley_comm *comms[RANKS];
    sley_stream *stream = NULL;
    float values[RANKS][5] = {{1, 10}, {2, 20}, {3, 30}};
    CHECK_OK(sley_stream_create(&stream, NULL));
    start_all(comms);
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++)
        record_layer(comms[r], values[r], stream);
    CHECK_OK(sley_group_end());
    for (int r = 0; r < RANKS; r++)
        CHECK_OK(sley_comm_finalize(comms[r]));
    for (int r = 0; r < RANKS; r++) {
        CHECK_OK(sley_comm_wait(comms[r], 0));
        CHECK(values[r][2] == 140 && values[r][4] == 420);
        sley_comm_destroy(comms[r]);
    }
    sley_stream_destroy(stream);
}

static void an_abort_ends_a_group_that_a_destroy_waits_for(void **state)
{
    (void)state;
    sley_comm *comms[RANKS];
    sley_stream *stream = NULL;
    int values[RANKS];
    CHECK_OK(sley_stream_create(&stream, NULL));
    start_all(comms);
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++)
        CHECK_OK(sley_recv(comms[r], &values[r], 1, SLEY_I32, (r + 1) % RANKS, 0, stream));
    CHECK_OK(sley_group_end());
    for (int r = 0; r < RANKS; r++)
        sley_comm_destroy(comms[r]);
    sley_comm_abort(comms[1]);
    CHECK_FAILS(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER), SLEY_EABORTED, "rank 1 (pid");
    sley_stream_destroy(stream);
}

struct pair {
    sley_comm *comms[2];
    int values[2];
};

static sley_status sum_pair(sley_comm *comm, void *arg, bool cancelled)
{
    (void)comm;
    struct pair *pair = arg;
    CHECK(!cancelled);
    CHECK_OK(sley_group_start());
    for (int r = 0; r < 2; r++)
        CHECK_OK(sley_allreduce(pair->comms[r], &pair->values[r], &pair->values[r], 1, SLEY_I32,
                                SLEY_SUM, NULL));
    return sley_group_end();
}

/* The callbacks run on workers that their own groups would use too. */
static void a_callback_in_a_group_may_have_a_group(void **state)
{
    (void)state;
    struct pair pairs[2] = {{.values = {1, 2}}, {.values = {1, 2}}};
    for (int i = 0; i < 2; i++)
        CHECK_OK(sley_comm_init_all(pairs[i].comms, 2, &nonblocking));
    for (int caller = 0; caller < 2; caller++) {
        CHECK_OK(sley_group_start());
        for (int i = 0; i < 2; i++)
            CHECK_OK(sley_comm_call(pairs[i].comms[caller], sum_pair, &pairs[i], NULL));
        CHECK_OK(sley_group_end());
    }
    for (int i = 0; i < 4; i++) {
        assert_int_equal(pairs[i / 2].values[i % 2], 6);
        sley_comm_destroy(pairs[i / 2].comms[i % 2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_group_runs_between_a_non_blocking_init_and_finalize),
        cmocka_unit_test(an_abort_ends_a_group_that_a_destroy_waits_for),
        cmocka_unit_test(a_callback_in_a_group_may_have_a_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
