/* The membership agreement, as pure functions of one host's ledger. agreement.pml is its model.
 *
 * It goes in rounds. In each, the members report whether they hold a started successor, and one
 * decree follows: that the successor stands, which closes the ledger, or else who the members of
 * the next round are. Those then try to start one.
 *
 * A decree is single-decree Paxos. The acceptors are hosts, each weighted by the round's members on
 * it, and the only message is a copy of the sender's ledger. So messages may be lost, repeated and
 * reordered, and wrong suspicion can change what is decided, but never that it is decided once.
 * Where all the members share a host, one step goes through every phase. */
#ifndef SLEY_COMM_RECOVERY_AGREEMENT_H
#define SLEY_COMM_RECOVERY_AGREEMENT_H

#include "base/rankset.h"
#include "comm/hosts.h"

enum sley_closure {
    SLEY_LEDGER_OPEN,
    SLEY_LEDGER_AGREED, /* the successor that the members started in this round stands */
    SLEY_LEDGER_NAMED   /* the caller named the members */
};

struct sley_ledger {
    uint64_t closure;
    uint64_t round;
    struct sley_rankset members;

    struct sley_rankset arrived;
    struct sley_rankset unready; /* those of them that hold no successor */

    uint64_t ballot;              /* the highest known, or 0; each belongs to one host */
    struct sley_rankset promised; /* members whose hosts will accept no lower ballot */
    struct sley_rankset accepted; /* members whose hosts have accepted this ballot's proposal */
    uint64_t proposed;            /* the highest ballot known to have a proposal, or 0 */
    struct sley_rankset proposal; /* the next members; none means that the successor stands */
};

/* The host that keeps a ledger. */
struct sley_site {
    const struct sley_hosts *hosts; /* null if there is no other */
    int host;
};

void sley_ledger_init(struct sley_ledger *ledger, int size);

/* Whether the round's members have a member on another host. */
bool sley_ledger_spans_hosts(const struct sley_ledger *ledger, struct sley_site site);

/* More than half of `members`, or just half with the lowest. Any two majorities meet. */
bool sley_is_majority(const struct sley_rankset *some, const struct sley_rankset *members);

/* Take in another host's ledger, and answer as an acceptor. */
void sley_ledger_merge(struct sley_ledger *ledger, const struct sley_ledger *theirs,
                       struct sley_site site);

bool sley_ledger_is_led_by(const struct sley_ledger *ledger, struct sley_site site);

/* Open a ballot above all that are known. */
void sley_ledger_outbid(struct sley_ledger *ledger, struct sley_site site);

/* If the ballot is this host's and has its promises, propose: `wish`, or what may have been decided
 * already. */
void sley_ledger_propose(struct sley_ledger *ledger, const struct sley_rankset *wish,
                         struct sley_site site);

#endif
