#include "comm/watch/slow.h"

#include "base/log.h"
#include "base/settings.h"
#include "comm/blame.h"

/* A program that gives short timeouts expects them to pass. */
#define LEAST_US 500000

bool sley_note_slow(sley_comm *comm, enum sley_activity activity, int peer, int64_t since_ns)
{
    struct sley_vigil *vigil = &sley_comm_member(comm, comm->rank)->vigil;
    int64_t now = sley_now_ns();
    atomic_store(&vigil->activity, activity);
    atomic_store(&vigil->awaited, peer);
    atomic_store(&vigil->since_ns, since_ns);
    atomic_store(&vigil->polled_ns, now);

    int64_t after_us = sley_setting_number(SLEY_SETTING_WARN_AFTER);
    int64_t timeout_us = comm->timeout_us;
    if (timeout_us > 0)
        after_us = sley_min(after_us, sley_max(timeout_us / 2, LEAST_US));
    _Atomic int64_t *warned_ns = &comm->control->vigil.warned_ns;
    int64_t warned = atomic_load(warned_ns);
    return after_us > 0 && (now - since_ns) / 1000 >= after_us && warned < since_ns &&
           atomic_compare_exchange_strong(warned_ns, &warned, now);
}

void sley_warn_slow(sley_comm *comm, const char *what, const struct sley_rankset *ranks,
                    int64_t since_ns)
{
    char text[2048] = "";
    double waited = (double)(sley_now_ns() - since_ns) / 1e9;
    struct sley_rankset beyond = sley_blame_beyond(comm, ranks);
    if (sley_rankset_next(ranks, 0) < 0)
        sley_append(text, sizeof text, "any rank");
    else
        sley_append_ranks(text, sizeof text, ranks);
    bool further = sley_rankset_next(&beyond, 0) >= 0 && !sley_rankset_covers(ranks, &beyond);
    if (further) {
        sley_append(text, sizeof text, ", held up by ");
        sley_append_ranks(text, sizeof text, &beyond);
    }
    sley_append_whereabouts(text, sizeof text, comm->control, further ? &beyond : ranks);
    sley_log(SLEY_LOG_WARN, "%s: rank %d has waited %.1f s for %s %s", comm->control->name,
             comm->rank, waited, what, text);
}

void sley_watch_slow(sley_comm *comm, enum sley_activity activity, const char *what, int peer,
                     int64_t since_ns)
{
    if (!sley_note_slow(comm, activity, peer, since_ns))
        return;
    struct sley_rankset ranks = {0};
    if (peer >= 0)
        sley_rankset_add(&ranks, peer);
    sley_warn_slow(comm, what, &ranks, since_ns);
}
