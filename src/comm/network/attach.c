#include "comm/network/attach.h"

#include "comm/blame.h"
#include "comm/network/news.h"
#include "comm/watch/slow.h"
#include "transport/network.h"

#include <unistd.h>

struct watch {
    sley_comm *comm;
    const struct sley_network_wait *wait;
};

static bool is_over(void *arg)
{
    const struct watch *watch = arg;
    const struct sley_network_wait *wait = watch->wait;
    struct sley_member *peer = sley_comm_member(watch->comm, wait->peer);
    int32_t state = atomic_load(&peer->state);
    bool done_with = state == SLEY_MEMBER_LEFT ||
                     (state == SLEY_MEMBER_DEAD && (wait->apart || atomic_load(&peer->excused)));
    /* A rank that is leaving does not wait for a host that is plainly not answering. */
    if (atomic_load(&watch->comm->leaving) && sley_news_is_stale(watch->comm, wait->peer))
        done_with = true;
    return wait->ready(wait->arg) || (wait->optional && done_with);
}

static sley_status look_around(void *arg)
{
    const struct watch *watch = arg;
    const struct sley_network_wait *wait = watch->wait;
    sley_comm *comm = watch->comm;
    sley_status st = wait->apart ? SLEY_OK : sley_control_status(comm->control);
    if (st == SLEY_OK && wait->scope)
        st = wait->scope->poll(wait->scope->arg);
    if (st != SLEY_OK)
        return st;
    struct sley_flight *flight = &sley_comm_member(comm, comm->rank)->flight;
    if (atomic_load(&flight->finished) < atomic_load(&flight->entered)) {
        atomic_store(&flight->awaited, wait->peer);
        atomic_store(&flight->polled_ns, sley_now_ns());
    }
    if (!sley_member_gone(sley_comm_member(comm, wait->peer)))
        return SLEY_OK;
    sley_fail_gone(comm->control, wait->peer);
    sley_append(sley_error_last()->message, sizeof sley_error_last()->message,
                " while rank %d waited for %s", comm->rank, wait->what);
    return SLEY_EPEER;
}

static void note_slow(void *arg, int64_t since_ns)
{
    const struct watch *watch = arg;
    if (!watch->wait->apart)
        sley_watch_slow(watch->comm, SLEY_IN_TRANSFER, "a transfer to or from", watch->wait->peer,
                        since_ns);
}

static sley_status await_peer(void *arg, const struct sley_network_wait *wait)
{
    sley_comm *comm = arg;
    int64_t timeout_us = sley_comm_timeout(comm, wait->timeout_us);
    if (atomic_load(&comm->leaving) && wait->optional && !wait->apart) {
        struct sley_network_wait brief = *wait;
        brief.apart = true;
        brief.timeout_us = SLEY_PARTING_US;
        return await_peer(comm, &brief);
    }
    sley_status st = sley_wait(&(struct sley_wait){
        .ready = is_over,
        .poll = look_around,
        .slow = note_slow,
        .arg = &(struct watch){comm, wait},
        .bell = wait->bell ? wait->bell : &sley_comm_member(comm, comm->rank)->bell,
        .patience = comm->patience,
        .timeout_us = timeout_us});
    if (st == SLEY_ETIMEDOUT) {
        struct sley_error *error = sley_error_last();
        sley_fail(st, "rank %d timed out after %g s of waiting for %s: rank %d does not answer",
                  comm->rank, (double)timeout_us / 1e6, wait->what, wait->peer);
        sley_rankset_add(&error->ranks, wait->peer);
        sley_append_whereabouts(error->message, sizeof error->message, comm->control,
                                &error->ranks);
    }
    return st == SLEY_OK || wait->apart ? st : sley_control_fail(comm->control, comm->rank);
}

static const struct sley_node_address *address_of(void *comm, int peer)
{
    return &sley_comm_member(comm, peer)->network.address;
}

static void on_tick(void *comm)
{
    sley_news_tick(comm);
}

static void on_notice(void *comm, int from, int kind, const void *data, size_t bytes)
{
    sley_notice_take(comm, from, kind, data, bytes);
}

/* A rank that is leaving has given up its windows, which peers need not know yet. */
static void on_refused(void *arg)
{
    sley_comm *comm = arg;
    if (!atomic_load(&comm->leaving))
        sley_control_offer(comm->control, comm->rank);
}

void sley_network_part(sley_comm *comm)
{
    if (!comm->news)
        sley_comm_settle(comm);
    else if (atomic_load(&comm->control->started))
        sley_network_drain(comm->transport, SLEY_PARTING_US);
}

/* A program may well end without destroying its handles. */
static void on_exiting(void *arg)
{
    sley_comm *comm = arg;
    if (!atomic_load(&comm->control->started))
        return;
    sley_network_part(comm);
    atomic_store(&sley_comm_member(comm, comm->rank)->excused, true);
    sley_news_exchange(comm, SLEY_PARTING_US);
}

sley_status sley_network_attach(sley_comm *comm, struct sley_landing landing)
{
    struct sley_control *control = comm->control;
    struct sley_remote_member *self = &sley_comm_member(comm, comm->rank)->network;
    comm->hosts = &control->hosts;
    comm->patience = SLEY_WAIT_SLEEP;
    struct sley_network_owner owner = {.landing = landing,
                                       .job = control->job.name,
                                       .rank = comm->rank,
                                       .first_rank = comm->first_rank,
                                       .size = comm->size,
                                       .segment = comm->segment,
                                       .staging_offset = sley_control_bytes(comm->size),
                                       .address_of = address_of,
                                       .await = await_peer,
                                       .tick = on_tick,
                                       .exiting = on_exiting,
                                       .notice = on_notice,
                                       .refused = on_refused};
    sley_status st = sley_news_open(comm);
    if (st == SLEY_OK)
        st = sley_network_open(&comm->transport, &self->address, &owner,
                               &control->network.interface);
    if (st != SLEY_OK)
        return sley_comm_fail_here(comm);
    self->machine = sley_machine_key();
    self->ip = control->network.interface.ip;
    gethostname(self->hostname, sizeof self->hostname - 1);
    atomic_store(&self->connected, true);
    sley_bell_ring(&control->start_bell);
    return SLEY_OK;
}
