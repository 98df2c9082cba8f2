/* The handle: making it, checking it, and the one teardown. */
#include "comm/phase.h"

#include "base/trace.h"
#include "comm/network/attach.h"
#include "comm/network/news.h"
#include "comm/resources.h"
#include "comm/watch/dump.h"
#include "comm/watch/lag.h"

#define MAX_HANDLES 16384

SLEY_HANDLE_TABLE(handles, "communicator", sley_comm, 512, MAX_HANDLES);

bool sley_comm_exists(const sley_comm *comm)
{
    return sley_handle_exists(&handles, comm);
}

sley_comm *sley_comm_next(const sley_comm *comm)
{
    return sley_handle_next(&handles, comm);
}

static sley_status fail_destroyed(void)
{
    return sley_fail(SLEY_EINVAL, "the communicator has been destroyed");
}

sley_status sley_comm_check_handle(const sley_comm *comm)
{
    if (!sley_handle_is_ours(&handles, comm))
        return sley_handle_refuse(&handles, comm, "comm");
    return atomic_load(&comm->phase) >= SLEY_PHASE_CLOSING ? fail_destroyed() : SLEY_OK;
}

__attribute__((noinline)) static sley_status check_slowly(const sley_comm *comm)
{
    if (!sley_handle_is_ours(&handles, comm))
        return sley_handle_refuse(&handles, comm, "comm");
    if (atomic_load(&comm->phase) == SLEY_PHASE_STARTING)
        sley_comm_await_phase(comm, SLEY_TIMEOUT_NEVER);
    enum sley_phase phase = atomic_load(&comm->phase);
    if (phase == SLEY_PHASE_UNSTARTED)
        return sley_error_raise(comm->background.start_error);
    /* A callback that was queued in time may still make its calls. */
    if (phase == SLEY_PHASE_READY ||
        ((phase == SLEY_PHASE_FINALIZING || phase == SLEY_PHASE_CLOSING) &&
         sley_order_holds_turn(comm)))
        return SLEY_OK;
    return phase >= SLEY_PHASE_CLOSING
               ? fail_destroyed()
               : sley_fail(SLEY_EINVAL, "the communicator has been finalized");
}

sley_status sley_comm_check(const sley_comm *comm)
{
    bool ready =
        sley_handle_is_ours(&handles, comm) && atomic_load(&comm->phase) == SLEY_PHASE_READY;
    return ready ? SLEY_OK : check_slowly(comm);
}

sley_status sley_comm_check_same(const sley_comm *comm, uint64_t serial)
{
    return sley_comm_exists(comm) && comm->serial == serial ? sley_comm_check(comm)
                                                            : fail_destroyed();
}

sley_status sley_comm_fail_here(sley_comm *comm)
{
    char who[128] = "";
    sley_append_member(who, sizeof who, comm->control, comm->rank);
    sley_fail(sley_error_last()->status, "%s: %s", who, sley_last_error());
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
    return sley_control_fail(comm->control, comm->rank);
}

sley_status sley_comm_create(sley_comm **out, const struct sley_config *config, int rank, int size)
{
    static _Atomic uint64_t made;
    struct sley_resources *resources = NULL;
    sley_status st = sley_trace_open();
    if (st == SLEY_OK)
        st = sley_resources_get(&resources, config->share ? config->parent->resources : NULL);
    if (st != SLEY_OK)
        return st;
    sley_comm *comm = sley_handle_open(&handles);
    if (!comm) {
        sley_resources_put(resources);
        return SLEY_ENOMEM;
    }
    comm->serial = atomic_fetch_add(&made, 1) + 1;
    comm->rank = rank;
    comm->size = size;
    comm->first_rank = config->parent ? config->parent->first_rank : rank;
    comm->timeout_us = config->timeout_us;
    comm->nonblocking = config->nonblocking;
    comm->check_pointers = config->check_pointers;
    comm->family = config->family;
    comm->resources = resources;
    comm->order = &resources->order;
    pthread_mutex_init(&comm->recovery.pages_lock, NULL);
    sley_handles_lock();
    comm->maker = pthread_self();
    comm->shares_with = config->share ? config->parent : NULL;
    comm->tied_to = config->parent ? config->parent->tied_to : NULL;
    sley_handles_unlock();
    *out = comm;
    return SLEY_OK;
}

sley_status sley_comm_background(sley_comm *comm, const char *name, void *(*work)(void *),
                                 void *arg)
{
    struct sley_background *background = &comm->background;
    if (background->started)
        pthread_join(background->thread, NULL);
    sley_status st = sley_thread_start(&background->thread, name, work, arg);
    background->started = st == SLEY_OK;
    return st;
}

/* After this, neither an abort nor a query of its status looks into the handle. */
static void withdraw(sley_comm *comm)
{
    sley_handles_lock();
    atomic_store(&comm->phase, SLEY_PHASE_GONE);
    bool has_relatives = atomic_load(&comm->resources->users) > 1;
    for (sley_comm *other = NULL; has_relatives && (other = sley_comm_next(other));) {
        if (other->shares_with == comm)
            other->shares_with = comm->shares_with;
    }
    comm->shares_with = NULL;
    sley_handles_unlock();
}

static bool all_gone(struct sley_control *control)
{
    uint32_t rank = 0;
    while (rank < control->size &&
           (control->members[rank].network.is_mirror || sley_member_gone(&control->members[rank])))
        rank++;
    return rank == control->size;
}

static void leave(sley_comm *comm)
{
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    sley_dump_failure(comm->control, comm->rank);
    /* Other hosts must hear it from this rank first. One that heard it from a neighbour could leave
     * without a word, and this rank would wait for it in vain. */
    atomic_store(&comm->parting, true);
    if (comm->transport && atomic_load(&comm->control->started))
        sley_news_exchange(comm, SLEY_PARTING_US);
    atomic_store(&self->state, SLEY_MEMBER_LEFT);
    sley_bell_ring(&self->bell);
    if (atomic_load(&comm->control->started))
        sley_lag_summarize(comm);
    if (comm->transport)
        comm->transport->close(comm->transport);
    sley_keeper_let_go(&comm->resources->keeper, self);
    /* A forked child holds the segment for as long as it lives. Leave it nothing to hold. */
    if (all_gone(comm->control))
        sley_segment_discard_from(comm->segment, sley_control_bytes(comm->size));
    sley_segment_unmap(comm->segment, comm->control);
}

void sley_comm_free(sley_comm *comm)
{
    struct sley_error callers = *sley_error_last();
    if (comm->background.started)
        pthread_join(comm->background.thread, NULL);
    sley_order_drain(comm);
    atomic_store(&comm->leaving, true);
    sley_network_part(comm);
    sley_comm_drop_parts(comm); /* which may wait for a peer, so an abort must still reach it */
    sley_network_part(comm);    /* for what they have sent since */
    withdraw(comm);
    if (comm->control)
        leave(comm);
    if (comm->segment)
        sley_segment_release(comm->segment);
    sley_resources_put(comm->resources);
    sley_pool_release(&comm->pool);
    sley_handle_close(&handles, comm);
    sley_trace_flush();
    sley_error_raise(&callers);
}
