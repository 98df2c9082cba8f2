/* The timeline that SLEY_TRACE asks for. Events stay in memory until a flush, so recording one
 * costs a clock read and a lock. Any thread may call these. */
#ifndef SLEY_BASE_TRACE_H
#define SLEY_BASE_TRACE_H

#include "base/wait.h"

struct sley_trace_event {
    int rank;         /* in the process's first communicator: the timeline's "process" */
    int from;         /* 1 + the rank whose track of arrivals it is on; 0 for the thread's own */
    const char *kind; /* this and the names below are static, and need no escaping */
    const char *name;
    int64_t start_ns;
    struct {
        const char *name; /* null if unused */
        int64_t value;
    } details[2];
};

/* Open the file, if the setting names one. A rank calls this before start-up, so that the first of
 * a job empties the file before any writes to it. */
sley_status sley_trace_open(void);

/* The start of an event; 0 if nothing is traced. Relaxed: a lock guards the trace itself. */
static inline int64_t sley_trace_start(void)
{
    extern atomic_bool sley_tracing __attribute__((visibility("hidden")));
    return atomic_load_explicit(&sley_tracing, memory_order_relaxed) ? sley_now_ns() : 0;
}

/* Record an event that ends now. */
void sley_trace_add(const struct sley_trace_event *event);

/* The same in brief, if `start_ns` is not 0. */
static inline void sley_trace_end(int rank, const char *kind, const char *name, int64_t start_ns,
                                  const char *detail, int64_t value)
{
    if (start_ns != 0)
        sley_trace_add(
            &(struct sley_trace_event){rank, 0, kind, name, start_ns, {{detail, value}}});
}

/* What turns this host's clock into that of rank 0's host. */
void sley_trace_set_shift(int64_t shift_ns);

/* Add the events so far to the file, which is whole JSON afterwards. */
void sley_trace_flush(void);

#endif
