/* Any of the collectives, as data, for tests that draw them at random. */
#ifndef TEST_COLLECTIVE_CALLS_H
#define TEST_COLLECTIVE_CALLS_H

#include <sley/collective.h>

enum kind {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    REDUCE_SCATTERV, /* the last that reduces */
    BROADCAST,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    GATHER,
    SCATTER,
    KINDS
};

struct call {
    enum kind kind;
    void *dst;
    const size_t *dst_counts, *dst_offsets;
    const void *src;
    const size_t *src_counts, *src_offsets;
    size_t count;
    sley_dtype dtype;
    sley_op op;
    int root;
};

static inline bool is_v(enum kind kind)
{
    return kind == REDUCE_SCATTERV || kind == ALLGATHERV || kind == ALLTOALLV;
}

/* Whether a rank's input has a part for each rank. */
static inline bool has_parts(enum kind kind)
{
    return kind == REDUCE_SCATTER || kind == REDUCE_SCATTERV || kind == ALLTOALL ||
           kind == ALLTOALLV || kind == SCATTER;
}

/* Whether `from` gives `to` nothing, since neither is the root that it would have to be. */
static inline bool misses_root(enum kind kind, int root, int from, int to)
{
    return ((kind == REDUCE || kind == GATHER) && to != root) ||
           ((kind == BROADCAST || kind == SCATTER) && from != root);
}

/* A buffer that only the root uses is null on the other ranks. */
static inline sley_status make_call(sley_comm *comm, const struct call *call, sley_stream *stream)
{
    void *root_dst = sley_comm_rank(comm) == call->root ? call->dst : NULL;
    const void *root_src = sley_comm_rank(comm) == call->root ? call->src : NULL;
    switch (call->kind) {
    case ALLREDUCE:
        return sley_allreduce(comm, call->dst, call->src, call->count, call->dtype, call->op,
                              stream);
    case REDUCE:
        return sley_reduce(comm, root_dst, call->src, call->count, call->dtype, call->op,
                           call->root, stream);
    case REDUCE_SCATTER:
        return sley_reduce_scatter(comm, call->dst, call->src, call->count, call->dtype, call->op,
                                   stream);
    case REDUCE_SCATTERV:
        return sley_reduce_scatterv(comm, call->dst, call->src, call->src_counts, call->src_offsets,
                                    call->dtype, call->op, stream);
    case BROADCAST:
        return sley_broadcast(comm, call->dst, root_src, call->count, call->dtype, call->root,
                              stream);
    case ALLGATHER:
        return sley_allgather(comm, call->dst, call->src, call->count, call->dtype, stream);
    case ALLGATHERV:
        return sley_allgatherv(comm, call->dst, call->src, call->dst_counts, call->dst_offsets,
                               call->dtype, stream);
    case ALLTOALL:
        return sley_alltoall(comm, call->dst, call->src, call->count, call->dtype, stream);
    case ALLTOALLV:
        return sley_alltoallv(comm, call->dst, call->dst_counts, call->dst_offsets, call->src,
                              call->src_counts, call->src_offsets, call->dtype, stream);
    case GATHER:
        return sley_gather(comm, root_dst, call->src, call->count, call->dtype, call->root, stream);
    default:
        return sley_scatter(comm, call->dst, root_src, call->count, call->dtype, call->root,
                            stream);
    }
}

#endif
