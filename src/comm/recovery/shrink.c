/* Shrinking, by agreement or to the ranks that the caller names. */
#include "base/options.h"
#include "comm/meeting.h"
#include "comm/phase.h"
#include "comm/recovery/round.h"

#include <sley/recovery.h>

#include <inttypes.h>

/* Start-up may fail this often in a row with nobody lost, before the cause is taken to be lasting.
 */
#define MAX_FUTILE_STARTS 3

/* The ranks that the parent's failure blames for a timeout have had their time. */
static struct sley_rankset find_suspects(const sley_comm *parent)
{
    bool timed_out = sley_control_status(parent->control) == SLEY_ETIMEDOUT;
    return timed_out ? sley_error_last()->ranks : (struct sley_rankset){0};
}

/* Try to start the round's successor, if it has one, and attend the round. */
static sley_status play_round(sley_comm **child, const struct sley_succession *succession,
                              struct sley_ledger *ledger, bool last_try)
{
    const sley_comm *parent = succession->parent;
    struct sley_rankset suspects = {0};
    if (ledger->round == 0) {
        suspects = find_suspects(parent);
    } else if (!sley_rankset_has(&ledger->arrived, parent->rank)) {
        sley_status st = sley_successor_start(child, succession, &ledger->members, ledger->round);
        if (st != SLEY_OK && (last_try || sley_succession_check(succession) != SLEY_OK))
            return sley_error_last()->status;
    }
    sley_status st = sley_round_attend(succession, ledger, *child != NULL, &suspects);
    if (*child && (st != SLEY_OK || ledger->closure != SLEY_LEDGER_AGREED ||
                   !sley_rankset_has(&ledger->members, parent->rank))) {
        sley_comm_free(*child);
        *child = NULL;
    }
    return st;
}

static sley_status shrink_by_agreement(sley_comm **child, const struct sley_succession *succession)
{
    struct sley_ledger ledger;
    sley_ledger_read(succession->parent, &ledger);
    sley_status st = SLEY_OK;
    for (int starts = 0; st == SLEY_OK && !*child;) {
        if (ledger.closure != SLEY_LEDGER_OPEN ||
            !sley_rankset_has(&ledger.members, succession->parent->rank))
            return sley_fail_evicted(succession->parent, &ledger);
        struct sley_rankset before = ledger.members;
        starts += ledger.round != 0;
        st = play_round(child, succession, &ledger, starts == MAX_FUTILE_STARTS);
        if (!sley_rankset_covers(&ledger.members, &before))
            starts = 0;
    }
    return st;
}

/* Fail if an earlier decision has left out any of `members`. */
static sley_status check_none_evicted(const sley_comm *parent, const struct sley_ledger *ledger,
                                      const struct sley_rankset *members)
{
    if (sley_rankset_covers(&ledger->members, members))
        return SLEY_OK;
    if (!sley_rankset_has(&ledger->members, parent->rank))
        return sley_fail_evicted(parent, ledger);
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_EPEER, "an earlier shrink has evicted ");
    error->ranks = *members;
    sley_rankset_subtract(&error->ranks, &ledger->members);
    sley_append_ranks(error->message, sizeof error->message, &error->ranks);
    return SLEY_EPEER;
}

static void close_as_named(struct sley_ledger *ledger, struct sley_site site, const void *members)
{
    (void)site;
    if (sley_rankset_covers(&ledger->members, members))
        *ledger = (struct sley_ledger){.closure = SLEY_LEDGER_NAMED,
                                       .members = *(const struct sley_rankset *)members};
}

/* The barrier finds lists that differ, and names the ranks that are missing. */
static sley_status start_named(sley_comm **child, const struct sley_succession *succession,
                               const struct sley_rankset *members)
{
    sley_status st =
        sley_meet(succession->parent, members, succession->grace_us, succession->aborts);
    if (st == SLEY_OK)
        return sley_successor_start(child, succession, members, 0);
    struct sley_rankset blamed = sley_error_last()->ranks;
    sley_fail(st, "the ranks to keep could not meet: %s", sley_last_error());
    sley_error_last()->ranks = blamed;
    return st;
}

/* The ledger is closed only at the end, so that after a failure the ranks can still agree. */
static sley_status shrink_as_named(sley_comm **child, const struct sley_succession *succession,
                                   const struct sley_rankset *members)
{
    sley_comm *parent = succession->parent;
    struct sley_ledger ledger;
    sley_ledger_read(parent, &ledger);
    sley_status st = check_none_evicted(parent, &ledger, members);
    if (st == SLEY_OK)
        st = start_named(child, succession, members);
    if (st != SLEY_OK)
        return st;
    if (sley_ledger_edit(parent, &ledger, close_as_named, members))
        sley_ledger_spread(parent, &ledger, 0);
    st = check_none_evicted(parent, &ledger, members);
    if (st != SLEY_OK)
        sley_comm_free(*child);
    return st;
}

