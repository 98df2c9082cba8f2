/* An allreduce algorithm, as the planner sees it: what it can serve, and what it costs. */
#ifndef SLEY_COLLECTIVE_ALLREDUCE_METHOD_H
#define SLEY_COLLECTIVE_ALLREDUCE_METHOD_H

#include <sley/tuning.h>

struct sley_call;
struct sley_flow;
struct sley_relay;
struct sley_network_model;
struct sley_run;
struct sley_traffic;

/* What a cost depends on. The rates are in nanoseconds a byte. */
struct sley_load {
    double ranks, chunks;
    double widening; /* bytes of partial sum for a byte of message */
    double copy;     /* to move a byte within a core's own caches */
    double peer;     /* to take a byte from another core */
    double reclaim;  /* to overwrite a byte of which another core still has a copy */
};

struct sley_cost {
    double hops;  /* signals that must follow one another */
    double flags; /* that the busiest rank reads */
    /* Nanoseconds for a byte of message, on the busiest rank and on the average one. */
    double busiest, mean;
};

/* An algorithm of collective/across, which serves only ranks on several hosts. */
struct sley_across_method {
    sley_status (*run)(struct sley_relay *relay, const struct sley_call *call,
                       const struct sley_flow *flow, int64_t chunk);
    int64_t (*room)(int ranks, int widening);
    double (*time)(const struct sley_network_model *network, const struct sley_traffic *traffic);
};

struct sley_method {
    sley_status (*run)(const struct sley_run *run);
    struct sley_cost (*cost)(const struct sley_load *load);
    /* Null if it serves every call. */
    bool (*serves)(int64_t bytes, sley_dtype dtype, sley_op op);
    bool spreads;  /* a chunk is cut into a piece for each rank; otherwise it is one piece */
    bool widens;   /* partial sums of narrow floats travel in fp32 */
    bool in_line;  /* it can use the line protocol */
    bool reorders; /* its sums are not the one pairwise tree */
    const struct sley_across_method *across; /* if not null, in place of `run` and `cost` */
};

extern const struct sley_method sley_flag_in_line, sley_one_shot, sley_two_shot_put,
    sley_two_shot_get, sley_two_shot_broadcast, sley_ring, sley_tree, sley_reduce_broadcast,
    sley_atomic_adds, sley_host_doubling, sley_host_two_shot, sley_in_network;

/* Null for SLEY_ALGORITHM_AUTO, and past the last. */
const struct sley_method *sley_method_of(int64_t algorithm);

/* The cost when every rank's buffers are in windows. */
struct sley_cost sley_windows_cost(const struct sley_load *load);

/* The load's `widening`. */
int sley_method_widening(const struct sley_method *method, sley_dtype dtype);

#endif
