/* Operations that the ranks of a communicator call together.
 *
 * All ranks make the same calls in the same order. If they do not, each gets SLEY_EMISMATCH with
 * both calls in the message. A call refused for a bad argument still counts as a call: peers that
 * made it get SLEY_EPEER, and if every rank refused it the communicator stays usable.
 *
 * With a stream, a call checks its arguments, queues the work and returns. Buffers must then last
 * until the stream has passed it, and any other error comes from the wait for the stream. */
#ifndef SLEY_COLLECTIVE_H
#define SLEY_COLLECTIVE_H

#include <sley/comm.h>
#include <sley/stream.h>
#include <sley/tensor.h>

/* Integers wrap around. Minimum and maximum propagate NaN, and order -0 below +0. Of bools, the sum
 * and maximum are "or", and the product and minimum "and". */
typedef enum sley_op {
    SLEY_SUM = 0,
    SLEY_PROD = 1,
    SLEY_MIN = 2,
    SLEY_MAX = 3,
    SLEY_AVG = 4, /* the sum divided by the ranks, towards zero for integers; not for bools */
    /* Bitwise, for integers and bools. */
    SLEY_BAND = 5,
    SLEY_BOR = 6,
    SLEY_BXOR = 7,
    SLEY_OP_LIMIT = 0x7fffffff /* ops that are made below have numbers up to this */
} sley_op;

/* Set left[i] to left[i] combined with right[i], where `left` stands for the lower ranks. The
 * arrays are disjoint and aligned. It is called on any parts of the data, on any ranks and threads,
 * perhaps on several at once, and may not call Sley. */
typedef void sley_op_fn(void *left, const void *right, size_t count, sley_dtype dtype, void *arg);

/* Make an op for this rank's reductions on `comm`. Peers take no part in this, but in a reduction
 * each must pass an op with the same effect. It follows the one pairwise tree, so it need be
 * neither commutative nor associative. */
SLEY_API sley_status sley_op_create(sley_op *op, sley_comm *comm, sley_op_fn *fn, void *arg);

/* The same, for a sum of each rank's input times that rank's own `*scalar`, which is read now. A
 * floating scalar serves every floating type, and an integer its own type. */
SLEY_API sley_status sley_op_create_premul_sum(sley_op *op, sley_comm *comm, const void *scalar,
                                               sley_dtype dtype);

/* Calls that are already queued keep the op. Those that are left go with the communicator. */
SLEY_API sley_status sley_op_destroy(sley_comm *comm, sley_op op);

/* Combine `count` elements across ranks; all receive the same bits in `dst`.
 *
 * The order is one pairwise tree over rank numbers, whatever the size or timing. 8- and 16-bit
 * floats are combined in fp32 and rounded once. `dst` is `src` or disjoint from it; both may have
 * any alignment, and are in the stream's kind of memory. After a failure `dst` is undefined. */
SLEY_API sley_status sley_allreduce(sley_comm *comm, void *dst, const void *src, size_t count,
                                    sley_dtype dtype, sley_op op, sley_stream *stream);

/* The same, with the result on `root` alone. The other ranks' `dst` is not used, and may be null.
 */
SLEY_API sley_status sley_reduce(sley_comm *comm, void *dst, const void *src, size_t count,
                                 sley_dtype dtype, sley_op op, int root, sley_stream *stream);

/* Copy `count` elements from the `src` of `root` to every rank's `dst`. The other ranks' `src` is
 * not used, and may be null. In place: `dst` is `src`. */
SLEY_API sley_status sley_broadcast(sley_comm *comm, void *dst, const void *src, size_t count,
                                    sley_dtype dtype, int root, sley_stream *stream);

/* In the calls below, a buffer with a block for each rank holds them in rank order, and `count` is
 * the length of one block. `dst` and `src` are disjoint unless the call is in place, as each
 * describes; each rank chooses that for itself.
 *
 * The v forms take an array with a count for each rank, and one with each block's offset in
 * elements; if that is null the blocks are packed. The arrays are read before the call returns.
 * Counts that disagree between ranks give all of them SLEY_EMISMATCH, and no `dst` is written. */

