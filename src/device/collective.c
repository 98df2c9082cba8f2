/* Each call goes to a kernel or over the bridge, by what the ranks agree on alone. */
#include "device/collective.h"

#include "collective/allreduce/run.h"
#include "collective/flow.h"
#include "device/errands.h"
#include "device/pointer.h"

#include <string.h>

static sley_status check_buffer(const struct sley_launch *launch, const void *buffer,
                                struct sley_extent extent, const char *name)
{
    uintptr_t low = (uintptr_t)buffer + extent.offset;
    return sley_device_check_span(launch->self->device, (struct sley_span){low, low + extent.bytes},
                                  name);
}

/* An op that was made at run time is a function of the host's, or needs every rank's factor. */
static bool has_kernel(const struct sley_launch *launch)
{
    return launch->self->kernels && launch->stamp.op <= SLEY_BXOR;
}

static sley_status start(const struct sley_launch *launch, enum sley_kernel kernel, int blocks,
                         const void *args)
{
    return launch->self->gpu->launch(kernel, blocks, launch->self->threads, args, launch->stream);
}

struct allreduce {
    struct sley_launch launch;
    struct sley_allreduce job;
    enum sley_shots algorithm;
};

static sley_status launch_allreduce(struct sley_launch *launch)
{
    const struct allreduce *allreduce = (struct allreduce *)launch;
    const struct sley_allreduce *job = &allreduce->job;
    if (!has_kernel(launch))
        return sley_bridge_submit(launch, sley_errand_allreduce, job, sizeof *job);
    struct sley_allreduce_args args = {.combination = {job->dtype, job->op},
                                       .dst = {job->dst, job->bytes},
                                       .src = {(char *)job->src, job->bytes}};
    int blocks = sley_launch_shape(&args.fabric, &launch->self->fabric, launch,
                                   allreduce->algorithm, sley_div_up(job->bytes, SLEY_UNIT));
    return start(launch, SLEY_KERNEL_ALLREDUCE, blocks, &args);
}

sley_status sley_device_allreduce(sley_comm *comm, sley_stream *stream, struct sley_allreduce *job)
{
    static const sley_algorithm names[] = {[SLEY_SHOTS_LINE] = SLEY_ALGORITHM_FLAG_IN_LINE,
                                           [SLEY_SHOTS_ONE] = SLEY_ALGORITHM_ONE_SHOT,
                                           [SLEY_SHOTS_TWO] = SLEY_ALGORITHM_TWO_SHOT_PUT};
    struct allreduce allreduce = {.job = *job};
    struct sley_launch *launch = &allreduce.launch;
    struct sley_extent all = {0, job->bytes};
    if (sley_launch_prepare(launch, comm, stream, launch_allreduce) != SLEY_OK ||
        check_buffer(launch, job->dst, all, "dst") != SLEY_OK ||
        (job->src != job->dst && check_buffer(launch, job->src, all, "src") != SLEY_OK))
        return sley_order_refuse(comm, stream, SLEY_CALL_ALLREDUCE);
    launch->stamp = job->request.stamp;
    if (has_kernel(launch)) {
        allreduce.algorithm = sley_launch_choose(launch->self, sley_div_up(job->bytes, SLEY_UNIT));
        launch->stamp.width =
            sley_choice_pack(&(sley_choice){.algorithm = names[allreduce.algorithm]});
    }
    return sley_launch_submit(launch, sizeof allreduce);
}

struct flow {
    struct sley_launch launch;
    size_t bytes; /* that `listed` takes; it has lists only if the flow says so */
    struct sley_listed_flow listed;
};

static struct sley_device_span span_of(const void *buffer, const struct sley_blocks *blocks,
                                       int rank)
{
    struct sley_extent block = sley_block(blocks, rank);
    return (struct sley_device_span){block.bytes > 0 ? (char *)buffer + block.offset : NULL,
                                     block.bytes};
}

static sley_status start_flow(const struct sley_launch *launch, struct sley_flow_args *args,
                              int64_t longest)
{
    int blocks = sley_launch_shape(&args->fabric, &launch->self->fabric, launch, SLEY_SHOTS_ONE,
                                   sley_div_up(longest, SLEY_UNIT));
    return start(launch, SLEY_KERNEL_FLOW, blocks, args);
}

static sley_status launch_flow(struct sley_launch *launch)
{
    struct flow *whole = (struct flow *)launch;
    const struct sley_flow *flow = &whole->listed.flow;
    /* In an alltoallv no rank knows the longest block, and so how many steps to take. */
    if (!has_kernel(launch) || launch->stamp.kind == SLEY_CALL_ALLTOALLV)
        return sley_bridge_submit(launch, sley_errand_flow, flow, whole->bytes);
    sley_flow_relist(&whole->listed, launch->self->comm);
    struct sley_flow_args args = {0};
    if (flow->reduces)
        args.combination =
            (struct sley_combination){launch->stamp.dtype, (int32_t)launch->stamp.op};
    for (int r = 0; r < launch->self->comm->size; r++) {
        args.in[r] = span_of(flow->dst, &flow->in, r);
        args.out[r] = span_of(flow->src, &flow->out, r);
    }
    return start_flow(launch, &args, flow->longest);
}

sley_status sley_device_flow(sley_comm *comm, sley_stream *stream, struct sley_flow *flow,
                             size_t bytes)
{
    struct flow whole;
    struct sley_launch *launch = &whole.launch;
    if (sley_launch_prepare(launch, comm, stream, launch_flow) != SLEY_OK ||
        check_buffer(launch, flow->dst, sley_blocks_hull(&flow->in, comm->size), "dst") !=
            SLEY_OK ||
        check_buffer(launch, flow->src, sley_blocks_hull(&flow->out, comm->size), "src") != SLEY_OK)
        return sley_order_refuse(comm, stream, flow->request.stamp.kind);
    launch->stamp = flow->request.stamp;
    whole.bytes = bytes;
    memcpy(&whole.listed, flow, bytes);
    return sley_launch_submit(launch, offsetof(struct flow, listed) + bytes);
}

static sley_status launch_barrier(struct sley_launch *launch)
{
    return has_kernel(launch) ? start_flow(launch, &(struct sley_flow_args){0}, 0)
                              : sley_bridge_submit(launch, sley_errand_barrier, NULL, 0);
}

sley_status sley_device_barrier(sley_comm *comm, sley_stream *stream, int64_t timeout_us)
{
    struct sley_launch launch;
    if (sley_launch_prepare(&launch, comm, stream, launch_barrier) != SLEY_OK)
        return sley_order_refuse(comm, stream, SLEY_CALL_BARRIER);
    launch.stamp.kind = SLEY_CALL_BARRIER;
    launch.timeout_us = sley_comm_timeout(comm, timeout_us);
    return sley_launch_submit(&launch, sizeof launch);
}
