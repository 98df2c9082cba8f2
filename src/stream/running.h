/* What events and groups need to know of the stream whose task this thread is running. */
#ifndef SLEY_STREAM_RUNNING_H
#define SLEY_STREAM_RUNNING_H

#include "base/error.h"

#include <sley/stream.h>

/* Whether this thread is inside one of the tasks of `stream`, which is only compared. */
bool sley_stream_is_running(const sley_stream *stream);

/* In a task that was called as cancelled: the failure that cancelled it. */
const struct sley_error *sley_stream_failure(const sley_stream *stream);

#endif
