/* An event points to its latest record. Tasks and waiters hold the record, not the event. */
#include "base/memory.h"
#include "base/options.h"
#include "base/thread.h"
#include "base/wait.h"
#include "stream/running.h"
#include "stream/submit.h"

#include <stdlib.h>

struct record {
    atomic_int holders;
    const sley_stream *stream; /* alive until the record is reached */
    struct sley_bell bell;
    atomic_bool reached; /* publishes the members below */
    int64_t reached_ns;
    sley_status status;
    struct sley_error *failure; /* null if there was none, or no memory for a copy */
};

struct sley_event {
    pthread_mutex_t lock; /* guards `record` */
    struct record *record;
    unsigned fork_generation;
};

static void release(struct record *record)
{
    if (record && atomic_fetch_sub(&record->holders, 1) == 1) {
        free(record->failure);
        free(record);
    }
}

static sley_status check_event(const sley_event *event)
{
    if (!event)
        return sley_fail_null("event");
    if (event->fork_generation == sley_fork_generation())
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "the event belongs to the process that this one was forked from");
}

/* Give the event's record, or null, for the caller to release. */
static sley_status hold_record(sley_event *event, struct record **record)
{
    *record = NULL;
    sley_status st = check_event(event);
    if (st != SLEY_OK)
        return st;
    pthread_mutex_lock(&event->lock);
    *record = event->record;
    if (*record)
        atomic_fetch_add(&(*record)->holders, 1);
    pthread_mutex_unlock(&event->lock);
    return SLEY_OK;
}

static void replace_record(sley_event *event, struct record *record)
{
    pthread_mutex_lock(&event->lock);
    struct record *old = event->record;
    event->record = record;
    pthread_mutex_unlock(&event->lock);
    release(old);
}

static bool is_reached(void *arg)
{
    struct record *record = arg;
    return atomic_load(&record->reached);
}

static sley_status outcome(struct record *record)
{
    if (!record)
        return SLEY_OK;
    if (!is_reached(record))
        return sley_fail(SLEY_EPENDING, "the stream has not reached the event yet");
    if (record->failure)
        return sley_error_raise(record->failure);
    if (record->status != SLEY_OK)
        return sley_fail(record->status, "work ahead of the event failed");
    return SLEY_OK;
}

static sley_status await_record(struct record *record, int64_t timeout_us)
{
    if (record && !is_reached(record)) {
        if (sley_stream_is_running(record->stream))
            return sley_fail(SLEY_EINVAL,
                             "a callback cannot wait for an event behind it on its own stream");
        sley_wait(&(struct sley_wait){.ready = is_reached,
                                      .arg = record,
                                      .bell = &record->bell,
                                      .patience = SLEY_WAIT_SLEEP,
                                      .timeout_us = timeout_us});
    }
    return outcome(record);
}

/* The two tasks. Each has a held record as its payload, and releases it. */
static sley_status reach_task(void *payload, bool cancelled)
{
    struct record *record = *(struct record **)payload;
    if (cancelled) {
        const struct sley_error *failure = sley_stream_failure(record->stream);
        record->status = failure->status;
        record->failure = malloc(sizeof *failure);
        if (record->failure)
            *record->failure = *failure;
    }
    record->reached_ns = sley_now_ns();
    atomic_store(&record->reached, true);
    sley_bell_ring(&record->bell);
    release(record);
    return SLEY_OK;
}

static sley_status await_task(void *payload, bool cancelled)
{
    struct record *record = *(struct record **)payload;
    sley_status st = cancelled ? SLEY_OK : await_record(record, SLEY_TIMEOUT_NEVER);
    release(record);
    return st;
}

/* Takes over one hold on `record`, even on failure. */
static sley_status submit(sley_stream *stream, sley_task_fn *task, struct record *record)
{
    if (!stream)
        return task(&record, false);
    void *payload;
    sley_status st = sley_stream_reserve(stream, task, sizeof(struct record *), &payload);
    if (st != SLEY_OK) {
        release(record);
        return st;
    }
    *(struct record **)payload = record;
    sley_stream_commit(stream);
    return SLEY_OK;
}

sley_status sley_event_create(sley_event **event)
{
    if (!event)
        return sley_fail_null("event");
    sley_event *made = sley_alloc(sizeof *made, "an event");
    if (!made)
        return SLEY_ENOMEM;
    made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->fork_generation = sley_fork_generation();
    *event = made;
    return SLEY_OK;
}

void sley_event_destroy(sley_event *event)
{
    if (!event || event->fork_generation != sley_fork_generation())
        return;
    release(event->record);
    free(event);
}

sley_status sley_event_record(sley_event *event, sley_stream *stream)
{
    sley_status st = check_event(event);
    if (st != SLEY_OK)
        return st;
    struct record *record = sley_alloc(sizeof *record, "an event's record");
    if (!record)
        return SLEY_ENOMEM;
    atomic_init(&record->holders, 2); /* the task and the event */
    record->stream = stream;
    st = submit(stream, reach_task, record);
    // NOLINTBEGIN(clang-analyzer-unix.Malloc): the second hold keeps the record alive
    if (st == SLEY_OK)
        replace_record(event, record);
    else
        release(record);
    // NOLINTEND(clang-analyzer-unix.Malloc)
    return st;
}

sley_status sley_event_reset(sley_event *event)
{
    sley_status st = check_event(event);
    if (st == SLEY_OK)
        replace_record(event, NULL);
    return st;
}

sley_status sley_event_wait(sley_event *event, int64_t timeout_us)
{
    struct record *record;
    sley_status st = hold_record(event, &record);
    if (st == SLEY_OK)
        st = sley_timeout_check(timeout_us);
    if (st == SLEY_OK)
        st = await_record(record, timeout_us);
    release(record);
    return st;
}

sley_status sley_event_test(sley_event *event)
{
    struct record *record;
    sley_status st = hold_record(event, &record);
    if (st == SLEY_OK)
        st = outcome(record);
    release(record);
    return st;
}

static sley_status time_reached(sley_event *event, const char *name, int64_t *ns)
{
    struct record *record;
    sley_status st = hold_record(event, &record);
    if (st != SLEY_OK)
        return st;
    if (!record)
        return sley_fail(SLEY_EINVAL, "the %s event has not been recorded", name);
    st = outcome(record);
    if (st == SLEY_OK)
        *ns = record->reached_ns;
    release(record);
    return st;
}

sley_status sley_event_elapsed(int64_t *nanoseconds, sley_event *start, sley_event *end)
{
    if (!nanoseconds)
        return sley_fail_null("nanoseconds");
    int64_t from = 0;
    int64_t to = 0;
    sley_status st = time_reached(start, "start", &from);
    if (st == SLEY_OK)
        st = time_reached(end, "end", &to);
    if (st == SLEY_OK)
        *nanoseconds = to - from;
    return st;
}

sley_status sley_stream_wait_event(sley_stream *stream, sley_event *event)
{
    struct record *record;
    sley_status st = hold_record(event, &record);
    return st == SLEY_OK ? submit(stream, await_task, record) : st;
}
