/* Keeping objects alive while queued or grouped work uses them. */
#ifndef PYTHON_HOLD_H
#define PYTHON_HOLD_H

#include "handle.h"

/* A CUDA stream keeps nothing: its arrays' allocators free them in stream order. */
static inline bool stream_holds(const struct handle *stream)
{
    return stream && stream->memory == SLEY_MEMORY_HOST;
}

/* An event that marks the end of what is now on `stream`, or null. Call it without the GIL. */
sley_event *hold_mark(sley_stream *stream);

/* Keep `objects`, a list, until `stream` reaches `mark`; with no mark, for ever. Takes
 * over both. */
void hold_until(struct handle *stream, sley_event *mark, PyObject *objects);

/* Drop what the stream has passed. This may change the last error. */
void holds_sweep(struct handle *stream);

/* Abort the communicators that have work on the stream. */
void holds_abort(struct handle *stream);

bool group_is_open(void);

/* Keep `objects` until the work in this thread's group has run, and the handles among them, and
 * `stream`, open until it has been issued. `stream` may be null. Takes over the list. */
void hold_for_group(struct handle *stream, PyObject *objects);

/* Abort the communicators that have work in this thread's group. */
void group_abort(void);

extern PyMethodDef group_functions[];

#endif
