#include "comm/order.h"

#include "comm/call.h"
#include "stream/submit.h"

#include <string.h>

struct ticket {
    sley_comm *comm;
    sley_comm_fn *fn;
    uint64_t number;
    max_align_t payload[];
};

/* The order in which this thread holds the turn. */
static _Thread_local struct sley_order *holder_of;

void sley_order_init(struct sley_order *order)
{
    pthread_mutex_init(&order->handover, NULL);
}

static void await_turn(sley_comm *comm, uint64_t number)
{
    sley_wait_counter(&comm->order->completed, number, &comm->order->bell, SLEY_WAIT_YIELD);
}

void sley_order_drain(sley_comm *comm)
{
    uint64_t issued = atomic_load(&comm->order->issued);
    if (atomic_load(&comm->order->completed) < issued && holder_of != comm->order)
        await_turn(comm, issued);
}

bool sley_order_holds_turn(const sley_comm *comm)
{
    return holder_of == comm->order;
}

void sley_order_close(struct sley_order *order)
{
    pthread_mutex_lock(&order->handover);
    pthread_mutex_unlock(&order->handover);
    pthread_mutex_destroy(&order->handover);
}

static sley_status run_ticket(void *payload, bool cancelled)
{
    struct ticket *ticket = payload;
    sley_comm *comm = ticket->comm;
    await_turn(comm, ticket->number);
    struct sley_order *order = comm->order; /* the handle may go once the ticket is complete */
    struct sley_order *outer = holder_of;
    holder_of = order;
    sley_status st = ticket->fn(comm, ticket->payload, cancelled);
    holder_of = outer;

    pthread_mutex_lock(&order->handover);
    atomic_fetch_add(&order->completed, 1);
    sley_bell_ring(&order->bell);
    pthread_mutex_unlock(&order->handover);
    return st;
}

sley_status sley_order_reserve(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                               void **payload)
{
    void *storage = NULL;
    sley_status st =
        sley_stream_reserve(stream, run_ticket, sizeof(struct ticket) + bytes, &storage);
    if (st != SLEY_OK)
        return st;
    struct ticket *ticket = storage;
    ticket->comm = comm;
    ticket->fn = fn;
    ticket->number = atomic_fetch_add(&comm->order->issued, 1);
    *payload = ticket->payload;
    return SLEY_OK;
}

sley_status sley_order_submit(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, void *payload,
                              size_t bytes)
{
    if (!stream) {
        sley_order_drain(comm);
        return fn(comm, payload, false);
    }
    void *copy = NULL;
    sley_status st = sley_order_reserve(comm, stream, fn, bytes, &copy);
    if (st != SLEY_OK)
        return st;
    memcpy(copy, payload, bytes);
    sley_stream_commit(stream);
    return SLEY_OK;
}

struct refusal {
    enum sley_call_kind kind;
    char reason[256];
};

static sley_status run_refusal(sley_comm *comm, void *arg, bool cancelled)
{
    (void)cancelled;
    const struct refusal *refusal = arg;
    sley_call_skip(comm, refusal->kind, refusal->reason);
    return SLEY_OK;
}

sley_status sley_order_refuse(sley_comm *comm, sley_stream *stream, enum sley_call_kind kind)
{
    struct sley_error error = *sley_error_last();
    struct refusal refusal = {.kind = kind};
    sley_append(refusal.reason, sizeof refusal.reason, "%s", error.message);
    sley_order_submit(comm, stream, run_refusal, &refusal, sizeof refusal);
    return sley_error_raise(&error);
}

struct callback {
    sley_comm_fn *fn;
    void *arg;
};

static sley_status run_callback(sley_comm *comm, void *arg, bool cancelled)
{
    const struct callback *callback = arg;
    return callback->fn(comm, callback->arg, cancelled);
}

sley_status sley_comm_call(sley_comm *comm, sley_comm_fn *fn, void *arg, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!fn)
        return sley_fail_null("fn");
    struct callback callback = {fn, arg};
    return sley_order_submit(comm, stream, run_callback, &callback, sizeof callback);
}
