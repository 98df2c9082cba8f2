/* One-sided transfers between this rank's memory and a peer's copy of a window. The peer takes no
 * part, and may be asleep.
 *
 * Remote memory is named by a view of this rank's OWN copy of the window, and a peer, which may be
 * this rank: the same place in that peer's copy is meant. The other view may be any memory. The
 * two have the same type and shape and any strides, and are the very same memory or disjoint. A
 * call that is refused has moved nothing.
 *
 * These are not collectives. Any threads may call them at once, and they stand outside the
 * communicator's call order. With a stream, a call checks its arguments, queues the work and
 * returns; the memory must then last until the stream has passed it.
 *
 * When a put has returned its source is free, but puts land later and in any order. A fence or a
 * signal orders them, and a flush or a barrier waits for them. */
#ifndef SLEY_TRANSFER_H
#define SLEY_TRANSFER_H

#include <sley/stream.h>
#include <sley/tensor.h>
#include <sley/window.h>

/* Copy `peer`'s `src` into `dst`. It need not reflect puts that have not been flushed. */
SLEY_API sley_status sley_get(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                              int peer, sley_stream *stream);

/* Copy `src` into `peer`'s `dst`. */
SLEY_API sley_status sley_put(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                              int peer, sley_stream *stream);

/* A put that adds. It is atomic towards other calls of this function, so no concurrent add is
 * lost; not towards puts, gets or signals. `dst` is aligned to its type, and disjoint from `src`.
 * Integers wrap around. Each floating add rounds to nearest even, so the bits of a sum depend on
 * the order in which the adds land.
 *
 * A rank that dies in the middle of an add, or stalls there past the communicator's timeout, fails
 * the communicator when another add has to wait for it, and is named. */
SLEY_API sley_status sley_put_add(sley_window *window, const sley_tensor *dst,
                                  const sley_tensor *src, int peer, sley_stream *stream);

/* At each peer, this rank's earlier puts land before its later ones. Does not wait. */
SLEY_API sley_status sley_fence(sley_window *window, sley_stream *stream);

/* Complete once this rank's earlier puts and signals have landed, where every rank can see them. */
SLEY_API sley_status sley_flush(sley_window *window, sley_stream *stream);

/* Who moves the data of an asynchronous transfer. */
typedef enum sley_mover {
    SLEY_MOVER_AUTO = 0,   /* the engine from sley_engine_crossover() bytes up, else the caller */
    SLEY_MOVER_DIRECT = 1, /* the caller, before the call returns */
    SLEY_MOVER_ENGINE = 2  /* the rank's copy engine: a thread that sleeps when it has no work */
} sley_mover;

/* Stands for an asynchronous transfer. It is a plain value, which needs no freeing, and can be
 * copied, dropped or waited for any number of times. A zeroed one is complete. */
typedef struct sley_request {
    uint64_t opaque[2];
} sley_request;

/* Start a get or a put, straight from one view to the other. Leave both alone until the request is
 * complete; it is then as if sley_get() or sley_put() had just returned. Until then nothing orders
 * it: not another request, a fence, a flush, a signal or a barrier. Destroying the window or its
 * communicator completes it first. */
SLEY_API sley_status sley_get_async(sley_window *window, sley_request *request,
                                    const sley_tensor *dst, const sley_tensor *src, int peer,
                                    sley_mover mover);
SLEY_API sley_status sley_put_async(sley_window *window, sley_request *request,
                                    const sley_tensor *dst, const sley_tensor *src, int peer,
                                    sley_mover mover);

#define SLEY_MAX_BATCH (1 << 20)

/* Start `count` transfers as one: the i-th is from src[i] to dst[i], with peers[i]. Those that
 * continue one another merge into one copy. None may write what another reads or writes. If any is
 * refused, all are. The three arrays are not used after the call. */
SLEY_API sley_status sley_get_batch(sley_window *window, sley_request *request,
                                    const sley_tensor *dst, const sley_tensor *src,
                                    const int *peers, int count, sley_mover mover);
SLEY_API sley_status sley_put_batch(sley_window *window, sley_request *request,
                                    const sley_tensor *dst, const sley_tensor *src,
                                    const int *peers, int count, sley_mover mover);

/* Wait for a request that was made on one of `comm`'s windows. Unless the timeout is positive, the
 * caller moves what the engine has not yet begun.
 *
 * SLEY_EPENDING  the timeout passed first; the transfer goes on, and can be waited for again. */
SLEY_API sley_status sley_request_wait(sley_comm *comm, sley_request request, int64_t timeout_us);

/* The same, but gives SLEY_EPENDING at once instead of waiting. */
SLEY_API sley_status sley_request_test(sley_comm *comm, sley_request request);

/* The size from which handing a transfer to the engine costs the caller less than moving it. It is
 * measured when the rank's engine starts, which this call makes it do. SIZE_MAX if the job has only
 * one CPU. */
SLEY_API sley_status sley_engine_crossover(sley_comm *comm, size_t *bytes);

#endif
