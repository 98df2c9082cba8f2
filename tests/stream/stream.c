#include "gate.h"
#include "support/values.h"

#include "base/error.h"
#include "stream/submit.h"

#include <pthread.h>
#include <string.h>
#include <sys/resource.h>

#define SUBMITTERS 3
#define TASKS_EACH 4000

struct numbered {
    int *next;
    int number;
    size_t bytes;
    unsigned char fill[];
};

static sley_status check_numbered(void *payload, bool cancelled)
{
    const struct numbered *task = payload;
    CHECK(!cancelled && (uintptr_t)payload % _Alignof(max_align_t) == 0);
    CHECK((*task->next)++ == task->number);
    for (size_t i = 0; i < task->bytes; i += 61)
        CHECK(task->fill[i] == (unsigned char)task->number);
    return SLEY_OK;
}

static void *submit_numbered(void *stream)
{
    static atomic_int seeds;
    uint64_t seed = (uint64_t)atomic_fetch_add(&seeds, 1);
    int next = 0;
    for (int i = 0; i < TASKS_EACH; i++) {
        int64_t largest = SLEY_STREAM_MAX_PAYLOAD - sizeof(struct numbered);
        size_t bytes = i % 97 == 0 ? largest - i % 2 : random_between(&seed, 0, 2000);
        void *payload;
        CHECK_OK(
            sley_stream_reserve(stream, check_numbered, sizeof(struct numbered) + bytes, &payload));
        struct numbered *task = payload;
        *task = (struct numbered){&next, i, bytes};
        memset(task->fill, i, bytes);
        sley_stream_commit(stream);
        if (random_between(&seed, 0, 150) == 0) {
            CHECK_OK(sley_stream_wait(stream, i % 2 ? SLEY_TIMEOUT_NEVER : 500000000));
            CHECK(next == i + 1);
        }
    }
    CHECK_OK(sley_stream_wait(stream, SLEY_TIMEOUT_DEFAULT));
    CHECK(next == TASKS_EACH);
    return NULL;
}

static void tasks_of_any_size_keep_each_threads_order(void **state)
{
    pthread_t threads[SUBMITTERS];
    for (int i = 0; i < SUBMITTERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, submit_numbered, *state), 0);
    for (int i = 0; i < SUBMITTERS; i++)
        pthread_join(threads[i], NULL);
}

static void work_runs_with_nobody_waiting(void **state)
{
    struct tally tally = {0};
    for (int i = 1; i <= 20; i++) {
        /* A prompt wait makes the worker hold back the next time, but not for ever. */
        CHECK_OK(sley_stream_call(*state, count, &tally));
        CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
        CHECK_OK(sley_stream_call(*state, count, &tally));
        while (tally.ran < 2 * i)
            sleep_seconds(0.0005);
    }
    CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
}

static sley_status note_thread(void *thread, bool cancelled)
{
    (void)cancelled;
    *(pthread_t *)thread = pthread_self();
    return SLEY_OK;
}

static int times_run_by_waiter(sley_stream *stream, int64_t timeout_us)
{
    int times = 0;
    for (int i = 0; i < 200; i++) {
        pthread_t thread;
        CHECK_OK(sley_stream_call(stream, note_thread, &thread));
        CHECK_OK(sley_stream_wait(stream, timeout_us));
        times += pthread_equal(thread, pthread_self()) != 0;
    }
    return times;
}

static void only_a_waiter_with_no_deadline_runs_the_work(void **state)
{
    AWAIT(times_run_by_waiter(*state, SLEY_TIMEOUT_NEVER) > 0);
    assert_int_equal(times_run_by_waiter(*state, 500000000), 0);
}

static void a_waits_own_timeout_leaves_the_work_running(void **state)
{
    atomic_bool open = false;
    struct tally tally = {0};
    CHECK_OK(sley_stream_call(*state, gate, &open));
    CHECK_OK(sley_stream_call(*state, count, &tally));
    double start = now_seconds();
    CHECK_FAILS(sley_stream_wait(*state, 20000), SLEY_EPENDING, "20000 us");
    assert_true(now_seconds() - start >= 0.02);
    assert_int_equal(sley_stream_test(*state), SLEY_EPENDING);
    open = true;
    CHECK_OK(sley_stream_wait(*state, 500000000));
    CHECK_OK(sley_stream_test(*state));
    assert_int_equal(tally.ran, 1);
}

static sley_status blame_ranks(void *arg, bool cancelled)
{
    time_out(arg, cancelled);
    sley_rankset_add(&sley_error_last()->ranks, 3);
    sley_rankset_add(&sley_error_last()->ranks, 1000);
    return SLEY_ETIMEDOUT;
}

static void the_first_failure_cancels_work_until_a_wait_returns_it(void **state)
{
    struct tally tally = {0};
    CHECK_OK(sley_stream_call(*state, count, &tally));
    CHECK_OK(sley_stream_call(*state, blame_ranks, "first"));
    CHECK_OK(sley_stream_call(*state, time_out, "second"));
    CHECK_OK(sley_stream_call(*state, count, &tally));
    while (tally.cancelled == 0)
        sleep_seconds(0.0005);
    CHECK_OK(sley_stream_call(*state, count, &tally));
    CHECK_FAILS(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "first");
    assert_true(error_blames(2, 3, 1000));
    assert_true(tally.ran == 1 && tally.cancelled == 2);

    CHECK_OK(sley_stream_call(*state, count, &tally));
    CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
    assert_int_equal(tally.ran, 2);
}

