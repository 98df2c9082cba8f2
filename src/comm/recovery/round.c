#include "comm/recovery/round.h"

/* The ledger is sent again after the first of these, and then ever less often. */
#define FIRST_RESEND_NS 50000000
#define LAST_RESEND_NS 800000000

/* How long another host's ballot may stand still before this one outbids it, at the least. */
#define TAKEOVER_NS 200000000

/* A rank that has its decree may leave at once, and word of that can overtake the decree. */
#define LATE_DECREE_NS 500000000

/* The ranks that came get this long for their ballots, however short the grace. */
#define LEAST_VOTING_US 5000000

struct round {
    const struct sley_succession *succession;
    uint64_t number;
    struct sley_ledger *ledger; /* as last read */
    const struct sley_rankset *suspects;
    bool grace_is_over;

    uint64_t version;
    int64_t changed_ns, sent_ns, hopeless_ns;
    int resends;
};

/* What a rank asks of the ledger. It is void once the round has ended. */
struct motion {
    uint64_t round;
    int rank;
    bool ready;
    bool outbids;
    uint64_t ballot; /* the one to outbid */
    struct sley_rankset wish;
};

static bool is_in_round(const struct sley_ledger *ledger, uint64_t round)
{
    return ledger->closure == SLEY_LEDGER_OPEN && ledger->round == round;
}

static void report(struct sley_ledger *ledger, struct sley_site site, const void *arg)
{
    (void)site;
    const struct motion *motion = arg;
    if (!is_in_round(ledger, motion->round))
        return;
    sley_rankset_add(&ledger->arrived, motion->rank);
    if (!motion->ready)
        sley_rankset_add(&ledger->unready, motion->rank);
}

static void lead(struct sley_ledger *ledger, struct sley_site site, const void *arg)
{
    const struct motion *motion = arg;
    if (!is_in_round(ledger, motion->round))
        return;
    if (motion->outbids && ledger->ballot == motion->ballot)
        sley_ledger_outbid(ledger, site);
    sley_ledger_propose(ledger, &motion->wish, site);
}

/* Sort the members that have not gone into those that came and those that have not. */
static void call_roll(const struct round *round, struct sley_rankset *present,
                      struct sley_rankset *absent)
{
    const struct sley_ledger *ledger = round->ledger;
    *present = *absent = (struct sley_rankset){0};
    for (int r = 0; (r = sley_rankset_next(&ledger->members, r)) >= 0; r++) {
        if (!sley_member_gone(sley_comm_member(round->succession->parent, r)))
            sley_rankset_add(sley_rankset_has(&ledger->arrived, r) ? present : absent, r);
    }
}

static bool is_enough(const struct round *round, const struct sley_rankset *ranks)
{
    if (sley_rankset_count(ranks) == 0)
        return false; /* this rank, too, counts as dead: its thread has ended */
    return !sley_ledger_spans_hosts(round->ledger, sley_comm_site(round->succession->parent)) ||
           sley_is_majority(ranks, &round->ledger->members);
}

static sley_status fail_too_few(const struct round *round, sley_status status,
                                const struct sley_rankset *left)
{
    struct sley_error error = {.status = status, .ranks = round->ledger->members};
    sley_rankset_subtract(&error.ranks, left);
    char *text = error.message;
    const size_t size = sizeof error.message;
    sley_append(text, size, "no majority of ");
    sley_append_ranks(text, size, &round->ledger->members);
    sley_append(text, size, status == SLEY_EPEER ? " is left" : " could agree in time");
    if (sley_rankset_count(&error.ranks) > 0) {
        sley_append(text, size, ", without ");
        sley_append_ranks(text, size, &error.ranks);
    }
    sley_append(text, size,
                ". The others may go on as the job; if it is certain that they do not, name the "
                "members to keep");
    return sley_error_raise(&error);
}

static sley_status check_hope(struct round *round, const struct sley_rankset *alive, int64_t now)
{
    if (is_enough(round, alive))
        return SLEY_OK;
    if (round->hopeless_ns == 0)
        round->hopeless_ns = now;
    return now - round->hopeless_ns < LATE_DECREE_NS ? SLEY_OK
                                                     : fail_too_few(round, SLEY_EPEER, alive);
}

