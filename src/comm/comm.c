/* The handle: its queries, its parts and its end. */
#include "comm/comm.h"

#include "base/thread.h"

#include <stdlib.h>

sley_status sley_comm_check(const sley_comm *comm)
{
    if (!comm)
        return sley_fail_null("comm");
    if (comm->fork_generation != sley_fork_generation())
        return sley_fail(SLEY_EINVAL, "the communicator belongs to the process that this one was "
                                      "forked from");
    return SLEY_OK;
}

sley_status sley_comm_part(sley_comm *comm, struct sley_part **part, enum sley_part_id id,
                           sley_part_create_fn *create)
{
    *part = atomic_load(&comm->parts[id]);
    if (*part)
        return SLEY_OK;
    pthread_mutex_lock(&comm->parts_lock);
    *part = atomic_load(&comm->parts[id]);
    sley_status st = *part ? SLEY_OK : create(part, comm);
    if (st == SLEY_OK)
        atomic_store(&comm->parts[id], *part);
    pthread_mutex_unlock(&comm->parts_lock);
    return st;
}

sley_status sley_comm_fail_here(sley_comm *comm)
{
    char who[128] = "";
    sley_append_member(who, sizeof who, comm->control, comm->rank);
    sley_fail(sley_error_last()->status, "%s: %s", who, sley_last_error());
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
    return sley_control_fail(comm->control, comm->rank);
}

/* The one teardown, which also takes a handle that start-up left half made. */
void sley_comm_destroy(sley_comm *comm)
{
    /* A forked child leaves all as it is: the threads and the membership are its parent's. */
    if (!comm || comm->fork_generation != sley_fork_generation())
        return;
    sley_order_close(comm);
    sley_comm_flush(comm);
    for (int id = SLEY_PART_COUNT - 1; id >= 0; id--) {
        struct sley_part *part = atomic_load(&comm->parts[id]);
        if (part)
            part->destroy(part);
    }
    if (comm->transport)
        comm->transport->close(comm->transport);
    if (comm->control) {
        struct sley_member *self = sley_comm_member(comm, comm->rank);
        atomic_store(&self->state, SLEY_MEMBER_LEFT);
        sley_bell_ring(&self->bell);
        sley_keeper_stop(&comm->keeper);
        sley_segment_unmap(comm->segment, comm->control);
    }
    if (comm->segment)
        sley_segment_release(comm->segment);
    pthread_mutex_destroy(&comm->parts_lock);
    free(comm);
}

void sley_comm_abort(sley_comm *comm)
{
    if (sley_comm_check(comm) != SLEY_OK)
        return;
    struct sley_error callers = *sley_error_last();
    atomic_store(&comm->aborted, true);
    sley_fail(SLEY_EABORTED, "aborted the communicator");
    sley_comm_fail_here(comm);
    sley_bell_ring(&sley_comm_member(comm, comm->rank)->bell);
    sley_error_raise(&callers);
}

sley_status sley_comm_status(const sley_comm *comm)
{
    sley_status st = sley_comm_check(comm);
    return st == SLEY_OK ? sley_control_status(comm->control) : st;
}

int sley_comm_rank(const sley_comm *comm)
{
    return comm ? comm->rank : -1;
}

int sley_comm_size(const sley_comm *comm)
{
    return comm ? comm->size : -1;
}

int sley_comm_threads(const sley_comm *comm)
{
    return comm ? sley_comm_member(comm, comm->rank)->threads : -1;
}

const char *sley_comm_transport(const sley_comm *comm, int peer)
{
    if (!comm || peer < 0 || peer >= comm->size)
        return NULL;
    return comm->transport && peer != comm->rank ? "test" : "shm";
}
