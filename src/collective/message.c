/* Sends and receives: their checks, their wait, and who is at fault if it cannot end. */
#include "collective/message.h"

#include "collective/request.h"
#include "comm/blame.h"
#include "comm/buffers.h"
#include "comm/group.h"
#include "comm/watch/slow.h"

#include <sley/message.h>

#include <inttypes.h>
#include <string.h>

struct run {
    sley_comm *comm;
    struct sley_courier *courier;
    const size_t *unfinished;
    const struct sley_message *only; /* the one that it waits for; null: all that are under way */
    struct sley_glimpse glimpse;     /* the latest */
    sley_status status;              /* of the latest step */
    int gone;                        /* the peer that the poll found so */
    bool recorded;                   /* the flight record says that it waits */
};

/* Make this thread's last error the communicator's, unless it has one, and let go of all buffers.
 * Needs the lock. */
static sley_status give_up(struct sley_courier *courier)
{
    sley_comm *comm = courier->mail.region.comm;
    sley_status st = sley_control_status(comm->control);
    if (st == SLEY_OK)
        st = sley_comm_fail_here(comm);
    sley_courier_reset(courier);
    return st;
}

sley_status sley_messages_give_up(struct sley_courier *courier)
{
    pthread_mutex_lock(&courier->lock);
    sley_status st = give_up(courier);
    pthread_mutex_unlock(&courier->lock);
    return st;
}

/* Take a step, unless `st` is a failure, and let go of the lock. `before` is how many messages were
 * under way, with those that this turn has added. */
static sley_status end_turn(struct sley_courier *courier, struct sley_glimpse *glimpse,
                            const size_t *unfinished, size_t before, sley_status st)
{
    if (st != SLEY_OK || sley_courier_step(courier) != SLEY_OK)
        st = give_up(courier);
    *glimpse = (struct sley_glimpse){courier->moves, unfinished && *unfinished == 0};
    bool ended_some = courier->unfinished < before;
    if (courier->unfinished == 0)
        sley_courier_reset(courier);
    const sley_comm *comm = courier->mail.region.comm;
    pthread_mutex_unlock(&courier->lock);
    /* Other threads may be asleep, waiting for the messages that this one has ended. */
    if (ended_some)
        sley_bell_ring(&sley_comm_member(comm, comm->rank)->bell);
    return st;
}

sley_status sley_messages_start(struct sley_courier *courier, struct sley_glimpse *glimpse,
                                void *const *messages, size_t count, size_t *unfinished)
{
    *unfinished = count;
    pthread_mutex_lock(&courier->lock);
    size_t before = courier->unfinished + count;
    sley_status st = sley_control_status(courier->mail.region.comm->control);
    for (size_t i = 0; st == SLEY_OK && i < count; i++) {
        struct sley_message *message = messages[i];
        message->unfinished = unfinished;
        st = sley_courier_add(courier, message);
    }
    return end_turn(courier, glimpse, unfinished, before, st);
}

sley_status sley_messages_step(struct sley_courier *courier, struct sley_glimpse *glimpse,
                               const size_t *unfinished)
{
    pthread_mutex_lock(&courier->lock);
    return end_turn(courier, glimpse, unfinished, courier->unfinished, SLEY_OK);
}

static bool is_under_way(const struct run *run)
{
    return run->status == SLEY_OK && !run->glimpse.over;
}

static bool has_moved(void *arg)
{
    struct run *run = arg;
    uint64_t before = run->glimpse.moves;
    run->status = sley_messages_step(run->courier, &run->glimpse, run->unfinished);
    return run->glimpse.moves != before || !is_under_way(run);
}

/* A message of the run that is waiting for `peer`, or null. */
static const struct sley_message *pending(const struct run *run, int peer)
{
    if (run->only)
        return run->only->peer == peer ? run->only : NULL;
    return sley_courier_pending(run->courier, peer);
}

static const struct sley_message *pending_from_any(const struct run *run)
{
    return run->only ? pending(run, SLEY_ANY_PEER) : run->courier->wanted_from_any.first;
}

