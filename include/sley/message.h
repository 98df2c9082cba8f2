/* Messages from one rank to another.
 *
 * A receive takes the oldest message from its peer that has its tag, so tags may be received in any
 * order. It must give the count and type that were sent, or the communicator fails with
 * SLEY_EMISMATCH. Messages do not count among the collectives, and other ranks take no part.
 *
 * Like all operations on a communicator, these run one at a time in call order. To have several
 * under way at once, put them in a group: see <sley/group.h>. */
#ifndef SLEY_MESSAGE_H
#define SLEY_MESSAGE_H

#include <sley/comm.h>
#include <sley/tensor.h>

/* Complete once `src` may be reused. A short message need not wait for its receive; a long one
 * does. `peer` may be the caller. Any int is a tag. */
SLEY_API sley_status sley_send(sley_comm *comm, const void *src, size_t count, sley_dtype dtype,
                               int peer, int tag, sley_stream *stream);

SLEY_API sley_status sley_recv(sley_comm *comm, void *dst, size_t count, sley_dtype dtype, int peer,
                               int tag, sley_stream *stream);

/* Receive from whichever rank sends `tag`. `sender`, if not null, gets that rank when the receive
 * completes, and must last until then. */
SLEY_API sley_status sley_recv_any(sley_comm *comm, void *dst, int *sender, size_t count,
                                   sley_dtype dtype, int tag, sley_stream *stream);

#endif
