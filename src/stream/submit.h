/* How the layers above put their work on a stream. */
#ifndef SLEY_STREAM_SUBMIT_H
#define SLEY_STREAM_SUBMIT_H

#include <sley/stream.h>

/* The largest payload: a grouped matmul's two lists of views fit. */
#define SLEY_STREAM_MAX_PAYLOAD ((size_t)320 * 1024)

/* Called exactly once, in stream order. `cancelled` is true when earlier work on the stream has
 * failed and no wait has reported that yet: the task then only releases what it holds. A failure
 * that it returns is taken, with the thread's last error, to whoever waits for the stream. */
typedef sley_status sley_task_fn(void *payload, bool cancelled);

/* Take the stream's next place, waiting for room if the queue is full, and give `bytes` of
 * storage, aligned for any type. Allocates nothing. On success the caller fills the payload and
 * then calls sley_stream_commit(); other threads that submit wait in between. */
sley_status sley_stream_reserve(sley_stream *stream, sley_task_fn *task, size_t bytes,
                                void **payload);

void sley_stream_commit(sley_stream *stream);

#endif
