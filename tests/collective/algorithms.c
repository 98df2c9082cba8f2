/* Every allreduce algorithm against an independent pairwise sum, in every setting that it has. */
#include "support/ranks.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

/* Values repeat with this period, which divides no chunk, so the reference stays cheap. */
#define PERIOD 131
#define WINDOW_BYTES (1 << 21)

struct sum {
    sley_dtype dtype;
    size_t count;
    uint64_t seed; /* new for every call, so that stale staging shows */
    bool exact;    /* terms are small whole numbers, whose sum is the same in any order */
};

static double term(const struct sum *sum, int rank, size_t index)
{
    uint64_t random = (sum->seed * PERIOD + index) * SLEY_MAX_RANKS + rank;
    if (sum->exact)
        return (double)random_between(&random, -100, 100);
    double rounded;
    store_real(&rounded, sum->dtype, 0,
               random_real(&random) * (1 << random_between(&random, 0, 9)));
    return load_real(&rounded, sum->dtype, 0);
}

static double pairwise(const struct sum *sum, int first, int count, size_t index)
{
    if (count == 1)
        return term(sum, first, index);
    int half = 1;
    while (2 * half < count)
        half *= 2;
    double left = pairwise(sum, first, half, index);
    double right = pairwise(sum, first + half, count - half, index);
    return sum->dtype == SLEY_F64 ? left + right : (float)left + (float)right;
}

static void sum_and_check(sley_comm *comm, char *dst, char *src, const struct sum *sum)
{
    size_t size = sley_dtype_size(sum->dtype);
    size_t bytes = sum->count * size;
    size_t period = PERIOD * size;
    double own[PERIOD];
    double want[PERIOD];
    for (size_t i = 0; i < PERIOD && i < sum->count; i++) {
        store_real(own, sum->dtype, (int64_t)i, term(sum, sley_comm_rank(comm), i));
        store_real(want, sum->dtype, (int64_t)i, pairwise(sum, 0, sley_comm_size(comm), i));
    }
    for (size_t i = 0; i < bytes; i += period)
        memcpy(src + i, own, bytes - i < period ? bytes - i : period);
    CHECK_OK(sley_allreduce(comm, dst, src, sum->count, sum->dtype, SLEY_SUM, NULL));
    for (size_t i = 0; i < bytes; i += period) {
        size_t length = bytes - i < period ? bytes - i : period;
        CHECK(memcmp(dst + i, want, length) == 0);
        CHECK(dst == src || memcmp(src + i, own, length) == 0);
    }
}

static void sum_in_guarded_memory(sley_comm *comm, const struct sum *sum, bool in_place)
{
    size_t bytes = sum->count * sley_dtype_size(sum->dtype);
    char *src = guarded_alloc(bytes + 1); /* which misaligns it */
    char *dst = in_place ? src : guarded_alloc(bytes);
    sum_and_check(comm, dst, src, sum);
    if (!in_place)
        guarded_free(dst, bytes);
    guarded_free(src, bytes + 1);
}

static void force(sley_comm *comm, sley_choice choice, struct sum *sum)
{
    choice.size = sizeof choice;
    CHECK_OK(sley_comm_force(comm, &choice));
    sum->exact =
        choice.algorithm == SLEY_ALGORITHM_RING || choice.algorithm == SLEY_ALGORITHM_ATOMIC_ADD;
}

static void sum_by_each_algorithm(sley_comm *comm, void *arg)
{
    (void)arg;
    static const size_t counts[] = {0, 1, 7, 29, 1000, 120011};
    uint64_t seed = sley_comm_size(comm);
    for (int algorithm = 0; sley_algorithm_name(algorithm); algorithm++) {
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++, seed++) {
            struct sum sum = {SLEY_F32 + (seed + algorithm) % 4, counts[i], seed, false};
            force(comm, (sley_choice){.algorithm = algorithm}, &sum);
            sley_choice used = {.size = sizeof used};
            CHECK_OK(sley_comm_get_choice(comm, &used, sum.count, sum.dtype, SLEY_SUM));
            bool needs_hosts = algorithm > SLEY_ALGORITHM_ATOMIC_ADD;
            CHECK(used.algorithm == algorithm || needs_hosts ||
                  algorithm <= SLEY_ALGORITHM_FLAG_IN_LINE || sum.count == 0);
            sum_in_guarded_memory(comm, &sum, seed % 3 == 0);
        }
    }
}

static void every_algorithm_gives_the_pairwise_sum(void **state)
{
    (void)state;
    static const int sizes[] = {1, 2, 3, 4, 7, 18};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        run_threads(sizes[i], NULL, sum_by_each_algorithm, NULL);
}

/* Slots are reused with no acknowledgement, so each algorithm must leave them fit for any other,
 * however far a rank lags. */
