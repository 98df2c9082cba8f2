/* Sends, receives and groups. */
#include "collective/model.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MESSAGES 60

static char *new_input(uint64_t salt, size_t bytes)
{
    char *data = malloc(bytes + 1);
    CHECK(data);
    model_input(data, SLEY_U8, salt, 0, 0, bytes);
    return data;
}

static bool holds(const char *data, uint64_t salt, size_t bytes)
{
    char *expected = new_input(salt, bytes);
    bool same = memcmp(data, expected, bytes) == 0;
    free(expected);
    return same;
}

/* All ranks draw the same traffic. Each posts its receives tag by tag, highest first. */
static void random_traffic(sley_comm *comm, void *arg)
{
    static const int64_t most[] = {0, 41, 41, 5000, 70000, 600000};
    int rank = sley_comm_rank(comm);
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    uint64_t seed = *(uint64_t *)arg;
    for (int round = 0; round < 4; round++) {
        struct {
            int from, to, tag;
            size_t bytes;
            char *src, *dst;
        } all[MESSAGES];
        sley_stream *on = (rank + round) % 2 ? stream : NULL;
        CHECK_OK(sley_group_start());
        for (int i = 0; i < MESSAGES; i++) {
            all[i].from = (int)random_between(&seed, 0, sley_comm_size(comm) - 1);
            all[i].to = (int)random_between(&seed, 0, sley_comm_size(comm) - 1);
            all[i].tag = (int)random_between(&seed, -1, 2);
            int64_t limit = most[random_bits(&seed) % 6];
            all[i].bytes = (size_t)random_between(&seed, 0, limit);
            all[i].src = new_input(i, all[i].from == rank ? all[i].bytes : 0);
            all[i].dst = new_input(MESSAGES, all[i].to == rank ? all[i].bytes : 0);
            if (all[i].from == rank)
                CHECK_OK(
                    sley_send(comm, all[i].src, all[i].bytes, SLEY_U8, all[i].to, all[i].tag, on));
        }
        for (int k = 0; k < 4 * MESSAGES; k++) {
            int i = k % MESSAGES;
            if (all[i].to == rank && all[i].tag == 2 - k / MESSAGES)
                CHECK_OK(sley_recv(comm, all[i].dst, all[i].bytes, SLEY_U8, all[i].from, all[i].tag,
                                   on));
        }
        CHECK_OK(sley_group_end());
        CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
        for (int i = 0; i < MESSAGES; i++) {
            CHECK(all[i].to != rank || holds(all[i].dst, i, all[i].bytes));
            free(all[i].src);
            free(all[i].dst);
        }
    }
    sley_stream_destroy(stream);
}

static void test_random_traffic(void **state)
{
    (void)state;
    static const int sizes[] = {1, 2, 3, 5, 16};
    for (uint64_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        run_threads(sizes[i], NULL, random_traffic, &i);
}

/* Both send far more than a queue holds before either receives. */
static void reverse_tags(sley_comm *comm, void *arg)
{
    (void)arg;
    int peer = 1 - sley_comm_rank(comm);
    for (int tag = 0; tag < 100; tag++)
        CHECK_OK(sley_send(comm, &(int){1000 * peer + tag}, 1, SLEY_I32, peer, tag, NULL));
    for (int tag = 99, got = -1; tag >= 0; tag--) {
        CHECK_OK(sley_recv(comm, &got, 1, SLEY_I32, peer, tag, NULL));
        CHECK(got == 1000 * (1 - peer) + tag);
    }
}

static void test_tags_are_received_in_any_order(void **state)
{
    (void)state;
    run_threads(2, NULL, reverse_tags, NULL);
}

static void receive_from_any(sley_comm *comm, void *arg)
{
    size_t bytes = *(size_t *)arg;
    int rank = sley_comm_rank(comm);
    char *data = new_input(rank, bytes);
    unsigned heard = 0;
    if (rank != 0)
        CHECK_OK(sley_send(comm, data, bytes, SLEY_U8, 0, 7, NULL));
    for (int i = 1, sender = -1; rank == 0 && i < 5; i++) {
        CHECK_OK(sley_recv_any(comm, data, &sender, bytes, SLEY_U8, 7, NULL));
        CHECK(holds(data, sender, bytes));
        heard |= 1U << sender;
    }
    CHECK(heard == (rank == 0 ? 0x1e : 0));
    free(data);
}

static void test_any_source(void **state)
{
    (void)state;
    run_threads(5, NULL, receive_from_any, &(size_t){12});
    run_threads(5, NULL, receive_from_any, &(size_t){500001});
}

static void swap_long_messages(sley_comm *comm, void *denied)
{
    if (*(bool *)denied)
        drop_privileges(false);
    enum {
        BYTES = 3000001
    };
    int rank = sley_comm_rank(comm);
    char *src = new_input(rank, BYTES), *dst = new_input(2, BYTES);
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_send(comm, src, BYTES, SLEY_U8, 1 - rank, 0, NULL));
    CHECK_OK(sley_recv(comm, dst, BYTES, SLEY_U8, 1 - rank, 0, NULL));
    CHECK_OK(sley_group_end());
    CHECK(holds(dst, 1 - rank, BYTES));
    free(src);
    free(dst);
}

