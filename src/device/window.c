/* A device window is a share, with the table of its copies behind the caller's bytes. One that is
 * not destroyed by agreement stays with the attachment, which outlives it. */
#include "device/window.h"

#include "base/options.h"
#include "device/share.h"
#include "device/stream.h"
#include "onesided/exchange.h"
#include "onesided/move.h"
#include "onesided/signal.h"

#include <inttypes.h>

#define TABLE_ALIGNMENT 256
#define MAX_PITCH INT32_MAX /* what the copy engines take */
#define MAX_COPIES 512      /* for one transfer; CUDA's queue holds about twice as many */

static char *table_of(const char *data, size_t bytes)
{
    return (char *)data + sley_round_up((int64_t)bytes, TABLE_ALIGNMENT);
}

static sley_status open_entered(struct sley_attachment *self, const struct sley_call *call,
                                sley_window *window, size_t bytes)
{
    int64_t table_bytes = self->comm->size * (int64_t)sizeof(char *);
    struct sley_share *share = NULL;
    sley_status st = sley_share_open(&share, self, call,
                                     sley_round_up((int64_t)bytes, TABLE_ALIGNMENT) + table_bytes);
    if (st != SLEY_OK)
        return st;
    window->backend = &sley_cuda_backend;
    window->region = (struct sley_region){self->comm, .base = share->slab->memory};
    window->copies = share->copies;
    struct sley_gpu_copy table = {table_of(share->slab->memory, bytes), share->copies, table_bytes,
                                  .rows = 1};
    st = self->gpu->copy(&table, self->side);
    return st == SLEY_OK ? self->gpu->stream_wait(self->side) : st;
}

/* The ranks agree on the size before any spends memory, and none launches a kernel while another
 * still allocates. */
sley_status sley_device_open_window(const struct sley_call *call, sley_window *window, size_t bytes)
{
    struct sley_attachment *self = sley_attachment_of(call->comm);
    sley_status st = sley_exchange_sync(call);
    if (st == SLEY_OK)
        st = self->gpu->enter(self->device);
    if (st != SLEY_OK)
        return st;
    st = open_entered(self, call, window, bytes);
    self->gpu->leave();
    return st == SLEY_OK ? sley_exchange_sync(call) : st;
}

sley_status sley_device_close_window(const struct sley_call *call, sley_window *window)
{
    struct sley_attachment *self = sley_attachment_of(call->comm);
    struct sley_share *share =
        (struct sley_share *)(void *)((char *)window->copies - offsetof(struct sley_share, copies));
    /* Once all are here, all have launched whatever the GPU's work may be waiting for. */
    sley_status st = sley_exchange_sync(call);
    if (st == SLEY_OK)
        st = self->gpu->enter(self->device);
    if (st != SLEY_OK)
        return st;
    st = self->gpu->synchronize();
    if (st == SLEY_OK)
        st = sley_share_close(share, self, call);
    self->gpu->leave();
    return st;
}

sley_status sley_window_get_device(const sley_window *window, sley_device_window *view)
{
    sley_status st = sley_window_check_in(window, &sley_cuda_backend);
    if (st != SLEY_OK)
        return st;
    const sley_comm *comm = window->region.comm;
    sley_device_window ours = {.rank = comm->rank,
                               .ranks = comm->size,
                               .data = window->region.base,
                               .copies = (void *)table_of(window->region.base, window->bytes),
                               .failed = &sley_attachment_of(comm)->board->failed,
                               .timeout_us = comm->timeout_us};
    return sley_options_write(view, &ours, sizeof ours, "sley_device_window");
}

static char *at_peer(const sley_window *window, const void *own, int peer)
{
    return window->copies[peer] + sley_window_offset(window, (uintptr_t)own);
}

static bool is_pitched(const struct sley_rows *rows)
{
    return rows->axis.dst_step >= rows->run && rows->axis.dst_step <= MAX_PITCH &&
           rows->axis.src_step >= rows->run && rows->axis.src_step <= MAX_PITCH;
}

static sley_status check_copies(const struct sley_copy *copy)
{
    if (copy->bytes == 0)
        return SLEY_OK;
    struct sley_rows first = sley_copy_rows_at(copy, 0, copy->bytes);
    int64_t copies = copy->bytes / (is_pitched(&first) ? sley_rows_bytes(&first) : first.run);
    if (copies > MAX_COPIES)
        return sley_fail(SLEY_EUNSUPPORTED,
                         "the views' strides would take %" PRId64
                         " copies; the limit on a GPU is %d",
                         copies, MAX_COPIES);
    return SLEY_OK;
}

