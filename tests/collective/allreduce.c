/* The plain allreduce: its one order of summation, its arguments and its streams. */
#include "support/ranks.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

/* Values repeat with this period, which divides no chunk, so the reference stays cheap. */
#define PERIOD 509

static float term(sley_dtype dtype, int rank, size_t index)
{
    uint64_t random = index * SLEY_MAX_RANKS + rank;
    float rounded[1];
    store_real(rounded, dtype, 0, random_real(&random) * (1 << random_between(&random, 0, 9)));
    return (float)load_real(rounded, dtype, 0);
}

static float pairwise(sley_dtype dtype, int first, int count, size_t index)
{
    if (count == 1)
        return term(dtype, first, index);
    int half = 1;
    while (2 * half < count)
        half *= 2;
    return pairwise(dtype, first, half, index) + pairwise(dtype, first + half, count - half, index);
}

static void sum_and_check(sley_comm *comm, sley_dtype dtype, size_t count, bool in_place)
{
    size_t size = sley_dtype_size(dtype);
    float own[PERIOD];
    float want[PERIOD];
    for (size_t i = 0; i < PERIOD && i < count; i++) {
        store_real(own, dtype, (int64_t)i, term(dtype, sley_comm_rank(comm), i));
        store_real(want, dtype, (int64_t)i, pairwise(dtype, 0, sley_comm_size(comm), i));
    }
    char *src = guarded_alloc(count * size + 1); /* which misaligns it */
    char *dst = in_place ? src : guarded_alloc(count * size);
    for (size_t i = 0; i < count; i += PERIOD)
        memcpy(src + i * size, own, (count - i < PERIOD ? count - i : PERIOD) * size);
    CHECK_OK(sley_allreduce(comm, dst, src, count, dtype, SLEY_SUM, NULL));
    for (size_t i = 0; i < count; i += PERIOD)
        CHECK(memcmp(dst + i * size, want, (count - i < PERIOD ? count - i : PERIOD) * size) == 0);
    if (!in_place)
        guarded_free(dst, count * size);
    guarded_free(src, count * size + 1);
}

static void sum_all_sizes(sley_comm *comm, void *arg)
{
    (void)arg;
    static const size_t counts[] = {0, 1, 3, 14, 15, 28, 29, 1000, 9001, 70001, 2, 500009, 5};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        size_t mix = i + sley_comm_size(comm);
        sum_and_check(comm, (sley_dtype)(SLEY_F32 + mix % 3), counts[i], mix % 2);
    }
}

static void every_size_gives_the_pairwise_sum(void **state)
{
    (void)state;
    for (int size = 1; size <= 9; size++)
        run_threads(size == 9 ? 19 : size, NULL, sum_all_sizes, NULL);
}

static void misuse(sley_comm *comm, void *arg)
{
    (void)arg;
    int32_t data[4] = {1, 1, 1, 1};
    CHECK_FAILS(sley_allreduce(comm, NULL, data, 1, SLEY_I32, SLEY_SUM, NULL), SLEY_EINVAL,
                "dst is null");
    CHECK_FAILS(sley_allreduce(comm, data, data, 1, 99, SLEY_SUM, NULL), SLEY_EINVAL, "99");
    CHECK_FAILS(sley_allreduce(comm, data, data, 1, SLEY_I32, 77, NULL), SLEY_EINVAL, "77");
    CHECK_FAILS(sley_allreduce(comm, data, data, SIZE_MAX, SLEY_I32, SLEY_SUM, NULL), SLEY_EINVAL,
                "2^56");
    CHECK_FAILS(sley_allreduce(comm, data + 1, data, 2, SLEY_I32, SLEY_SUM, NULL), SLEY_EINVAL,
                "overlaps");
    CHECK_OK(sley_allreduce(comm, NULL, NULL, 0, SLEY_I32, SLEY_SUM, NULL));
    CHECK_OK(sley_allreduce(comm, data, data, 4, SLEY_I32, SLEY_SUM, NULL));
    CHECK(data[3] == 2);
}

static void a_call_that_all_refuse_does_no_harm(void **state)
{
    (void)state;
    run_threads(2, NULL, misuse, NULL);
}

static sley_status dawdle(void *arg, bool cancelled)
{
    (void)arg;
    (void)cancelled;
    sleep_seconds(0.002);
    return SLEY_OK;
}

static sley_status sum_in_turn(sley_comm *comm, void *arg, bool cancelled)
{
    CHECK(!cancelled);
    return sley_allreduce(comm, arg, arg, 1, SLEY_I64, SLEY_SUM, NULL);
}

/* Each rank spreads one chain of calls over its streams in its own way. */
static void use_streams(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_stream *streams[3] = {NULL};
    CHECK_OK(sley_stream_create(&streams[1], NULL));
    CHECK_OK(sley_stream_create(&streams[2], NULL));
    uint64_t random = (uint64_t)sley_comm_rank(comm);
    int64_t value = 1;
    for (int i = 0; i < 40; i++) {
        sley_stream *stream = streams[random_between(&random, 0, 2)];
        if (i % 5 == 0)
            CHECK_OK(sley_stream_call(stream, dawdle, NULL));
        if (i % 4 == 0)
            CHECK_OK(sley_comm_call(comm, sum_in_turn, &value, stream));
        else
            CHECK_OK(sley_allreduce(comm, &value, &value, 1, SLEY_I64, i % 2 ? SLEY_MAX : SLEY_SUM,
                                    stream));
    }
    for (int s = 1; s < 3; s++) {
        CHECK_OK(sley_stream_wait(streams[s], SLEY_TIMEOUT_DEFAULT));
        sley_stream_destroy(streams[s]);
    }
    CHECK(value == 1 << 20);
}

static void calls_keep_their_order_across_streams(void **state)
{
    (void)state;
    run_threads(2, NULL, use_streams, NULL);
}

/* One thread drives both ranks of two communicators, and the first is left half entered. */
static void communicators_advance_independently(void **state)
{
    (void)state;
    sley_comm *comms[4];
    sley_stream *streams[4];
    int32_t values[4] = {1, 2, 3, 4};
    CHECK_OK(sley_comm_init_all(comms, 2, NULL));
    CHECK_OK(sley_comm_init_all(comms + 2, 2, NULL));
    for (int i = 1; i <= 4; i++) {
        int r = i % 4;
        CHECK_OK(sley_stream_create(&streams[r], NULL));
        CHECK_OK(
            sley_allreduce(comms[r], &values[r], &values[r], 1, SLEY_I32, SLEY_SUM, streams[r]));
        if (i == 3) {
            CHECK_OK(sley_stream_wait(streams[3], SLEY_TIMEOUT_DEFAULT));
            assert_int_equal(sley_stream_test(streams[1]), SLEY_EPENDING);
        }
    }
    for (int r = 0; r < 4; r++) {
        sley_comm_destroy(comms[r]); /* lets its queued work end */
        assert_int_equal(values[r], r < 2 ? 3 : 7);
        sley_stream_destroy(streams[r]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_gives_the_pairwise_sum),
        cmocka_unit_test(a_call_that_all_refuse_does_no_harm),
        cmocka_unit_test(calls_keep_their_order_across_streams),
        cmocka_unit_test(communicators_advance_independently),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