static void test_processes_that_may_and_may_not_read_each_other(void **state)
{
    (void)state;
    run_processes(2, NULL, swap_long_messages, &(bool){false});
    run_processes(2, NULL, swap_long_messages, &(bool){true});
}

static void test_one_thread_drives_a_fused_matmul(void **state)
{
    (void)state;
    static const float x[2][2] = {{1, 2}, {3, 4}}, weights[2][2] = {{5, 6}, {7, 8}};
    float y[2] = {0};
    sley_comm *comms[2];
    sley_gmm_plan *plans[2];
    CHECK_OK(sley_comm_init_all(comms, 2, NULL));
    CHECK_OK(sley_group_start());
    for (int r = 0; r < 2; r++) {
        sley_tensor weight = sley_matrix(weights[r], SLEY_F32, 2, 1);
        sley_tensor in = sley_matrix(x[r], SLEY_F32, 1, 2),
                    out = sley_matrix(&y[r], SLEY_F32, 1, 1);
        CHECK_OK(sley_gmm_plan_create(
            &plans[r], comms[r],
            &(sley_gmm_desc){sizeof(sley_gmm_desc), .groups = 1, .weight = &weight}));
        CHECK_OK(sley_gmm_run(plans[r],
                              &(sley_gmm_args){sizeof(sley_gmm_args), .y = &out, .y_count = 1,
                                               .x = &in, .x_count = 1},
                              NULL));
    }
    CHECK_OK(sley_group_end());
    for (int r = 0; r < 2; r++) {
        CHECK(y[r] == 5 + 12 + 21 + 32);
        sley_gmm_plan_destroy(plans[r]);
        sley_comm_destroy(comms[r]);
    }
}

static void test_one_thread_drives_all_ranks(void **state)
{
    (void)state;
    enum {
        RANKS = 3,
        CALLS = 70
    };
    sley_comm *comms[RANKS];
    sley_stream *streams[2];
    CHECK_OK(sley_comm_init_all(comms, RANKS, NULL));
    for (int i = 0; i < 2; i++)
        CHECK_OK(sley_stream_create(&streams[i], NULL));
    sley_stream *const layouts[][RANKS] = {
        {NULL, NULL, NULL}, {streams[0], streams[0], streams[0]}, {streams[0], NULL, streams[1]}};
    for (int layout = 0; layout < 3; layout++) {
        int sums[RANKS][CALLS], twice[RANKS], passed[RANKS];
        static const int names[RANKS] = {10, 11, 12};
        CHECK_OK(sley_group_start());
        for (int r = 0; r < RANKS; r++) {
            sley_stream *stream = layouts[layout][r];
            CHECK_OK(sley_group_start());
            CHECK_OK(sley_recv(comms[r], &passed[r], 1, SLEY_I32, (r + 1) % RANKS, 0, stream));
            for (int i = 0; i < CALLS; i++) {
                sums[r][i] = r + i;
                CHECK_OK(sley_allreduce(comms[r], &sums[r][i], &sums[r][i], 1, SLEY_I32, SLEY_SUM,
                                        stream));
            }
            CHECK_OK(sley_allreduce(comms[r], &twice[r], &sums[r][CALLS - 1], 1, SLEY_I32, SLEY_SUM,
                                    stream));
            CHECK_OK(sley_send(comms[r], &names[r], 1, SLEY_I32, (r + 2) % RANKS, 0, stream));
            CHECK_OK(sley_group_end());
        }
        CHECK_OK(sley_group_end());
        for (int i = 0; i < 2; i++)
            CHECK_OK(sley_stream_wait(streams[i], SLEY_TIMEOUT_NEVER));
        for (int r = 0; r < RANKS; r++) {
            for (int i = 0; i < CALLS; i++)
                assert_int_equal(sums[r][i], 3 + RANKS * i);
            assert_int_equal(twice[r], RANKS * sums[r][CALLS - 1]);
            assert_int_equal(passed[r], names[(r + 1) % RANKS]);
        }
    }
    for (int i = 0; i < 2; i++)
        sley_stream_destroy(streams[i]);
    for (int r = 0; r < RANKS; r++)
        sley_comm_destroy(comms[r]);
    CHECK_FAILS(sley_group_end(), SLEY_EINVAL, "has not started a group");
}

