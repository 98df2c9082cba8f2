#include "onesided/window.h"

#include "base/memory.h"
#include "base/options.h"
#include "onesided/engine.h"
#include "onesided/exchange.h"
#include "onesided/rounds.h"
#include "stream/submit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WINDOW_BYTES (INT64_C(1) << 46)

#define MAX_WINDOWS 32768 /* in a process */

SLEY_HANDLE_TABLE(handles, "window", sley_window, 256, MAX_WINDOWS);

sley_status sley_window_check_in(const sley_window *window, const struct sley_backend *backend)
{
    if (!sley_handle_is_ours(&handles, window))
        return sley_handle_refuse(&handles, window, "window");
    if (window->backend != backend)
        return sley_fail(SLEY_EUNSUPPORTED, "%s",
                         backend ? "the window is in host memory, and this call is for a GPU"
                                 : "the window is in CUDA memory, which takes only puts, gets, "
                                   "signals and their waits, on a CUDA stream");
    /* A window does not outlive its communicator, so that handle is good too. */
    const sley_comm *comm = window->region.comm;
    return atomic_load(&comm->phase) == SLEY_PHASE_READY ? SLEY_OK : sley_comm_check(comm);
}

/* A rank's windows. Their offsets only grow: the segment is sparse, and a range that is never
 * used again cannot be corrupted by a rank that wakes late. */
struct windows {
    struct sley_part part;
    sley_window *first;
    uint64_t made;
    int64_t next_offset;
};

const sley_window *sley_windows_of(const sley_comm *comm)
{
    const struct windows *windows = (struct windows *)atomic_load(&comm->parts[SLEY_PART_WINDOWS]);
    return windows ? windows->first : NULL;
}

static void window_free(sley_window *window)
{
    if (!window->backend)
        sley_region_unmap(&window->region);
    sley_handle_close(&handles, window);
}

static bool has_none_queued(void *arg)
{
    sley_window *window = arg;
    return atomic_load(&window->queued) == 0;
}

/* Even after a failure, nothing may still be on its way to a window that is freed. There is no
 * bell, which the last operation would have to ring after the window may have gone. */
static void settle(sley_window *window)
{
    sley_wait(
        &(struct sley_wait){.ready = has_none_queued, .arg = window, .patience = SLEY_WAIT_YIELD});
    sley_region_flush(&window->region);
}

static void windows_destroy(struct sley_part *part)
{
    struct windows *windows = (struct windows *)part;
    for (sley_window *window; (window = windows->first);) {
        windows->first = window->next;
        settle(window);
        window_free(window);
    }
    free(windows);
}

static sley_status windows_create(struct sley_part **part, sley_comm *comm)
{
    struct windows *windows = sley_alloc(sizeof *windows, "the list of windows");
    if (!windows)
        return SLEY_ENOMEM;
    windows->part.destroy = windows_destroy;
    windows->next_offset = sley_rounds_end(comm);
    *part = &windows->part;
    return SLEY_OK;
}

static sley_status check_request(const struct sley_backend **backend, sley_window **window,
                                 const sley_comm *comm, size_t bytes,
                                 const sley_window_options *given)
{
    sley_window_options options;
    sley_status st = sley_options_read(&options, sizeof options, given, "sley_window_options");
    if (st != SLEY_OK)
        return st;
    if (!window)
        return sley_fail_null("window");
    if (options.memory != SLEY_MEMORY_HOST && options.memory != SLEY_MEMORY_CUDA)
        return sley_fail(SLEY_EINVAL, "memory is %" PRId64 ", which is no sley_memory",
                         options.memory);
    *backend = options.memory == SLEY_MEMORY_CUDA ? sley_comm_backend(comm) : NULL;
    if (options.memory == SLEY_MEMORY_CUDA && !*backend)
        return sley_fail(SLEY_EUNSUPPORTED,
                         "a window can only be in host memory until sley_comm_attach_cuda()");
    if (bytes > MAX_WINDOW_BYTES)
        return sley_fail(SLEY_EINVAL, "a window of %zu bytes is past the limit of 2^46", bytes);
    return SLEY_OK;
}

static sley_status map_window(const struct sley_call *call, struct windows *windows,
                              sley_window *window, size_t bytes)
{
    int64_t stride = sley_round_up(sley_max((int64_t)bytes, 1), SLEY_SEGMENT_UNIT);
    /* The ranks agree on the size before any spends memory, and each has its own before any
     * uses a peer's. */
    sley_status st = sley_exchange_sync(call);
    if (st == SLEY_OK)
        st = sley_region_map(&window->region, call->comm, windows->next_offset, stride);
    if (st == SLEY_OK)
        st = sley_region_reserve(&window->region);
    if (st == SLEY_OK)
        st = sley_region_expose(&window->region);
    if (st == SLEY_OK)
        st = sley_exchange_sync(call);
    if (st == SLEY_OK)
        windows->next_offset += sley_region_span(call->comm, stride);
    return st;
}

