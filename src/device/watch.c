#include "device/watch.h"

#include "comm/blame.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof((struct sley_ticket){0}.stamp) == sizeof(struct sley_stamp),
               "a ticket holds a stamp");

#define SAY(...)                                                                                   \
    sley_append(sley_error_last()->message, sizeof sley_error_last()->message, __VA_ARGS__)

/* Append "operation 7, allreduce(8 x fp32, sum)". The host may be so far ahead of its GPU that the
 * flight record has lost the operation, so this goes by the ticket. */
static void say_ticket(const struct sley_ticket *ticket)
{
    struct sley_flight flight = {.entered = ticket->number - 1};
    struct sley_stamp stamp;
    memcpy(&stamp, ticket->stamp, sizeof stamp);
    sley_flight_enter(&flight, &stamp);
    SAY("operation %" PRId64 ", ", ticket->number);
    sley_flight_describe(sley_error_last()->message, sizeof sley_error_last()->message, &flight,
                         ticket->number);
}

static void say_member(const sley_comm *comm, int rank)
{
    sley_append_member(sley_error_last()->message, sizeof sley_error_last()->message, comm->control,
                       rank);
}

static bool read_stamp(const sley_comm *comm, int rank, uint64_t number, struct sley_stamp *stamp)
{
    return sley_flight_stamp(&sley_comm_member(comm, rank)->flight, number, stamp);
}

/* Fails if a peer's flight record has another call than this rank's as operation `number`, or as
 * one that this rank refused just before. */
static sley_status compare_records(sley_comm *comm, uint64_t number)
{
    struct sley_stamp ours;
    struct sley_stamp theirs;
    for (uint64_t n = number;
         read_stamp(comm, comm->rank, n, &ours) && (n == number || ours.refused); n--) {
        for (int peer = 0; peer < comm->size; peer++) {
            if (read_stamp(comm, peer, n, &theirs) && !(ours.refused && theirs.refused) &&
                memcmp(&ours, &theirs, sizeof ours) != 0)
                return sley_blame_mismatch(&(struct sley_call){comm, .number = n}, peer);
        }
    }
    return SLEY_OK;
}

static sley_status blame_difference(const struct sley_attachment *self, int peer)
{
    sley_comm *comm = self->comm;
    const struct sley_ticket *ours = &self->board->tickets[comm->rank];
    const struct sley_ticket *theirs = &self->board->tickets[peer];
    sley_status st = compare_records(comm, sley_min(ours->number, theirs->number));
    if (st != SLEY_OK)
        return st;
    sley_fail(SLEY_EMISMATCH, "the ranks' calls differ on their GPUs: ");
    say_member(comm, comm->rank);
    SAY(" ran ");
    say_ticket(ours);
    SAY(", but ");
    say_member(comm, peer);
    SAY(" ran ");
    say_ticket(theirs);
    sley_rankset_add(&sley_error_last()->ranks, comm->rank);
    sley_rankset_add(&sley_error_last()->ranks, peer);
    return SLEY_EMISMATCH;
}

static double timeout_seconds(const struct sley_attachment *self)
{
    return (double)sley_board_load(&self->board->timeout_us) / 1e6;
}

/* Every step hears from every rank, so those that were not heard are themselves the hold-up. */
static sley_status blame_late(const struct sley_attachment *self, const struct sley_rankset *late)
{
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_ETIMEDOUT, "on the GPU, ");
    say_ticket(&self->board->tickets[self->comm->rank]);
    SAY(", timed out after %g s: ", timeout_seconds(self));
    sley_append_ranks(error->message, sizeof error->message, late);
    SAY(" did not arrive");
    sley_append_whereabouts(error->message, sizeof error->message, self->comm->control, late);
    error->ranks = *late;
    return SLEY_ETIMEDOUT;
}

static sley_status judge_collective(const struct sley_attachment *self)
{
    struct sley_rankset late = {0};
    for (int peer = 0; peer < SLEY_FABRIC_RANKS; peer++) {
        int64_t verdict = sley_board_load(&self->board->verdicts[peer]);
        if (verdict == SLEY_VERDICT_DIFFERS)
            return blame_difference(self, peer);
        if (verdict == SLEY_VERDICT_LATE)
            sley_rankset_add(&late, peer);
        if (verdict != SLEY_VERDICT_GONE)
            continue;
        sley_fail_gone(self->inner->control, peer);
        SAY(" while the GPU of rank %d waited in ", self->comm->rank);
        say_ticket(&self->board->tickets[self->comm->rank]);
        return SLEY_EPEER;
    }
    return sley_rankset_next(&late, 0) >= 0 ? blame_late(self, &late) : SLEY_OK;
}

