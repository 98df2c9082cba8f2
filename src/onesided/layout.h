/* Who talks to whom between hosts. This is pure arithmetic on the placement of the ranks. */
#ifndef SLEY_ONESIDED_LAYOUT_H
#define SLEY_ONESIDED_LAYOUT_H

#include "comm/hosts.h"

/* The depth of the pairwise tree over the most ranks. */
#define SLEY_MAX_DEPTH 10

_Static_assert(1 << SLEY_MAX_DEPTH >= SLEY_MAX_RANKS, "every tree fits");

/* The largest subtrees of the pairwise tree that each lie in one host: what a host may add up
 * before it sends. They are numbered from left to right. */
struct sley_subtrees {
    int count;
    uint16_t of[SLEY_MAX_RANKS];        /* each rank's */
    uint16_t first[SLEY_MAX_RANKS + 1]; /* each one's lowest rank, and then the number of ranks */
};

void sley_subtrees_find(struct sley_subtrees *subtrees, const struct sley_hosts *hosts);

/* The number of ranks in the subtree that begins at `rank`, or 0 if none does. */
static inline int sley_subtree_at(const struct sley_subtrees *subtrees, int rank)
{
    const uint16_t *first = &subtrees->first[subtrees->of[rank]];
    return first[0] == rank ? first[1] - rank : 0;
}

/* A rank has an agent in every host, through which that host's traffic with it passes. In its own
 * host it is its own. A host's ranks take those of the other hosts as clients in turn. */
int sley_agent_of(const struct sley_hosts *hosts, int rank, int host);
int sley_client_count(const struct sley_hosts *hosts, int agent);

/* Agents list their clients from the next host on, so that they do not all send to the same one. */
int sley_client_of(const struct sley_hosts *hosts, int agent, int index);

/* One step up a pairwise tree, in which the leaders under each half of a node learn the value of
 * the other half. Each leader in the smaller half swaps with one in the larger, and the rest of the
 * larger are reached by doubling. */
struct sley_rung {
    int depth;              /* of the node; the root's is 0 */
    int first, middle, end; /* the halves of the node */
    bool right;             /* this leader is under the second */
    bool swaps;             /* it sends its own half's value to `from` */
    int from;               /* the rank that sends it the other half's */
    int heirs;              /* how many ranks it passes that on to, in `heir` */
    int heir[SLEY_MAX_DEPTH];
};

/* The steps of one leader, from its leaf to the root. */
struct sley_ladder {
    int count;
    struct sley_rung rungs[SLEY_MAX_DEPTH];
};

/* Over the tree of ranks, for the lowest rank of `subtree`. The halves are ranges of ranks. */
void sley_ladder_of_subtree(struct sley_ladder *ladder, const struct sley_subtrees *subtrees,
                            int subtree);

/* Over a tree of hosts, for the lowest rank of `host`. The halves are ranges of hosts. */
void sley_ladder_of_host(struct sley_ladder *ladder, const struct sley_hosts *hosts, int host);

static inline int sley_tree_depth(int leaves)
{
    return leaves > 1 ? 32 - __builtin_clz((unsigned)leaves - 1) : 0;
}

#endif