/* A receive from any rank is lost when one dies, or when the last has left. */
static int lost_sender(const struct run *run)
{
    const sley_comm *comm = run->comm;
    int *probe = &run->courier->next_probe;
    for (int i = 0; i < sley_min(comm->size, SLEY_MEMBERS_PER_POLL); i++) {
        *probe = (*probe + 1) % comm->size;
        struct sley_member *member = sley_comm_member(comm, *probe);
        if (sley_member_probe(member) == SLEY_MEMBER_DEAD && !atomic_load(&member->excused))
            return *probe;
    }
    int left = -1;
    for (int peer = 0; peer < comm->size; peer++) {
        if (peer != comm->rank && !sley_member_gone(sley_comm_member(comm, peer)))
            return -1;
        left = peer != comm->rank ? peer : left;
    }
    return left;
}

static bool awaits(const struct run *run, int peer)
{
    return pending(run, peer) || (pending_from_any(run) && peer != run->comm->rank);
}

/* Let a rank that waits for this one look past it. The record has room for one peer, so it gets one
 * that is not itself waiting, if there is any. */
static void record_wait(struct run *run)
{
    const struct sley_courier *courier = run->courier;
    int size = run->comm->size;
    int others = pending_from_any(run) ? (int)sley_min(size, SLEY_MEMBERS_PER_POLL) : 0;
    int awaited = -1;
    for (int i = 0; i < others + courier->active_count; i++) {
        int peer = i < others ? (courier->next_probe + 1 + i) % size : courier->active[i - others];
        if (peer == run->comm->rank || !awaits(run, peer))
            continue;
        awaited = peer;
        if (!sley_rank_is_waiting(run->comm, peer))
            break;
    }
    if (awaited < 0)
        return;
    struct sley_flight *flight = &sley_comm_member(run->comm, run->comm->rank)->flight;
    atomic_store(&flight->awaited, awaited);
    atomic_store(&flight->polled_ns, sley_now_ns());
    atomic_store(&flight->in_messages, true);
    run->recorded = true;
}

/* A post can still get its other half, from another thread. */
static bool awaits_only_itself(const struct run *run)
{
    if (run->only || (pending_from_any(run) && run->comm->size > 1))
        return false;
    for (int i = 0; i < run->courier->active_count; i++) {
        int peer = run->courier->active[i];
        if (peer != run->comm->rank && awaits(run, peer))
            return false;
    }
    return pending(run, run->comm->rank);
}

static sley_status look_around(void *arg)
{
    struct run *run = arg;
    struct sley_courier *courier = run->courier;
    pthread_mutex_lock(&courier->lock);
    record_wait(run);
    sley_status st = sley_control_status(run->comm->control);
    run->gone = pending_from_any(run) ? lost_sender(run) : -1;
    for (int i = 0; run->gone < 0 && i < courier->active_count; i++) {
        int peer = courier->active[i];
        if (pending(run, peer) && sley_member_gone(sley_comm_member(run->comm, peer)))
            run->gone = peer;
    }
    if (st == SLEY_OK)
        st = run->gone >= 0 ? SLEY_EPEER : awaits_only_itself(run) ? SLEY_EMISMATCH : SLEY_OK;
    pthread_mutex_unlock(&courier->lock);
    return st;
}

static void note_slow(void *arg, int64_t since_ns)
{
    const struct run *run = arg;
    const struct sley_flight *flight = &sley_comm_member(run->comm, run->comm->rank)->flight;
    sley_watch_slow(run->comm, SLEY_IN_MESSAGE, "a message to or from",
                    run->recorded ? (int)atomic_load(&flight->awaited) : -1, since_ns);
}

static void append_message(const sley_comm *comm, const struct sley_message *message)
{
    struct sley_error *error = sley_error_last();
    sley_append(error->message, sizeof error->message,
                " while rank %d waited to %s %" PRId64 " x %s with tag %d %s ", comm->rank,
                message->sends ? "send" : "receive",
                message->bytes / (int64_t)sley_dtype_size(message->dtype),
                sley_dtype_name(message->dtype), message->tag, message->sends ? "to" : "from");
    if (message->peer == SLEY_ANY_PEER)
        sley_append(error->message, sizeof error->message, "any rank");
    else
        sley_append(error->message, sizeof error->message, "rank %d", message->peer);
}

