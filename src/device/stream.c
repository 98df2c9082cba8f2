#include "device/stream.h"

#include "device/attachment.h"
#include "device/collective.h"
#include "device/gmm.h"
#include "device/load.h"
#include "device/message.h"
#include "device/pointer.h"
#include "device/window.h"

#include <stdlib.h>

sley_status sley_stream_wrap_cuda(sley_stream **stream, void *cuda_stream, int device)
{
    if (!stream)
        return sley_fail_null("stream");
    if (device < 0 || device >= SLEY_MAX_DEVICES)
        return sley_fail(SLEY_EINVAL, "device is %d; it must be from 0 to %d", device,
                         SLEY_MAX_DEVICES - 1);
    struct sley_cuda_stream *wrapper = malloc(sizeof *wrapper);
    if (!wrapper)
        return sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for a stream", sizeof *wrapper);
    *wrapper = (struct sley_cuda_stream){&sley_cuda_backend, cuda_stream, .device = device};
    *stream = (sley_stream *)(void *)wrapper;
    return SLEY_OK;
}

struct query {
    const struct sley_gpu *gpu;
    void *handle;
    sley_status status;
};

static bool has_ended(void *arg)
{
    struct query *query = arg;
    query->status = query->gpu->stream_test(query->handle);
    return query->status != SLEY_EPENDING;
}

/* With no time at all, it only looks. */
#define NO_TIME INT64_MIN

static sley_status stream_wait(sley_stream *stream, int64_t timeout_us)
{
    struct sley_cuda_stream *wrapper = sley_cuda_stream(stream);
    struct query query = {.handle = wrapper->handle};
    sley_status st = sley_gpu_enter(&query.gpu, wrapper->device);
    if (st != SLEY_OK)
        return st;
    if (timeout_us == NO_TIME)
        has_ended(&query);
    else if (timeout_us > 0)
        sley_wait(&(struct sley_wait){.ready = has_ended,
                                      .arg = &query,
                                      .patience = SLEY_WAIT_YIELD,
                                      .timeout_us = timeout_us});
    else
        query.status = query.gpu->stream_wait(query.handle);
    query.gpu->leave();
    sley_comm *comm = atomic_load(&wrapper->comm);
    if (query.status != SLEY_OK || !comm ||
        sley_comm_check_same(comm, atomic_load(&wrapper->serial)) != SLEY_OK)
        return query.status;
    return sley_control_status(comm->control);
}

static sley_status stream_test(sley_stream *stream)
{
    return stream_wait(stream, NO_TIME);
}

const struct sley_backend sley_cuda_backend = {.wait = stream_wait,
                                               .test = stream_test,
                                               .finalize = sley_attachment_finalize,
                                               .check_host = sley_device_check_host,
                                               .allreduce = sley_device_allreduce,
                                               .flow = sley_device_flow,
                                               .barrier = sley_device_barrier,
                                               .message = sley_device_message,
                                               .plan = sley_device_plan,
                                               .gmm = sley_device_gmm,
                                               .open_window = sley_device_open_window,
                                               .close_window = sley_device_close_window,
                                               .access = sley_device_access};
