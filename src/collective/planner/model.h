/* The latency and bandwidth model: how long an allreduce takes when carried out in a given way.
 * It is pure arithmetic on what all ranks share, so they get the same answers. */
#ifndef SLEY_COLLECTIVE_PLANNER_MODEL_H
#define SLEY_COLLECTIVE_PLANNER_MODEL_H

#include "collective/allreduce/method.h"
#include "collective/planner/caches.h"
#include "collective/planner/network.h"

struct sley_model {
    int ranks;
    int threads; /* of the rank that has most */
    int cpus;    /* that all the ranks together can keep busy */
    bool crowded;
    int64_t staging_bytes; /* of a partial slot */
    struct sley_caches caches;
    int64_t figures[SLEY_FIGURES];
    struct sley_network_model
        network;             /* across hosts, only the ranks, the staging and this count */
    struct sley_offer offer; /* and what the network offers to reduce */
};

/* Set the caches, and the figures that are usual for them where the profile has none. */
void sley_model_fit(struct sley_model *model, struct sley_caches caches,
                    const struct sley_profile *profile);

/* Fill in the members of `choice` that are zero or cannot serve. Its algorithm is set. */
void sley_model_complete(const struct sley_model *model, sley_choice *choice,
                         const sley_query *query);

/* Nanoseconds for a complete choice, on ordinary memory or in windows. */
double sley_model_time(const struct sley_model *model, const sley_choice *choice,
                       const sley_query *query, bool in_windows);

static inline int64_t sley_query_bytes(const sley_query *query)
{
    return query->count * (int64_t)sley_dtype_size((sley_dtype)query->dtype);
}

/* Messages that fit a cache line are planned for the usual caches, so they never wait for hwloc. */
static inline bool sley_model_needs_caches(const sley_query *query)
{
    return query->ranks > 1 && query->hosts == 1 && sley_query_bytes(query) > SLEY_LINE;
}

#endif
