/* A stream is a queue and the right to drain it, which its worker and its waiters compete for. */
#include "base/log.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/thread.h"
#include "base/wait.h"
#include "stream/backend.h"
#include "stream/queue.h"
#include "stream/running.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_QUEUE_BYTES (INT64_C(8) << 20)
#define MAX_QUEUE_BYTES (INT64_C(1) << 30)
#define NOWHERE UINT64_MAX

/* A program that waits within PROMPT_NS of queuing is likely to do so again. Its worker then holds
 * back for GRACE_US: the waiter has a core and warm caches, while a thread just woken may have
 * landed on another rank's core. */
#define PROMPT_NS 20000
#define GRACE_US 50

struct sley_stream {
    const struct sley_backend *backend; /* if set, the members below do not exist */
    struct sley_queue queue;
    pthread_mutex_t submit_lock; /* held from reserve to commit */
    _Atomic int64_t committed_ns;
    unsigned fork_generation;

    pthread_t worker;
    struct sley_bell work;
    atomic_bool draining; /* some thread is the queue's reader */
    atomic_bool expect_waiter;
    atomic_bool stopping;

    struct sley_bell progress;
    _Atomic uint64_t wake_at; /* the nearest tail that a sleeper on `progress` waits for */

    pthread_mutex_t failure_lock; /* guards changes to the rest */
    atomic_bool failed;
    uint64_t failed_at;    /* the end of the entry that failed */
    uint64_t cancelled_to; /* the end of the last one cancelled */
    struct sley_error failure;
};

/* The streams that this thread is draining: several, if a callback waits for another stream. */
struct drain_frame {
    const sley_stream *stream;
    const struct drain_frame *outer;
};
static _Thread_local const struct drain_frame *innermost;

bool sley_stream_is_running(const sley_stream *stream)
{
    for (const struct drain_frame *frame = innermost; frame; frame = frame->outer) {
        if (frame->stream == stream)
            return true;
    }
    return false;
}

const struct sley_error *sley_stream_failure(const sley_stream *stream)
{
    return &stream->failure;
}

static bool cancel_if_failed(sley_stream *stream, uint64_t end)
{
    if (!atomic_load(&stream->failed))
        return false;
    pthread_mutex_lock(&stream->failure_lock);
    bool failed = atomic_load(&stream->failed);
    stream->cancelled_to = end;
    pthread_mutex_unlock(&stream->failure_lock);
    return failed;
}

static void keep_failure(sley_stream *stream, sley_status status, uint64_t end)
{
    pthread_mutex_lock(&stream->failure_lock);
    stream->failure = *sley_error_last();
    /* From a wait, SLEY_EPENDING must mean that wait's own timeout. */
    stream->failure.status = status == SLEY_EPENDING ? SLEY_ETIMEDOUT : status;
    stream->failed_at = end;
    stream->cancelled_to = end;
    atomic_store(&stream->failed, true);
    pthread_mutex_unlock(&stream->failure_lock);
}

/* Report a failure of the work before `target`. It is cleared unless it has also cancelled later
 * work, which a later wait must hear of. */
static sley_status take_failure(sley_stream *stream, uint64_t target)
{
    if (!atomic_load(&stream->failed))
        return SLEY_OK;
    sley_status st = SLEY_OK;
    pthread_mutex_lock(&stream->failure_lock);
    if (atomic_load(&stream->failed) && stream->failed_at <= target) {
        st = sley_error_raise(&stream->failure);
        atomic_store(&stream->failed, stream->cancelled_to > target);
    }
    pthread_mutex_unlock(&stream->failure_lock);
    return st;
}

static void run_entry(sley_stream *stream, struct sley_queue_entry *entry)
{
    bool cancelled = cancel_if_failed(stream, entry->end);
    sley_status st = entry->task(entry->payload, cancelled);
    if (st != SLEY_OK && !cancelled)
        keep_failure(stream, st, entry->end);
}

static bool is_empty(sley_stream *stream)
{
    return atomic_load(&stream->queue.tail) == atomic_load(&stream->queue.head);
}

