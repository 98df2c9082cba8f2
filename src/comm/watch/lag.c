#include "comm/watch/lag.h"

#include "base/options.h"
#include "base/settings.h"
#include "comm/phase.h"

#include <sley/watch.h>

#include <inttypes.h>
#include <stdio.h>

#define RANKS_SHOWN 16

void sley_lag_charge(struct sley_lag *lag, int64_t lag_ns)
{
    if (lag_ns < SLEY_NOTABLE_NS)
        return;
    atomic_fetch_add(&lag->late_arrivals, 1);
    atomic_fetch_add(&lag->lag_ns, lag_ns);
    if (lag_ns > atomic_load(&lag->worst_lag_ns))
        atomic_store(&lag->worst_lag_ns, lag_ns);
}

void sley_lag_post(const sley_comm *comm, uint64_t number, int64_t since_ns)
{
    struct sley_host_vigil *host = &comm->control->vigil;
    uint64_t claimed = atomic_load(&host->claimed_in);
    if (claimed < number && atomic_compare_exchange_strong(&host->claimed_in, &claimed, number)) {
        atomic_store(&host->waiting_since_ns, since_ns);
        atomic_store(&host->waited_in, number);
    } else if (claimed == number && since_ns < atomic_load(&host->waiting_since_ns)) {
        atomic_store(&host->waiting_since_ns, since_ns);
    }
}

struct waiting {
    uint64_t number;
    int64_t waited_ns;
};

void sley_lag_tell(sley_comm *comm, int peer, uint64_t number)
{
    struct sley_host_vigil *host = &comm->control->vigil;
    if (atomic_load(&host->waited_in) != number)
        return;
    struct waiting waiting = {number, sley_now_ns() - atomic_load(&host->waiting_since_ns)};
    sley_notice_send(comm, peer, SLEY_NOTICE_WAITING, &waiting, sizeof waiting);
}

void sley_lag_hear(sley_comm *comm, int from, const void *data, size_t bytes)
{
    (void)from;
    struct waiting waiting;
    if (sley_read_exactly(&waiting, sizeof waiting, data, bytes))
        sley_lag_post(comm, waiting.number, sley_now_ns() - waiting.waited_ns);
}

static sley_lag_info totals(const sley_comm *comm, int rank, sley_lag_scope scope)
{
    sley_lag_info info = {0};
    for (int barrier = scope == SLEY_LAG_BARRIERS; barrier <= (scope != SLEY_LAG_COLLECTIVES);
         barrier++) {
        const struct sley_lag *lag = sley_lag_of(comm, rank, barrier);
        info.late_arrivals += atomic_load(&lag->late_arrivals);
        info.lag_ns += atomic_load(&lag->lag_ns);
        info.worst_lag_ns = sley_max(info.worst_lag_ns, atomic_load(&lag->worst_lag_ns));
        info.wait_ns += atomic_load(&lag->wait_ns);
    }
    return info;
}

sley_status sley_comm_get_lag(const sley_comm *comm, sley_lag_info *info, int rank,
                              sley_lag_scope scope)
{
    sley_status st = sley_comm_check_started(comm);
    if (st != SLEY_OK)
        return st;
    if (rank < 0 || rank >= comm->size)
        return sley_fail(SLEY_EINVAL, "rank is %d; it must be from 0 to %d", rank, comm->size - 1);
    if ((unsigned)scope > SLEY_LAG_BARRIERS)
        return sley_fail(SLEY_EINVAL, "scope is %d, which is not a sley_lag_scope", scope);
    sley_lag_info ours = totals(comm, rank, scope);
    return sley_options_write(info, &ours, sizeof ours, "sley_lag_info");
}

/* The last rank of rank 0's host to go, since by then all have done their last operation. */
static bool is_last_to_go(const sley_comm *comm)
{
    if (sley_comm_is_remote(comm, 0))
        return false;
    for (int r = 0; r < comm->size; r++) {
        struct sley_member *member = sley_comm_member(comm, r);
        if (!member->network.is_mirror && !sley_member_gone(member) &&
            !atomic_load(&member->excused))
            return false;
    }
    return !atomic_exchange(&comm->control->vigil.summarized, true);
}

static int latest_rank(const sley_comm *comm, const struct sley_rankset *shown)
{
    int latest = -1;
    for (int r = 0; r < comm->size; r++) {
        if (!sley_rankset_has(shown, r) &&
            (latest < 0 ||
             totals(comm, r, SLEY_LAG_ALL).lag_ns > totals(comm, latest, SLEY_LAG_ALL).lag_ns))
            latest = r;
    }
    return latest;
}

void sley_lag_summarize(const sley_comm *comm)
{
    if (!sley_setting_number(SLEY_SETTING_STRAGGLERS) || comm->size == 1 || !is_last_to_go(comm))
        return;
    char text[4096] = "";
    sley_append(text, sizeof text,
                "sley: stragglers of %s, in %" PRIu64 " operations, the latest first\n"
                "sley:  rank     late     lag (s)   worst (s)    wait (s)  barrier lag (s)  host\n",
                comm->control->name, atomic_load(&sley_comm_member(comm, 0)->flight.entered));
    struct sley_rankset shown = {0};
    for (int i = 0; i < sley_min(comm->size, RANKS_SHOWN); i++) {
        int rank = latest_rank(comm, &shown);
        sley_rankset_add(&shown, rank);
        sley_lag_info all = totals(comm, rank, SLEY_LAG_ALL);
        sley_append(text, sizeof text, "sley: %5d %8" PRId64 " %11.6f %11.6f %11.6f %16.6f  %s\n",
                    rank, all.late_arrivals, (double)all.lag_ns / 1e9,
                    (double)all.worst_lag_ns / 1e9, (double)all.wait_ns / 1e9,
                    (double)totals(comm, rank, SLEY_LAG_BARRIERS).lag_ns / 1e9,
                    sley_member_hostname(comm->control, rank));
    }
    fputs(text, stderr);
}