static void blame_gone(const struct run *run)
{
    const struct sley_message *message = pending(run, run->gone);
    sley_fail_gone(run->comm->control, run->gone);
    message = message ? message : pending_from_any(run);
    if (message) /* or another thread has just failed, and dropped it */
        append_message(run->comm, message);
}

static void blame_self(const struct run *run)
{
    const sley_comm *comm = run->comm;
    sley_fail(SLEY_EMISMATCH, "a message to oneself found no other half in its group");
    append_message(comm, sley_courier_pending(run->courier, comm->rank));
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
}

static void blame_stall(const struct run *run)
{
    const sley_comm *comm = run->comm;
    const struct sley_message *shown = pending_from_any(run);
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_ETIMEDOUT, "timed out after %g s", (double)comm->timeout_us / 1e6);
    for (int peer = comm->size - 1; peer >= 0; peer--) {
        const struct sley_message *message = pending(run, peer);
        if (awaits(run, peer))
            sley_rankset_add(&error->ranks, peer);
        shown = message ? message : shown;
    }
    if (shown)
        append_message(comm, shown);
    struct sley_rankset beyond = sley_blame_beyond(run->comm, &error->ranks);
    if (sley_rankset_next(&beyond, 0) >= 0 && memcmp(&beyond, &error->ranks, sizeof beyond) != 0) {
        sley_append(error->message, sizeof error->message, ", held up by ");
        sley_append_ranks(error->message, sizeof error->message, &beyond);
        error->ranks = beyond;
    }
    sley_append_whereabouts(error->message, sizeof error->message, comm->control, &error->ranks);
}

/* Fail the communicator for a wait that ended with `st`. An earlier failure stands. */
static sley_status fail_run(const struct run *run, sley_status st)
{
    pthread_mutex_lock(&run->courier->lock);
    if (st == SLEY_EPEER && run->gone >= 0)
        blame_gone(run);
    else if (st == SLEY_EMISMATCH && awaits_only_itself(run))
        blame_self(run);
    else
        blame_stall(run);
    st = sley_control_fail(run->comm->control, run->comm->rank);
    sley_courier_reset(run->courier);
    pthread_mutex_unlock(&run->courier->lock);
    return st;
}

/* The communicator's deadline starts anew whenever anything has moved; a caller's does not. */
static sley_status await_all(struct run *run, int64_t timeout_us)
{
    sley_comm *comm = run->comm;
    struct sley_wait wait = {.ready = has_moved,
                             .poll = look_around,
                             .slow = note_slow,
                             .arg = run,
                             .bell = &sley_comm_member(comm, comm->rank)->bell,
                             .patience = comm->patience,
                             .timeout_us = sley_comm_timeout(comm, timeout_us),
                             .started_ns = timeout_us > 0 ? sley_now_ns() : 0};
    while (is_under_way(run)) {
        if (sley_control_status(comm->control) != SLEY_OK)
            return sley_messages_give_up(run->courier);
        if (timeout_us <= 0)
            wait.started_ns = 0;
        sley_status st = sley_wait(&wait);
        if (st != SLEY_OK && (st != SLEY_ETIMEDOUT || timeout_us <= 0))
            return fail_run(run, st);
        if (timeout_us > 0 && is_under_way(run) &&
            (sley_now_ns() - wait.started_ns) / 1000 >= timeout_us)
            return sley_pending("the message is still under way");
    }
    return run->status;
}

/* Go on from the run's first glimpse. */
static sley_status complete(struct run *run, int64_t timeout_us)
{
    sley_comm *comm = run->comm;
    sley_status st = is_under_way(run) ? await_all(run, timeout_us) : run->status;
    /* After a failure it stays, since a peer may be working out the blame just now. */
    if (run->recorded && (st == SLEY_OK || st == SLEY_EPENDING))
        atomic_store(&sley_comm_member(comm, comm->rank)->flight.in_messages, false);
    /* A posted receive has nothing on its way out, so it does not wait for what others sent. */
    if (st != SLEY_OK || (run->only && !run->only->sends))
        return st;
    return sley_comm_settle(comm) == SLEY_OK ? SLEY_OK : sley_messages_give_up(run->courier);
}

