/* A rank's handle, as the layers above see it. */
#ifndef SLEY_COMM_COMM_H
#define SLEY_COMM_COMM_H

#include "comm/control.h"
#include "comm/life.h"
#include "comm/order.h"
#include "kernel/family.h"
#include "transport/segment.h"
#include "transport/transport.h"

#include <sley/comm.h>

/* State that a higher layer keeps for a rank: made on first use, private to its module, and
 * destroyed with the handle, the last in this list first. */
enum sley_part_id {
    SLEY_PART_WINDOWS,
    SLEY_PART_EXCHANGE,
    SLEY_PART_PLANNER,
    SLEY_PART_TEAM,
    SLEY_PART_WORKSPACE,
    SLEY_PART_ENGINE,
    SLEY_PART_COUNT
};

struct sley_part {
    void (*destroy)(struct sley_part *part);
};

typedef sley_status sley_part_create_fn(struct sley_part **part, sley_comm *comm);

struct sley_comm {
    /* Fixed once it has started. */
    int rank, size;
    int64_t timeout_us; /* positive, or SLEY_TIMEOUT_NEVER */
    enum sley_patience patience;
    unsigned fork_generation;
    const struct sley_family *family;
    struct sley_segment *segment;
    struct sley_control *control;
    struct sley_transport *transport; /* null when every peer is a plain pointer */

    atomic_bool aborted; /* by this rank */
    struct sley_order order;
    struct sley_keeper keeper;
    pthread_mutex_t parts_lock;
    _Atomic(struct sley_part *) parts[SLEY_PART_COUNT];
};

/* Refuse a null handle, or one inherited across a fork. */
sley_status sley_comm_check(const sley_comm *comm);

/* Part `id`, which `create` makes if this is its first use. Thread-safe. `create` may not ask for
 * another part. */
sley_status sley_comm_part(sley_comm *comm, struct sley_part **part, enum sley_part_id id,
                           sley_part_create_fn *create);

static inline struct sley_member *sley_comm_member(const sley_comm *comm, int rank)
{
    return &comm->control->members[rank];
}

/* A checked timeout, with the default filled in. */
static inline int64_t sley_comm_timeout(const sley_comm *comm, int64_t timeout_us)
{
    return timeout_us == SLEY_TIMEOUT_DEFAULT ? comm->timeout_us : timeout_us;
}

/* Return once all that this rank has sent has landed. */
static inline sley_status sley_comm_flush(const sley_comm *comm)
{
    return comm->transport ? comm->transport->flush(comm->transport) : SLEY_OK;
}

/* Fail the communicator with this thread's last error, which is this rank's own fault. */
sley_status sley_comm_fail_here(sley_comm *comm);

#endif
