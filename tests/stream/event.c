#include "gate.h"

static sley_event *new_event(void)
{
    sley_event *event = NULL;
    CHECK_OK(sley_event_create(&event));
    return event;
}

static sley_stream *new_stream(void)
{
    sley_stream *stream = NULL;
    CHECK_OK(sley_stream_create(&stream, NULL));
    return stream;
}

static void a_stream_waits_for_the_record_that_it_was_given(void **state)
{
    atomic_bool open = false;
    struct tally tally = {0};
    sley_stream *follower = new_stream();
    sley_event *event = new_event();
    CHECK_OK(sley_stream_call(*state, gate, &open));
    CHECK_OK(sley_event_record(event, *state));
    CHECK_OK(sley_stream_wait_event(follower, event));
    CHECK_OK(sley_stream_call(follower, count, &tally));
    assert_int_equal(sley_event_test(event), SLEY_EPENDING);
    assert_int_equal(sley_event_wait(event, 1000), SLEY_EPENDING);

    /* None of these lets the follower through. */
    CHECK_OK(sley_event_reset(event));
    CHECK_OK(sley_event_test(event));
    CHECK_OK(sley_event_record(event, NULL));
    sley_event_destroy(event);
    assert_int_equal(sley_stream_wait(follower, 20000), SLEY_EPENDING);
    assert_int_equal(tally.ran, 0);

    open = true;
    CHECK_OK(sley_stream_wait(follower, SLEY_TIMEOUT_NEVER));
    assert_int_equal(tally.ran, 1);
    sley_stream_destroy(follower);
}

struct turn {
    int *counter;
    int parity;
};

static sley_status take_turn(void *arg, bool cancelled)
{
    const struct turn *turn = arg;
    CHECK(!cancelled && (*turn->counter)++ % 2 == turn->parity);
    return SLEY_OK;
}

static void two_streams_take_turns_through_one_event(void **state)
{
    int counter = 0;
    struct turn turns[2] = {{&counter, 0}, {&counter, 1}};
    sley_stream *streams[2] = {*state, new_stream()};
    sley_event *event = new_event();
    for (int i = 0; i < 4000; i++) {
        CHECK_OK(sley_stream_wait_event(streams[i % 2], event));
        CHECK_OK(sley_stream_call(streams[i % 2], take_turn, &turns[i % 2]));
        CHECK_OK(sley_event_record(event, streams[i % 2]));
    }
    CHECK_OK(sley_stream_wait_event(NULL, event));
    assert_int_equal(counter, 4000);
    sley_stream_destroy(streams[1]);
    CHECK_OK(sley_event_wait(event, SLEY_TIMEOUT_NEVER));
    sley_event_destroy(event);
}

static void a_failure_crosses_an_event(void **state)
{
    struct tally tally = {0};
    sley_stream *follower = new_stream();
    sley_event *event = new_event();
    CHECK_OK(sley_stream_call(*state, time_out, "the cause"));
    CHECK_OK(sley_event_record(event, *state));
    CHECK_FAILS(sley_event_wait(event, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "the cause");
    CHECK_FAILS(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "the cause");

    CHECK_OK(sley_stream_wait_event(follower, event));
    CHECK_OK(sley_stream_call(follower, count, &tally));
    CHECK_FAILS(sley_stream_wait(follower, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "the cause");
    assert_true(tally.ran == 0 && tally.cancelled == 1);

    CHECK_OK(sley_event_record(event, *state));
    CHECK_OK(sley_event_wait(event, SLEY_TIMEOUT_NEVER));
    sley_event_destroy(event);
    sley_stream_destroy(follower);
}

static void elapsed_time_spans_the_work(void **state)
{
    atomic_bool open = false;
    int64_t ns = 0;
    sley_event *start = new_event();
    sley_event *end = new_event();
    double began = now_seconds();
    CHECK_OK(sley_event_record(start, NULL));
    CHECK_FAILS(sley_event_elapsed(&ns, start, end), SLEY_EINVAL, "end event has not been");
    CHECK_OK(sley_stream_call(*state, gate, &open));
    CHECK_OK(sley_event_record(end, *state));
    assert_int_equal(sley_event_elapsed(&ns, start, end), SLEY_EPENDING);
    sleep_seconds(0.02);
    open = true;
    CHECK_OK(sley_event_wait(end, SLEY_TIMEOUT_NEVER));
    CHECK_OK(sley_event_elapsed(&ns, start, end));
    assert_in_range(ns, 20000000, (now_seconds() - began) * 1e9);
    sley_event_destroy(start);
    sley_event_destroy(end);
}

static sley_status wait_behind_self(void *stream, bool cancelled)
{
    (void)cancelled;
    sley_event *event = new_event();
    CHECK_OK(sley_event_record(event, stream));
    sley_status st = sley_event_wait(event, SLEY_TIMEOUT_NEVER);
    sley_event_destroy(event);
    return st;
}

static void use_in_child(int rank, void *event)
{
    (void)rank;
    CHECK_FAILS(sley_event_wait(event, SLEY_TIMEOUT_NEVER), SLEY_EINVAL, "forked");
    CHECK_FAILS(sley_event_record(event, NULL), SLEY_EINVAL, "forked");
}

static void misuse_is_an_error(void **state)
{
    sley_event *event = new_event();
    fork_ranks(1, use_in_child, event);
    CHECK_FAILS(sley_event_wait(event, -7), SLEY_EINVAL, "timeout");
    CHECK_FAILS(sley_event_record(NULL, *state), SLEY_EINVAL, "event is null");
    CHECK_FAILS(sley_stream_wait_event(*state, NULL), SLEY_EINVAL, "event is null");
    CHECK_OK(sley_stream_call(*state, wait_behind_self, *state));
    CHECK_FAILS(sley_stream_wait(*state, SLEY_TIMEOUT_NEVER), SLEY_EINVAL, "its own stream");
    /* The callback's own record may have been cancelled too. */
    sley_stream_wait(*state, SLEY_TIMEOUT_NEVER);
    sley_event_destroy(event);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STREAM_TEST(a_stream_waits_for_the_record_that_it_was_given),
        STREAM_TEST(two_streams_take_turns_through_one_event),
        STREAM_TEST(a_failure_crosses_an_event),
        STREAM_TEST(elapsed_time_spans_the_work),
        STREAM_TEST(misuse_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