static sley_status read_members(struct sley_rankset *members, const sley_comm *parent,
                                const sley_shrink_options *shrink)
{
    if (shrink->count < 0 || shrink->count > parent->size)
        return sley_fail(SLEY_EINVAL, "count is %" PRId64 "; it must be from 0 to %d",
                         shrink->count, parent->size);
    struct sley_rankset named;
    sley_status st =
        sley_rankset_read(&named, shrink->ranks, (int)shrink->count, parent->size, "ranks");
    if (st != SLEY_OK)
        return st;
    for (int r = 0; r < parent->size; r++) {
        if (sley_rankset_has(&named, r) == (shrink->rule == SLEY_SHRINK_KEEP))
            sley_rankset_add(members, r);
    }
    if (!sley_rankset_has(members, parent->rank))
        return sley_fail(SLEY_EINVAL, "rank %d is not among those kept, and so must not call",
                         parent->rank);
    return SLEY_OK;
}

static sley_status read_request(sley_shrink_options *shrink, struct sley_rankset *members,
                                const sley_comm *parent, const sley_shrink_options *given)
{
    sley_status st = sley_options_read(shrink, sizeof *shrink, given, "sley_shrink_options");
    if (st == SLEY_OK)
        st = sley_timeout_check(shrink->grace_us);
    if (st != SLEY_OK)
        return st;
    if (shrink->rule < SLEY_SHRINK_AGREE || shrink->rule > SLEY_SHRINK_DROP)
        return sley_fail(SLEY_EINVAL, "rule is %" PRId64 ", which is no sley_shrink_rule",
                         shrink->rule);
    if (shrink->keep_parent < SLEY_DEFAULT || shrink->keep_parent > SLEY_OFF)
        return sley_fail(SLEY_EINVAL, "keep_parent is %" PRId64 ", which is no sley_switch",
                         shrink->keep_parent);
    if (shrink->rule != SLEY_SHRINK_AGREE)
        return read_members(members, parent, shrink);
    if (shrink->count != 0 || shrink->keep_parent == SLEY_ON)
        return sley_fail(SLEY_EINVAL, "ranks and keep_parent need the rule SLEY_SHRINK_KEEP or "
                                      "SLEY_SHRINK_DROP");
    return SLEY_OK;
}

static sley_status replace_parent(sley_comm **child, const struct sley_succession *succession,
                                  const struct sley_rankset *named)
{
    sley_comm *parent = succession->parent;
    sley_status st = sley_check_no_successor(parent);
    if (st != SLEY_OK)
        return st;
    /* A death that nobody has noticed yet is the better cause to give. */
    if (sley_comm_status(parent) == SLEY_OK) {
        sley_fail(SLEY_EABORTED, "is shrinking the communicator");
        sley_comm_fail_here(parent);
    }
    sley_order_drain(parent);
    st = named ? shrink_as_named(child, succession, named) : shrink_by_agreement(child, succession);
    parent->recovery.has_successor = st == SLEY_OK;
    return st;
}

sley_status sley_comm_shrink(sley_comm **child, sley_comm *parent, const sley_shrink_options *given,
                             const sley_comm_options *options)
{
    sley_status st = sley_comm_check(parent);
    if (st != SLEY_OK)
        return st;
    if (!child)
        return sley_fail_null("child");
    struct sley_succession succession;
    sley_shrink_options shrink;
    struct sley_rankset members = {0};
    st = sley_succession_init(&succession, parent, options);
    if (st == SLEY_OK)
        st = read_request(&shrink, &members, parent, given);
    if (st != SLEY_OK)
        return st;
    if (shrink.grace_us != SLEY_TIMEOUT_DEFAULT)
        succession.grace_us = shrink.grace_us;

    struct sley_error callers = *sley_error_last();
    sley_comm *made = NULL;
    if (shrink.keep_parent == SLEY_ON) {
        sley_order_drain(parent);
        st = start_named(&made, &succession, &members);
    } else {
        st = replace_parent(&made, &succession, shrink.rule == SLEY_SHRINK_AGREE ? NULL : &members);
    }
    if (st != SLEY_OK)
        return st;
    sley_error_raise(&callers);
    *child = made;
    return SLEY_OK;
}