/* Run the work before `target` on this thread, unless another is already doing so. */
static void try_drain(sley_stream *stream, uint64_t target)
{
    if (atomic_exchange(&stream->draining, true))
        return;
    struct drain_frame frame = {stream, innermost};
    innermost = &frame;
    struct sley_queue_entry *entry;
    while ((entry = sley_queue_peek(&stream->queue)) && entry->end <= target) {
        if (entry->task)
            run_entry(stream, entry);
        if (sley_queue_pop(&stream->queue, entry) >= atomic_load(&stream->wake_at)) {
            atomic_store(&stream->wake_at, NOWHERE);
            sley_bell_ring(&stream->progress);
        }
    }
    innermost = frame.outer;
    /* Pairs with sley_stream_commit(): it sees this store, or this thread sees its entry. */
    atomic_store(&stream->draining, false);
    if (!is_empty(stream))
        sley_bell_ring(&stream->work);
}

static bool is_stopping(void *arg)
{
    sley_stream *stream = arg;
    return atomic_load(&stream->stopping);
}

static bool needs_worker(void *arg)
{
    sley_stream *stream = arg;
    return is_stopping(stream) || (!is_empty(stream) && !atomic_load(&stream->draining));
}

static void *work(void *arg)
{
    sley_stream *stream = arg;
    for (;;) {
        struct sley_wait wait = {.ready = needs_worker,
                                 .arg = stream,
                                 .bell = &stream->work,
                                 .patience = SLEY_WAIT_SLEEP};
        sley_wait(&wait);
        if (is_stopping(stream))
            return NULL;
        if (atomic_exchange(&stream->expect_waiter, false))
            sley_wait(&(struct sley_wait){.ready = is_stopping,
                                          .arg = stream,
                                          .patience = SLEY_WAIT_SLEEP,
                                          .timeout_us = GRACE_US});
        else
            try_drain(stream, NOWHERE);
    }
}

struct tail_wait {
    sley_stream *stream;
    uint64_t target;
};

/* Also asks to be woken at the target. The drainer forgets all requests when it rings, and each
 * sleeper that it has woken too early then renews its own. */
static bool tail_reached(void *arg)
{
    const struct tail_wait *wait = arg;
    sley_stream *stream = wait->stream;
    uint64_t at = atomic_load(&stream->wake_at);
    while (wait->target < at && !atomic_compare_exchange_weak(&stream->wake_at, &at, wait->target))
        continue;
    return atomic_load(&stream->queue.tail) >= wait->target;
}

/* Sleeps at once, to leave this core to whoever drains the queue. */
static bool await_tail(sley_stream *stream, uint64_t target, int64_t timeout_us)
{
    struct tail_wait tail = {stream, target};
    return sley_wait(&(struct sley_wait){.ready = tail_reached,
                                         .arg = &tail,
                                         .bell = &stream->progress,
                                         .patience = SLEY_WAIT_SLEEP,
                                         .timeout_us = timeout_us}) == SLEY_OK;
}

static sley_status check_process(const sley_stream *stream)
{
    if (stream->fork_generation == sley_fork_generation())
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "the stream belongs to the process that this one was forked from");
}

static sley_status check_may_wait(const sley_stream *stream)
{
    if (sley_stream_is_running(stream))
        return sley_fail(SLEY_EINVAL, "a stream's own callback cannot wait for that stream");
    return check_process(stream);
}

sley_status sley_stream_reserve(sley_stream *stream, sley_task_fn *task, size_t bytes,
                                void **payload)
{
    if (sley_stream_backend(stream))
        return sley_fail(SLEY_EUNSUPPORTED, "this call does not take a CUDA stream");
    sley_status st = check_process(stream);
    if (st != SLEY_OK)
        return st;
    if (bytes > SLEY_STREAM_MAX_PAYLOAD)
        return sley_fail(SLEY_EINVAL, "a task of %zu bytes is over a stream's limit of %zu", bytes,
                         SLEY_STREAM_MAX_PAYLOAD);
    for (;;) {
        uint64_t tail_needed;
        pthread_mutex_lock(&stream->submit_lock);
        void *storage = sley_queue_reserve(&stream->queue, task, bytes, &tail_needed);
        if (storage) {
            *payload = storage;
            return SLEY_OK;
        }
        /* Unlocked while waiting, as the callback that must end first may be queuing too. */
        pthread_mutex_unlock(&stream->submit_lock);
        if (sley_stream_is_running(stream))
            return sley_fail(
                SLEY_EINVAL,
                "the stream's queue is full, and its own callback cannot wait for room");
        await_tail(stream, tail_needed, SLEY_TIMEOUT_NEVER);
    }
}

