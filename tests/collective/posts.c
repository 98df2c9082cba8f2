/* Posts: messages that go on in the background. */
#include "support/ranks.h"

#include <signal.h>
#include <stdlib.h>

#define LONG_COUNT 300000 /* far more than a queue holds */

static int32_t *counting(size_t count, int32_t first)
{
    int32_t *data = malloc(count * sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = first + (int32_t)i;
    return data;
}

static void check_counts_from(int32_t *data, size_t count, int32_t first)
{
    for (size_t i = 0; i < count; i++)
        CHECK(data[i] == first + (int32_t)i);
    free(data);
}

static int finish(sley_posted *post)
{
    int peer = -1;
    CHECK_OK(sley_posted_wait(post, &peer, SLEY_TIMEOUT_DEFAULT));
    sley_posted_destroy(post);
    return peer;
}

static void all_to_all(sley_comm *comm, void *arg)
{
    (void)arg;
    enum {
        RANKS = 3
    };
    int rank = sley_comm_rank(comm);
    for (size_t count = 3; count <= LONG_COUNT; count *= 10) {
        int32_t *out = counting(count, rank), *in[RANKS];
        sley_posted *sends[RANKS], *receives[RANKS];
        for (int peer = 0; peer < RANKS; peer++)
            CHECK_OK(sley_post_send(&sends[peer], comm, out, count, SLEY_I32, peer, 7));
        for (int peer = 0; peer < RANKS; peer++) {
            in[peer] = counting(count, -1);
            CHECK_OK(sley_post_recv(&receives[peer], comm, in[peer], count, SLEY_I32, peer, 7));
        }
        for (int peer = 0; peer < RANKS; peer++) {
            CHECK(finish(sends[peer]) == peer);
            CHECK(finish(receives[peer]) == peer);
            check_counts_from(in[peer], count, peer);
        }
        free(out);
    }
}

static void every_rank_may_send_before_it_receives(void **state)
{
    (void)state;
    run_threads(3, NULL, all_to_all, NULL);
}

/* Rank 1 reaches each barrier only if rank 0's post moves while rank 0 waits in that barrier. */
static void beside_a_barrier(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    int32_t *out = counting(LONG_COUNT, rank), *in = counting(LONG_COUNT, -1);
    sley_posted *send = NULL, *receive = NULL;
    if (rank == 0)
        CHECK_OK(sley_post_send(&send, comm, out, LONG_COUNT, SLEY_I32, 1, 0));
    else
        CHECK_OK(sley_recv(comm, in, LONG_COUNT, SLEY_I32, 0, 0, NULL));
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    sleep_seconds(0.2); /* the postman falls asleep */
    if (rank == 0)
        CHECK_OK(sley_post_recv_any(&receive, comm, in, LONG_COUNT, SLEY_I32, 0));
    else
        CHECK_OK(sley_send(comm, out, LONG_COUNT, SLEY_I32, 0, 0, NULL));
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK(rank == 1 || (finish(send) == 1 && finish(receive) == 1));
    check_counts_from(in, LONG_COUNT, 1 - rank);
    free(out);
}

static void posts_move_during_a_collective_and_pair_with_plain_calls(void **state)
{
    (void)state;
    run_threads(2, NULL, beside_a_barrier, NULL);
}

static void unanswered(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    int32_t value = rank;
    sley_posted *post = NULL;
    CHECK_OK(sley_post_recv(&post, comm, &value, 1, SLEY_I32, 1 - rank, 1));
    CHECK(sley_posted_test(post, NULL) == SLEY_EPENDING);
    CHECK(sley_posted_wait(post, NULL, 20000) == SLEY_EPENDING);
    int32_t other = -1;
    CHECK_OK(sley_send(comm, &rank, 1, SLEY_I32, 1 - rank, 2, NULL));
    CHECK_OK(sley_recv(comm, &other, 1, SLEY_I32, 1 - rank, 2, NULL));
    CHECK(other == 1 - rank && value == rank);
    CHECK_OK(sley_comm_finalize(comm));
}

static void a_receive_may_stay_unanswered(void **state)
{
    (void)state;
    run_threads(2, NULL, unanswered, NULL);
}

static void stalled(sley_comm *comm, void *arg)
{
    (void)arg;
    while (sley_comm_rank(comm) != 0 && sley_comm_status(comm) == SLEY_OK)
        sleep_seconds(0.01);
    if (sley_comm_rank(comm) != 0)
        return;
    int32_t values[2];
    sley_posted *from_1 = NULL, *from_2 = NULL;
    CHECK_OK(sley_post_recv(&from_1, comm, &values[0], 1, SLEY_I32, 1, 0));
    CHECK_OK(sley_post_recv(&from_2, comm, &values[1], 1, SLEY_I32, 2, 0));
    CHECK_FAILS(sley_comm_set_timeout(comm, 0), SLEY_EINVAL, "timeout_us is 0");
    CHECK_OK(sley_comm_set_timeout(comm, 50000));
    CHECK_FAILS(sley_posted_wait(from_2, NULL, SLEY_TIMEOUT_DEFAULT), SLEY_ETIMEDOUT,
                "after 0.05 s");
    CHECK(error_blames(1, 2));
    CHECK(sley_posted_test(from_1, NULL) == SLEY_ETIMEDOUT);
}

static void a_timeout_blames_only_the_awaited_peer(void **state)
{
    (void)state;
    run_threads(3, NULL, stalled, NULL);
}

static void bereft(sley_comm *comm, void *arg)
{
    (void)arg;
    if (sley_comm_rank(comm) == 1)
        raise(SIGKILL);
    int32_t value = 0;
    sley_posted *post = NULL;
    sley_status st = sley_post_recv(&post, comm, &value, 1, SLEY_I32, 1, 0);
    while (st == SLEY_OK && (st = sley_posted_test(post, NULL)) == SLEY_EPENDING)
        st = SLEY_OK;
    CHECK(st == SLEY_EPEER && error_blames(1, 1));
}

static void testing_finds_a_dead_peer(void **state)
{
    (void)state;
    run_processes(2, NULL, bereft, NULL);
}

static void misuse(sley_comm *comm, void *arg)
{
    (void)arg;
    int32_t value = 0;
    sley_posted *post = NULL;
    CHECK_FAILS(sley_post_send(NULL, comm, &value, 1, SLEY_I32, 0, 0), SLEY_EINVAL, "post is null");
    CHECK_FAILS(sley_post_recv(&post, comm, &value, 1, SLEY_I32, 1, 0), SLEY_EINVAL, "peer is 1");
    CHECK_OK(sley_post_recv(&post, comm, &value, 1, SLEY_I32, 0, 5));
    sley_posted_destroy(post);
    CHECK_FAILS(sley_posted_test(post, NULL), SLEY_EINVAL, "has been destroyed");
    CHECK_OK(sley_send(comm, &(int32_t){1}, 1, SLEY_I32, 0, 5, NULL));
    CHECK_OK(sley_recv(comm, &(int32_t){0}, 1, SLEY_I32, 0, 5, NULL));
    CHECK(value == 0);

    int32_t *data = counting(LONG_COUNT, 0);
    CHECK_OK(sley_post_send(&post, comm, data, LONG_COUNT, SLEY_I32, 0, 6));
    sley_posted_destroy(post);
    free(data);
    CHECK_FAILS(sley_comm_status(comm), SLEY_EABORTED, "gave up a posted send with tag 6");
}

static void misuse_is_named_and_a_receive_can_be_withdrawn(void **state)
{
    (void)state;
    run_threads(1, NULL, misuse, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_may_send_before_it_receives),
        cmocka_unit_test(posts_move_during_a_collective_and_pair_with_plain_calls),
        cmocka_unit_test(a_receive_may_stay_unanswered),
        cmocka_unit_test(a_timeout_blames_only_the_awaited_peer),
        cmocka_unit_test(testing_finds_a_dead_peer),
        cmocka_unit_test(misuse_is_named_and_a_receive_can_be_withdrawn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
