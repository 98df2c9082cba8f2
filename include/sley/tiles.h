/* Parts for kernels that work tile by tile: walks, rooted operations and the ready queue. Remote
 * memory is named, and becomes visible, as <sley/transfer.h> describes. */
#ifndef SLEY_TILES_H
#define SLEY_TILES_H

#include <sley/collective.h>
#include <sley/transfer.h>

/* A walk streams a remote tensor of any size through the caller's small tile.
 *
 * The tile is a [rows, columns] view of the tensor's type. It slides along the tensor's last
 * dimension, then down the one before, then through the outer ones. A vector counts as one row.
 * Given two tiles of one shape, `ping` and `pong`, the walk has one in flight while the caller
 * works on the other; `pong` may be null. Their spans of memory must not overlap.
 *
 *     while (sley_walk_next(walk, &tile))
 *         work(&tile);
 *     status = sley_walk_end(walk);
 *
 * One thread at a time may use a walk. One whose window has been destroyed fails. */
typedef struct sley_walk sley_walk;

typedef struct sley_tile {
    sley_tensor view; /* ping or pong, with two dimensions, cut short at a ragged edge */
    int64_t number;   /* counts from 0 */
    int64_t origin[SLEY_MAX_DIMS]; /* where its first element lies in the remote tensor */
} sley_tile;

/* Begin a walk whose tiles arrive holding their part of `peer`'s `src`. */
SLEY_API sley_status sley_walk_get(sley_walk **walk, sley_window *window, const sley_tensor *ping,
                                   const sley_tensor *pong, const sley_tensor *src, int peer,
                                   sley_mover mover);

/* Begin a walk whose tiles the caller fills. Each is put to `peer`'s `dst` by the following call of
 * sley_walk_next(), the last by the call that returns false. */
SLEY_API sley_status sley_walk_put(sley_walk **walk, sley_window *window, const sley_tensor *dst,
                                   const sley_tensor *ping, const sley_tensor *pong, int peer,
                                   sley_mover mover);

/* Give back the current tile and take the next. False when none is left, or after a failure. */
SLEY_API bool sley_walk_next(sley_walk *walk, sley_tile *tile);

/* Wait for what is in flight, free the walk, and return its failure, if any. A walk may end early;
 * a tile that has not been given back is not put. Null is ignored. */
SLEY_API sley_status sley_walk_end(sley_walk *walk);

/* sley_get() and sley_put() by way of a walk: all the data passes through the tiles. Within a
 * host, SLEY_MOVER_AUTO leaves a copy of less than 8 MiB to the caller. */
SLEY_API sley_status sley_get_staged(sley_window *window, const sley_tensor *dst,
                                     const sley_tensor *src, const sley_tensor *ping,
                                     const sley_tensor *pong, int peer, sley_mover mover);
SLEY_API sley_status sley_put_staged(sley_window *window, const sley_tensor *dst,
                                     const sley_tensor *src, const sley_tensor *ping,
                                     const sley_tensor *pong, int peer, sley_mover mover);

/* Rooted operations: only the root calls. They reach `count` distinct `ranks`, which need not
 * include the caller, or every rank if `ranks` is null and `count` is 0. */

/* Combine those ranks' `src` into `dst`, which may be the caller's own `src`. The order is the
 * pairwise tree of sley_allreduce(), over places in the list. `op` is SLEY_SUM, SLEY_PROD, SLEY_MIN
 * or SLEY_MAX. */
SLEY_API sley_status sley_window_reduce(sley_window *window, const sley_tensor *dst,
                                        const sley_tensor *src, sley_op op, const int *ranks,
                                        int count, sley_stream *stream);

/* Put `src` to those ranks' `dst`. */
SLEY_API sley_status sley_window_broadcast(sley_window *window, const sley_tensor *dst,
                                           const sley_tensor *src, const int *ranks, int count,
                                           sley_stream *stream);

/* A ready queue carries tile numbers from a rank's computing threads to one that communicates,
 * first in, first out. Whoever takes a number sees what its pusher had written. Any threads may use
 * it at once, and it takes no lock. */
typedef struct sley_ready_queue sley_ready_queue;

#define SLEY_MAX_READY (1 << 24)

/* A queue with room for `capacity` numbers. Its waits end when `comm` fails. */
SLEY_API sley_status sley_ready_create(sley_ready_queue **queue, sley_comm *comm, int64_t capacity);

/* Free a queue that no thread is in. Null is ignored. */
SLEY_API void sley_ready_destroy(sley_ready_queue *queue);

/* Never waits: SLEY_EPENDING means that the queue is full, and `tile` is not in it. */
SLEY_API sley_status sley_ready_push(sley_ready_queue *queue, int64_t tile);

/* Take the oldest number. An empty queue gives SLEY_EPENDING, or the communicator's failure. */
SLEY_API sley_status sley_ready_test(sley_ready_queue *queue, int64_t *tile);

/* The same, but waits for one. SLEY_ETIMEDOUT fails nothing else. */
SLEY_API sley_status sley_ready_wait(sley_ready_queue *queue, int64_t *tile, int64_t timeout_us);

#endif
