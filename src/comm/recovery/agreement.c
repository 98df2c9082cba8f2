#include "comm/recovery/agreement.h"

void sley_ledger_init(struct sley_ledger *ledger, int size)
{
    *ledger = (struct sley_ledger){0};
    for (int r = 0; r < size; r++)
        sley_rankset_add(&ledger->members, r);
}

static struct sley_rankset members_here(const struct sley_ledger *ledger, struct sley_site site)
{
    if (!site.hosts)
        return ledger->members;
    struct sley_rankset here = {0};
    for (int i = 0; i < sley_host_size(site.hosts, site.host); i++) {
        int rank = sley_host_rank(site.hosts, site.host, i);
        if (sley_rankset_has(&ledger->members, rank))
            sley_rankset_add(&here, rank);
    }
    return here;
}

bool sley_ledger_spans_hosts(const struct sley_ledger *ledger, struct sley_site site)
{
    struct sley_rankset here = members_here(ledger, site);
    return !sley_rankset_covers(&here, &ledger->members);
}

bool sley_is_majority(const struct sley_rankset *some, const struct sley_rankset *members)
{
    int twice = 2 * sley_rankset_count(some);
    int all = sley_rankset_count(members);
    return twice > all || (twice == all && sley_rankset_has(some, sley_rankset_next(members, 0)));
}

static void decide(struct sley_ledger *ledger)
{
    bool stands = sley_rankset_count(&ledger->proposal) == 0;
    *ledger = (struct sley_ledger){.closure = stands ? SLEY_LEDGER_AGREED : SLEY_LEDGER_OPEN,
                                   .round = ledger->round + !stands,
                                   .members = stands ? ledger->members : ledger->proposal};
}

/* The acceptor's part, and the learner's. */
static void vote(struct sley_ledger *ledger, struct sley_site site)
{
    if (ledger->ballot == 0)
        return;
    struct sley_rankset here = members_here(ledger, site);
    sley_rankset_join(&ledger->promised, &here);
    if (ledger->proposed == ledger->ballot)
        sley_rankset_join(&ledger->accepted, &here);
    if (sley_is_majority(&ledger->accepted, &ledger->members))
        decide(ledger);
}

static void enter_ballot(struct sley_ledger *ledger, uint64_t ballot)
{
    ledger->ballot = ballot;
    ledger->promised = ledger->accepted = (struct sley_rankset){0};
}

void sley_ledger_merge(struct sley_ledger *ledger, const struct sley_ledger *theirs,
                       struct sley_site site)
{
    if (ledger->closure != SLEY_LEDGER_OPEN)
        return;
    if (theirs->closure != SLEY_LEDGER_OPEN || theirs->round > ledger->round) {
        *ledger = *theirs;
    } else if (theirs->round == ledger->round) {
        sley_rankset_join(&ledger->arrived, &theirs->arrived);
        sley_rankset_join(&ledger->unready, &theirs->unready);
        if (theirs->ballot > ledger->ballot)
            enter_ballot(ledger, theirs->ballot);
        if (theirs->ballot == ledger->ballot) {
            sley_rankset_join(&ledger->promised, &theirs->promised);
            sley_rankset_join(&ledger->accepted, &theirs->accepted);
        }
        /* So whoever knows of a promise also knows of all that its maker had accepted. */
        if (theirs->proposed > ledger->proposed) {
            ledger->proposed = theirs->proposed;
            ledger->proposal = theirs->proposal;
        }
    }
    vote(ledger, site);
}

bool sley_ledger_is_led_by(const struct sley_ledger *ledger, struct sley_site site)
{
    return ledger->ballot != 0 && ledger->ballot % SLEY_MAX_RANKS == (uint64_t)site.host;
}

void sley_ledger_outbid(struct sley_ledger *ledger, struct sley_site site)
{
    enter_ballot(ledger, (ledger->ballot / SLEY_MAX_RANKS + 1) * SLEY_MAX_RANKS + site.host);
    vote(ledger, site);
}

void sley_ledger_propose(struct sley_ledger *ledger, const struct sley_rankset *wish,
                         struct sley_site site)
{
    if (!sley_ledger_is_led_by(ledger, site) || ledger->proposed == ledger->ballot ||
        !sley_is_majority(&ledger->promised, &ledger->members))
        return;
    if (ledger->proposed == 0)
        ledger->proposal = *wish;
    ledger->proposed = ledger->ballot;
    vote(ledger, site);
}
