/* Signals: what they order, how they compare, and how waits end. */
#include "views.h"

#define ROUNDS 500
#define WORDS 40
#define BRIEF_US 20000

struct mailbox {
    int64_t full, empty;
    int64_t data[WORDS];
};

/* Round the ring, by put and signal, put with signal, and add and signal in turn. */
static void relay(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, sizeof(struct mailbox));
    struct mailbox *box = own_copy(comm, window);
    int next = next_rank(comm);
    int previous = previous_rank(comm);
    int64_t data[WORDS];
    sley_tensor dst = sley_vector(box->data, SLEY_I64, WORDS);
    sley_tensor src = sley_vector(data, SLEY_I64, WORDS);
    for (int64_t round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++)
            data[i] = round % 3 == 2 ? i : round * i;
        if (round % 3 == 0) {
            CHECK_OK(
                sley_put_signal(window, &dst, &src, &box->full, SLEY_SIGNAL_ADD, 1, next, NULL));
        } else {
            CHECK_OK((round % 3 == 1 ? sley_put : sley_put_add)(window, &dst, &src, next, NULL));
            CHECK_OK(sley_signal(window, &box->full, SLEY_SIGNAL_SET, round, next, NULL));
        }
        CHECK_OK(sley_signal_wait(window, &box->full, SLEY_EQ, round, previous, 0, NULL));
        for (int i = 0; i < WORDS; i++)
            CHECK(box->data[i] == round * i);
        CHECK_OK(sley_signal(window, &box->empty, SLEY_SIGNAL_ADD, -1, previous, NULL));
        CHECK_OK(sley_signal_wait(window, &box->empty, SLEY_LE, -round, next, 0, NULL));
    }
    CHECK_OK(sley_window_destroy(window));
}
RANK_TEST(a_signal_never_overtakes_its_data, run_threads, 3, relay)

static void compare_all(sley_comm *comm, void *arg)
{
    (void)arg;
    static const int64_t values[] = {INT64_MIN, -1, 0, 1, INT64_MAX};
    sley_window *window = zeroed_window(comm, sizeof(int64_t));
    int64_t *signal = own_copy(comm, window);
    for (size_t i = 0; i < COUNT(values) * COUNT(values); i++) {
        int64_t a = values[i / COUNT(values)];
        int64_t b = values[i % COUNT(values)];
        int64_t seen = 0;
        CHECK_OK(sley_signal(window, signal, SLEY_SIGNAL_SET, a, 0, NULL));
        CHECK_OK(sley_signal_read(window, &seen, signal));
        CHECK(seen == a);
        bool expected[] = {[SLEY_EQ] = a == b, [SLEY_NE] = a != b, [SLEY_GT] = a > b,
                           [SLEY_GE] = a >= b, [SLEY_LT] = a < b,  [SLEY_LE] = a <= b};
        for (sley_compare c = SLEY_EQ; c <= SLEY_LE; c++) {
            CHECK(sley_signal_test(window, signal, c, b, 0) ==
                  (expected[c] ? SLEY_OK : SLEY_EPENDING));
            CHECK(sley_signal_wait(window, signal, c, b, SLEY_ANY_RANK, 1, NULL) ==
                  (expected[c] ? SLEY_OK : SLEY_ETIMEDOUT));
        }
    }
}
RANK_TEST(comparisons_are_signed, run_threads, 1, compare_all)