static sley_status open_window(const struct sley_call *call, struct windows *windows, size_t bytes,
                               const struct sley_backend *backend)
{
    sley_window *window = sley_handle_open(&handles);
    if (!window)
        return SLEY_ENOMEM;
    sley_status st = backend ? backend->open_window(call, window, bytes)
                             : map_window(call, windows, window, bytes);
    if (st != SLEY_OK) {
        window_free(window);
        return st;
    }
    window->bytes = bytes;
    window->number = ++windows->made;
    window->next = windows->first;
    windows->first = window;
    return SLEY_OK;
}

sley_status sley_window_create(sley_window **window, sley_comm *comm, size_t bytes,
                               const sley_window_options *options)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_part *part = NULL;
    const struct sley_backend *backend = NULL;
    if (check_request(&backend, window, comm, bytes, options) != SLEY_OK ||
        sley_comm_part(comm, &part, SLEY_PART_WINDOWS, windows_create) != SLEY_OK)
        return sley_order_refuse(comm, NULL, SLEY_CALL_WINDOW_CREATE);
    struct windows *windows = (struct windows *)part;

    sley_order_drain(comm);
    struct sley_call call;
    struct sley_stamp stamp = {.kind = SLEY_CALL_WINDOW_CREATE,
                               .op = backend != NULL,
                               .count = bytes,
                               .detail = windows->made + 1};
    st = sley_call_begin(&call, comm, &stamp, false);
    if (st == SLEY_OK)
        st = sley_call_end(&call, open_window(&call, windows, bytes, backend));
    if (st == SLEY_OK)
        *window = windows->first;
    return st;
}

sley_status sley_window_destroy(sley_window *window)
{
    if (!window)
        return SLEY_OK;
    if (!sley_handle_is_ours(&handles, window))
        return sley_handle_refuse(&handles, window, "window");
    const struct sley_region *region = &window->region;
    sley_comm *comm = region->comm;

    sley_order_drain(comm);
    sley_engine_drain(comm);
    settle(window);
    struct sley_call call;
    struct sley_stamp stamp = {
        .kind = SLEY_CALL_WINDOW_DESTROY, .count = window->bytes, .detail = window->number};
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_call_begin(&call, comm, &stamp, false);
    if (st == SLEY_OK)
        st = sley_call_end(&call, window->backend ? window->backend->close_window(&call, window)
                                                  : sley_exchange_sync(&call));
    /* After a failure a peer may still be reading, so the pages stay until all have left. */
    if (st == SLEY_OK && !window->backend)
        sley_segment_discard(comm->segment, region->offset + comm->rank * region->stride,
                             region->stride);

    sley_window **link = &((struct windows *)atomic_load(&comm->parts[SLEY_PART_WINDOWS]))->first;
    while (*link != window)
        link = &(*link)->next;
    *link = window->next;
    window_free(window);
    return st;
}

size_t sley_window_bytes(const sley_window *window)
{
    return sley_handle_exists(&handles, window) ? window->bytes : 0;
}

void *sley_window_data(const sley_window *window, int rank)
{
    if (!sley_handle_exists(&handles, window) || !sley_window_has_rank(window, rank) ||
        !sley_region_is_direct(&window->region, rank))
        return NULL;
    return window->backend ? window->copies[rank] : sley_region_at(&window->region, rank, 0);
}

sley_status sley_window_check_span(const sley_window *window, struct sley_span span,
                                   const char *name)
{
    if (span.low == span.high || sley_window_holds(window, span.low, span.high - span.low))
        return SLEY_OK;
    if (!sley_window_holds(window, span.low, 0) && !sley_window_holds(window, span.high, 0))
        return sley_fail(SLEY_EINVAL,
                         "%s is outside the window: it must lie in this rank's own copy, "
                         "sley_window_data(window, %d)",
                         name, window->region.comm->rank);
    return sley_fail(
        SLEY_EINVAL,
        "%s reaches outside the window: it spans bytes %" PRId64 " to %" PRId64 " of %zu", name,
        sley_window_offset(window, span.low), sley_window_offset(window, span.high), window->bytes);
}

struct queued {
    sley_window *window;
    sley_window_fn *fn;
    max_align_t payload[];
};

static sley_status run_queued(void *arg, bool cancelled)
{
    struct queued *queued = arg;
    sley_status st = cancelled ? SLEY_OK : queued->fn(queued->window, queued->payload);
    atomic_fetch_sub(&queued->window->queued, 1);
    return st;
}

sley_status sley_window_enqueue(sley_window *window, sley_stream *stream, sley_window_fn *fn,
                                const void *payload, size_t bytes)
{
    void *storage = NULL;
    sley_status st =
        sley_stream_reserve(stream, run_queued, sizeof(struct queued) + bytes, &storage);
    if (st != SLEY_OK)
        return st;
    struct queued *queued = storage;
    queued->window = window;
    queued->fn = fn;
    if (bytes > 0)
        memcpy(queued->payload, payload, bytes);
    atomic_fetch_add(&window->queued, 1);
    sley_stream_commit(stream);
    return SLEY_OK;
}
