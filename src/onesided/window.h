/* A user's window, as the rest of this layer sees it. */
#ifndef SLEY_ONESIDED_WINDOW_H
#define SLEY_ONESIDED_WINDOW_H

#include "base/tensor.h"
#include "onesided/region.h"

#include <sley/signal.h>

/* The rank's newest window, which leads to the others; null if it has none. */
const sley_window *sley_windows_of(const sley_comm *comm);

struct sley_window {
    struct sley_handle handle;
    struct sley_region region;
    size_t bytes;
    uint64_t number; /* counts the communicator's windows from 1 */
    sley_window *next;
    /* Null unless it is in device memory. The region is then only this rank's copy, at stride 0. */
    const struct sley_backend *backend;
    char **copies;                                /* the back end's: each rank's, or null */
    _Alignas(SLEY_APART) _Atomic uint64_t queued; /* operations on streams that have not ended */
};

/* Refuse any pointer but a window of this process whose communicator takes operations, and which
 * is in the memory of `backend`. */
sley_status sley_window_check_in(const sley_window *window, const struct sley_backend *backend);

static inline sley_status sley_window_check(const sley_window *window)
{
    return sley_window_check_in(window, NULL);
}

/* The unchecked arguments of a one-sided call on a device's stream. One with no part is a fence. */
struct sley_access_request {
    bool gets, puts, signals, waits;
    const sley_tensor *dst, *src;
    int peer;
    const int64_t *signal;
    sley_signal_op op;
    sley_compare compare;
    int64_t value, timeout_us;
};

static inline sley_status sley_window_access(sley_window *window, sley_stream *stream,
                                             struct sley_access_request request)
{
    return sley_stream_backend(stream)->access(window, stream, &request);
}

/* Where an address in this rank's own copy lies in the window. */
static inline int64_t sley_window_offset(const sley_window *window, uintptr_t address)
{
    const struct sley_region *region = &window->region;
    return (int64_t)(address - (uintptr_t)sley_region_at(region, region->comm->rank, 0));
}

/* Whether `bytes` from `address` lie in this rank's own copy. */
static inline bool sley_window_holds(const sley_window *window, uintptr_t address, size_t bytes)
{
    size_t offset = (size_t)sley_window_offset(window, address);
    return offset <= window->bytes && bytes <= window->bytes - offset;
}

/* Refuse the span of what the message calls `name`, unless it is empty or in this rank's copy. */
sley_status sley_window_check_span(const sley_window *window, struct sley_span span,
                                   const char *name);

static inline bool sley_window_has_rank(const sley_window *window, int rank)
{
    return rank >= 0 && rank < window->region.comm->size;
}

/* SLEY_EINVAL for a rank that the window does not have. */
static inline sley_status sley_window_fail_rank(const sley_window *window, int rank,
                                                const char *name)
{
    return sley_fail(SLEY_EINVAL, "%s is %d, but the ranks are 0 to %d", name, rank,
                     window->region.comm->size - 1);
}

typedef sley_status sley_window_fn(sley_window *window, void *payload);

/* Queue `fn` with a copy of `payload`. The window is not freed until it has run or been cancelled.
 * It takes no turn in the communicator's order, so streams do not hold each other up. */
sley_status sley_window_enqueue(sley_window *window, sley_stream *stream, sley_window_fn *fn,
                                const void *payload, size_t bytes);

/* The same, or with a null stream call `fn` now. */
static inline sley_status sley_window_submit(sley_window *window, sley_stream *stream,
                                             sley_window_fn *fn, void *payload, size_t bytes)
{
    return stream ? sley_window_enqueue(window, stream, fn, payload, bytes) : fn(window, payload);
}

#endif
