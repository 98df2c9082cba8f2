#include "comm/call.h"

#include "comm/blame.h"

void sley_call_skip(sley_comm *comm, enum sley_call_kind kind, const char *reason)
{
    struct sley_flight *flight = &sley_comm_member(comm, comm->rank)->flight;
    sley_flight_refuse(flight, kind, reason);
    atomic_store(&flight->finished, atomic_load(&flight->entered));
}

sley_status sley_call_begin(struct sley_call *call, sley_comm *comm, const struct sley_stamp *stamp,
                            bool cancelled)
{
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    if (cancelled) {
        st = sley_fail_cancelled();
        sley_call_skip(comm, stamp->kind, sley_last_error());
        return st;
    }
    struct sley_flight *flight = &sley_comm_member(comm, comm->rank)->flight;
    call->comm = comm;
    call->hash = sley_flight_enter(flight, stamp);
    call->number = atomic_load_explicit(&flight->entered, memory_order_relaxed);
    call->timeout_us = comm->timeout_us;
    return SLEY_OK;
}

sley_status sley_call_end(const struct sley_call *call, sley_status st)
{
    sley_comm *comm = call->comm;
    if (st == SLEY_OK)
        st = sley_comm_settle(comm);
    if (st != SLEY_OK) {
        if (sley_control_status(comm->control) == SLEY_OK)
            sley_comm_fail_here(comm);
        sley_comm_settle(comm); /* the caller's buffers may be lent */
        return sley_control_status(comm->control);
    }
    /* Release, paired with the load in sley_blame_peer(): a peer that finds this rank gone but
     * finished will also find every flag that it set. */
    atomic_store_explicit(&sley_comm_member(comm, comm->rank)->flight.finished, call->number,
                          memory_order_release);
    return SLEY_OK;
}

sley_status sley_call_watch(const struct sley_call *call, int *next_probe)
{
    sley_comm *comm = call->comm;
    /* Peers that wait for this rank must not blame it. */
    atomic_store(&sley_comm_member(comm, comm->rank)->flight.polled_ns, sley_now_ns());
    sley_status st = sley_control_status(comm->control);
    for (int i = 0; st == SLEY_OK && i < sley_min(comm->size, SLEY_MEMBERS_PER_POLL); i++) {
        *next_probe = (*next_probe + 1) % comm->size;
        if (sley_blame_peer(call, *next_probe) != SLEY_OK)
            st = sley_control_fail(comm->control, comm->rank);
    }
    return st;
}

struct awaited {
    const struct sley_call *call;
    int peer;
    _Atomic uint64_t *flag;
    uint32_t step;
    uint64_t seen;
    int next_probe;
};

static bool flag_is_up(void *arg)
{
    struct awaited *awaited = arg;
    awaited->seen = atomic_load(awaited->flag);
    return awaited->seen >> 32 == awaited->step;
}

static sley_status look_around(void *arg)
{
    struct awaited *awaited = arg;
    const struct sley_call *call = awaited->call;
    sley_comm *comm = call->comm;
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    struct sley_flight *flight = &sley_comm_member(comm, comm->rank)->flight;
    atomic_store(&flight->awaited, awaited->peer);
    if (call->timeout_us == SLEY_TIMEOUT_NEVER)
        atomic_store(&flight->endless, call->number);

    return sley_blame_peer(call, awaited->peer) == SLEY_OK
               ? sley_call_watch(call, &awaited->next_probe)
               : sley_control_fail(comm->control, comm->rank);
}

sley_status sley_call_await(const struct sley_call *call, int peer, _Atomic uint64_t *flag,
                            uint32_t step, struct sley_bell *bell, int64_t *since_ns)
{
    if (atomic_load(flag) == sley_call_flag(call, step))
        return SLEY_OK;
    sley_comm *comm = call->comm;
    struct awaited awaited = {call, peer, flag, step, .next_probe = comm->rank};
    struct sley_wait wait = {.ready = flag_is_up,
                             .poll = look_around,
                             .arg = &awaited,
                             .bell = bell,
                             .patience = comm->patience,
                             .timeout_us = call->timeout_us,
                             .started_ns = *since_ns};
    sley_status st = sley_wait(&wait);
    *since_ns = wait.started_ns;
    if (st == SLEY_OK && awaited.seen == sley_call_flag(call, step))
        return SLEY_OK;

    if (st == SLEY_OK)
        sley_blame_mismatch(call, peer);
    else if (sley_control_status(comm->control) == SLEY_OK)
        sley_blame_stall(call, peer);
    return sley_control_fail(comm->control, comm->rank);
}
