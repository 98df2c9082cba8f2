#include "collective/across/across.h"

#include "collective/planner/network.h"

#include <string.h>

void sley_across_join(const sley_comm *comm, const struct sley_flow *flow, void *dst, void *copy,
                      const struct sley_term *terms, int count, int64_t bytes)
{
    struct sley_reduction reduction = sley_request_reduction(
        &flow->request, comm, dst, NULL, bytes / sley_dtype_size(flow->request.stamp.dtype));
    reduction.copy = copy;
    if (bytes > 0)
        sley_reduce_terms(comm->family, &reduction, terms, count);
}

/* The length of `src` on `rank`, in a flow that neither reduces nor is an alltoallv. */
static int64_t source_bytes(const struct sley_flow *flow, int rank, int size)
{
    const struct sley_stamp *stamp = &flow->request.stamp;
    bool from_root = stamp->kind == SLEY_CALL_BROADCAST || stamp->kind == SLEY_CALL_SCATTER;
    if (from_root && rank != stamp->root)
        return 0;
    return flow->in.list ? flow->in.list[rank].bytes : flow->longest * (flow->spreads ? size : 1);
}

/* Every rank gets all the sources, and picks its blocks from them. */
static sley_status gather_all(const struct sley_call *call, const struct sley_flow *flow)
{
    const sley_comm *comm = call->comm;
    int32_t lengths[SLEY_MAX_RANKS];
    const void *sources[SLEY_MAX_RANKS];
    for (int rank = 0; rank < comm->size; rank++)
        lengths[rank] = (int32_t)source_bytes(flow, rank, comm->size);
    sley_status st = sley_relay_gather(call, sources, flow->src, lengths);
    int64_t ours = flow->spreads ? comm->rank * flow->longest : 0;
    for (int rank = 0; st == SLEY_OK && rank < comm->size; rank++) {
        struct sley_extent in = sley_block(&flow->in, rank);
        if (in.bytes > 0)
            memcpy((char *)flow->dst + in.offset, (const char *)sources[rank] + ours, in.bytes);
    }
    return st;
}

/* Of all the sources together; or more than a slot holds, if that is so. */
static int64_t total_bytes(const struct sley_flow *flow, int size)
{
    int64_t total = 0;
    for (int rank = 0; rank < size && total <= sley_relay_capacity(size); rank++)
        total += source_bytes(flow, rank, size);
    return total;
}

static sley_status run_reduction(struct sley_relay *relay, const struct sley_call *call,
                                 const struct sley_flow *flow,
                                 const struct sley_network_model *network)
{
    const struct sley_stamp *stamp = &flow->request.stamp;
    int64_t chunk = sley_network_chunk(network);
    struct sley_traffic traffic = {.bytes =
                                       (double)flow->longest * (flow->spreads ? network->ranks : 1),
                                   .chunk = (double)chunk,
                                   .widening = sley_widening(stamp->op, stamp->dtype)};
    double by_owners = sley_time_to_fold(network, &traffic) +
                       (flow->spreads ? 0 : sley_time_to_spread(network, &traffic));
    bool doubles = !flow->out.list && sley_time_to_double(network, &traffic) < by_owners;
    return (doubles ? sley_across_doubling : sley_across_owners)(relay, call, flow, chunk);
}

static sley_status run_copy(struct sley_relay *relay, const struct sley_call *call,
                            const struct sley_flow *flow, const struct sley_network_model *network)
{
    enum sley_call_kind kind = flow->request.stamp.kind;
    bool alike =
        kind == SLEY_CALL_BROADCAST || kind == SLEY_CALL_ALLGATHER || kind == SLEY_CALL_ALLGATHERV;
    bool rooted = kind == SLEY_CALL_GATHER || kind == SLEY_CALL_SCATTER;
    /* With no sums to keep in the cache, longer messages cost less. */
    int64_t chunk = 2 * sley_network_chunk(network);
    sley_across_fn *pipeline = alike ? sley_across_owners : sley_across_direct;
    if (!alike && !rooted && kind != SLEY_CALL_ALLTOALL)
        return pipeline(relay, call, flow, chunk);
    int64_t total = total_bytes(flow, network->ranks);
    if (total > sley_min(sley_network_chunk(network), sley_relay_capacity(network->ranks)))
        return pipeline(relay, call, flow, chunk);

    struct sley_traffic traffic = {.bytes = (double)total, .chunk = (double)chunk};
    bool from_root = kind == SLEY_CALL_BROADCAST || kind == SLEY_CALL_SCATTER;
    double time = alike ? sley_time_to_spread(network, &traffic) * (from_root ? 2 : 1)
                        : sley_time_direct(network, (double)flow->longest, rooted);
    return sley_time_to_gather(network, traffic.bytes, from_root) < time
               ? gather_all(call, flow)
               : pipeline(relay, call, flow, chunk);
}

sley_status sley_across_run(const struct sley_call *call, const struct sley_flow *flow)
{
    struct sley_relay *relay = NULL;
    sley_status st = sley_relay_get(call->comm, &relay);
    if (st != SLEY_OK)
        return st;
    struct sley_network_model network =
        sley_network_of(call->comm->hosts, &relay->subtrees, &call->comm->control->tuning.profile);
    return (flow->reduces ? run_reduction : run_copy)(relay, call, flow, &network);
}