sley_status sley_messages_await(struct sley_courier *courier, const size_t *unfinished,
                                const struct sley_message *only, int64_t timeout_us)
{
    struct run run = {courier->mail.region.comm, courier, unfinished, only, .gone = -1};
    has_moved(&run);
    return complete(&run, timeout_us);
}

static sley_status run_messages(sley_comm *comm, void *const *messages, size_t count,
                                bool cancelled)
{
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    /* The peers' messages would pair with the wrong ones from here on. */
    if (cancelled) {
        sley_fail(SLEY_EABORTED, "gave up a send or receive, because earlier work had failed");
        return sley_comm_fail_here(comm);
    }
    struct sley_courier *courier = NULL;
    if (sley_courier_get(comm, &courier) != SLEY_OK)
        return sley_comm_fail_here(comm);
    size_t unfinished;
    struct run run = {comm, courier, &unfinished, .gone = -1};
    run.status = sley_messages_start(courier, &run.glimpse, messages, count, &unfinished);
    return complete(&run, SLEY_TIMEOUT_DEFAULT);
}

static sley_status run_message(sley_comm *comm, void *message, bool cancelled)
{
    return run_messages(comm, &message, 1, cancelled);
}

static sley_status check_arguments(sley_comm *comm, struct sley_message *message, size_t count,
                                   bool from_any)
{
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = sley_count_bytes(&message->bytes, count, message->dtype, 1);
    if (st != SLEY_OK)
        return st;
    if (!from_any && (message->peer < 0 || message->peer >= comm->size))
        return sley_fail(SLEY_EINVAL, "peer is %d; ranks are from 0 to %d", message->peer,
                         comm->size - 1);
    return count > 0 && !message->data ? sley_fail_null(message->sends ? "src" : "dst") : SLEY_OK;
}

sley_status sley_message_check(sley_comm *comm, struct sley_message *message, size_t count,
                               bool from_any)
{
    sley_status st = check_arguments(comm, message, count, from_any);
    if (st != SLEY_OK)
        return st;
    const char *name = message->sends ? "src" : "dst";
    struct sley_span span = {(uintptr_t)message->data, (uintptr_t)message->data + message->bytes};
    return sley_comm_check_span(comm, span,
                                message->sends ? SLEY_ACCESS_READ : SLEY_ACCESS_READ_WRITE, name);
}

static sley_status submit(sley_comm *comm, sley_stream *stream, struct sley_message *message,
                          size_t count, bool from_any)
{
    static const struct sley_batch together = {run_messages, .last = true};
    const struct sley_backend *backend = sley_stream_backend(stream);
    sley_status st =
        (backend ? check_arguments : sley_message_check)(comm, message, count, from_any);
    if (st != SLEY_OK)
        return st;
    if (backend)
        return backend->message(comm, stream, message);
    if (sley_group_is_open())
        return sley_group_add_to_batch(comm, stream, &together, message, sizeof *message);
    return sley_order_submit(comm, stream, run_message, message, sizeof *message);
}

sley_status sley_send(sley_comm *comm, const void *src, size_t count, sley_dtype dtype, int peer,
                      int tag, sley_stream *stream)
{
    struct sley_message message = {
        .sends = true, .data = (char *)src, .dtype = dtype, .peer = peer, .tag = tag};
    return submit(comm, stream, &message, count, false);
}

sley_status sley_recv(sley_comm *comm, void *dst, size_t count, sley_dtype dtype, int peer, int tag,
                      sley_stream *stream)
{
    struct sley_message message = {.data = dst, .dtype = dtype, .peer = peer, .tag = tag};
    return submit(comm, stream, &message, count, false);
}

sley_status sley_recv_any(sley_comm *comm, void *dst, int *sender, size_t count, sley_dtype dtype,
                          int tag, sley_stream *stream)
{
    struct sley_message message = {
        .data = dst, .dtype = dtype, .peer = SLEY_ANY_PEER, .tag = tag, .sender = sender};
    return submit(comm, stream, &message, count, true);
}
