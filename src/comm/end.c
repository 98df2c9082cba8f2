/* Finalize and destroy, at once or in the background. */
#include "comm/call.h"
#include "comm/phase.h"

static sley_status finalize(sley_comm *comm)
{
    sley_order_drain(comm);
    struct sley_call call;
    const struct sley_backend *backend = sley_comm_backend(comm);
    sley_status st = backend ? backend->finalize(comm) : SLEY_OK;
    if (st == SLEY_OK)
        st = sley_call_begin(&call, comm, &(struct sley_stamp){.kind = SLEY_CALL_FINALIZE}, false);
    if (st == SLEY_OK) {
        st = sley_comm_flush(comm);
        st = sley_call_end(&call, st == SLEY_OK ? sley_ballot(&call, NULL, 0) : st);
    }
    atomic_store(&sley_comm_member(comm, comm->rank)->excused, true);
    sley_comm_advance(comm, SLEY_PHASE_FINALIZED);
    return st;
}

/* A failure is the communicator's, where sley_comm_status() finds it. */
static void *finalize_main(void *comm)
{
    finalize(comm);
    return NULL;
}

sley_status sley_comm_finalize(sley_comm *comm)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (sley_order_holds_turn(comm))
        return sley_fail(SLEY_EINVAL, "a communicator cannot be finalized from its own callback");
    sley_comm_advance(comm, SLEY_PHASE_FINALIZING);
    if (comm->nonblocking &&
        sley_comm_background(comm, "sley-finalize", finalize_main, comm) == SLEY_OK)
        return SLEY_OK;
    return finalize(comm);
}

static void *free_main(void *comm)
{
    sley_comm_free(comm);
    return NULL;
}

/* Whether teardown may have to wait for a peer. Work on windows takes no turn in the order. */
static bool may_block(const sley_comm *comm)
{
    return atomic_load(&comm->order->completed) < atomic_load(&comm->order->issued) ||
           atomic_load(&comm->phase) == SLEY_PHASE_FINALIZING ||
           atomic_load(&comm->parts[SLEY_PART_WINDOWS]) || sley_comm_backend(comm);
}

static bool free_in_background(sley_comm *comm)
{
    sley_comm_advance(comm, SLEY_PHASE_CLOSING);
    pthread_t thread;
    if (sley_thread_start(&thread, "sley-destroy", free_main, comm) != SLEY_OK)
        return false;
    pthread_detach(thread);
    return true;
}

/* A forked child leaves all as it is: the threads and the membership are its parent's. */
void sley_comm_destroy(sley_comm *comm)
{
    struct sley_error callers = *sley_error_last();
    if (sley_comm_check_handle(comm) == SLEY_OK) {
        if (atomic_load(&comm->phase) == SLEY_PHASE_STARTING)
            sley_comm_abort(comm);
        /* A callback cannot wait for its own end. */
        bool later = sley_order_holds_turn(comm) || (comm->nonblocking && may_block(comm));
        if (!later || !free_in_background(comm))
            sley_comm_free(comm);
    }
    sley_error_raise(&callers);
}
