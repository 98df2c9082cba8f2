/* A rank's handle, as the layers above see it. */
#ifndef SLEY_COMM_COMM_H
#define SLEY_COMM_COMM_H

#include "base/handle.h"
#include "base/pool.h"
#include "comm/control.h"
#include "comm/life.h"
#include "comm/order.h"
#include "kernel/family.h"
#include "stream/backend.h"
#include "transport/segment.h"
#include "transport/transport.h"

#include <sley/comm.h>

/* State that a higher layer keeps for a rank: made on first use, private to its module, and
 * destroyed with the handle, the last in this list first. resources.c says which parts a child
 * may share with its parent. */
enum sley_part_id {
    SLEY_PART_BUFFERS,
    SLEY_PART_DEVICE,
    SLEY_PART_WINDOWS,
    SLEY_PART_EXCHANGE,
    SLEY_PART_RELAY,
    SLEY_PART_MAIL,
    SLEY_PART_ROUNDS,
    SLEY_PART_POSTS,
    SLEY_PART_OPS,
    SLEY_PART_PLANNER,
    SLEY_PART_TEAM,
    SLEY_PART_WORKSPACE,
    SLEY_PART_ENGINE,
    SLEY_PART_WORKER,
    SLEY_PART_COUNT
};

struct sley_part {
    void (*destroy)(struct sley_part *part); /* null if all that it has is from sley_part_alloc() */
};

typedef sley_status sley_part_create_fn(struct sley_part **part, sley_comm *comm);

enum sley_phase {
    SLEY_PHASE_STARTING,
    SLEY_PHASE_UNSTARTED, /* a non-blocking start-up has failed */
    SLEY_PHASE_READY,
    SLEY_PHASE_FINALIZING,
    SLEY_PHASE_FINALIZED,
    SLEY_PHASE_CLOSING, /* destroyed by the caller, with work still queued */
    SLEY_PHASE_GONE
};

/* The thread of a non-blocking init or finalize. */
struct sley_background {
    bool started;
    pthread_t thread;
    struct sley_bell bell;          /* rung when the phase changes */
    struct sley_error *start_error; /* why it is unstarted */
};

struct sley_comm {
    struct sley_handle handle;
    _Atomic enum sley_phase phase; /* changed under sley_handles_lock() */
    atomic_uint aborted;           /* how often, by this rank */
    _Atomic int64_t timeout_us;    /* positive, or SLEY_TIMEOUT_NEVER */
    atomic_bool leaving;           /* its teardown has begun */
    atomic_bool parting;           /* it is telling other hosts that it has left */

    /* Fixed once it has started. */
    bool nonblocking, check_pointers;
    int rank, size;
    int first_rank; /* in its first forebear, by which a trace knows it */
    enum sley_patience patience;
    const struct sley_family *family;
    struct sley_control *control;
    struct sley_transport *transport; /* null when every peer is a plain pointer */
    const struct sley_hosts *hosts;   /* in `control` */
    struct sley_rankset direct;       /* the ranks whose memory this one has pointers to */
    struct sley_news *news;           /* null unless the network joins its hosts */
    struct sley_order *order;         /* in `resources` */
    struct sley_segment *segment;
    struct sley_resources *resources;
    pthread_t maker;
    uint64_t serial; /* tells it from every other handle that has had its address */

    _Atomic(struct sley_part *) parts[SLEY_PART_COUNT];
    struct sley_pool pool;
    struct sley_background background;
    struct sley_recovery recovery;
    sley_comm *shares_with; /* its nearest forebear with the same resources; under the lock too */
    const void *tied_to;    /* the thread whose end is the rank's death, or null; likewise */
    uint32_t ballots;       /* how many it has cast */
    bool pull_failed;       /* in a collective, on any rank */
};

/* Refuse any pointer but a handle of this process that takes operations. Waits for a start-up that
 * is in progress. */
sley_status sley_comm_check(const sley_comm *comm);

/* The same for an object that may have outlived its communicator, and has kept its `serial`. */
sley_status sley_comm_check_same(const sley_comm *comm, uint64_t serial);

/* Part `id`, which `create` makes if this is its first use. Thread-safe. `create` may not ask for
 * another part. */
sley_status sley_comm_part(sley_comm *comm, struct sley_part **part, enum sley_part_id id,
                           sley_part_create_fn *create);

/* Memory for part `id`, as from sley_pool_alloc(). It is freed after the part is destroyed. */
void *sley_part_alloc(sley_comm *comm, enum sley_part_id id, size_t bytes, const char *what);

static inline struct sley_member *sley_comm_member(const sley_comm *comm, int rank)
{
    return &comm->control->members[rank];
}

/* Whether `rank` is on another host, so that its record here is a mirror. */
static inline bool sley_comm_is_remote(const sley_comm *comm, int rank)
{
    return sley_comm_member(comm, rank)->network.is_mirror;
}

/* How SLEY_PART_DEVICE starts. */
struct sley_device_part {
    struct sley_part part;
    const struct sley_backend *backend;
};

/* Null unless the rank has been attached to a device. */
static inline const struct sley_backend *sley_comm_backend(const sley_comm *comm)
{
    const struct sley_part *part = atomic_load(&comm->parts[SLEY_PART_DEVICE]);
    return part ? ((const struct sley_device_part *)part)->backend : NULL;
}

/* A checked timeout, with the default filled in. */
static inline int64_t sley_comm_timeout(const sley_comm *comm, int64_t timeout_us)
{
    return timeout_us == SLEY_TIMEOUT_DEFAULT ? comm->timeout_us : timeout_us;
}

/* Return once all that this rank has sent has landed. */
static inline sley_status sley_comm_flush_within(const sley_comm *comm, int64_t timeout_us)
{
    return comm->transport ? comm->transport->flush(comm->transport, NULL, timeout_us) : SLEY_OK;
}

static inline sley_status sley_comm_flush(const sley_comm *comm)
{
    return sley_comm_flush_within(comm, SLEY_TIMEOUT_DEFAULT);
}

/* Return once the network has all that this rank has sent, and nothing is lent to it. */
static inline sley_status sley_comm_settle(const sley_comm *comm)
{
    return comm->transport ? comm->transport->settle(comm->transport) : SLEY_OK;
}

/* Fail the communicator with this thread's last error, which is this rank's own fault. */
sley_status sley_comm_fail_here(sley_comm *comm);

#endif
