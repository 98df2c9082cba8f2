/* The model across hosts. It rests on the placement of the ranks and on rank 0's profile, never on
 * a host's own CPUs or caches, so that all hosts choose alike. Times are in nanoseconds. */
#ifndef SLEY_COLLECTIVE_PLANNER_NETWORK_H
#define SLEY_COLLECTIVE_PLANNER_NETWORK_H

#include "comm/profile.h"
#include "onesided/layout.h"

struct sley_network_model {
    int ranks, hosts, subtrees;
    double latency; /* of a message, from its sending to its use */
    double message; /* what one more message costs its sender and its receiver together */
    double byte;    /* of a host's link, each way */
    double local;   /* to take a byte from another rank of the host */
};

struct sley_network_model sley_network_of(const struct sley_hosts *hosts,
                                          const struct sley_subtrees *subtrees,
                                          const struct sley_profile *profile);

/* Bytes of a whole message for one round of a pipeline. */
int64_t sley_network_chunk(const struct sley_network_model *network);

struct sley_traffic {
    double bytes, chunk;
    double widening; /* bytes of partial result for a byte of message */
};

/* A reduction by recursive doubling. */
double sley_time_to_double(const struct sley_network_model *network,
                           const struct sley_traffic *traffic);

/* The two phases of the pipeline through owners: to them, and from them. */
double sley_time_to_fold(const struct sley_network_model *network,
                         const struct sley_traffic *traffic);
double sley_time_to_spread(const struct sley_network_model *network,
                           const struct sley_traffic *traffic);

/* An allreduce by the network itself. */
double sley_time_to_offload(const struct sley_network_model *network,
                            const struct sley_traffic *traffic);

/* Giving every rank `bytes`, which come from one rank or evenly from all, in logarithmic steps. */
double sley_time_to_gather(const struct sley_network_model *network, double bytes, bool from_one);

/* One round in which blocks of `bytes` go straight between all ranks, or between a root and all. */
double sley_time_direct(const struct sley_network_model *network, double bytes, bool rooted);

#endif
