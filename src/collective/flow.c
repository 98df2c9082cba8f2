/* Ranks go in step on the exchange's first lane. Each posts every step, if only empty, and only
 * after it has read the step before; so hearing from all on one step frees the earlier slots. */
#include "collective/flow.h"

#include "collective/across/across.h"
#include "collective/claim.h"
#include "collective/planner/caches.h"
#include "kernel/bypass.h"

#include <string.h>

/* A block moves in about this many chunks, so that copying in and copying out overlap. */
#define PIPELINE_DEPTH 4
/* A shorter chunk costs more in signals than it gains; a longer one falls out of a core's cache. */
#define LEAST_CHUNK 16384
#define MOST_CHUNK 65536

struct pipeline {
    const struct sley_call *call;
    const struct sley_flow *flow;
    const struct sley_exchange *exchange;
    int rank, size;
    int64_t chunk;          /* the bytes of each block that a step moves */
    struct sley_step first; /* with a share, the outbox has a chunk for each rank */
    bool sole_reader;       /* no other rank reads the chunks that this one does */
    bool streaming;         /* the result is written past the caches */
};

static struct sley_step step_at(const struct pipeline *pipeline, int64_t index)
{
    struct sley_step step = pipeline->first;
    step.number += index;
    return step;
}

static struct sley_extent chunk_of(const struct pipeline *pipeline,
                                   const struct sley_blocks *blocks, int rank, int64_t index)
{
    struct sley_extent block = sley_block(blocks, rank);
    int64_t done = index * pipeline->chunk;
    return (struct sley_extent){block.offset + done,
                                sley_max(0, sley_min(pipeline->chunk, block.bytes - done))};
}

static int peer_at(const struct pipeline *pipeline, int distance)
{
    int peer = pipeline->rank + distance;
    return peer < pipeline->size ? peer : peer - pipeline->size;
}

static void stage_for(const struct pipeline *pipeline, char *place, int peer, int64_t index)
{
    struct sley_extent chunk = chunk_of(pipeline, &pipeline->flow->out, peer, index);
    if (chunk.bytes > 0 && peer != pipeline->rank)
        memcpy(place, (const char *)pipeline->flow->src + chunk.offset, chunk.bytes);
}

static void stage(const struct pipeline *pipeline, int64_t index)
{
    struct sley_step step = step_at(pipeline, index);
    char *outbox = sley_exchange_outbox(pipeline->exchange, &step);
    if (step.share == 0) {
        int only = pipeline->flow->out.of;
        stage_for(pipeline, outbox, only >= 0 ? only : peer_at(pipeline, 1), index);
        return;
    }
    for (int peer = 0; peer < pipeline->size; peer++)
        stage_for(pipeline, outbox + peer * step.share, peer, index);
}

/* Peers with no pointer to the outbox are sent just their own chunks. */
static sley_status post(const struct pipeline *pipeline, int64_t index)
{
    const struct sley_exchange *exchange = pipeline->exchange;
    struct sley_step step = step_at(pipeline, index);
    for (int i = 1; i < pipeline->size; i++) {
        int peer = peer_at(pipeline, i);
        if (sley_region_is_direct(&exchange->flags, peer))
            continue;
        int64_t bytes = chunk_of(pipeline, &pipeline->flow->out, peer, index).bytes;
        sley_status st =
            sley_exchange_post(exchange, pipeline->call, &step, peer * step.share + bytes, peer);
        if (st != SLEY_OK)
            return st;
    }
    return sley_exchange_post(exchange, pipeline->call, &step, 0, pipeline->rank);
}

static void deliver(const struct pipeline *pipeline, const void *data, int from, int64_t index)
{
    struct sley_extent chunk = chunk_of(pipeline, &pipeline->flow->in, from, index);
    if (chunk.bytes == 0)
        return;
    char *dst = (char *)pipeline->flow->dst + chunk.offset;
    if (pipeline->sole_reader && from != pipeline->rank)
        sley_take_lines(dst, data, chunk.bytes, pipeline->streaming);
    else if (dst != data && pipeline->streaming)
        sley_bypass_copy(dst, data, chunk.bytes);
    else if (dst != data)
        memcpy(dst, data, chunk.bytes);
}

static void keep_own(const struct pipeline *pipeline, int64_t index)
{
    const struct sley_flow *flow = pipeline->flow;
    struct sley_extent chunk = chunk_of(pipeline, &flow->out, pipeline->rank, index);
    if (chunk.bytes > 0 && !flow->reduces)
        deliver(pipeline, (const char *)flow->src + chunk.offset, pipeline->rank, index);
}