/* Rank 0 has a strided 2 x 2 array, with a signal for each rank. */
static void gather_signals(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, 64 * sizeof(int64_t));
    sley_tensor signals = sley_matrix(own_copy(comm, window), SLEY_I64, 2, 2);
    signals.stride[0] = 3;
    signals.stride[1] = 16;
    int rank = sley_comm_rank(comm);
    int from[] = {SLEY_NO_RANK, 1, 2, 3};
    int64_t *mine = (int64_t *)element_at(&signals, rank);
    int64_t index = -1;
    if (rank == 2)
        CHECK_OK(sley_signal(window, mine, SLEY_SIGNAL_SET, 1, 0, NULL));
    barrier(comm);
    if (rank == 0) {
        CHECK(sley_signal_test_all(window, &signals, SLEY_EQ, 1, from) == SLEY_EPENDING);
        CHECK(sley_signal_test_any(window, &index, &signals, SLEY_GT, 1, NULL) == SLEY_EPENDING);
        CHECK(index == -1);
        CHECK_OK(sley_signal_test_any(window, &index, &signals, SLEY_EQ, 1, NULL));
        CHECK(index == 2);
        CHECK_FAILS(sley_signal_wait_all(window, &signals, SLEY_EQ, 1, from, BRIEF_US, NULL),
                    SLEY_ETIMEDOUT, "ranks 1, 3");
        CHECK(error_blames(2, 1, 3));
    }
    barrier(comm); /* so the timeout has not failed the communicator */
    if (rank > 0) {
        CHECK_OK(sley_signal(window, mine, SLEY_SIGNAL_SET, 1, 0, NULL));
        return;
    }
    for (int i = 1; i < 4; i++) {
        CHECK_OK(sley_signal_wait_any(window, &index, &signals, SLEY_EQ, 1, from, 0));
        CHECK(from[index] == index);
        from[index] = SLEY_NO_RANK;
    }
    CHECK_FAILS(sley_signal_wait_any(window, &index, &signals, SLEY_EQ, 1, from, 0), SLEY_EINVAL,
                "no signal");
    CHECK_OK(sley_signal_wait_all(window, &signals, SLEY_EQ, 1, (int[]){SLEY_NO_RANK, 1, 2, 3}, 0,
                                  NULL));
    CHECK(sley_signal_test_all(window, &signals, SLEY_EQ, 1, NULL) == SLEY_EPENDING);
    CHECK_OK(sley_signal_test_all(window, &signals, SLEY_LE, 1, NULL));
}
RANK_TEST(all_and_any_of_an_array, run_threads, 4, gather_signals)

/* A wait at the head of one stream holds up neither the caller nor another stream. */
static void use_streams(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, sizeof(struct mailbox));
    struct mailbox *box = own_copy(comm, window);
    sley_stream *in = NULL;
    sley_stream *out = NULL;
    CHECK_OK(sley_stream_create(&in, NULL));
    CHECK_OK(sley_stream_create(&out, NULL));
    int64_t sent = 100 + sley_comm_rank(comm);
    int64_t received = 0;
    sley_tensor slot = sley_vector(box->data, SLEY_I64, 1);
    sley_tensor src = sley_vector(&sent, SLEY_I64, 1);
    sley_tensor dst = sley_vector(&received, SLEY_I64, 1);
    sley_tensor empty = sley_vector(&box->empty, SLEY_I64, 1);

    CHECK_OK(sley_signal_wait(window, &box->full, SLEY_EQ, 9, previous_rank(comm), 1, in));
    CHECK_OK(sley_put(window, &slot, &src, next_rank(comm), in));
    CHECK_FAILS(sley_stream_wait(in, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "is 0, not == 9");
    CHECK(error_blames(1, previous_rank(comm)));
    barrier(comm);
    CHECK(box->data[0] == 0);
    barrier(comm);

    CHECK_OK(sley_signal_wait(window, &box->full, SLEY_EQ, 1, previous_rank(comm), 0, in));
    CHECK_OK(sley_signal_wait_all(window, &empty, SLEY_EQ, 1, NULL, 0, in));
    CHECK_OK(sley_get(window, &dst, &slot, sley_comm_rank(comm), in));
    CHECK_OK(
        sley_put_signal(window, &slot, &src, &box->full, SLEY_SIGNAL_SET, 1, next_rank(comm), out));
    CHECK_OK(sley_fence(window, out));
    CHECK_OK(sley_signal(window, &box->empty, SLEY_SIGNAL_SET, 1, next_rank(comm), out));
    CHECK_OK(sley_flush(window, out));
    CHECK_OK(sley_window_destroy(window)); /* with all that still queued */
    CHECK(received == 100 + previous_rank(comm));
    sley_stream_destroy(in);
    sley_stream_destroy(out);
}
RANK_TEST(streams_keep_their_own_order, run_threads, 3, use_streams)

