/* A flow: every rank has a block for each rank, and takes a block from each or reduces them all.
 * Blocks may be empty, so this describes every collective but the allreduce. The data makes one
 * hop through the exchange, in chunks, and a rank's block for itself is never staged. */
#ifndef SLEY_COLLECTIVE_FLOW_H
#define SLEY_COLLECTIVE_FLOW_H

#include "collective/request.h"
#include "onesided/exchange.h"

#define SLEY_FLOW_ALL (-1)
#define SLEY_FLOW_NONE (-2)

/* In bytes from the start of a buffer. */
struct sley_extent {
    int64_t offset, bytes;
};

/* Where the blocks for, or from, the ranks lie in a buffer. */
struct sley_blocks {
    int of;         /* the one rank that has a block, SLEY_FLOW_ALL or SLEY_FLOW_NONE */
    int64_t bytes;  /* of each */
    int64_t stride; /* zero if the buffer has just one, which serves all */
    const struct sley_extent *list; /* if not null, an extent for each rank in place of those two */
};

struct sley_flow {
    struct sley_request request;
    void *dst;
    const void *src;
    struct sley_blocks in;  /* of `dst`; a reduction has one, which counts as the rank's own */
    struct sley_blocks out; /* of `src` */

    /* These are the same on all ranks. */
    int64_t longest; /* of any rank's blocks */
    bool spreads;    /* some rank sends different blocks to different ranks */
    bool reduces;
};

static inline struct sley_extent sley_block(const struct sley_blocks *blocks, int rank)
{
    if (blocks->list)
        return blocks->list[rank];
    bool present = blocks->of == SLEY_FLOW_ALL || blocks->of == rank;
    return (struct sley_extent){rank * blocks->stride, present ? blocks->bytes : 0};
}

static inline struct sley_blocks sley_one_block(int of, int64_t bytes)
{
    return (struct sley_blocks){.of = of, .bytes = bytes};
}

static inline struct sley_blocks sley_block_each(int of, int64_t bytes)
{
    return (struct sley_blocks){.of = of, .bytes = bytes, .stride = bytes};
}

/* Move the data of the flow that begins with `request`. */
sley_status sley_flow_run(const struct sley_call *call, struct sley_request *request);

/* An alltoall of `bytes` for each rank, as a part of `call`. */
sley_status sley_flow_swap(const struct sley_call *call, void *dst, const void *src, int64_t bytes);

/* The next two are in flow_pull.c, and give all ranks of one host the same answer. */

bool sley_flow_may_pull(const struct sley_flow *flow, const sley_comm *comm);

/* Move the data without the staging. Unless `*pulled`, all of it is still to be moved. */
sley_status sley_flow_pull(const struct sley_call *call, const struct sley_flow *flow,
                           bool *pulled);

/* The rest is in flow_check.c. */

/* Go on as sley_request_submit(), but also refuse buffers that are null though needed, or that
 * overlap other than in place: where the block from a rank takes the very place of the block for
 * it. */
sley_status sley_flow_submit(sley_comm *comm, sley_stream *stream, struct sley_flow *flow,
                             sley_status checked);

/* A flow with lists of extents, for `in` and then for `out`, of an entry for each rank. */
struct sley_listed_flow {
    struct sley_flow flow;
    struct sley_extent extents[2 * SLEY_MAX_RANKS];
};

/* The caller's description of a list, in elements. Without offsets the blocks are packed. */
struct sley_counts {
    const char *name; /* of the argument `counts` */
    const size_t *counts, *offsets;
};

/* Check a list and make it that of `blocks`, which is the flow's `in` or `out`. The request has
 * accepted its type. Raises `longest` to the longest block. */
sley_status sley_flow_list(struct sley_listed_flow *listed, struct sley_blocks *blocks,
                           const sley_comm *comm, struct sley_counts counts);

/* Put the total and a hash of `counts` in the stamp, so that all ranks must agree on them. */
void sley_flow_stamp_counts(struct sley_flow *flow, const sley_comm *comm, const size_t *counts);

/* sley_flow_submit() for such a flow. Its request must call sley_flow_relist() first. */
sley_status sley_flow_submit_listed(sley_comm *comm, sley_stream *stream,
                                    struct sley_listed_flow *listed, sley_status checked);

/* Point the flow at its lists, which may have been copied with it. */
void sley_flow_relist(struct sley_listed_flow *listed, const sley_comm *comm);

/* That, and then sley_flow_run(). */
sley_status sley_flow_run_listed(const struct sley_call *call, struct sley_request *request);

#endif