static sley_status return_status(void *status, bool cancelled)
{
    (void)cancelled;
    return *(sley_status *)status;
}

static void a_bare_status_gets_a_message_and_is_never_pending(void **state)
{
    sley_status status = SLEY_ENOMEM;
    sley_fail(SLEY_ENOMEM, "an older failure");
    CHECK_FAILS(sley_stream_call(NULL, return_status, &status), SLEY_ENOMEM, "callback returned");
    status = SLEY_EPENDING;
    CHECK_OK(sley_stream_call(*state, return_status, &status));
    CHECK_FAILS(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "callback returned");
}

static struct tally flood;

static sley_status misuse_own_stream(void *stream, bool cancelled)
{
    (void)cancelled;
    CHECK_FAILS(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER), SLEY_EINVAL, "own callback");
    sley_stream_destroy(stream);
    sley_status st = SLEY_OK;
    while (st == SLEY_OK)
        st = sley_stream_call(stream, count, &flood);
    CHECK_FAILS(st, SLEY_EINVAL, "full");
    return SLEY_OK;
}

static void a_callback_cannot_deadlock_its_own_stream(void **state)
{
    CHECK_OK(sley_stream_call(*state, misuse_own_stream, *state));
    CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
    CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
    assert_true(flood.ran > 1000);
}

static void destroy_finishes_the_queue(void **state)
{
    (void)state;
    struct tally tally = {0};
    for (int i = 0; i < 50; i++) {
        sley_stream *stream;
        CHECK_OK(sley_stream_create(&stream, NULL));
        for (int j = 0; j < i; j++)
            CHECK_OK(sley_stream_call(stream, count, &tally));
        sley_stream_destroy(stream);
        assert_int_equal(tally.ran, i * (i + 1) / 2);
    }
}

static void an_idle_stream_never_wakes(void **state)
{
    times_run_by_waiter(*state, SLEY_TIMEOUT_NEVER);
    sleep_seconds(0.05);
    struct rusage before;
    struct rusage after;
    getrusage(RUSAGE_SELF, &before);
    sleep_seconds(0.4);
    getrusage(RUSAGE_SELF, &after);
    /* This thread's own sleep counts, and a sanitizer's timer may. */
    assert_in_range(after.ru_nvcsw - before.ru_nvcsw, 0, 9);
    long cpu_us = (after.ru_utime.tv_sec - before.ru_utime.tv_sec) * 1000000 +
                  (after.ru_utime.tv_usec - before.ru_utime.tv_usec);
    assert_in_range(cpu_us, 0, 40000);
}

static void use_in_child(int rank, void *stream)
{
    (void)rank;
    CHECK_FAILS(sley_stream_call(stream, count, NULL), SLEY_EINVAL, "forked");
    CHECK_FAILS(sley_stream_wait(stream, SLEY_TIMEOUT_NEVER), SLEY_EINVAL, "forked");
    CHECK_FAILS(sley_stream_test(stream), SLEY_EINVAL, "forked");
    sley_stream_destroy(stream);
}

static void a_forked_child_is_refused(void **state)
{
    atomic_bool open = false;
    CHECK_OK(sley_stream_call(*state, gate, &open));
    fork_ranks(1, use_in_child, *state);
    open = true;
    CHECK_OK(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER));
}

static void bad_arguments_are_named(void **state)
{
    sley_stream *stream = NULL;
    void *payload;
    sley_stream_options tiny = {.size = sizeof tiny, .queue_bytes = 100};
    CHECK_FAILS(sley_stream_create(NULL, NULL), SLEY_EINVAL, "stream is null");
    CHECK_FAILS(sley_stream_create(&stream, &tiny), SLEY_EINVAL, "queue_bytes is 100");
    CHECK_FAILS(sley_stream_call(*state, NULL, NULL), SLEY_EINVAL, "fn is null");
    CHECK_FAILS(sley_stream_wait(*state, -2), SLEY_EINVAL, "timeout");
    CHECK_FAILS(sley_stream_reserve(*state, count, SLEY_STREAM_MAX_PAYLOAD + 1, &payload),
                SLEY_EINVAL, "limit");
    assert_null(stream);
    CHECK_OK(sley_stream_wait(NULL, SLEY_TIMEOUT_NEVER));
    CHECK_OK(sley_stream_test(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STREAM_TEST(tasks_of_any_size_keep_each_threads_order),
        STREAM_TEST(work_runs_with_nobody_waiting),
        STREAM_TEST(only_a_waiter_with_no_deadline_runs_the_work),
        STREAM_TEST(a_waits_own_timeout_leaves_the_work_running),
        STREAM_TEST(the_first_failure_cancels_work_until_a_wait_returns_it),
        STREAM_TEST(a_bare_status_gets_a_message_and_is_never_pending),
        STREAM_TEST(a_callback_cannot_deadlock_its_own_stream),
        cmocka_unit_test(destroy_finishes_the_queue),
        STREAM_TEST(an_idle_stream_never_wakes),
        STREAM_TEST(a_forked_child_is_refused),
        STREAM_TEST(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