/* Block r of every rank's `dst` becomes the `src` of rank r. In place: `src` is the caller's block
 * of `dst`. */
SLEY_API sley_status sley_allgather(sley_comm *comm, void *dst, const void *src, size_t count,
                                    sley_dtype dtype, sley_stream *stream);

/* Rank r gives `counts[r]` elements. All ranks pass the same counts, and offsets of their own. */
SLEY_API sley_status sley_allgatherv(sley_comm *comm, void *dst, const void *src,
                                     const size_t *counts, const size_t *dst_offsets,
                                     sley_dtype dtype, sley_stream *stream);

/* The `dst` of rank r becomes the reduction of block r of every rank's `src`, with the bits that
 * sley_allreduce() gives. In place: `dst` is the caller's block of `src`. */
SLEY_API sley_status sley_reduce_scatter(sley_comm *comm, void *dst, const void *src, size_t count,
                                         sley_dtype dtype, sley_op op, sley_stream *stream);

/* Rank r gets `counts[r]` elements. All ranks pass the same counts, and offsets of their own. */
SLEY_API sley_status sley_reduce_scatterv(sley_comm *comm, void *dst, const void *src,
                                          const size_t *counts, const size_t *src_offsets,
                                          sley_dtype dtype, sley_op op, sley_stream *stream);

/* Block r of the `dst` of rank q becomes block q of the `src` of rank r. In place: `dst` is `src`.
 */
SLEY_API sley_status sley_alltoall(sley_comm *comm, void *dst, const void *src, size_t count,
                                   sley_dtype dtype, sley_stream *stream);

/* `src_counts[q]` on rank r must equal `dst_counts[r]` on rank q. In place: the block from a rank
 * has the same address and count as the block for it. */
SLEY_API sley_status sley_alltoallv(sley_comm *comm, void *dst, const size_t *dst_counts,
                                    const size_t *dst_offsets, const void *src,
                                    const size_t *src_counts, const size_t *src_offsets,
                                    sley_dtype dtype, sley_stream *stream);

/* sley_allgather(), with the result on `root` alone. The other ranks' `dst` may be null. */
SLEY_API sley_status sley_gather(sley_comm *comm, void *dst, const void *src, size_t count,
                                 sley_dtype dtype, int root, sley_stream *stream);

/* The `dst` of rank r becomes block r of the `src` of `root`. The other ranks' `src` may be null.
 * In place: the root's `dst` is its own block of `src`. */
SLEY_API sley_status sley_scatter(sley_comm *comm, void *dst, const void *src, size_t count,
                                  sley_dtype dtype, int root, sley_stream *stream);

/* Complete once every rank has reached it. What a rank put or stored in a window before the
 * barrier is visible to all after it.
 *
 * The timeout runs from when this rank reaches the barrier. On SLEY_ETIMEDOUT the communicator
 * has failed, and every rank's error lists the ranks that did not arrive. */
SLEY_API sley_status sley_barrier(sley_comm *comm, int64_t timeout_us, sley_stream *stream);

/* A barrier among `count` distinct ranks, in any order, the caller among them. Only they call it;
 * the others may be idle, stopped or dead. The list may change from call to call.
 *
 * It stands apart from the communicator's failure: it works after one (unless this rank
 * aborted), and its own errors do not cause one. When it fails, it fails for every member that is
 * waiting, and is then as if it had not been called: they may try again with any list. Members
 * whose lists differ get SLEY_EMISMATCH. One whose list or timeout is malformed gives SLEY_EPEER,
 * once, to each that waits for it, unless it calls again at once. */
SLEY_API sley_status sley_barrier_among(sley_comm *comm, const int *members, int count,
                                        int64_t timeout_us, sley_stream *stream);

#endif
