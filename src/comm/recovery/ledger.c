#include "comm/recovery/ledger.h"

#include "comm/notice.h"

#include <string.h>

/* The low part of `current` is twice the page's rank, plus the page. */
#define PAGES (2 * SLEY_MAX_RANKS)

struct sley_site sley_comm_site(const sley_comm *comm)
{
    /* Hosts that share a control block, as pretended ones can, share its ledger. */
    return (struct sley_site){comm->news ? comm->hosts : NULL,
                              comm->news ? comm->hosts->host_of[comm->rank] : 0};
}

static _Atomic uint64_t *page_at(const sley_comm *comm, uint64_t page)
{
    return sley_comm_member(comm, (int)(page / 2))->ledger_pages.words[page % 2];
}

uint64_t sley_ledger_read(const sley_comm *comm, struct sley_ledger *ledger)
{
    _Atomic uint64_t *current = &comm->control->ledger.current;
    /* A page is written again only once it is no longer current, and versions never repeat. */
    for (;;) {
        uint64_t version = atomic_load(current);
        if (version == 0)
            sley_ledger_init(ledger, comm->size);
        else
            sley_words_load(ledger, page_at(comm, version % PAGES), sizeof *ledger);
        if (atomic_load(current) == version)
            return version;
    }
}

static bool try_commit(sley_comm *comm, const struct sley_ledger *ledger, uint64_t version)
{
    uint64_t page = 2 * (uint64_t)comm->rank;
    page += version % PAGES == page;
    sley_words_store(page_at(comm, page), ledger, sizeof *ledger);
    return atomic_compare_exchange_strong(&comm->control->ledger.current, &version,
                                          (version / PAGES + 1) * PAGES + page);
}

bool sley_ledger_edit(sley_comm *comm, struct sley_ledger *ledger, sley_ledger_edit_fn *edit,
                      const void *arg)
{
    bool changed = false;
    uint64_t version = 0;
    pthread_mutex_lock(&comm->recovery.pages_lock);
    do {
        version = sley_ledger_read(comm, ledger);
        struct sley_ledger before = *ledger;
        edit(ledger, sley_comm_site(comm), arg);
        changed = memcmp(&before, ledger, sizeof before) != 0;
    } while (changed && !try_commit(comm, ledger, version));
    pthread_mutex_unlock(&comm->recovery.pages_lock);
    if (changed)
        sley_bell_ring(&comm->control->ledger.bell);
    return changed;
}

/* A rank that has come in this round is the likeliest to be running, and then one that came in the
 * last. Returns -1 if all have gone. */
static int contact_at(const sley_comm *comm, const struct sley_ledger *ledger, int host,
                      int attempt)
{
    uint16_t best[SLEY_MAX_RANKS];
    int count = 0;
    int best_merit = 0;
    for (int i = 0; i < sley_host_size(comm->hosts, host); i++) {
        int rank = sley_host_rank(comm->hosts, host, i);
        int merit =
            sley_rankset_has(&ledger->members, rank) + sley_rankset_has(&ledger->arrived, rank);
        if (merit < best_merit || sley_member_gone(sley_comm_member(comm, rank)))
            continue;
        count = merit > best_merit ? 0 : count;
        best_merit = merit;
        best[count++] = (uint16_t)rank;
    }
    return count == 0 ? -1 : best[(comm->hosts->local_of[comm->rank] + attempt) % count];
}

static void send_to(sley_comm *comm, int peer, const struct sley_ledger *ledger)
{
    /* Anything else is sent again if it is still needed, or is only a courtesy to the evicted. */
    bool must_land =
        ledger->closure != SLEY_LEDGER_OPEN && sley_rankset_has(&ledger->members, peer);
    sley_notice_send(comm, peer, must_land ? SLEY_NOTICE_LAST_LEDGER : SLEY_NOTICE_LEDGER, ledger,
                     sizeof *ledger);
}

void sley_ledger_spread(sley_comm *comm, const struct sley_ledger *ledger, int attempt)
{
    for (int host = 0; comm->news && host < comm->hosts->count; host++) {
        int peer = host == sley_comm_site(comm).host ? -1 : contact_at(comm, ledger, host, attempt);
        if (peer >= 0)
            send_to(comm, peer, ledger);
    }
}

static void merge(struct sley_ledger *ledger, struct sley_site site, const void *theirs)
{
    sley_ledger_merge(ledger, theirs, site);
}

/* A ledger only ever gains, so an exchange of answers comes to an end. */
void sley_ledger_hear(sley_comm *comm, int from, const void *data, size_t bytes)
{
    struct sley_ledger theirs;
    struct sley_ledger ours;
    if (!sley_read_exactly(&theirs, sizeof theirs, data, bytes) ||
        sley_rankset_next(&theirs.members, comm->size) >= 0 ||
        sley_rankset_next(&theirs.proposal, comm->size) >= 0)
        return;
    sley_ledger_edit(comm, &ours, merge, &theirs);
    if (theirs.closure == SLEY_LEDGER_OPEN && memcmp(&ours, &theirs, sizeof ours) != 0)
        send_to(comm, from, &ours);
}
