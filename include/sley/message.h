/* Messages from one rank to another.
 *
 * A receive takes the oldest message from its peer that has its tag, so tags may be received in any
 * order. It must give the count and type that were sent, or the communicator fails with
 * SLEY_EMISMATCH. Messages do not count among the collectives, and other ranks take no part.
 *
 * Like all operations on a communicator, these run one at a time in call order. To have several
 * under way at once, put them in a group (see <sley/group.h>), or post them. */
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

/* A post is a send or receive of host memory that goes on in the background, outside the call
 * order: it neither waits for any other operation nor holds one up. It pairs with posts and with
 * the calls above alike, in the order in which they start. Any threads may make and wait for posts,
 * at any time before the communicator is destroyed. Leave the buffer alone until a wait has ended
 * with any status but SLEY_EPENDING. */
typedef struct sley_posted sley_posted;

#define SLEY_MAX_POSTS 65536 /* in a process, until they are destroyed */

SLEY_API sley_status sley_post_send(sley_posted **post, sley_comm *comm, const void *src,
                                    size_t count, sley_dtype dtype, int peer, int tag);
SLEY_API sley_status sley_post_recv(sley_posted **post, sley_comm *comm, void *dst, size_t count,
                                    sley_dtype dtype, int peer, int tag);
SLEY_API sley_status sley_post_recv_any(sley_posted **post, sley_comm *comm, void *dst,
                                        size_t count, sley_dtype dtype, int tag);

/* Wait for the post, any number of times. On success `peer`, if not null, gets the other rank.
 *
 * A post has no deadline of its own. The default timeout is the communicator's, runs from this
 * call, and fails the communicator as sley_recv() would. A positive one gives SLEY_EPENDING, which
 * does no harm. */
SLEY_API sley_status sley_posted_wait(sley_posted *post, int *peer, int64_t timeout_us);

/* The same, but gives SLEY_EPENDING at once instead of waiting. */
SLEY_API sley_status sley_posted_test(sley_posted *post, int *peer);

/* Never waits. A receive that no message has matched is withdrawn; giving up any other unfinished
 * post fails the communicator. Destroying that destroys the posts that are left. Null is ignored.
 */
SLEY_API void sley_posted_destroy(sley_posted *post);

#endif
