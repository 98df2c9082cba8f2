/* What any thread may do to a handle at any time: abort it, and ask how it is. The handles' lock
 * keeps the control block mapped meanwhile. */
#include "comm/phase.h"

#include "base/options.h"
#include "base/trace.h"
#include "comm/watch/dump.h"
#include "comm/watch/lag.h"

sley_status sley_comm_fail_aborted(sley_comm *comm)
{
    sley_fail(SLEY_EABORTED, "aborted the communicator");
    sley_status st = sley_comm_fail_here(comm);
    sley_bell_ring(&sley_comm_member(comm, comm->rank)->bell);
    sley_bell_ring(&comm->control->ledger.bell);
    return st;
}

void sley_comm_advance(sley_comm *comm, enum sley_phase phase)
{
    sley_handles_lock();
    /* An abort during start-up only sets the flag, and may have come after start-up last looked. */
    if (phase == SLEY_PHASE_READY && atomic_load(&comm->aborted))
        sley_comm_fail_aborted(comm);
    if (atomic_load(&comm->phase) < SLEY_PHASE_CLOSING)
        atomic_store(&comm->phase, phase);
    sley_bell_ring(&comm->background.bell);
    sley_handles_unlock();
}

static bool descends_from(const sley_comm *comm, const sley_comm *forebear)
{
    while (comm && comm != forebear)
        comm = comm->shares_with;
    return comm != NULL;
}

void sley_comm_abort(sley_comm *comm)
{
    struct sley_error callers = *sley_error_last();
    sley_handles_lock();
    for (sley_comm *other = NULL; comm && (other = sley_comm_next(other));) {
        if (!descends_from(other, comm))
            continue;
        atomic_fetch_add(&other->aborted, 1);
        if (sley_comm_has_started(other))
            sley_comm_fail_aborted(other);
    }
    sley_handles_unlock();
    sley_error_raise(&callers);
}

static _Thread_local struct {
    sley_wait_hook *fn;
    void *arg;
} hook;

static void call_hook(void)
{
    struct sley_error callers = *sley_error_last();
    bool gives_up = hook.fn(hook.arg);
    sley_error_raise(&callers);
    if (!gives_up)
        return;
    sley_handles_lock();
    for (sley_comm *comm = NULL; (comm = sley_comm_next(comm));) {
        if (atomic_load(&comm->phase) == SLEY_PHASE_STARTING &&
            pthread_equal(comm->maker, pthread_self()))
            atomic_store(&comm->aborted, true);
    }
    sley_handles_unlock();
}

void sley_set_wait_hook(sley_wait_hook *fn, void *arg)
{
    hook.fn = fn;
    hook.arg = arg;
    sley_wait_on_waking(fn ? call_hook : NULL);
}

static sley_status look_for_deaths(const sley_comm *comm)
{
    for (int r = 0; r < comm->size; r++) {
        struct sley_member *member = sley_comm_member(comm, r);
        if (sley_member_probe(member) == SLEY_MEMBER_DEAD && !atomic_load(&member->excused)) {
            sley_fail_gone(comm->control, r);
            return sley_control_fail(comm->control, comm->rank);
        }
    }
    return SLEY_OK;
}

/* A program may well end without destroying its handles. The priority puts this after the
 * network's destructor, which sends what is left and brings the mirrors up to date. */
__attribute__((destructor(1000))) static void excuse_at_exit(void)
{
    sley_handles_lock();
    for (sley_comm *comm = NULL; (comm = sley_comm_next(comm));) {
        if (!sley_comm_has_started(comm))
            continue;
        sley_dump_failure(comm->control, comm->rank);
        atomic_store(&sley_comm_member(comm, comm->rank)->excused, true);
        sley_lag_summarize(comm);
    }
    sley_handles_unlock();
    sley_trace_flush();
}

static sley_status status_of(const sley_comm *comm)
{
    enum sley_phase phase = atomic_load(&comm->phase);
    if (phase == SLEY_PHASE_STARTING)
        return sley_fail(SLEY_EPENDING, "the communicator is still starting");
    if (phase == SLEY_PHASE_UNSTARTED)
        return sley_error_raise(comm->background.start_error);
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK || phase == SLEY_PHASE_FINALIZED)
        return st;
    return phase == SLEY_PHASE_READY
               ? look_for_deaths(comm)
               : sley_fail(SLEY_EPENDING, "the communicator is still being finalized");
}

sley_status sley_comm_status(const sley_comm *comm)
{
    sley_handles_lock();
    sley_status st = sley_comm_check_handle(comm);
    if (st == SLEY_OK)
        st = status_of(comm);
    sley_handles_unlock();
    return st;
}

static bool is_settled(void *arg)
{
    enum sley_phase phase = atomic_load(&((sley_comm *)arg)->phase);
    return phase != SLEY_PHASE_STARTING && phase != SLEY_PHASE_FINALIZING;
}

void sley_comm_await_phase(const sley_comm *comm, int64_t timeout_us)
{
    sley_comm *waited = (sley_comm *)comm; /* only its bell changes */
    sley_wait(&(struct sley_wait){.ready = is_settled,
                                  .arg = waited,
                                  .bell = &waited->background.bell,
                                  .patience = SLEY_WAIT_SLEEP,
                                  .timeout_us = timeout_us});
}

sley_status sley_comm_wait(sley_comm *comm, int64_t timeout_us)
{
    sley_status st = sley_comm_check_handle(comm);
    if (st == SLEY_OK)
        st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK)
        return st;
    sley_comm_await_phase(comm, timeout_us);
    return sley_comm_status(comm);
}

sley_status sley_comm_set_timeout(sley_comm *comm, int64_t timeout_us)
{
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK)
        return st;
    if (timeout_us == SLEY_TIMEOUT_DEFAULT)
        return sley_fail(SLEY_EINVAL, "timeout_us is 0; give a positive one or SLEY_TIMEOUT_NEVER");
    atomic_store(&comm->timeout_us, timeout_us);
    return SLEY_OK;
}
