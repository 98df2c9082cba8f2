#include "device/launch.h"

#include "collective/planner/planner.h"
#include "comm/group.h"
#include "device/stream.h"

#include <string.h>

/* What a rank sends in all, up to which each algorithm beats the next. Flag-in-line doubles its
 * bytes to save a fence, and one-shot sends every peer everything to save a step. At a few hundred
 * GB/s these take the couple of microseconds that are saved. */
#define LINE_LIMIT (512 * 1024)
#define ONE_SHOT_LIMIT (2 * 1024 * 1024)

/* Sets a call on a GPU apart from the same call on the host. */
#define STAMP_SALT 0x677075

sley_status sley_launch_prepare(struct sley_launch *launch, sley_comm *comm, sley_stream *stream,
                                sley_launch_fn *run)
{
    *launch = (struct sley_launch){.run = run,
                                   .stream = sley_cuda_stream(stream)->handle,
                                   .caller = pthread_self(),
                                   .timeout_us = comm->timeout_us};
    return sley_attachment_for(&launch->self, comm, stream);
}

/* A graph cannot wait for work outside it, so a capture starts an order of its own. */
sley_status sley_launch_follow(const struct sley_launch *launch, void *stream)
{
    const struct sley_attachment *self = launch->self;
    if (launch->capture == 0)
        return self->gpu->stream_follow(stream, self->last);
    return launch->capture == self->capture ? self->gpu->stream_follow(stream, self->last_captured)
                                            : SLEY_OK;
}

sley_status sley_launch_mark(const struct sley_launch *launch, void *stream)
{
    struct sley_attachment *self = launch->self;
    if (launch->capture != 0)
        self->capture = launch->capture;
    return self->gpu->event_record(launch->capture ? self->last_captured : self->last, stream);
}

static sley_status enqueue(struct sley_launch *launch)
{
    sley_status st = launch->run(launch);
    if (st == SLEY_OK)
        return sley_launch_mark(launch, launch->stream);
    /* Some of its work may be on the stream, and the rank's teardown must wait for that too. */
    struct sley_error error = *sley_error_last();
    sley_launch_mark(launch, launch->stream);
    return sley_error_raise(&error);
}

static sley_status take_stream(struct sley_launch *launch)
{
    if ((uintptr_t)launch->stream == SLEY_STREAM_PER_THREAD &&
        !pthread_equal(launch->caller, pthread_self()))
        return sley_fail(SLEY_EUNSUPPORTED, "another thread runs this group, so it cannot use "
                                            "cudaStreamPerThread; give it a stream of its own");
    sley_status st = launch->self->gpu->stream_capture(&launch->capture, launch->stream);
    return st == SLEY_OK ? sley_launch_follow(launch, launch->stream) : st;
}

static sley_status run_entered(struct sley_launch *launch, bool *began)
{
    sley_status st = take_stream(launch);
    if (st != SLEY_OK || launch->stamp.kind == 0)
        return st == SLEY_OK ? enqueue(launch) : st;
    *began = true;
    launch->stamp.detail = sley_mix(launch->stamp.detail, STAMP_SALT);
    st = sley_call_begin(&launch->call, launch->self->comm, &launch->stamp, false);
    return st == SLEY_OK ? sley_call_end(&launch->call, enqueue(launch)) : st;
}

sley_status sley_launch_run(struct sley_launch *launch, bool cancelled)
{
    const struct sley_attachment *self = launch->self;
    bool began = false;
    sley_status st = cancelled ? sley_fail_cancelled() : self->gpu->enter(self->device);
    if (st == SLEY_OK) {
        st = run_entered(launch, &began);
        self->gpu->leave();
    }
    if (launch->stamp.kind != 0 && !began)
        sley_call_skip(self->comm, launch->stamp.kind, sley_last_error());
    return st;
}

/* As on a stream, a failure cancels what follows it. */
static sley_status run_each(sley_comm *comm, void *const *launches, size_t count, bool cancelled)
{
    (void)comm;
    size_t i = 0;
    sley_status st = SLEY_OK;
    while (st == SLEY_OK && i < count)
        st = sley_launch_run(launches[i++], cancelled);
    if (i == count)
        return st;
    struct sley_error error = *sley_error_last();
    while (i < count)
        sley_launch_run(launches[i++], true);
    return sley_error_raise(&error);
}

sley_status sley_launch_submit(struct sley_launch *launch, size_t bytes)
{
    static const struct sley_batch launches = {run_each, .at_once = true};
    static const struct sley_batch on_workers = {.run = run_each};
    sley_comm *comm = launch->self->comm;
    const struct sley_batch *batch = launch->meets || launch->may_block ? &on_workers : &launches;
    if (sley_group_is_open())
        return sley_group_add_to_batch(comm, NULL, batch, launch, bytes);
    sley_order_drain(comm);
    return sley_launch_run(launch, false);
}

int sley_launch_shape(struct sley_fabric *fabric, const struct sley_fabric *model,
                      const struct sley_launch *launch, enum sley_shots algorithm, int64_t units)
{
    const struct sley_attachment *self = launch->self;
    *fabric = *model;
    fabric->ticket.number = (int64_t)launch->call.number;
    memcpy(fabric->ticket.stamp, &launch->stamp, sizeof launch->stamp);
    fabric->timeout_us = launch->timeout_us;
    fabric->hash = launch->call.hash;
    fabric->algorithm = algorithm;
    fabric->units = units;
    /* A unit for each thread, while there are blocks left. */
    int64_t each = algorithm == SLEY_SHOTS_TWO ? self->threads * model->ranks : self->threads;
    int most = model == &self->solo ? SLEY_FABRIC_LANES : self->blocks;
    return (int)sley_max(1, sley_min(most, sley_div_up(units, each)));
}

enum sley_shots sley_launch_choose(const struct sley_attachment *self, int64_t units)
{
    int peers = self->comm->size - 1;
    bool fits_lines = units <= (int64_t)self->blocks * SLEY_LINE_UNITS;
    switch (sley_plan_imposed(self->comm)) {
    case SLEY_ALGORITHM_FLAG_IN_LINE:
        return fits_lines ? SLEY_SHOTS_LINE : SLEY_SHOTS_ONE;
    case SLEY_ALGORITHM_ONE_SHOT:
        return SLEY_SHOTS_ONE;
    case SLEY_ALGORITHM_TWO_SHOT_PUT:
    case SLEY_ALGORITHM_TWO_SHOT_GET:
    case SLEY_ALGORITHM_TWO_SHOT_BROADCAST:
        return SLEY_SHOTS_TWO;
    default:
        break;
    }
    int64_t sent = units * SLEY_UNIT * peers;
    if (fits_lines && sent <= LINE_LIMIT)
        return SLEY_SHOTS_LINE;
    return peers <= 1 || sent <= ONE_SHOT_LIMIT ? SLEY_SHOTS_ONE : SLEY_SHOTS_TWO;
}