static sley_status judge_signal(const struct sley_attachment *self)
{
    int64_t verdict = sley_board_load(&self->board->signal_verdict);
    int from = (int)(verdict >> 8) - 1;
    if (verdict == 0)
        return SLEY_OK;
    if ((verdict & 0xff) == SLEY_VERDICT_GONE) {
        sley_fail_gone(self->inner->control, from);
        SAY(" while the GPU of rank %d waited for its signal", self->comm->rank);
        return SLEY_EPEER;
    }
    sley_fail(SLEY_ETIMEDOUT, "the GPU of rank %d timed out after %g s, waiting for a signal",
              self->comm->rank, timeout_seconds(self));
    if (from >= 0) {
        SAY(" from ");
        say_member(self->comm, from);
        sley_rankset_add(&sley_error_last()->ranks, from);
    }
    return SLEY_ETIMEDOUT;
}

static sley_status judge_bridge(const struct sley_attachment *self)
{
    if (sley_board_load(&self->board->bridge_verdict) == 0)
        return SLEY_OK;
    sley_fail(SLEY_ETIMEDOUT, "the GPU gave up waiting for its own process, ");
    say_member(self->comm, self->comm->rank);
    sley_rankset_add(&sley_error_last()->ranks, self->comm->rank);
    return SLEY_ETIMEDOUT;
}

static sley_status find_fault(struct sley_attachment *self)
{
    /* First, so that the records then show any difference that was its cause. */
    bool inner_failed = sley_comm_status(self->inner) != SLEY_OK;
    sley_status st = compare_records(self->comm, sley_board_load(&self->board->waiting));
    if (st == SLEY_OK)
        st = judge_collective(self);
    if (st == SLEY_OK)
        st = judge_signal(self);
    if (st == SLEY_OK)
        st = judge_bridge(self);
    if (st != SLEY_OK || !inner_failed)
        return st;
    st = sley_control_status(self->inner->control);
    if (strstr(sley_last_error(), "operation "))
        SAY(" (as %s counts operations)", self->inner->control->name);
    return st;
}

sley_status sley_watch_look(struct sley_attachment *self)
{
    sley_comm *comm = self->comm;
    sley_status st = sley_control_status(comm->control);
    if (st == SLEY_OK && find_fault(self) != SLEY_OK)
        st = sley_control_fail(comm->control, comm->rank);
    if (st == SLEY_OK)
        return st;
    sley_board_store(&self->board->failed, st);
    sley_control_fail(self->inner->control, comm->rank);
    return sley_control_status(comm->control);
}

static void post_departures(struct sley_attachment *self)
{
    struct sley_rankset gone = {0};
    for (int peer = 0; peer < self->comm->size; peer++) {
        if (sley_member_gone(sley_comm_member(self->inner, peer)))
            sley_rankset_add(&gone, peer);
    }
    for (int word = 0; word * 64 < self->comm->size; word++)
        sley_board_store(&self->board->gone[word], (int64_t)gone.words[word]);
}

static sley_status poll_once(void *arg)
{
    struct sley_attachment *self = arg;
    sley_board_store(&self->board->heartbeat, sley_now_ns());
    post_departures(self);
    return sley_watch_look(self);
}

static bool is_stopping(void *arg)
{
    return atomic_load(&((struct sley_attachment *)arg)->watch.stopping);
}

/* A failure is for good, and ends the watch. */
static void *watch(void *arg)
{
    struct sley_attachment *self = arg;
    sley_wait(&(struct sley_wait){.ready = is_stopping,
                                  .poll = poll_once,
                                  .arg = self,
                                  .bell = &self->watch.bell,
                                  .patience = SLEY_WAIT_SLEEP});
    return NULL;
}

sley_status sley_watch_start(struct sley_attachment *self)
{
    return sley_servant_start(&self->watch, "sley-gpu-watch", watch, self);
}

void sley_watch_stop(struct sley_attachment *self)
{
    if (sley_servant_stop(&self->watch) && sley_board_load(&self->board->failed) == SLEY_OK)
        sley_board_store(&self->board->failed, SLEY_EABORTED);
}