static void mix_algorithms(sley_comm *comm, void *arg)
{
    uint64_t shared = *(const uint64_t *)arg;
    uint64_t own = shared + 1 + sley_comm_rank(comm);
    for (uint64_t round = 0; round < 150; round++) {
        size_t count = random_between(&shared, 0, 1 << random_between(&shared, 1, 12));
        struct sum sum = {random_between(&shared, SLEY_F32, SLEY_F64), count, round, false};
        sley_choice choice = {.algorithm = random_between(&shared, 0, SLEY_ALGORITHM_IN_NETWORK)};
        choice.protocol = random_between(&shared, 0, SLEY_PROTOCOL_STREAMING);
        choice.chunk_bytes = random_between(&shared, (int64_t)count / 2, 4 * (int64_t)count);
        force(comm, choice, &sum);
        if (random_between(&own, 0, 30) == 0)
            sleep_seconds(0.001);
        sum_in_guarded_memory(comm, &sum, random_between(&own, 0, 1));
        if (random_between(&shared, 0, 9) == 0)
            CHECK_OK(sley_barrier(comm, 0, NULL));
    }
}

static void algorithms_follow_each_other_in_any_order(void **state)
{
    (void)state;
    for (uint64_t size = 2; size <= 6; size += size / 2)
        run_threads((int)size, NULL, mix_algorithms, &size);
}

static void sum_on_channels(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_window *window = NULL;
    CHECK_OK(sley_window_create(&window, comm, WINDOW_BYTES, NULL));
    char *own = sley_window_data(window, sley_comm_rank(comm));
    for (int algorithm = SLEY_ALGORITHM_ONE_SHOT; sley_algorithm_name(algorithm); algorithm++) {
        struct sum sum = {algorithm % 2 ? SLEY_BF16 : SLEY_F32, 200003, algorithm, false};
        force(comm,
              (sley_choice){.algorithm = algorithm,
                            .protocol = SLEY_PROTOCOL_CACHED + algorithm / 2 % 2,
                            .channels = 3},
              &sum);
        sum_in_guarded_memory(comm, &sum, false);
        sum_and_check(comm, own, own + WINDOW_BYTES / 2, &sum);
    }
}

static void join_with_own_threads(int rank, void *arg)
{
    sley_comm *comm = NULL;
    sley_comm_options options = {.size = sizeof options, .threads = 1 + rank};
    CHECK_OK(sley_comm_init(&comm, arg, rank, 3, &options));
    sum_on_channels(comm, NULL);
    sley_comm_destroy(comm);
}

static void ranks_may_have_different_numbers_of_channels(void **state)
{
    (void)state;
    sley_unique_id id;
    assert_int_equal(sley_unique_id_create(&id), SLEY_OK);
    fork_ranks(3, join_with_own_threads, &id);
}

/* Each rank picks its own windows and offsets, and now and then ordinary memory. */
static void sum_in_windows(sley_comm *comm, void *arg)
{
    (void)arg;
    int rank = sley_comm_rank(comm);
    sley_window *windows[2];
    char *places[3] = {[2] = malloc(WINDOW_BYTES)};
    for (int i = 0; i < 2; i++) {
        CHECK_OK(sley_window_create(&windows[i], comm, WINDOW_BYTES, NULL));
        places[i] = sley_window_data(windows[i], rank);
    }
    uint64_t shared = 7;
    uint64_t own = 100 + rank;
    for (uint64_t round = 0; round < 60; round++) {
        size_t count = random_between(&shared, 1, 1 << random_between(&shared, 4, 16));
        struct sum sum = {random_between(&shared, SLEY_F32, SLEY_F64), count, round, false};
        sley_choice choice = {.algorithm = random_between(&shared, 0, SLEY_ALGORITHM_TWO_SHOT_GET)};
        choice.protocol = random_between(&shared, SLEY_PROTOCOL_CACHED, SLEY_PROTOCOL_STREAMING);
        force(comm, choice, &sum);
        int last_place = round % 4 == 0 ? 2 : 1;
        char *src = places[random_between(&own, 0, last_place)];
        char *dst = places[random_between(&own, 0, last_place)] + WINDOW_BYTES / 2;
        src += random_between(&own, 0, 999);
        dst += random_between(&own, 0, 999);
        sum_and_check(comm, random_between(&own, 0, 2) ? dst : src, src, &sum);
    }
    free(places[2]);
}

static void ranks_need_not_agree_on_where_their_buffers_are(void **state)
{
    (void)state;
    run_threads(2, NULL, sum_in_windows, NULL);
    run_threads(5, NULL, sum_in_windows, NULL);
}

static void take_maxima(sley_comm *comm, void *arg)
{
    (void)arg;
    for (int algorithm = 0; sley_algorithm_name(algorithm); algorithm++) {
        force(comm, (sley_choice){.algorithm = algorithm}, &(struct sum){0});
        int16_t data[300];
        for (int i = 0; i < 300; i++)
            data[i] = (int16_t)(i % 3 == sley_comm_rank(comm) ? i + algorithm : -i);
        CHECK_OK(sley_allreduce(comm, data, data, 300, SLEY_I16, SLEY_MAX, NULL));
        for (int i = 0; i < 300; i++)
            CHECK(data[i] == i + algorithm);
    }
}

static void an_algorithm_that_cannot_serve_gives_way(void **state)
{
    (void)state;
    run_threads(3, NULL, take_maxima, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_gives_the_pairwise_sum),
        cmocka_unit_test(algorithms_follow_each_other_in_any_order),
        cmocka_unit_test(ranks_may_have_different_numbers_of_channels),
        cmocka_unit_test(ranks_need_not_agree_on_where_their_buffers_are),
        cmocka_unit_test(an_algorithm_that_cannot_serve_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