/* `chunks` lacks only this rank's own. */
static void reduce(const struct pipeline *pipeline, const void **chunks, int64_t index)
{
    const struct sley_flow *flow = pipeline->flow;
    const sley_comm *comm = pipeline->call->comm;
    struct sley_extent result = chunk_of(pipeline, &flow->in, comm->rank, index);
    if (result.bytes == 0 || !flow->reduces)
        return;
    chunks[comm->rank] =
        (const char *)flow->src + chunk_of(pipeline, &flow->out, comm->rank, index).offset;
    struct sley_reduction reduction =
        sley_request_reduction(&flow->request, comm, (char *)flow->dst + result.offset, chunks,
                               result.bytes / sley_dtype_size(flow->request.stamp.dtype));
    /* Streamed results are made over a peer's chunk, which is in the cache and needed no more. */
    void *dst = reduction.dst;
    if (pipeline->streaming)
        reduction.dst = (void *)chunks[peer_at(pipeline, 1)];
    sley_reduce_local(comm->family, &reduction);
    if (pipeline->streaming)
        sley_bypass_copy(dst, reduction.dst, result.bytes);
    for (int i = 1 + pipeline->streaming; i < pipeline->size; i++)
        sley_claim_lines(chunks[peer_at(pipeline, i)], result.bytes);
}

static sley_status collect(const struct pipeline *pipeline, int64_t index)
{
    struct sley_step step = step_at(pipeline, index);
    const void *chunks[SLEY_MAX_RANKS];
    int64_t since_ns = 0;
    keep_own(pipeline, index);
    for (int i = 1; i < pipeline->size; i++) {
        int peer = peer_at(pipeline, i);
        sley_status st = sley_exchange_await(pipeline->exchange, pipeline->call, &step, peer,
                                             &chunks[peer], &since_ns);
        if (st != SLEY_OK)
            return st;
        deliver(pipeline, chunks[peer], peer, index);
    }
    reduce(pipeline, chunks, index);
    return SLEY_OK;
}

static int64_t chunk_bytes(const struct sley_flow *flow, const struct sley_exchange *exchange,
                           bool spreads)
{
    bool whole_slot = !spreads && !exchange->flags.comm->transport;
    int64_t room = whole_slot ? exchange->capacity : exchange->piece;
    int64_t wanted = sley_max(sley_min(flow->longest / PIPELINE_DEPTH, MOST_CHUNK), LEAST_CHUNK);
    return sley_min(room, sley_round_up(sley_min(wanted, flow->longest), SLEY_APART));
}

static bool streams(const struct sley_flow *flow, const sley_comm *comm)
{
    /* These are about to read what they overwrite, so there is no read to save. */
    if (flow->dst == flow->src && (flow->spreads || flow->reduces))
        return false;
    bool has_blocks = flow->spreads || flow->in.stride > 0 || flow->in.list;
    return sley_result_streams(comm, flow->longest * (has_blocks ? comm->size : 1));
}

sley_status sley_flow_run(const struct sley_call *call, struct sley_request *request)
{
    const struct sley_flow *flow = (const struct sley_flow *)request;
    sley_comm *comm = call->comm;
    struct pipeline pipeline = {call, flow, NULL, comm->rank, comm->size, .chunk = flow->longest};
    if (comm->size == 1)
        return collect(&pipeline, 0);
    if (comm->hosts->count > 1)
        return sley_across_run(call, flow);
    if (sley_flow_may_pull(flow, comm)) {
        bool pulled = false;
        sley_status st = sley_flow_pull(call, flow, &pulled);
        if (st != SLEY_OK || pulled)
            return st;
    }

    bool spreads = flow->spreads && comm->size > 2; /* a lone peer has the outbox to itself */
    bool in_line = flow->longest * (spreads ? comm->size : 1) <= SLEY_EXCHANGE_INLINE;
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_exchange_get(comm, &exchange, !in_line);
    if (st != SLEY_OK)
        return st;
    if (!in_line)
        pipeline.chunk = chunk_bytes(flow, exchange, spreads);
    int64_t steps = in_line ? 1 : sley_div_up(flow->longest, pipeline.chunk);
    pipeline.exchange = exchange;
    pipeline.first = (struct sley_step){.lane = SLEY_LANE_PARTIALS,
                                        .number = exchange->steps[SLEY_LANE_PARTIALS] + 1,
                                        .in_line = in_line,
                                        .share = spreads ? pipeline.chunk : 0};
    pipeline.sole_reader = comm->size == 2 || (spreads && !in_line) || flow->out.of >= 0;
    pipeline.streaming = streams(flow, comm);
    exchange->steps[SLEY_LANE_PARTIALS] += steps;

    stage(&pipeline, 0);
    for (int64_t i = 0; st == SLEY_OK && i < steps; i++) {
        st = post(&pipeline, i);
        if (i + 1 < steps)
            stage(&pipeline, i + 1);
        if (st == SLEY_OK)
            st = collect(&pipeline, i);
    }
    if (pipeline.streaming)
        sley_bypass_fence();
    return st;
}

sley_status sley_flow_swap(const struct sley_call *call, void *dst, const void *src, int64_t bytes)
{
    const struct sley_blocks each = sley_block_each(SLEY_FLOW_ALL, bytes);
    struct sley_flow swap = {
        .dst = dst, .src = src, .in = each, .out = each, .longest = bytes, .spreads = true};
    return sley_flow_run(call, &swap.request);
}

sley_status sley_flow_run_listed(const struct sley_call *call, struct sley_request *request)
{
    sley_flow_relist((struct sley_listed_flow *)request, call->comm);
    return sley_flow_run(call, request);
}
