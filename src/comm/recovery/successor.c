#include "comm/recovery/successor.h"

#include "comm/lobby.h"
#include "comm/phase.h"
#include "comm/recovery/lineage.h"

/* A rank whose start-up has ended may destroy the parent, and word of that can overtake the end. */
#define LATE_START_NS 1000000000

sley_status sley_succession_init(struct sley_succession *succession, sley_comm *parent,
                                 const sley_comm_options *options)
{
    succession->parent = parent;
    succession->aborts = atomic_load(&parent->aborted);
    sley_status st = sley_config_read(&succession->config, options, parent, false);
    succession->grace_us = succession->config.timeout_us;
    return st;
}

sley_status sley_succession_check(const struct sley_succession *succession)
{
    if (atomic_load(&succession->parent->aborted) == succession->aborts)
        return SLEY_OK;
    return sley_fail(SLEY_EABORTED, "the communicator was aborted while it sought a successor");
}

sley_status sley_check_no_successor(const sley_comm *parent)
{
    if (!parent->recovery.has_successor)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "the communicator has been shrunk or grown already; use the one "
                                  "that was made from it");
}

sley_status sley_fail_evicted(const sley_comm *parent, const struct sley_ledger *ledger)
{
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_EABORTED,
              sley_rankset_has(&ledger->members, parent->rank)
                  ? "rank %d has missed the successor that was made of "
                  : "rank %d has been evicted: the job goes on with ",
              parent->rank);
    sley_append_ranks(error->message, sizeof error->message, &ledger->members);
    sley_rankset_add(&error->ranks, parent->rank);
    return SLEY_EABORTED;
}

struct start {
    const struct sley_succession *succession;
    uint64_t round;
    int rank, size;              /* in the child */
    int members[SLEY_MAX_RANKS]; /* the parent's rank for each of the child's */
    int next_probe;
    int64_t left_ns; /* when a member was first seen to have left the parent */
};

/* Like every error of start-up, this names a rank of the child. */
static sley_status probe_member(struct start *start, int rank)
{
    enum sley_member_state state =
        sley_member_probe(sley_comm_member(start->succession->parent, start->members[rank]));
    if (state == SLEY_MEMBER_LEFT && start->left_ns == 0)
        start->left_ns = sley_now_ns();
    if (state < SLEY_MEMBER_LEFT ||
        (state == SLEY_MEMBER_LEFT && sley_now_ns() - start->left_ns < LATE_START_NS))
        return SLEY_OK;
    sley_fail(SLEY_EPEER, "rank %d has gone", rank);
    sley_rankset_add(&sley_error_last()->ranks, rank);
    return SLEY_EPEER;
}

static sley_status check_round(const struct start *start)
{
    struct sley_ledger ledger;
    sley_ledger_read(start->succession->parent, &ledger);
    if (ledger.closure == SLEY_LEDGER_OPEN && ledger.round == start->round &&
        sley_rankset_count(&ledger.unready) == 0)
        return SLEY_OK;
    return sley_fail(SLEY_EPEER, "another rank has given up");
}

static sley_status watch_parent(void *arg)
{
    struct start *start = arg;
    sley_status st = sley_succession_check(start->succession);
    for (int i = 0; st == SLEY_OK && i < sley_min(start->size, SLEY_MEMBERS_PER_POLL); i++) {
        start->next_probe = (start->next_probe + 1) % start->size;
        st = probe_member(start, start->next_probe);
    }
    return st == SLEY_OK && start->round != 0 ? check_round(start) : st;
}

static int pid_of(void *arg, int rank)
{
    const struct start *start = arg;
    return sley_comm_member(start->succession->parent, start->members[rank])->pid;
}

/* Put the last error, which is the child's, in the parent's ranks. */
static sley_status fail_start(const struct start *start)
{
    sley_comm *parent = start->succession->parent;
    struct sley_error theirs = *sley_error_last();
    struct sley_error *error = sley_error_last();
    struct sley_rankset blamed = {0};
    int gone = -1;
    for (int r = start->size - 1; r >= 0; r--) {
        if (sley_rankset_has(&theirs.ranks, r))
            sley_rankset_add(&blamed, start->members[r]);
        /* A death is the first cause, and others may have left because of it. */
        enum sley_member_state state =
            sley_member_probe(sley_comm_member(parent, start->members[r]));
        if (state == SLEY_MEMBER_DEAD ||
            (state == SLEY_MEMBER_LEFT && gone < 0 && sley_rankset_has(&theirs.ranks, r)))
            gone = start->members[r];
    }
    if (theirs.status == SLEY_EPEER && gone >= 0) {
        sley_fail_gone(parent->control, gone);
        sley_append(error->message, sizeof error->message, " before the shrink could end");
        return SLEY_EPEER;
    }
    sley_fail(theirs.status, "the shrunk communicator could not start");
    error->ranks = blamed;
    if (sley_rankset_count(&blamed) > 0) {
        sley_append(error->message, sizeof error->message, " because of ");
        sley_append_ranks(error->message, sizeof error->message, &blamed);
    }
    sley_append(error->message, sizeof error->message, ". In its own ranks: %s", theirs.message);
    return theirs.status;
}

static sley_status join(sley_comm *child, struct start *start, const struct sley_rankset *members)
{
    const struct sley_succession *succession = start->succession;
    /* A split derives its job from an operation's number, which never gets this high. */
    struct sley_job job = sley_job_derive(&succession->parent->control->job,
                                          UINT64_MAX - start->round, sley_rankset_hash(members));
    struct sley_config config = succession->config;
    config.members = start->members;
    child->timeout_us = succession->grace_us;
    sley_status st =
        sley_lobby_join(child, &config, &job, &(struct sley_lookout){watch_parent, pid_of, start});
    child->timeout_us = config.timeout_us;
    return st == SLEY_OK ? SLEY_OK : fail_start(start);
}

sley_status sley_successor_start(sley_comm **out, const struct sley_succession *succession,
                                 const struct sley_rankset *members, uint64_t round)
{
    struct start start = {.succession = succession, .round = round};
    for (int r = 0; (r = sley_rankset_next(members, r)) >= 0; r++) {
        if (r == succession->parent->rank)
            start.rank = start.size;
        start.members[start.size++] = r;
    }
    sley_comm *child = NULL;
    sley_status st = sley_comm_create(&child, &succession->config, start.rank, start.size);
    if (st != SLEY_OK)
        return st;
    st = sley_lineage_extend(child, succession->parent, start.members);
    if (st == SLEY_OK)
        st = join(child, &start, members);
    if (st != SLEY_OK) {
        sley_comm_free(child);
        return st;
    }
    sley_comm_advance(child, SLEY_PHASE_READY);
    *out = child;
    return SLEY_OK;
}
