/* A Spin model of agreement.c; each inline has the name of its function there.
 *
 * Four ranks lie on three hosts, so that a side can be just half. Nothing is assumed of failures: a
 * host may stop for ever at any step, which covers the death of a leader; a message may be lost,
 * repeated or delivered late; and a host may at any time outbid and wish for any members, which
 * covers wrong suspicion and every partition. A step on a ledger is atomic, as ledger.c makes it.
 *
 * Checked: a round has one decree, and all who close their ledgers do so on one successor. The
 * checks must fail with -DWITHOUT_MAJORITY and with -DWITHOUT_TIE_RULE. -DCAN_END turns the last
 * assertion round, so that its failure shows that a successor can stand after a shrink. */

#define HOSTS 3
#define ROUNDS 2
#ifndef BALLOTS
#define BALLOTS 2 /* opened in all */
#endif

/* Sets of ranks are bits. */
#define EVERYONE 15
#define RANKS_ON(host) (host == 0 -> 1 : (host == 1 -> 6 : 8))
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define LOWEST(set) ((set) & -(set))

#if defined(WITHOUT_MAJORITY)
#define IS_MAJORITY(some, members) ((some) != 0)
#elif defined(WITHOUT_TIE_RULE)
#define IS_MAJORITY(some, members) (2 * COUNT(some) >= COUNT(members))
#else
#define IS_MAJORITY(some, members) \
    (2 * COUNT(some) > COUNT(members) || \
     (2 * COUNT(some) == COUNT(members) && ((some) & LOWEST(members)) != 0))
#endif

typedef Ledger {
    unsigned closed : 1;
    unsigned round : 2;
    unsigned members : 4;
    unsigned ballot : 4;
    unsigned promised : 4;
    unsigned accepted : 4;
    unsigned proposed : 4;
    unsigned proposal : 4 /* none means that the successor stands */
};

#define WIRE HOSTS /* the place of a copy that is under way */
Ledger ledgers[HOSTS + 1];
byte opened;

/* What the checks remember. */
byte decree[ROUNDS]; /* 1 + the proposal */
byte job;            /* 1 + the round of the successor that stands */

#define L ledgers[host]
#define HERE (L.members & RANKS_ON(host))
#define TAKES_PART (!L.closed && L.round < ROUNDS && HERE != 0)

inline copy(to, from) {
    ledgers[to].closed = ledgers[from].closed;
    ledgers[to].round = ledgers[from].round;
    ledgers[to].members = ledgers[from].members;
    ledgers[to].ballot = ledgers[from].ballot;
    ledgers[to].promised = ledgers[from].promised;
    ledgers[to].accepted = ledgers[from].accepted;
    ledgers[to].proposed = ledgers[from].proposed;
    ledgers[to].proposal = ledgers[from].proposal
}

inline enter_ballot(number) {
    L.ballot = number;
    L.promised = 0;
    L.accepted = 0
}

inline decide() {
    assert(decree[L.round] == 0 || decree[L.round] == 1 + L.proposal);
    decree[L.round] = 1 + L.proposal;
    if
    :: L.proposal == 0 ->
        L.closed = 1;
#ifdef CAN_END
        assert(L.members == EVERYONE);
#else
        assert(job == 0 || job == 1 + L.round);
#endif
        job = 1 + L.round
    :: else ->
        L.round++;
        L.members = L.proposal
    fi;
    enter_ballot(0);
    L.proposed = 0;
    L.proposal = 0
}

inline vote() {
    if
    :: L.ballot != 0 ->
        L.promised = L.promised | HERE;
        L.accepted = L.accepted | (L.proposed == L.ballot -> HERE : 0);
        if
        :: IS_MAJORITY(L.accepted, L.members) -> decide()
        :: else
        fi
    :: else
    fi
}

inline merge(from) {
    if
    :: ledgers[from].closed || ledgers[from].round > L.round -> copy(host, from)
    :: !ledgers[from].closed && ledgers[from].round == L.round ->
        if
        :: ledgers[from].ballot > L.ballot -> enter_ballot(ledgers[from].ballot)
        :: else
        fi;
        if
        :: ledgers[from].ballot == L.ballot ->
            L.promised = L.promised | ledgers[from].promised;
            L.accepted = L.accepted | ledgers[from].accepted
        :: else
        fi;
        if
        :: ledgers[from].proposed > L.proposed ->
            L.proposed = ledgers[from].proposed;
            L.proposal = ledgers[from].proposal
        :: else
        fi
    :: else
    fi;
    vote()
}

inline outbid() {
    opened++;
    enter_ballot((L.ballot / HOSTS + 1) * HOSTS + host);
    vote()
}

#define MAY_PROPOSE \
    (TAKES_PART && L.ballot != 0 && L.ballot % HOSTS == host && L.proposed != L.ballot && \
     IS_MAJORITY(L.promised, L.members))

inline propose(wish) {
    L.proposal = (L.proposed == 0 -> (wish) & L.members : L.proposal);
    L.proposed = L.ballot;
    vote()
}

#define NEXT ((host + 1) % HOSTS)
#define OTHER ((host + 2) % HOSTS)

proctype Host(byte host) {
end:
    do
    :: d_step { TAKES_PART && opened < BALLOTS -> outbid() }
    :: d_step { MAY_PROPOSE -> propose(0) }
    :: d_step { MAY_PROPOSE -> propose(RANKS_ON(host)) }
    :: d_step { MAY_PROPOSE -> propose(RANKS_ON(host) | RANKS_ON(NEXT)) }
    :: d_step { TAKES_PART -> merge(NEXT) }
    :: d_step { TAKES_PART -> merge(OTHER) }
    :: d_step { ledgers[WIRE].members == 0 -> copy(WIRE, host) }
    :: d_step { TAKES_PART && ledgers[WIRE].members != 0 -> merge(WIRE) }
    od
}

init {
    byte host;
    atomic {
        for (host : 0 .. HOSTS - 1) {
            L.members = EVERYONE;
            run Host(host)
        }
    }
}
