/* How a rank reaches peers to whose memory it has no pointer. Every function is thread-safe. */
#ifndef SLEY_TRANSPORT_TRANSPORT_H
#define SLEY_TRANSPORT_TRANSPORT_H

#include <sley/tensor.h>

/* In the order of SLEY_TRANSPORT's choices. */
enum sley_transport_kind {
    SLEY_TRANSPORT_SHM, /* plain pointers, and so no table of functions */
    SLEY_TRANSPORT_TEST
};

/* A place in a peer's memory. Only the transport may use the address. */
struct sley_remote {
    int peer;
    void *address;
    int64_t offset; /* in the segment, and so the same for every rank */
};

struct sley_transport {
    /* `src` is free on return. Puts land at any later time, in any order. */
    sley_status (*put)(struct sley_transport *self, struct sley_remote dst, const void *src,
                       size_t bytes);
    /* A put that lands by adding, atomically. */
    sley_status (*add)(struct sley_transport *self, struct sley_remote dst, const void *src,
                       size_t bytes, sley_dtype dtype);
    /* The data is in `dst` on return. It need not reflect puts that have not been flushed. */
    sley_status (*get)(struct sley_transport *self, void *dst, struct sley_remote src,
                       size_t bytes);
    /* Set, or add to, a 64-bit word, and wake the peer. It lands after everything sent to that
     * peer before it, and before everything sent later. */
    sley_status (*signal)(struct sley_transport *self, struct sley_remote word, uint64_t value,
                          bool add);
    /* At each peer, everything sent so far lands before everything sent later. */
    sley_status (*fence)(struct sley_transport *self);
    /* Return once everything sent so far has landed. */
    sley_status (*flush)(struct sley_transport *self);
    /* Flush and free. */
    void (*close)(struct sley_transport *self);
};

/* What a transport calls where a message lands. */
struct sley_landing {
    /* Tell `peer` that one of its words has changed. */
    void (*wake)(void *arg, int peer);
    /* Carry out an add. If that fails, so does the communicator. */
    void (*add)(void *arg, struct sley_remote dst, const void *src, size_t bytes, sley_dtype dtype);
    void *arg;
};

/* The test transport. It runs over shared memory, but is as unhelpful as a network may be: it
 * delivers late, from another thread, and out of order wherever the rules above allow. */
sley_status sley_delayed_open(struct sley_transport **transport, uint64_t seed,
                              struct sley_landing landing);

#endif
