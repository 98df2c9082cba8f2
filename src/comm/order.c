#include "comm/order.h"

#include "comm/call.h"
#include "comm/group.h"
#include "stream/submit.h"

#include <string.h>

struct ticket {
    sley_comm *comm;
    sley_comm_fn *fn;
    struct sley_turn turn;
    max_align_t payload[];
};

/* The order in which this thread holds the turn. */
static _Thread_local struct sley_order *holder_of;

void sley_order_init(struct sley_order *order)
{
    pthread_mutex_init(&order->handover, NULL);
}

static void await_turn(struct sley_order *order, uint64_t number)
{
    sley_wait_counter(&order->completed, number, &order->bell, SLEY_WAIT_YIELD);
}

void sley_order_drain(sley_comm *comm)
{
    uint64_t issued = atomic_load(&comm->order->issued);
    if (atomic_load(&comm->order->completed) < issued && holder_of != comm->order)
        await_turn(comm->order, issued);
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

static struct sley_turn next_turn(struct sley_order *order)
{
    return (struct sley_turn){order, .number = atomic_fetch_add(&order->issued, 1)};
}

struct sley_turn sley_turn_take(sley_comm *comm)
{
    return holder_of == comm->order ? (struct sley_turn){comm->order, .borrowed = true}
                                    : next_turn(comm->order);
}

bool sley_turn_is_due(const struct sley_turn *turn)
{
    return atomic_load(&turn->order->completed) >= turn->number;
}

void sley_turn_enter(struct sley_turn *turn)
{
    await_turn(turn->order, turn->number);
    turn->outer = holder_of;
    holder_of = turn->order;
}

void sley_turn_leave(const struct sley_turn *turn)
{
    holder_of = turn->outer;
}

void sley_turn_finish(const struct sley_turn *turn)
{
    if (turn->borrowed)
        return;
    struct sley_order *order = turn->order;
    pthread_mutex_lock(&order->handover);
    atomic_fetch_add(&order->completed, 1);
    sley_bell_ring(&order->bell);
    pthread_mutex_unlock(&order->handover);
}

static sley_status run_ticket(void *payload, bool cancelled)
{
    struct ticket *ticket = payload;
    sley_turn_enter(&ticket->turn);
    sley_status st = ticket->fn(ticket->comm, ticket->payload, cancelled);
    sley_turn_leave(&ticket->turn);
    sley_turn_finish(&ticket->turn);
    return st;
}

sley_status sley_order_reserve(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                               void **payload)
{
    if (sley_group_is_open() && !sley_stream_backend(stream))
        return sley_group_add(comm, stream, fn, bytes, payload);
    void *storage = NULL;
    sley_status st =
        sley_stream_reserve(stream, run_ticket, sizeof(struct ticket) + bytes, &storage);
    if (st != SLEY_OK)
        return st;
    struct ticket *ticket = storage;
    ticket->comm = comm;
    ticket->fn = fn;
    ticket->turn = next_turn(comm->order);
    *payload = ticket->payload;
    return SLEY_OK;
}

void sley_order_commit(sley_stream *stream)
{
    if (!sley_group_is_open())
        sley_stream_commit(stream);
}

sley_status sley_order_submit(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, void *payload,
                              size_t bytes)
{
    if (!stream && !sley_group_is_open()) {
        sley_order_drain(comm);
        return fn(comm, payload, false);
    }
    void *copy = NULL;
    sley_status st = sley_order_reserve(comm, stream, fn, bytes, &copy);
    if (st != SLEY_OK)
        return st;
    memcpy(copy, payload, bytes);
    sley_order_commit(stream);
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
    /* An operation on a device's stream takes its number when it is called. */
    sley_order_submit(comm, sley_stream_backend(stream) ? NULL : stream, run_refusal, &refusal,
                      sizeof refusal);
    return sley_error_raise(&error);
}

sley_status sley_comm_refuse(sley_comm *comm, const char *reason, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!reason)
        return sley_fail_null("reason");
    struct refusal refusal = {.kind = SLEY_CALL_UNNAMED};
    sley_append(refusal.reason, sizeof refusal.reason, "%s", reason);
    return sley_order_submit(comm, stream, run_refusal, &refusal, sizeof refusal);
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
