/* Long blocks that have one reader each are read straight from their owner, in one copy where the
 * staging takes two. Ranks go in rounds, and tell each other after each whether the system let
 * them. */
#include "collective/flow.h"

#include "collective/channels.h"
#include "collective/planner/caches.h"
#include "transport/pull.h"

#define MOST_RANKS 64
/* Of all a rank's blocks. It bounds the time for which the rank is silent, and deaf to aborts. */
#define ROUND_BYTES (8 << 20)

bool sley_flow_may_pull(const struct sley_flow *flow, const sley_comm *comm)
{
    if (flow->longest < SLEY_PULL_LEAST_BYTES || flow->reduces || comm->transport ||
        comm->size > MOST_RANKS || comm->pull_failed)
        return false;
    /* In the rest, an idle sender does one of the two copies, or several readers share one. */
    const int kind = flow->request.stamp.kind;
    return flow->spreads ||
           (comm->size == 2 && (kind == SLEY_CALL_ALLGATHER || kind == SLEY_CALL_ALLGATHERV));
}

static int64_t round_share(const sley_comm *comm)
{
    return sley_round_up(ROUND_BYTES / comm->size, SLEY_APART);
}

static char *dst_of(const struct sley_flow *flow, int from)
{
    const struct sley_extent block = sley_block(&flow->in, from);
    return block.bytes > 0 ? (char *)flow->dst + block.offset : NULL;
}

static const char *src_of(const struct sley_flow *flow, int to)
{
    const struct sley_extent block = sley_block(&flow->out, to);
    return block.bytes > 0 ? (const char *)flow->src + block.offset : NULL;
}

/* Tell each peer where its block lies. A rank that would overwrite one gives no pid. */
static sley_status swap_sources(const struct sley_call *call, const struct sley_flow *flow,
                                const uint64_t *proof, struct sley_pull *theirs)
{
    const sley_comm *comm = call->comm;
    int32_t pid = sley_comm_member(comm, comm->rank)->pid;
    for (int peer = 0; peer < comm->size; peer++) {
        if (peer != comm->rank && src_of(flow, peer) && src_of(flow, peer) == dst_of(flow, peer))
            pid = 0;
    }
    struct sley_pull ours[MOST_RANKS];
    for (int peer = 0; peer < comm->size; peer++)
        ours[peer] = (struct sley_pull){src_of(flow, peer), proof, *proof, pid};
    return sley_flow_swap(call, theirs, ours, sizeof *ours);
}

static void keep_own(const struct sley_flow *flow, const sley_comm *comm, int64_t done,
                     int64_t bytes)
{
    char *dst = dst_of(flow, comm->rank) + done;
    const char *src = src_of(flow, comm->rank) + done;
    if (dst != src)
        sley_channels_copy(&(struct sley_channels){.count = 1}, dst, src, bytes,
                           sley_result_streams(comm, flow->longest * comm->size));
}

static bool pull_round(const struct sley_flow *flow, const sley_comm *comm,
                       const struct sley_pull *sources, int64_t done)
{
    for (int distance = 0; distance < comm->size; distance++) {
        const int from = (comm->rank + distance) % comm->size;
        const int64_t bytes = sley_min(round_share(comm), sley_block(&flow->in, from).bytes - done);
        if (bytes <= 0)
            continue;
        struct sley_pull source = sources[from];
        source.data = (const char *)source.data + done;
        if (from == comm->rank)
            keep_own(flow, comm, done, bytes);
        else if (!sley_pull(dst_of(flow, from) + done, &source, bytes))
            return false;
    }
    return true;
}

sley_status sley_flow_pull(const struct sley_call *call, const struct sley_flow *flow, bool *pulled)
{
    sley_comm *comm = call->comm;
    const uint64_t proof = sley_mix(comm->control->job.name, comm->rank);
    struct sley_pull sources[MOST_RANKS];
    sley_status st = swap_sources(call, flow, &proof, sources);
    *pulled = st == SLEY_OK;
    for (int peer = 0; *pulled && peer < comm->size; peer++)
        *pulled = sources[peer].pid != 0;

    for (int64_t done = 0; *pulled && done < flow->longest; done += round_share(comm)) {
        const bool ours = pull_round(flow, comm, sources, done);
        const void *shown[MOST_RANKS];
        st = sley_request_show(call, shown, &ours, sizeof ours);
        if (st != SLEY_OK)
            return st;
        for (int peer = 0; peer < comm->size; peer++)
            *pulled = *pulled && *(const bool *)shown[peer];
        comm->pull_failed = !*pulled;
    }
    /* An owner may have given up on the last round and changed its data. It is then not heard. */
    return *pulled ? sley_exchange_sync(call) : st;
}
