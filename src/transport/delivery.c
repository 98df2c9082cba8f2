/* Waiting for what the network transport has sent: until it has left, and until it has landed. */
#include "transport/message.h"

#include "base/error.h"
#include "base/util.h"
#include "base/wait.h"

/* After a failure, a link that holds lent memory is cut once it has moved nothing for this long. */
#define STUCK_US 2000000

struct drain {
    struct sley_node_link *link;
    uint64_t unsettled;
};

static bool has_drained(void *arg)
{
    const struct drain *drain = arg;
    return atomic_load(&drain->link->drains) >= drain->unsettled;
}

/* Get lent memory back from a peer that may never read it. */
static void reclaim(struct drain *drain)
{
    struct sley_error callers = *sley_error_last();
    for (uint64_t seen = UINT64_MAX; !has_drained(drain);) {
        uint64_t completions = atomic_load(&drain->link->completions);
        if (completions == seen) {
            sley_node_lock();
            sley_link_cut(drain->link, "it has stopped taking data");
            sley_node_unlock();
            break;
        }
        seen = completions;
        sley_wait(&(struct sley_wait){.ready = has_drained,
                                      .arg = drain,
                                      .bell = &drain->link->bell,
                                      .patience = SLEY_WAIT_SLEEP,
                                      .timeout_us = STUCK_US});
    }
    sley_error_raise(&callers);
}

sley_status sley_network_settle_peer(struct sley_network *self, int rank, bool lent_only)
{
    struct sley_peer *peer = &self->peers[rank];
    sley_node_lock();
    struct drain drain = {peer->link, peer->unsettled};
    bool lent = peer->lent;
    sley_node_unlock();
    if (drain.unsettled == 0)
        return SLEY_OK;
    sley_status st = SLEY_OK;
    if (!lent_only && !has_drained(&drain))
        st = self->owner.await(self->owner.landing.arg,
                               &(struct sley_network_wait){.ready = has_drained,
                                                           .arg = &drain,
                                                           .bell = &drain.link->bell,
                                                           .peer = rank,
                                                           .what = "the data sent to it",
                                                           .optional = true});
    if (lent)
        reclaim(&drain);
    sley_node_lock();
    if (peer->unsettled == drain.unsettled && has_drained(&drain)) {
        peer->unsettled = 0;
        peer->lent = false;
        atomic_fetch_sub(&self->unsettled, 1);
    }
    sley_node_unlock();
    return st;
}

sley_status sley_network_settle_all(struct sley_network *self, bool lent_only)
{
    sley_status st = SLEY_OK;
    for (int rank = 0; atomic_load(&self->unsettled) > 0 && rank < self->owner.size; rank++) {
        sley_status next = sley_network_settle_peer(self, rank, lent_only || st != SLEY_OK);
        st = st == SLEY_OK ? next : st;
    }
    return st;
}

struct flush {
    struct sley_peer *peer;
    uint64_t asked;
};

static bool is_flushed(void *arg)
{
    const struct flush *flush = arg;
    return atomic_load(&flush->peer->flushed) >= flush->asked;
}

/* Ask all the peers first, so that the round trips overlap. */
static struct sley_rankset ask_for_flush(struct sley_network *self, const struct sley_rankset *only,
                                         bool everything)
{
    struct sley_rankset awaited = {0};
    sley_node_lock();
    for (int rank = 0; rank < self->owner.size; rank++) {
        struct sley_peer *peer = &self->peers[rank];
        uint64_t needed = everything ? peer->sent : peer->to_flush;
        if (needed <= atomic_load(&peer->flushed) || (only && !sley_rankset_has(only, rank)))
            continue;
        sley_rankset_add(&awaited, rank);
        if (peer->asked >= needed)
            continue;
        peer->asked = peer->sent;
        sley_network_send(
            self, rank,
            &(struct sley_header){.envelope.kind = SLEY_MESSAGE_FLUSH, .value = peer->asked}, NULL,
            0, false);
    }
    sley_node_unlock();
    return awaited;
}

/* The caller gives the wait's peer, timeout and manner. */
static sley_status await_flush(struct sley_network *self, struct sley_network_wait wait)
{
    sley_node_lock();
    struct flush flush = {&self->peers[wait.peer], self->peers[wait.peer].asked};
    sley_node_unlock();
    wait.ready = is_flushed;
    wait.arg = &flush;
    wait.what = "a flush";
    wait.optional = true;
    return self->owner.await(self->owner.landing.arg, &wait);
}

sley_status sley_network_flush(struct sley_transport *base, const struct sley_flush_scope *only,
                               int64_t timeout_us)
{
    struct sley_network *self = (struct sley_network *)base;
    struct sley_rankset awaited = ask_for_flush(self, only ? only->peers : NULL, false);
    struct sley_network_wait wait = {.timeout_us = timeout_us, .apart = only, .scope = only};
    sley_status st = SLEY_OK;
    for (; st == SLEY_OK && (wait.peer = sley_rankset_next(&awaited, wait.peer)) >= 0; wait.peer++)
        st = await_flush(self, wait);
    return st;
}

void sley_network_drain(struct sley_transport *base, int64_t timeout_us)
{
    struct sley_network *self = (struct sley_network *)base;
    struct sley_rankset awaited = ask_for_flush(self, NULL, true);
    int64_t deadline_us = sley_now_ns() / 1000 + timeout_us;
    for (int r = 0; (r = sley_rankset_next(&awaited, r)) >= 0; r++) {
        int64_t left_us = sley_max(deadline_us - sley_now_ns() / 1000, 1);
        await_flush(self,
                    (struct sley_network_wait){.peer = r, .timeout_us = left_us, .apart = true});
    }
}
