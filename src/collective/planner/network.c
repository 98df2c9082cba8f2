#include "collective/planner/network.h"

#include "base/util.h"

#include <math.h>

/* TCP on a fast link, and a copy between cores. */
#define USUAL_LATENCY_NS 20000
#define USUAL_MESSAGE_NS 15000
#define USUAL_NET_MB_S 1500
#define USUAL_PEER_MB_S 8000

/* What a round gives each owner. With its headers, it just fills two of TCP's 64 KiB bursts. */
#define BYTES_AN_OWNER (INT64_C(122) * 1024)
#define MOST_CHUNK (INT64_C(8192) * 1024)

static double figure(const struct sley_profile *profile, enum sley_figure id, int64_t usual)
{
    return (double)(profile->figures[id] ? profile->figures[id] : usual);
}

struct sley_network_model sley_network_of(const struct sley_hosts *hosts,
                                          const struct sley_subtrees *subtrees,
                                          const struct sley_profile *profile)
{
    return (struct sley_network_model){
        .ranks = hosts->start[hosts->count],
        .hosts = hosts->count,
        .subtrees = subtrees->count,
        .latency = figure(profile, SLEY_FIGURE_NET_LATENCY_NS, USUAL_LATENCY_NS),
        .message = figure(profile, SLEY_FIGURE_NET_MESSAGE_NS, USUAL_MESSAGE_NS),
        .byte = 1e3 / figure(profile, SLEY_FIGURE_NET_MB_S, USUAL_NET_MB_S),
        .local = 1e3 / figure(profile, SLEY_FIGURE_PEER_MB_S, USUAL_PEER_MB_S)};
}

int64_t sley_network_chunk(const struct sley_network_model *network)
{
    return sley_min(network->ranks * BYTES_AN_OWNER, MOST_CHUNK);
}

static double ranks_a_host(const struct sley_network_model *network)
{
    return (double)network->ranks / network->hosts;
}

static double subtrees_a_host(const struct sley_network_model *network)
{
    return (double)network->subtrees / network->hosts;
}

/* A lone rank's data travels as it is. */
static double first_widening(const struct sley_network_model *network,
                             const struct sley_traffic *traffic)
{
    return network->subtrees == network->ranks ? 1 : traffic->widening;
}

static double rounds_of(const struct sley_traffic *traffic)
{
    return fmax(ceil(traffic->bytes / traffic->chunk), 1);
}

double sley_time_to_double(const struct sley_network_model *network,
                           const struct sley_traffic *traffic)
{
    double steps = sley_tree_depth(network->hosts);
    double rounds = rounds_of(traffic);
    double widths = first_widening(network, traffic) + (steps - 1) * traffic->widening;
    double ranks = (double)network->ranks / network->subtrees;
    /* Only the first step of a round overlaps the round before. */
    return network->latency * (1 + (steps - 1) * rounds) + network->message * (rounds - 1) +
           traffic->bytes * widths * (subtrees_a_host(network) * network->byte + network->local) +
           traffic->bytes * (ranks > 1 ? ranks : 0) * network->local;
}

/* A phase in which each host sends `copies` of the other hosts' shares of the message. */
static double phase_time(const struct sley_network_model *network,
                         const struct sley_traffic *traffic, double copies)
{
    double others = network->hosts - 1;
    return network->latency + network->message * (others * rounds_of(traffic) - 1) +
           traffic->bytes * (copies * others / network->hosts * network->byte + network->local);
}

double sley_time_to_fold(const struct sley_network_model *network,
                         const struct sley_traffic *traffic)
{
    return phase_time(network, traffic,
                      subtrees_a_host(network) * first_widening(network, traffic));
}

double sley_time_to_spread(const struct sley_network_model *network,
                           const struct sley_traffic *traffic)
{
    return phase_time(network, traffic, 1);
}

double sley_time_to_offload(const struct sley_network_model *network,
                            const struct sley_traffic *traffic)
{
    return rounds_of(traffic) * network->latency +
           traffic->bytes *
               (traffic->widening * network->byte + (ranks_a_host(network) + 1) * network->local);
}

double sley_time_to_gather(const struct sley_network_model *network, double bytes, bool from_one)
{
    double steps = sley_tree_depth(network->hosts);
    double sent = from_one ? steps : 1 - 1.0 / network->hosts;
    return steps * network->latency + bytes * (sent * network->byte + 2 * network->local);
}

double sley_time_direct(const struct sley_network_model *network, double bytes, bool rooted)
{
    double others = network->ranks - ranks_a_host(network);
    double hops = rooted && network->ranks > 2 ? 2 : 1;
    double senders = rooted ? 1 : ranks_a_host(network);
    return hops * network->latency + (others - 1) * network->message +
           bytes * others * (senders * network->byte + network->local);
}