/* The host of the lowest rank present opens the first ballot. Any other waits for things to stand
 * still, for longer at each ballot and each for its own time, so that two do not outbid each other
 * for ever. */
static bool should_outbid(const struct round *round, const struct sley_rankset *present,
                          int64_t now)
{
    const struct sley_ledger *ledger = round->ledger;
    struct sley_site site = sley_comm_site(round->succession->parent);
    if (sley_ledger_is_led_by(ledger, site))
        return false;
    int lowest = (int)sley_max(sley_rankset_next(present, 0), 0);
    if (ledger->ballot == 0 && !sley_comm_is_remote(round->succession->parent, lowest))
        return true;
    int64_t turns = 1 + (int64_t)(ledger->ballot / SLEY_MAX_RANKS) + site.host % 8;
    return now - round->changed_ns > turns * TAKEOVER_NS;
}

static void move(struct round *round, sley_ledger_edit_fn *edit, const struct motion *motion)
{
    sley_comm *parent = round->succession->parent;
    /* The end of a round is spread by all who see it. */
    if (sley_ledger_edit(parent, round->ledger, edit, motion) &&
        is_in_round(round->ledger, round->number))
        sley_ledger_spread(parent, round->ledger, round->resends);
}

static sley_status take_part(void *arg)
{
    struct round *round = arg;
    const struct sley_ledger *ledger = round->ledger;
    int64_t now = sley_now_ns();
    if (now - round->sent_ns >
        sley_min((int64_t)FIRST_RESEND_NS << sley_min(round->resends, 8), LAST_RESEND_NS)) {
        round->sent_ns = now;
        sley_ledger_spread(round->succession->parent, ledger, ++round->resends);
    }
    struct sley_rankset present;
    struct sley_rankset absent;
    call_roll(round, &present, &absent);
    bool stands = sley_rankset_covers(&ledger->arrived, &ledger->members) &&
                  sley_rankset_count(&ledger->unready) == 0;
    bool waited = round->grace_is_over || sley_rankset_covers(round->suspects, &absent);
    if (stands || (waited && is_enough(round, &present))) {
        struct motion motion = {.round = round->number,
                                .outbids = should_outbid(round, &present, now),
                                .ballot = ledger->ballot};
        if (!stands)
            motion.wish = present;
        move(round, lead, &motion);
    }
    sley_status st = sley_succession_check(round->succession);
    sley_rankset_join(&present, &absent);
    return st == SLEY_OK ? check_hope(round, &present, now) : st;
}

static bool has_ended(void *arg)
{
    struct round *round = arg;
    uint64_t version = sley_ledger_read(round->succession->parent, round->ledger);
    if (version != round->version)
        round->changed_ns = sley_now_ns();
    round->version = version;
    return !is_in_round(round->ledger, round->number);
}

static sley_status await_end(struct round *round, int64_t timeout_us)
{
    return sley_wait(&(struct sley_wait){.ready = has_ended,
                                         .poll = take_part,
                                         .arg = round,
                                         .bell = &round->succession->parent->control->ledger.bell,
                                         .patience = SLEY_WAIT_SLEEP,
                                         .timeout_us = timeout_us});
}

sley_status sley_round_attend(const struct sley_succession *succession, struct sley_ledger *ledger,
                              bool ready, const struct sley_rankset *suspects)
{
    struct round round = {succession, ledger->round, ledger, suspects, .sent_ns = sley_now_ns()};
    move(&round, report,
         &(struct motion){.round = round.number, .rank = succession->parent->rank, .ready = ready});
    sley_status st = await_end(&round, succession->grace_us);
    if (st == SLEY_ETIMEDOUT) {
        round.grace_is_over = true;
        st = await_end(&round, sley_max(succession->grace_us, LEAST_VOTING_US));
    }
    if (st == SLEY_OK)
        sley_ledger_spread(succession->parent, ledger, 0);
    return st == SLEY_ETIMEDOUT ? fail_too_few(&round, st, &ledger->arrived) : st;
}
