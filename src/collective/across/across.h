/* Collectives across hosts, on the relay. Each algorithm takes a flow, and the kind in its stamp
 * says which collective that is. An allreduce is a flow whose one block is for every rank. */
#ifndef SLEY_COLLECTIVE_ACROSS_ACROSS_H
#define SLEY_COLLECTIVE_ACROSS_ACROSS_H

#include "collective/flow.h"
#include "onesided/relay.h"

/* Any flow but an allreduce, by the algorithm that the model finds fastest. */
sley_status sley_across_run(const struct sley_call *call, const struct sley_flow *flow);

/* In these, `chunk` is the most of the whole message that one round should move. */
typedef sley_status sley_across_fn(struct sley_relay *relay, const struct sley_call *call,
                                   const struct sley_flow *flow, int64_t chunk);

/* Allreduce, reduce and the reduce-scatter of equal blocks, in logarithmic steps. */
sley_across_fn sley_across_doubling;

/* Every reduction, broadcast and allgather, with the fewest bytes between hosts. */
sley_across_fn sley_across_owners;

/* Alltoall, gather and scatter: each block goes straight to its rank. */
sley_across_fn sley_across_direct;

/* An allreduce that is not empty, by the network, which offers it in chunks of this length. */
sley_across_fn sley_across_offload;

/* The most that a round of each can move, when partial results are `widening` times as long. */
int64_t sley_doubling_room(int ranks, int widening);
int64_t sley_owners_room(int ranks, int widening);
int64_t sley_offload_room(int ranks, int widening);

static inline int sley_widening(sley_op op, sley_dtype dtype)
{
    return (int)(sley_dtype_size(sley_term_dtype(op, dtype)) / sley_dtype_size(dtype));
}

/* The part of `block` that round `index` moves, when each moves `share`. It may be empty. */
static inline struct sley_extent sley_extent_part(struct sley_extent block, int64_t share,
                                                  int64_t index)
{
    int64_t done = sley_min(index * share, block.bytes);
    return (struct sley_extent){block.offset + done, sley_min(share, block.bytes - done)};
}

/* Join terms that each stand for `bytes` of the flow's input, as sley_reduce_terms() does. */
void sley_across_join(const sley_comm *comm, const struct sley_flow *flow, void *dst, void *copy,
                      const struct sley_term *terms, int count, int64_t bytes);

#endif
