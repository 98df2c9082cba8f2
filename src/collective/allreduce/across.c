/* The allreduce across hosts, as a flow whose one block is for every rank. */
#include "collective/allreduce/method.h"

#include "collective/across/across.h"
#include "collective/allreduce/run.h"
#include "collective/planner/network.h"

sley_status sley_allreduce_across(const struct sley_call *call, const struct sley_allreduce *job)
{
    struct sley_relay *relay = NULL;
    sley_status st = sley_relay_get(call->comm, &relay);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {
        .request = {.stamp = {.kind = SLEY_CALL_ALLREDUCE, .dtype = job->dtype, .op = job->op},
                    .recipe = job->request.recipe},
        .dst = job->dst,
        .src = job->src,
        .in = sley_one_block(call->comm->rank, job->bytes),
        .out = sley_one_block(SLEY_FLOW_ALL, job->bytes),
        .longest = job->bytes,
        .reduces = true};
    return sley_method_of(job->choice->algorithm)
        ->across->run(relay, call, &flow, job->choice->chunk_bytes);
}

static double two_shot_time(const struct sley_network_model *network,
                            const struct sley_traffic *traffic)
{
    return sley_time_to_fold(network, traffic) + sley_time_to_spread(network, traffic);
}

static const struct sley_across_method doubling = {sley_across_doubling, sley_doubling_room,
                                                   sley_time_to_double};
static const struct sley_across_method two_shot = {sley_across_owners, sley_owners_room,
                                                   two_shot_time};
static const struct sley_across_method offload = {sley_across_offload, sley_offload_room,
                                                  sley_time_to_offload};

const struct sley_method sley_host_doubling = {.across = &doubling};
const struct sley_method sley_host_two_shot = {.across = &two_shot};
const struct sley_method sley_in_network = {.widens = true, .reorders = true, .across = &offload};
