#include "comm/recovery/ledger.h"

#include "comm/comm.h"

#include <string.h>

/* The low part of `current` is twice the page's rank, plus the page. */
#define PAGES (2 * SLEY_MAX_RANKS)

struct sley_site sley_comm_site(const sley_comm *comm)
{
    return (struct sley_site){comm->hosts, comm->hosts->host_of[comm->rank]};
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

void sley_ledger_spread(sley_comm *comm, const struct sley_ledger *ledger, int attempt)
{
    (void)comm, (void)ledger, (void)attempt; /* a communicator has one host */
}