/* The copy engines tell the kinds of memory apart themselves, so the views are checked as if they
 * were the host's. */
static sley_status describe_copy(struct sley_copy *copy, const sley_window *window,
                                 const struct sley_access_request *request)
{
    if (!request->dst || !request->src)
        return sley_fail_null(request->dst ? "src" : "dst");
    sley_tensor dst = sley_tensor_as_host(request->dst);
    sley_tensor src = sley_tensor_as_host(request->src);
    sley_status st =
        sley_move_check_views(window, request->gets ? SLEY_MOVE_GET : SLEY_MOVE_PUT, &dst, &src);
    if (st != SLEY_OK || sley_tensor_count(&dst, dst.ndim) == 0)
        return st;
    sley_tensor *remote = request->gets ? &src : &dst;
    remote->data = at_peer(window, remote->data, request->peer);
    sley_copy_describe(copy, &dst, &src);
    if (sley_copy_stays(copy))
        copy->bytes = 0;
    else if (sley_tensors_collide(&dst, &src))
        return sley_fail(SLEY_EINVAL, "dst overlaps src");
    return check_copies(copy);
}

static sley_status run_copy(const struct sley_gpu *gpu, const struct sley_copy *copy, void *stream)
{
    sley_status st = SLEY_OK;
    for (int64_t done = 0; st == SLEY_OK && done < copy->bytes;) {
        struct sley_rows rows = sley_copy_rows_at(copy, done, copy->bytes);
        if (!is_pitched(&rows))
            rows.axis.count = 1;
        st = gpu->copy(&(struct sley_gpu_copy){rows.dst, rows.src, rows.run, rows.axis.count,
                                               rows.axis.dst_step, rows.axis.src_step},
                       stream);
        done += sley_rows_bytes(&rows);
    }
    return st;
}

static sley_status describe_signal(struct sley_signal_args *args, const sley_window *window,
                                   const struct sley_access_request *request)
{
    const sley_comm *comm = window->region.comm;
    uintptr_t address = (uintptr_t)request->signal;
    if (address % sizeof(int64_t) != 0 || !sley_window_holds(window, address, sizeof(int64_t)))
        return sley_signal_refuse(window, address, sizeof(int64_t));
    *args = (struct sley_signal_args){
        .board = sley_attachment_of(comm)->board,
        .signal =
            (void *)at_peer(window, request->signal, request->waits ? comm->rank : request->peer),
        .value = request->value,
        .timeout_us = sley_comm_timeout(comm, request->timeout_us),
        .waits = request->waits,
        .how = request->waits ? (int32_t)request->compare : (int32_t)request->op,
        .from = request->peer};
    if (!request->waits)
        return sley_signal_op_check(request->op);
    sley_status st = sley_timeout_check(request->timeout_us);
    return st == SLEY_OK ? sley_compare_check(request->compare) : st;
}

static sley_status check_peer(const sley_window *window, const struct sley_access_request *request)
{
    if (request->waits && request->peer == SLEY_ANY_RANK)
        return SLEY_OK;
    if (!sley_window_has_rank(window, request->peer))
        return sley_window_fail_rank(window, request->peer, request->waits ? "from" : "peer");
    if (!request->waits && !window->copies[request->peer])
        return sley_fail(SLEY_EUNSUPPORTED, "this GPU cannot reach the memory of rank %d",
                         request->peer);
    return SLEY_OK;
}

/* A stream starts nothing before the copy ahead of it has landed, so a fence has nothing to do. */
sley_status sley_device_access(sley_window *window, sley_stream *stream,
                               const struct sley_access_request *request)
{
    struct sley_attachment *self = NULL;
    struct sley_copy copy = {0};
    struct sley_signal_args signal = {0};
    sley_status st = sley_window_check_in(window, &sley_cuda_backend);
    if (st == SLEY_OK)
        st = sley_attachment_for(&self, window->region.comm, stream);
    if (st == SLEY_OK)
        st = check_peer(window, request);
    if (st == SLEY_OK && (request->gets || request->puts))
        st = describe_copy(&copy, window, request);
    if (st == SLEY_OK && (request->signals || request->waits))
        st = describe_signal(&signal, window, request);
    if (st == SLEY_OK)
        st = self->gpu->enter(self->device);
    if (st != SLEY_OK)
        return st;
    void *handle = sley_cuda_stream(stream)->handle;
    st = run_copy(self->gpu, &copy, handle);
    if (st == SLEY_OK && signal.signal)
        st = self->gpu->launch(SLEY_KERNEL_SIGNAL, 1, 1, &signal, handle);
    self->gpu->leave();
    return st;
}
