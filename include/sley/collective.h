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

/* Integers wrap around. Minimum and maximum propagate NaN, and order -0 below +0. */
typedef enum sley_op {
    SLEY_SUM = 0,
    SLEY_PROD = 1,
    SLEY_MIN = 2,
    SLEY_MAX = 3
} sley_op;

/* Combine `count` elements across ranks; all receive the same bits in `dst`.
 *
 * The order is one pairwise tree over rank numbers, whatever the size or timing. 16-bit floats
 * are combined in fp32 and rounded once. `dst` is `src` or disjoint from it; both may have any
 * alignment, and are in the stream's kind of memory. After a failure `dst` is undefined. */
SLEY_API sley_status sley_allreduce(sley_comm *comm, void *dst, const void *src, size_t count,
                                    sley_dtype dtype, sley_op op, sley_stream *stream);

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
 * whose lists differ get SLEY_EMISMATCH. */
SLEY_API sley_status sley_barrier_among(sley_comm *comm, const int *members, int count,
                                        int64_t timeout_us, sley_stream *stream);

#endif