static void opposite_orders(sley_comm *comm, void *options)
{
    int rank = sley_comm_rank(comm);
    sley_comm *comms[2] = {comm};
    CHECK_OK(sley_comm_split(&comms[1], comm, 0, rank, options));
    int values[2] = {rank + 1, rank + 10};
    CHECK_OK(sley_group_start());
    for (int i = rank; i < rank + 2; i++)
        CHECK_OK(
            sley_broadcast(comms[i % 2], &values[i % 2], &values[i % 2], 1, SLEY_I32, i % 2, NULL));
    CHECK_OK(sley_group_end());
    CHECK(values[0] == 1 && values[1] == 11);
    sley_comm_destroy(comms[1]);
}

static void test_communicators_in_opposite_orders(void **state)
{
    (void)state;
    run_threads(2, NULL, opposite_orders, NULL);
    run_threads(2, NULL, opposite_orders,
                &(sley_comm_options){sizeof(sley_comm_options), .share = 1});
}

/* Rank 1 answers on one handle what it hears on the other, and uses no group. */
static void echo_across_handles(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_comm *comms[2] = {comm};
    CHECK_OK(sley_comm_duplicate(&comms[1], comm,
                                 &(sley_comm_options){sizeof(sley_comm_options), .share = 1}));
    for (int out = 0; out < 2; out++) {
        int value = 10 + out;
        int echo = 0;
        if (sley_comm_rank(comm) == 0) {
            CHECK_OK(sley_group_start());
            CHECK_OK(sley_send(comms[out], &value, 1, SLEY_I32, 1, 0, NULL));
            CHECK_OK(sley_recv(comms[1 - out], &echo, 1, SLEY_I32, 1, 0, NULL));
        }
        CHECK_OK(sley_allreduce(comms[1 - out], &value, &value, 1, SLEY_I32, SLEY_SUM, NULL));
        if (sley_comm_rank(comm) == 0) {
            CHECK_OK(sley_group_end());
        } else {
            CHECK_OK(sley_recv(comms[out], &echo, 1, SLEY_I32, 0, 0, NULL));
            CHECK_OK(sley_send(comms[1 - out], &echo, 1, SLEY_I32, 0, 0, NULL));
        }
        CHECK(echo == 2 * (10 + out));
    }
    sley_comm_destroy(comms[1]);
}

static void test_messages_of_handles_that_share_move_together(void **state)
{
    (void)state;
    run_threads(2, &(sley_comm_options){sizeof(sley_comm_options), .timeout_us = 20000000},
                echo_across_handles, NULL);
}

/* One rank's first barrier is queued before the group that holds its peer's. */
static void test_a_busy_handle_does_not_hold_up_the_others(void **state)
{
    (void)state;
    sley_comm *comms[2];
    sley_stream *stream = NULL;
    CHECK_OK(sley_comm_init_all(comms, 2, NULL));
    CHECK_OK(sley_stream_create(&stream, NULL));
    for (int busy = 0; busy < 2; busy++) {
        CHECK_OK(sley_barrier(comms[busy], 10000000, stream));
        CHECK_OK(sley_group_start());
        CHECK_OK(sley_barrier(comms[1 - busy], 0, NULL));
        for (int r = 0; r < 2; r++)
            CHECK_OK(sley_barrier(comms[r], 0, NULL));
        CHECK_OK(sley_group_end());
        CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER));
    }
    sley_stream_destroy(stream);
    for (int r = 0; r < 2; r++)
        sley_comm_destroy(comms[r]);
}

int main(void)
{
    model_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_traffic),
        cmocka_unit_test(test_tags_are_received_in_any_order),
        cmocka_unit_test(test_any_source),
        cmocka_unit_test(test_processes_that_may_and_may_not_read_each_other),
        cmocka_unit_test(test_one_thread_drives_a_fused_matmul),
        cmocka_unit_test(test_one_thread_drives_all_ranks),
        cmocka_unit_test(test_communicators_in_opposite_orders),
        cmocka_unit_test(test_messages_of_handles_that_share_move_together),
        cmocka_unit_test(test_a_busy_handle_does_not_hold_up_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
