/* The operations that a thread has recorded between sley_group_start() and sley_group_end(). */
#ifndef SLEY_COMM_GROUP_H
#define SLEY_COMM_GROUP_H

#include "comm/comm.h"

/* Operations that are better done together. */
struct sley_batch {
    sley_status (*run)(sley_comm *comm, void *const *payloads, size_t count, bool cancelled);
    /* If set, all of a handle's go together, after its other operations. Otherwise only those do
     * that were recorded one after another. */
    bool last;
    /* They only put work on a device's stream and wait for no peer, so they need no worker. */
    bool at_once;
};

struct sley_recorded {
    sley_comm *comm;
    uint64_t serial;
    sley_stream *stream;
    sley_comm_fn *fn; /* null for one of a batch */
    const struct sley_batch *batch;
    void *payload; /* for free() */
    size_t position;
    size_t first_use; /* the position of the first with this call order; set at the end */
};

bool sley_group_is_open(void);

/* Record an operation in the open group. The caller fills in `*payload`. */
sley_status sley_group_add(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                           void **payload);

/* The same for one of a batch, with a copy of `payload`. */
sley_status sley_group_add_to_batch(sley_comm *comm, sley_stream *stream,
                                    const struct sley_batch *batch, const void *payload,
                                    size_t bytes);

/* Run or queue a group that has ended, and take over its memory. `count` is not zero. */
sley_status sley_group_launch(struct sley_recorded *operations, size_t count);

#endif