void sley_stream_commit(sley_stream *stream)
{
    if (sley_queue_publish(&stream->queue) && !atomic_load(&stream->draining))
        sley_bell_ring(&stream->work);
    /* Relaxed, here and in sley_stream_wait(): it is only a hint, and guards nothing. */
    atomic_store_explicit(&stream->committed_ns, sley_now_ns(), memory_order_relaxed);
    pthread_mutex_unlock(&stream->submit_lock);
}

sley_status sley_stream_wait(sley_stream *stream, int64_t timeout_us)
{
    sley_status st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK || !stream)
        return st;
    if (sley_stream_backend(stream))
        return sley_stream_backend(stream)->wait(stream, timeout_us);
    st = check_may_wait(stream);
    if (st != SLEY_OK)
        return st;
    uint64_t target = atomic_load(&stream->queue.head);
    /* A task cannot be left half way, so a thread with a deadline must not start one. */
    if (timeout_us <= 0) {
        int64_t committed = atomic_load_explicit(&stream->committed_ns, memory_order_relaxed);
        if (sley_now_ns() - committed < PROMPT_NS)
            atomic_store(&stream->expect_waiter, true);
        try_drain(stream, target);
    }
    if (!await_tail(stream, target, timeout_us))
        return sley_fail(SLEY_EPENDING, "the stream is still working after %" PRId64 " us",
                         timeout_us);
    return take_failure(stream, target);
}

sley_status sley_stream_test(sley_stream *stream)
{
    if (!stream)
        return SLEY_OK;
    if (sley_stream_backend(stream))
        return sley_stream_backend(stream)->test(stream);
    sley_status st = check_process(stream);
    if (st != SLEY_OK)
        return st;
    uint64_t target = atomic_load(&stream->queue.head);
    if (atomic_load(&stream->queue.tail) < target)
        return sley_fail(SLEY_EPENDING, "the stream is still working");
    return take_failure(stream, target);
}

sley_status sley_stream_create(sley_stream **stream, const sley_stream_options *options)
{
    if (!stream)
        return sley_fail_null("stream");
    sley_stream_options chosen;
    sley_status st = sley_options_read(&chosen, sizeof chosen, options, "sley_stream_options");
    if (st != SLEY_OK)
        return st;
    int64_t bytes = chosen.queue_bytes ? chosen.queue_bytes : DEFAULT_QUEUE_BYTES;
    if (bytes < SLEY_QUEUE_MIN_BYTES || bytes > MAX_QUEUE_BYTES)
        return sley_fail(SLEY_EINVAL,
                         "queue_bytes is %" PRId64 "; it must be %" PRId64 " to %" PRId64, bytes,
                         SLEY_QUEUE_MIN_BYTES, MAX_QUEUE_BYTES);

    sley_stream *made = sley_alloc(sizeof *made, "a stream");
    if (!made)
        return SLEY_ENOMEM;
    st = sley_queue_init(&made->queue, bytes);
    if (st != SLEY_OK)
        goto free_stream;
    made->submit_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->failure_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->fork_generation = sley_fork_generation();
    atomic_init(&made->wake_at, NOWHERE);
    st = sley_thread_start(&made->worker, "sley-stream", work, made);
    if (st != SLEY_OK)
        goto free_queue;
    *stream = made;
    return SLEY_OK;

free_queue:
    sley_queue_free(&made->queue);
free_stream:
    free(made);
    return st;
}

void sley_stream_destroy(sley_stream *stream)
{
    if (sley_stream_backend(stream)) {
        free(stream);
        return;
    }
    if (!stream || stream->fork_generation != sley_fork_generation())
        return;
    if (sley_stream_is_running(stream)) {
        sley_log(SLEY_LOG_WARN, "a stream's own callback cannot destroy it");
        return;
    }
    /* Callbacks may queue more as they run. */
    while (!is_empty(stream))
        await_tail(stream, atomic_load(&stream->queue.head), SLEY_TIMEOUT_NEVER);
    /* The thread that queued the last task may still be inside sley_stream_commit(). */
    pthread_mutex_lock(&stream->submit_lock);
    pthread_mutex_unlock(&stream->submit_lock);

    atomic_store(&stream->stopping, true);
    sley_bell_ring(&stream->work);
    pthread_join(stream->worker, NULL);
    if (atomic_load(&stream->failed))
        sley_log(SLEY_LOG_WARN, "a stream was destroyed with a failure that nobody waited for: %s",
                 stream->failure.message);
    sley_queue_free(&stream->queue);
    free(stream);
}