static void abort_waits(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, sizeof(int64_t));
    int64_t *signal = own_copy(comm, window);
    sley_ready_queue *queue = NULL;
    CHECK_OK(sley_ready_create(&queue, comm, 1));
    int64_t tile = 0;
    CHECK_OK(sley_barrier_among(comm, (int[]){0, 1, 2}, 3, 0, NULL)); /* outlasts the abort */
    if (sley_comm_rank(comm) == 0)
        CHECK(sley_signal_wait(window, signal, SLEY_EQ, 1, 1, SLEY_TIMEOUT_NEVER, NULL) ==
              SLEY_EABORTED);
    if (sley_comm_rank(comm) == 1)
        CHECK(sley_ready_wait(queue, &tile, SLEY_TIMEOUT_NEVER) == SLEY_EABORTED);
    if (sley_comm_rank(comm) == 2) {
        sleep_seconds(0.05);
        sley_comm_abort(comm);
    }
    CHECK(sley_signal_test(window, signal, SLEY_EQ, 1, 1) == SLEY_EABORTED);
    CHECK(error_blames(1, 2));
    CHECK_OK(sley_signal_test(window, signal, SLEY_EQ, 0, 1));
    sley_ready_destroy(queue);
    CHECK(sley_window_destroy(window) == SLEY_EABORTED);
}
RANK_TEST(an_abort_ends_every_wait, run_threads, 3, abort_waits)

/* Rank 1 does its part and leaves, which is no fault. Rank 2 leaves without. */
static void leave(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = zeroed_window(comm, 3 * sizeof(int64_t));
    int64_t *signals = own_copy(comm, window);
    sley_tensor all = sley_vector(signals, SLEY_I64, 3);
    const int from[] = {SLEY_NO_RANK, 1, 2};
    if (sley_comm_rank(comm) == 1)
        CHECK_OK(sley_signal(window, &signals[1], SLEY_SIGNAL_SET, 1, 0, NULL));
    if (sley_comm_rank(comm) == 2)
        CHECK_OK(sley_signal_wait(window, signals, SLEY_EQ, 1, 0, 0, NULL));
    if (sley_comm_rank(comm) != 0)
        return;
    CHECK(sley_signal_wait_all(window, &all, SLEY_EQ, 1, from, 100000, NULL) == SLEY_ETIMEDOUT);
    CHECK(sley_signal_wait(window, signals, SLEY_EQ, 1, SLEY_ANY_RANK, BRIEF_US, NULL) ==
          SLEY_ETIMEDOUT);
    CHECK_OK(sley_signal_wait(window, &signals[1], SLEY_EQ, 1, 1, 0, NULL));
    CHECK_OK(sley_signal(window, signals, SLEY_SIGNAL_SET, 1, 2, NULL));
    CHECK_FAILS(sley_signal_wait_all(window, &all, SLEY_EQ, 1, from, SLEY_TIMEOUT_NEVER, NULL),
                SLEY_EPEER, "destroyed its communicator");
    CHECK(error_blames(1, 2));
}
RANK_TEST(only_a_sender_that_left_too_soon_is_blamed, run_threads, 3, leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_never_overtakes_its_data),
        cmocka_unit_test(comparisons_are_signed),
        cmocka_unit_test(all_and_any_of_an_array),
        cmocka_unit_test(streams_keep_their_own_order),
        cmocka_unit_test(an_abort_ends_every_wait),
        cmocka_unit_test(only_a_sender_that_left_too_soon_is_blamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
