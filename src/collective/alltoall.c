#include "collective/flow.h"

#include <inttypes.h>
#include <string.h>

sley_status sley_alltoall(sley_comm *comm, void *dst, const void *src, size_t count,
                          sley_dtype dtype, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {.request = {sley_flow_run, .stamp.kind = SLEY_CALL_ALLTOALL},
                             .dst = dst,
                             .src = src,
                             .spreads = true};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, comm->size);
    flow.in = sley_block_each(SLEY_FLOW_ALL, flow.longest);
    flow.out = sley_block_each(SLEY_FLOW_ALL, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}

/* In the v form no rank knows all the counts, so each first shows the others a summary of its own.
 * Blocks that are tiny travel with it. */
struct summary {
    /* A hash of each block that it sends, less that of each that it expects. Over all ranks these
     * cancel if the counts agree. */
    uint64_t balance;
    int64_t longest;
    char blocks[SLEY_EXCHANGE_INLINE - 16]; /* an equal share for each peer, nearest first */
};

static uint64_t hash_block(int from, int to, int64_t bytes)
{
    return sley_mix(sley_mix(sley_mix(0, bytes), from), to);
}

static int64_t tiny_share(const sley_comm *comm)
{
    return (int64_t)sizeof((struct summary){0}).blocks / sley_max(comm->size - 1, 1);
}

static int64_t tiny_offset(const sley_comm *comm, int from, int to)
{
    return (to - from - 1 + comm->size) % comm->size * tiny_share(comm);
}

static void summarize(struct summary *summary, const struct sley_flow *flow, const sley_comm *comm)
{
    summary->balance = 0;
    summary->longest = flow->longest;
    for (int peer = 0; peer < comm->size; peer++) {
        struct sley_extent out = flow->out.list[peer];
        summary->balance += hash_block(comm->rank, peer, out.bytes) -
                            hash_block(peer, comm->rank, flow->in.list[peer].bytes);
        if (flow->longest <= tiny_share(comm) && peer != comm->rank && out.bytes > 0)
            memcpy(summary->blocks + tiny_offset(comm, comm->rank, peer),
                   (const char *)flow->src + out.offset, out.bytes);
    }
}

static void deliver_tiny(const struct sley_flow *flow, const sley_comm *comm,
                         const void *const *summaries)
{
    for (int peer = 0; peer < comm->size; peer++) {
        struct sley_extent in = flow->in.list[peer];
        if (in.bytes == 0)
            continue;
        const struct summary *summary = summaries[peer];
        memmove((char *)flow->dst + in.offset,
                peer == comm->rank ? (const char *)flow->src + flow->out.list[peer].offset
                                   : summary->blocks + tiny_offset(comm, peer, comm->rank),
                in.bytes);
    }
}

/* Every rank knows that some counts disagree. They swap them to find out which. */
static sley_status blame_counts(const struct sley_call *call, const struct sley_flow *flow)
{
    sley_comm *comm = call->comm;
    int64_t ours[SLEY_MAX_RANKS];
    int64_t theirs[SLEY_MAX_RANKS];
    for (int peer = 0; peer < comm->size; peer++)
        ours[peer] = flow->out.list[peer].bytes;
    sley_status st = sley_flow_swap(call, theirs, ours, sizeof *ours);
    int64_t size = (int64_t)sley_dtype_size(flow->request.stamp.dtype);
    for (int peer = 0; st == SLEY_OK && peer < comm->size; peer++) {
        if (theirs[peer] == flow->in.list[peer].bytes)
            continue;
        sley_fail(SLEY_EMISMATCH,
                  "the counts of operation %" PRIu64 ", alltoallv, differ: rank %d sends %" PRId64
                  " x %s to rank %d, which expects %" PRId64,
                  call->number, peer, theirs[peer] / size,
                  sley_dtype_name(flow->request.stamp.dtype), comm->rank,
                  flow->in.list[peer].bytes / size);
        sley_rankset_add(&sley_error_last()->ranks, peer);
        sley_rankset_add(&sley_error_last()->ranks, comm->rank);
        st = sley_control_fail(comm->control, comm->rank);
    }
    /* The rank that finds the fault never comes to this, so the others end with its error. */
    return st == SLEY_OK ? sley_exchange_sync(call) : st;
}

static sley_status run_alltoallv(const struct sley_call *call, struct sley_request *request)
{
    sley_comm *comm = call->comm;
    struct sley_flow *flow = (struct sley_flow *)request;
    sley_flow_relist((struct sley_listed_flow *)request, comm);
    struct summary ours = {0};
    summarize(&ours, flow, comm);
    const void *summaries[SLEY_MAX_RANKS];
    sley_status st = sley_request_show(call, summaries, &ours, sizeof ours);
    if (st != SLEY_OK)
        return st;

    uint64_t balance = 0;
    for (int peer = 0; peer < comm->size; peer++) {
        const struct summary *summary = summaries[peer];
        balance += summary->balance;
        flow->longest = sley_max(flow->longest, summary->longest);
    }
    if (balance != 0)
        return blame_counts(call, flow);
    if (flow->longest > tiny_share(comm))
        return sley_flow_run(call, request);
    deliver_tiny(flow, comm, summaries);
    return SLEY_OK;
}

sley_status sley_alltoallv(sley_comm *comm, void *dst, const size_t *dst_counts,
                           const size_t *dst_offsets, const void *src, const size_t *src_counts,
                           const size_t *src_offsets, sley_dtype dtype, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_listed_flow listed;
    struct sley_flow *flow = &listed.flow;
    *flow = (struct sley_flow){.request = {run_alltoallv, .stamp.kind = SLEY_CALL_ALLTOALLV},
                               .dst = dst,
                               .src = src,
                               .spreads = true};
    st = sley_request_elements(&flow->request, &flow->longest, 0, dtype, 1);
    if (st == SLEY_OK)
        st = sley_flow_list(&listed, &flow->in, comm,
                            (struct sley_counts){"dst_counts", dst_counts, dst_offsets});
    if (st == SLEY_OK)
        st = sley_flow_list(&listed, &flow->out, comm,
                            (struct sley_counts){"src_counts", src_counts, src_offsets});
    return sley_flow_submit_listed(comm, stream, &listed, st);
}
