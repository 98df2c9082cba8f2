/* An allreduce that the network carries out. The lowest rank of each host adds up all that host's
 * ranks and hands the sum over, so the order is not that of the pairwise tree.
 *
 * A slot has a cell each for the input, the host's sum, the total and the result. */
#include "collective/across/across.h"

#include <string.h>

enum {
    INPUT,
    SUM,
    TOTAL,
    RESULT,
    CELLS
};

struct job {
    const struct sley_flow *flow;
    int64_t chunk, cell;
};

int64_t sley_offload_room(int ranks, int widening)
{
    return sley_relay_capacity(ranks) / CELLS / widening / SLEY_LINE * SLEY_LINE;
}

static sley_status lead(const struct job *job, struct sley_round *round, struct sley_extent chunk)
{
    const sley_comm *comm = round->call->comm;
    const struct sley_stamp *stamp = &job->flow->request.stamp;
    int host = comm->hosts->host_of[comm->rank];
    char *slot = sley_round_at(round, comm->rank, 0);
    const void *inputs[SLEY_MAX_RANKS];
    struct sley_reduction step = {.dst = slot + SUM * job->cell,
                                  .dst_dtype = sley_partial_dtype(stamp->dtype),
                                  .src_dtype = stamp->dtype,
                                  .op = stamp->op,
                                  .sources = sley_host_size(comm->hosts, host),
                                  .src = inputs,
                                  .count = chunk.bytes / sley_dtype_size(stamp->dtype)};
    inputs[0] = (const char *)job->flow->src + chunk.offset;
    for (int local = 1; local < step.sources; local++) {
        int peer = sley_host_rank(comm->hosts, host, local);
        sley_status st = sley_round_await(round, peer, peer, SLEY_FLAG_OFFERED);
        if (st != SLEY_OK)
            return st;
        inputs[local] = sley_round_at(round, peer, INPUT * job->cell);
    }
    sley_reduce_local(comm->family, &step);
    sley_status st = sley_round_offload(round, (sley_net_reduction){.dst = slot + TOTAL * job->cell,
                                                                    .src = step.dst,
                                                                    .count = (int64_t)step.count,
                                                                    .dtype = step.dst_dtype,
                                                                    .op = step.op});
    if (st != SLEY_OK)
        return st;
    inputs[0] = slot + TOTAL * job->cell;
    step.copy = step.sources > 1 ? slot + RESULT * job->cell : NULL;
    step.sources = 1;
    step.dst = (char *)job->flow->dst + chunk.offset;
    step.src_dtype = step.dst_dtype;
    step.dst_dtype = stamp->dtype;
    sley_reduce_local(comm->family, &step);
    return sley_round_raise(round, SLEY_FLAG_SHARED);
}

static sley_status take_part(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    const sley_comm *comm = round->call->comm;
    int leader = sley_host_rank(comm->hosts, comm->hosts->host_of[comm->rank], 0);
    struct sley_extent chunk =
        sley_extent_part((struct sley_extent){0, job->flow->longest}, job->chunk, round->index);
    if (comm->rank == leader)
        return lead(job, round, chunk);
    memcpy(sley_round_at(round, comm->rank, INPUT * job->cell),
           (const char *)job->flow->src + chunk.offset, chunk.bytes);
    sley_status st = sley_round_raise(round, SLEY_FLAG_OFFERED);
    if (st == SLEY_OK)
        st = sley_round_await(round, leader, leader, SLEY_FLAG_SHARED);
    if (st == SLEY_OK)
        memcpy((char *)job->flow->dst + chunk.offset,
               sley_round_at(round, leader, RESULT * job->cell), chunk.bytes);
    return st;
}

sley_status sley_across_offload(struct sley_relay *relay, const struct sley_call *call,
                                const struct sley_flow *flow, int64_t chunk)
{
    const struct sley_stamp *stamp = &flow->request.stamp;
    int64_t size = (int64_t)sley_dtype_size(stamp->dtype);
    struct job job = {.flow = flow,
                      .chunk = sley_max(sley_min(chunk, flow->longest) / size, 1) * size};
    job.cell = sley_round_up(job.chunk * sley_widening(stamp->op, stamp->dtype), SLEY_LINE);
    struct sley_relay_plan plan = {
        sley_div_up(flow->longest, job.chunk), CELLS * job.cell, {take_part}, NULL};
    return sley_relay_run(relay, call, &plan, &job);
}
