/* How a rank reaches peers to whose memory it has no pointer. Every function is thread-safe. */
#ifndef SLEY_TRANSPORT_TRANSPORT_H
#define SLEY_TRANSPORT_TRANSPORT_H

#include "base/rankset.h"

#include <sley/net.h>
#include <stdatomic.h>

/* In the order of SLEY_TRANSPORT's choices. */
enum sley_transport_kind {
    SLEY_TRANSPORT_SHM, /* plain pointers, and so no table of functions */
    SLEY_TRANSPORT_TEST
};

/* A place in a peer's copy of a region. Only the transport may use the address. */
struct sley_remote {
    int peer;
    /* Whether the region is staging, which the peer maps when it is first sent something there.
     * Any other must be exposed. */
    bool staging;
    void *address;
    /* In the segment, and so the same for every rank. */
    int64_t offset;
    int64_t copy_offset, copy_bytes;
};

/* A put and the signal that announces it, both to one peer. */
struct sley_post {
    struct sley_remote dst, word;
    const void *src;
    size_t bytes;
    uint64_t value;
    bool add;
    /* Leave `src` alone until the peer is known to have the post, or `settle` has returned. */
    bool lent;
};

/* Evenly spaced runs of bytes in a peer's copy of a region. */
struct sley_stripe {
    int64_t offset; /* of the first, from the start of the copy */
    int64_t run, count, step;
};

#define SLEY_MAX_STRIPES 64

/* Stripes that travel in one message, with their data packed one after another on this side. */
struct sley_stripes {
    char *packed; /* has room for the list after the data */
    int64_t bytes;
    int count;
    struct sley_stripe list[SLEY_MAX_STRIPES];
};

/* The reductions that the network itself can do, as in sley_net_facts. Zero offers none. */
struct sley_offer {
    int64_t bytes;
    uint64_t dtypes, ops;
};

/* Such a reduction. When it has ended well, `*word` becomes `value` and this rank is woken;
 * otherwise the communicator fails. The caller fills in the first three members, but for the
 * reduction's group. */
struct sley_offload {
    sley_net_reduction reduction;
    _Atomic uint64_t *word;
    uint64_t value;
    struct sley_transport *transport;
    void (*ended)(struct sley_offload *offload, const char *failure); /* null once it has */
};

/* A flush of some peers only, which stands apart from the communicator's failure. */
struct sley_flush_scope {
    const struct sley_rankset *peers;
    sley_status (*poll)(void *arg); /* a failure ends the wait */
    void *arg;
};

struct sley_transport {
    const char *name;
    /* `src` is free on return. Puts land at any later time, in any order. */
    sley_status (*put)(struct sley_transport *self, struct sley_remote dst, const void *src,
                       size_t bytes);
    /* A put that lands by adding, atomically. */
    sley_status (*add)(struct sley_transport *self, struct sley_remote dst, const void *src,
                       size_t bytes, sley_dtype dtype);
    /* The data is in `dst` on return. It need not reflect puts that have not been flushed. */
    sley_status (*get)(struct sley_transport *self, void *dst, struct sley_remote src,
                       size_t bytes);
    /* A put, or with a type an add, and a get, of at most `stripe_bytes` of data. These are null if
     * that is zero. */
    int64_t stripe_bytes;
    sley_status (*put_stripes)(struct sley_transport *self, struct sley_remote copy,
                               const struct sley_stripes *stripes, sley_dtype dtype);
    sley_status (*get_stripes)(struct sley_transport *self, struct sley_remote copy,
                               const struct sley_stripes *stripes);
    /* Set, or add to, a 64-bit word, and wake the peer. It lands after everything sent to that
     * peer before it, and before everything sent later. */
    sley_status (*signal)(struct sley_transport *self, struct sley_remote word, uint64_t value,
                          bool add);
    /* A put and a signal in one message. If it is lent, this does not wait for the network. A flush
     * need not cover a post to staging. */
    sley_status (*post)(struct sley_transport *self, const struct sley_post *post);
    /* Begin a reduction that is on offer; and make sure that it is over, whether or not it ended.
     */
    struct sley_offer offer;
    sley_status (*offload)(struct sley_transport *self, struct sley_offload *offload);
    void (*recall)(struct sley_offload *offload);
    /* At each peer, everything sent so far lands before everything sent later. */
    sley_status (*fence)(struct sley_transport *self);
    /* Return once everything sent so far has landed. `only` may be null. */
    sley_status (*flush)(struct sley_transport *self, const struct sley_flush_scope *only,
                         int64_t timeout_us);
    /* Return once nothing is lent, and what was sent will land even if this rank now leaves.
     * Nothing is lent after a failure either. */
    sley_status (*settle)(struct sley_transport *self);
    /* Let peers reach this rank's copy of a region that is not staging; and stop them. Either may
     * be null. */
    sley_status (*expose)(struct sley_transport *self, struct sley_remote copy);
    void (*conceal)(struct sley_transport *self, struct sley_remote copy);
    /* Free it. */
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
