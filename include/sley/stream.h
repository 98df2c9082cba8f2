/* Streams, which are ordered queues of asynchronous work, and events, which mark places in them.
 *
 * Every operation takes a stream. A null stream means "on the host, now, on this thread".
 *
 * When queued work fails, the work behind it is cancelled until a wait for the stream has returned
 * that failure. The stream is then as good as new.
 *
 * Any threads may use a stream or an event at once, up to its destruction. A forked child may not:
 * it gets SLEY_EINVAL. */
#ifndef SLEY_STREAM_H
#define SLEY_STREAM_H

#include <sley/core.h>

typedef struct sley_stream sley_stream;

typedef struct sley_stream_options {
    size_t size; /* sizeof(sley_stream_options) */
    /* Room for queued work, from 1 MiB to 1 GiB; pages are spent on first use. A call that finds
     * the queue full waits for room. Default: 8 MiB. */
    int64_t queue_bytes;
} sley_stream_options;

/* A stream on the host, with a thread that runs its work and sleeps when there is none. */
SLEY_API sley_status sley_stream_create(sley_stream **stream, const sley_stream_options *options);

/* Let the queued work end, then free the stream. A failure that no wait has returned is logged.
 * Null is ignored; so, with a warning, is a call from the stream's own callback. */
SLEY_API void sley_stream_destroy(sley_stream *stream);

/* Wait for the work queued before this call. With no time limit, the caller may run it itself.
 *
 * SLEY_EPENDING  the timeout passed first; the work goes on, and can be waited for again.
 * SLEY_EINVAL    the caller is one of this stream's callbacks.
 * Otherwise the result is the work's first failure, with its message and ranks, or SLEY_OK. */
SLEY_API sley_status sley_stream_wait(sley_stream *stream, int64_t timeout_us);

/* The same, but gives SLEY_EPENDING at once instead of waiting. */
SLEY_API sley_status sley_stream_test(sley_stream *stream);

/* A host callback. If `cancelled`, it should only release what it holds, and its result is
 * ignored. To fail the stream, return sley_fail(). It must not use a communicator with the null
 * stream, which would wait for operations queued behind the callback: see sley_comm_call(). */
typedef sley_status sley_stream_fn(void *arg, bool cancelled);

/* Call `fn` exactly once in stream order, on the stream's thread or on one that waits for the
 * stream. If queuing fails, it is not called. */
SLEY_API sley_status sley_stream_call(sley_stream *stream, sley_stream_fn *fn, void *arg);

/* An event stands for its latest record. A call that is given an event takes the record that it
 * has at that moment, so the event may then be recorded again, reset or destroyed. An event with
 * no record counts as reached. */
typedef struct sley_event sley_event;

SLEY_API sley_status sley_event_create(sley_event **event);

/* Never waits. Null is ignored. */
SLEY_API void sley_event_destroy(sley_event *event);

/* Mark the end of the work now queued on `stream`. */
SLEY_API sley_status sley_event_record(sley_event *event, sley_stream *stream);

/* Forget the record. */
SLEY_API sley_status sley_event_reset(sley_event *event);

/* Wait until the stream has reached the record. The results are those of sley_stream_wait(), but
 * a failure ahead of the record stays with its stream too. */
SLEY_API sley_status sley_event_wait(sley_event *event, int64_t timeout_us);

/* The same, but gives SLEY_EPENDING at once instead of waiting. */
SLEY_API sley_status sley_event_test(sley_event *event);

/* The time from reaching `start` to reaching `end`; negative if `end` came first. Fails as
 * sley_event_test() does, and with SLEY_EINVAL if either has no record. */
SLEY_API sley_status sley_event_elapsed(int64_t *nanoseconds, sley_event *start, sley_event *end);

/* Hold back the later work of `stream` until the event is reached. A failure ahead of the record
 * fails this stream as well. */
SLEY_API sley_status sley_stream_wait_event(sley_stream *stream, sley_event *event);

#endif
