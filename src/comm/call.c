#include "comm/call.h"

#include "base/log.h"
#include "base/trace.h"
#include "comm/blame.h"
#include "comm/network/news.h"
#include "comm/watch/lag.h"
#include "comm/watch/slow.h"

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
    /* Relaxed: this thread has just stored it. */
    call->number = atomic_load_explicit(&flight->entered, memory_order_relaxed);
    call->timeout_us = comm->timeout_us;
    call->kind = stamp->kind;
    call->caller = pthread_self();
    call->traced_ns = sley_trace_start();
    sley_lag_arrive(comm, call->number, stamp->kind == SLEY_CALL_BARRIER);
    return SLEY_OK;
}

static __attribute__((noinline)) void trace_call(const struct sley_call *call)
{
    const sley_comm *comm = call->comm;
    struct sley_stamp stamp = {0};
    sley_flight_stamp(&sley_comm_member(comm, comm->rank)->flight, call->number, &stamp);
    sley_trace_add(&(struct sley_trace_event){
        .rank = comm->first_rank,
        .kind = "operation",
        .name = sley_call_name(call->kind),
        .start_ns = call->traced_ns,
        .details = {{"number", (int64_t)call->number}, {"count", (int64_t)stamp.count}}});
}

sley_status sley_call_end(const struct sley_call *call, sley_status st)
{
    sley_comm *comm = call->comm;
    if (st == SLEY_OK)
        st = sley_comm_settle(comm);
    if (call->traced_ns != 0)
        trace_call(call);
    if (st != SLEY_OK) {
        sley_trace_flush(); /* a launcher may soon kill the ranks that are left */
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
    int peer, holder;
    _Atomic uint64_t *flag;
    uint32_t step;
    uint64_t seen;
    int next_probe;
    bool told; /* the peer's host, that ranks are waiting */
};

static bool flag_is_up(void *arg)
{
    struct awaited *awaited = arg;
    awaited->seen = atomic_load(awaited->flag);
    return awaited->seen >> 32 == awaited->step;
}

/* Data from another host lands through its holder, and stays outside while that is stopped. */
static int held_up_by(const struct awaited *awaited)
{
    const sley_comm *comm = awaited->call->comm;
    const bool stuck = awaited->holder != comm->rank && sley_comm_is_remote(comm, awaited->peer) &&
                       sley_news_is_asleep(comm, awaited->holder);
    return stuck ? awaited->holder : awaited->peer;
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
    atomic_store(&flight->awaited, held_up_by(awaited));
    if (call->timeout_us == SLEY_TIMEOUT_NEVER)
        atomic_store(&flight->endless, call->number);

    return sley_blame_peer(call, awaited->peer) == SLEY_OK
               ? sley_call_watch(call, &awaited->next_probe)
               : sley_control_fail(comm->control, comm->rank);
}

static void note_waiting(void *arg, int64_t since_ns)
{
    const struct sley_call *call = ((struct awaited *)arg)->call;
    sley_lag_post(call->comm, call->number, since_ns);
}

static void note_slow(void *arg, int64_t since_ns)
{
    struct awaited *awaited = arg;
    const struct sley_call *call = awaited->call;
    sley_comm *comm = call->comm;
    if (!awaited->told && sley_comm_is_remote(comm, awaited->peer))
        sley_lag_tell(comm, awaited->peer, call->number);
    awaited->told = true;
    const int cause = held_up_by(awaited);
    if (!sley_note_slow(comm, SLEY_IN_COLLECTIVE, cause, since_ns))
        return;
    struct sley_error callers = *sley_error_last();
    if (sley_blame_delay(call, cause, since_ns) == SLEY_EPENDING && !flag_is_up(awaited))
        sley_log(SLEY_LOG_WARN, "%s: %s", comm->control->name, sley_last_error());
    sley_error_raise(&callers);
}

static void count_wait(const struct sley_call *call, int peer, int64_t began_ns)
{
    const sley_comm *comm = call->comm;
    if (pthread_equal(call->caller, pthread_self())) {
        _Atomic int64_t *total =
            &sley_lag_of(comm, comm->rank, call->kind == SLEY_CALL_BARRIER)->wait_ns;
        /* Relaxed: only the rank's one running operation adds to it, and it guards nothing. */
        atomic_store_explicit(
            total, atomic_load_explicit(total, memory_order_relaxed) + sley_now_ns() - began_ns,
            memory_order_relaxed);
    }
    sley_trace_end(comm->first_rank, "wait", "wait", call->traced_ns ? began_ns : 0, "for rank",
                   peer);
}

sley_status sley_call_await(const struct sley_call *call, int peer, _Atomic uint64_t *flag,
                            uint32_t step, int holder, int64_t *since_ns)
{
    if (atomic_load(flag) == sley_call_flag(call, step))
        return SLEY_OK;
    sley_comm *comm = call->comm;
    struct awaited awaited = {call, peer, holder, flag, step, .next_probe = comm->rank};
    struct sley_wait wait = {.ready = flag_is_up,
                             .poll = look_around,
                             .slow = note_slow,
                             .notable = note_waiting,
                             .arg = &awaited,
                             .bell = &sley_comm_member(comm, holder)->bell,
                             .patience = comm->patience,
                             .timeout_us = call->timeout_us,
                             .started_ns = *since_ns};
    sley_status st = sley_wait(&wait);
    *since_ns = wait.started_ns;
    if (wait.began_ns != 0)
        count_wait(call, peer, wait.began_ns);
    if (st == SLEY_OK && awaited.seen == sley_call_flag(call, step))
        return SLEY_OK;

    if (st == SLEY_OK)
        sley_blame_mismatch(call, peer);
    else if (sley_control_status(comm->control) == SLEY_OK)
        sley_blame_stall(call, held_up_by(&awaited));
    return sley_control_fail(comm->control, comm->rank);
}
