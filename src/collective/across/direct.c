/* Each block goes straight to its rank. A slot has a cell for what comes from each rank.
 *
 * In an alltoall all ranks hear from each other. In a gather or a scatter they hear through the
 * root, which answers a round only when all have sent to it, so messages are linear in the ranks.
 */
#include "collective/across/across.h"

#include <string.h>

struct job {
    const struct sley_flow *flow;
    int rank, size;
    int only; /* the one peer that this rank talks to, or SLEY_FLOW_ALL */
    int64_t cell;
};

static struct sley_extent part_of(const struct job *job, const struct sley_round *round,
                                  const struct sley_blocks *blocks, int rank)
{
    return sley_extent_part(sley_block(blocks, rank), job->cell, round->index);
}

/* Whether what comes from `peer` takes the place of what goes there. */
static bool is_in_place(const struct job *job, const struct sley_round *round, int peer)
{
    const struct sley_flow *flow = job->flow;
    struct sley_extent in = part_of(job, round, &flow->in, peer);
    return in.bytes > 0 && (const char *)flow->src + part_of(job, round, &flow->out, peer).offset ==
                               (char *)flow->dst + in.offset;
}

static sley_status send_to(const struct job *job, const struct sley_round *round, int peer)
{
    const struct sley_flow *flow = job->flow;
    struct sley_extent out = part_of(job, round, &flow->out, peer);
    struct sley_parcel parcel = {(const char *)flow->src + out.offset, job->rank * job->cell,
                                 out.bytes, is_in_place(job, round, peer)};
    return sley_round_send(round, peer, SLEY_FLAG_FIRST + job->rank, parcel);
}

static sley_status send(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    if (job->only != SLEY_FLOW_ALL)
        return send_to(job, round, job->only);
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < job->size; i++)
        st = send_to(job, round, (job->rank + i) % job->size);
    return st;
}

static void put_part(const struct job *job, const struct sley_round *round, int from,
                     const void *data)
{
    struct sley_extent in = part_of(job, round, &job->flow->in, from);
    char *dst = (char *)job->flow->dst + in.offset;
    if (in.bytes > 0 && dst != data)
        memcpy(dst, data, in.bytes);
}

static bool put_on_arrival(const void *arg, const struct sley_round *round, int flag,
                           const void *data, int64_t bytes)
{
    const struct job *job = arg;
    int from = flag - SLEY_FLAG_FIRST;
    if (from < 0 || from >= job->size || is_in_place(job, round, from) ||
        bytes != part_of(job, round, &job->flow->in, from).bytes)
        return false;
    put_part(job, round, from, data);
    return true;
}

static sley_status receive_from(const struct job *job, struct sley_round *round, int peer)
{
    sley_status st = sley_round_await(round, peer, job->rank, SLEY_FLAG_FIRST + peer);
    if (st == SLEY_OK && !sley_round_was_taken(round, SLEY_FLAG_FIRST + peer))
        put_part(job, round, peer, sley_round_at(round, job->rank, peer * job->cell));
    return st;
}

static sley_status receive(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    if (job->only != SLEY_FLOW_ALL)
        return receive_from(job, round, job->only);
    put_part(job, round, job->rank,
             (const char *)job->flow->src + part_of(job, round, &job->flow->out, job->rank).offset);
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < job->size; i++)
        st = receive_from(job, round, (job->rank + job->size - i) % job->size);
    return st;
}

static sley_status answer(const void *job, struct sley_round *round)
{
    sley_status st = receive(job, round);
    return st == SLEY_OK ? send(job, round) : st;
}

sley_status sley_across_direct(struct sley_relay *relay, const struct sley_call *call,
                               const struct sley_flow *flow, int64_t chunk)
{
    const sley_comm *comm = call->comm;
    const struct sley_stamp *stamp = &flow->request.stamp;
    /* Two ranks hear from all without the root's help. */
    bool rooted =
        (stamp->kind == SLEY_CALL_GATHER || stamp->kind == SLEY_CALL_SCATTER) && comm->size > 2;
    bool is_root = rooted && comm->rank == stamp->root;
    int64_t each = sley_max(flow->longest, 1);
    int64_t most = sley_min(chunk, sley_relay_capacity(comm->size) - comm->size * SLEY_LINE);
    struct job job = {flow, comm->rank, comm->size,
                      rooted && !is_root ? stamp->root : SLEY_FLOW_ALL,
                      sley_round_up(sley_min(each, sley_div_up(most, comm->size)), SLEY_LINE)};
    struct sley_relay_plan plan = {
        .rounds = sley_div_up(each, job.cell),
        .bytes = job.cell * comm->size,
        .stages = {is_root ? answer : send, NULL, is_root ? NULL : receive},
        .take = put_on_arrival};
    return sley_relay_run(relay, call, &plan, &job);
}
