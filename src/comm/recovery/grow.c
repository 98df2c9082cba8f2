/* Growing. The old ranks and the newcomers start up as any job does. The old ranks then settle, by
 * the parent's agreement, whether the result is its successor, and only after that do they greet
 * the newcomers. So nobody holds the child while others go on with the parent. */
#include "comm/blame.h"
#include "comm/lobby.h"
#include "comm/phase.h"
#include "comm/recovery/round.h"

#include <sley/recovery.h>

struct growth {
    struct sley_succession succession; /* a newcomer has only its config */
    struct sley_job job;
    int rank, size;

    struct sley_call call;              /* on the parent */
    uint64_t new_ranks[SLEY_MAX_RANKS]; /* of the parent's ranks */
    int next_probe;
};

static sley_status read_place(struct growth *growth, const sley_comm *parent,
                              const sley_unique_id *id)
{
    int rank = -1;
    int size = -1;
    bool asks = growth->rank == SLEY_AS_AT_FIRST || growth->size == SLEY_AS_AT_FIRST;
    sley_status st = SLEY_OK;
    if (!id || (asks && !parent))
        st = sley_job_from_env(&growth->job, &rank, &size);
    if (st == SLEY_OK && size == 1)
        st = sley_fail(SLEY_EINVAL, "no launcher started this process as one of several, so give "
                                    "an id, a rank and a size");
    if (st == SLEY_OK && id)
        st = sley_job_from_id(&growth->job, id);
    if (st != SLEY_OK)
        return st;
    if (parent && parent->news)
        growth->job.root.spread = SLEY_MANY_HOSTS;
    if (growth->rank == SLEY_AS_AT_FIRST)
        growth->rank = parent ? sley_comm_first_rank_of(parent, parent->rank) : rank;
    if (growth->size == SLEY_AS_AT_FIRST)
        growth->size = parent ? sley_comm_first_size(parent) : size;
    int least = parent ? parent->size : 2;
    if (growth->size < least || growth->size > SLEY_MAX_RANKS)
        return sley_fail(SLEY_EINVAL, "size is %d; it must be from %d to %d", growth->size, least,
                         SLEY_MAX_RANKS);
    if (growth->rank < 0 || growth->rank >= growth->size)
        return sley_fail(SLEY_EINVAL, "rank is %d; it must be from 0 to %d", growth->rank,
                         growth->size - 1);
    return SLEY_OK;
}

static sley_status start_child(sley_comm **out, const struct growth *growth,
                               const struct sley_lookout *lookout)
{
    struct sley_config config = growth->succession.config;
    sley_comm *child = NULL;
    sley_status st = sley_comm_create(&child, &config, growth->rank, growth->size);
    if (st != SLEY_OK)
        return st;
    config.watched = true; /* the newcomers may be other processes */
    st = sley_lobby_join(child, &config, &growth->job, lookout);
    if (st == SLEY_OK)
        *out = child;
    else
        sley_comm_free(child);
    return st;
}

static struct sley_stamp stamp_of(const struct growth *growth)
{
    return (struct sley_stamp){
        .kind = SLEY_CALL_GROW, .count = growth->size, .detail = growth->job.name};
}

/* The child's first operation, which the newcomers wait in. They must outwait a slow old rank, to
 * which the others give two timeouts and then a grace. */
static sley_status greet(sley_comm *child, const struct growth *growth)
{
    struct sley_call call;
    struct sley_stamp stamp = stamp_of(growth);
    sley_status st = sley_call_begin(&call, child, &stamp, false);
    if (st != SLEY_OK)
        return st;
    if (!growth->succession.parent && call.timeout_us > 0)
        call.timeout_us = sley_min(call.timeout_us, INT64_MAX / 4) * 4;
    return sley_call_end(&call, sley_ballot(&call, NULL, 0));
}

static sley_status come_as_newcomer(sley_comm **child, const struct growth *growth)
{
    sley_status st = start_child(child, growth, NULL);
    return st == SLEY_OK ? greet(*child, growth) : st;
}

static sley_status watch_parent(void *arg)
{
    struct growth *growth = arg;
    return sley_call_watch(&growth->call, &growth->next_probe);
}

static int pid_of(void *arg, int rank)
{
    const struct growth *growth = arg;
    const sley_comm *parent = growth->succession.parent;
    for (int r = 0; r < parent->size; r++) {
        if (growth->new_ranks[r] == (uint64_t)rank)
            return sley_comm_member(parent, r)->pid;
    }
    return 0;
}

static sley_status check_distinct(const struct growth *growth)
{
    const sley_comm *parent = growth->succession.parent;
    int16_t asker[SLEY_MAX_RANKS] = {0}; /* 1 + the old rank */
    for (int r = 0; r < parent->size; r++) {
        int rank = (int)growth->new_ranks[r];
        if (asker[rank] != 0)
            return sley_fail(SLEY_EINVAL, "old ranks %d and %d both ask to be rank %d",
                             asker[rank] - 1, r, rank);
        asker[rank] = (int16_t)(r + 1);
    }
    return SLEY_OK;
}

/* Learn whether every old rank has started the child. Returns the parent's status, and leaves the
 * child's in `outcome`. */
static sley_status start_together(sley_comm **child, struct growth *growth,
                                  struct sley_error *outcome)
{
    struct sley_call *call = &growth->call;
    sley_status st = sley_ballot(call, growth->new_ranks, (uint64_t)growth->rank);
    if (st != SLEY_OK)
        return st;
    if (check_distinct(growth) != SLEY_OK ||
        start_child(child, growth, &(struct sley_lookout){watch_parent, pid_of, growth}) != SLEY_OK)
        *outcome = *sley_error_last();
    /* One rank's start-up may fail at once while another's runs to its deadline. */
    int64_t start_us = growth->succession.config.timeout_us;
    bool endless = call->timeout_us < 0 || start_us < 0 || start_us > INT64_MAX - call->timeout_us;
    call->timeout_us = endless ? SLEY_TIMEOUT_NEVER : call->timeout_us + start_us;
    uint64_t statuses[SLEY_MAX_RANKS];
    st = sley_ballot(call, statuses, outcome->status);
    for (int r = 0; st == SLEY_OK && outcome->status == SLEY_OK && r < call->comm->size; r++) {
        if (statuses[r] != SLEY_OK) {
            sley_fail((sley_status)statuses[r], "start-up failed on rank %d",
                      (int)growth->new_ranks[r]);
            *outcome = *sley_error_last();
        }
    }
    return st;
}

/* If the child is not to be the successor, a rank has been lost, and the parent must be shrunk. */
static sley_status agree_on_child(const struct sley_succession *succession)
{
    sley_comm *parent = succession->parent;
    struct sley_ledger ledger;
    sley_ledger_init(&ledger, parent->size);
    sley_status st = sley_round_attend(succession, &ledger, true, &(struct sley_rankset){0});
    if (st == SLEY_OK && ledger.closure == SLEY_LEDGER_AGREED && ledger.round == 0)
        return SLEY_OK;
    if (st == SLEY_OK) {
        struct sley_error *error = sley_error_last();
        sley_fail(SLEY_EPEER, "the communicator could not grow, as it was down to ");
        sley_append_ranks(error->message, sizeof error->message, &ledger.members);
        for (int r = 0; r < parent->size; r++) {
            if (!sley_rankset_has(&ledger.members, r))
                sley_rankset_add(&error->ranks, r);
        }
    }
    return sley_control_fail(parent->control, parent->rank);
}

/* All the old ranks have just been heard from. So if they are blamed beside a newcomer, it is only
 * that they could not be seen without it. */
static sley_status fail_start(const struct growth *growth, const struct sley_error *outcome)
{
    struct sley_rankset old = {0};
    for (int r = 0; r < growth->succession.parent->size; r++)
        sley_rankset_add(&old, (int)growth->new_ranks[r]);
    struct sley_error *error = sley_error_last();
    sley_fail(outcome->status, "the communicator could not grow");
    error->ranks = outcome->ranks;
    if (!sley_rankset_covers(&old, &error->ranks)) {
        sley_rankset_subtract(&error->ranks, &old);
        sley_append(error->message, sizeof error->message, " because of the new ");
        sley_append_ranks(error->message, sizeof error->message, &error->ranks);
    }
    sley_append(error->message, sizeof error->message, ". In the new ranks: %s", outcome->message);
    return outcome->status;
}

static sley_status take_in_newcomers(sley_comm **child, struct growth *growth)
{
    sley_comm *parent = growth->succession.parent;
    sley_order_drain(parent);
    struct sley_stamp stamp = stamp_of(growth);
    struct sley_error outcome = {0};
    sley_status st = sley_call_begin(&growth->call, parent, &stamp, false);
    if (st == SLEY_OK)
        st = sley_call_end(&growth->call, start_together(child, growth, &outcome));
    if (st == SLEY_OK && outcome.status != SLEY_OK)
        return fail_start(growth, &outcome);
    if (st == SLEY_OK)
        st = agree_on_child(&growth->succession);
    if (st != SLEY_OK)
        return st;
    parent->recovery.has_successor = true;
    /* The child is the job now, even if it fails at once: the caller needs it, to shrink it. */
    greet(*child, growth);
    return SLEY_OK;
}

static sley_status read_request(struct growth *growth, sley_comm **child, sley_comm *parent,
                                const sley_unique_id *id, const sley_comm_options *options)
{
    if (!child)
        return sley_fail_null("child");
    sley_status st = parent ? sley_succession_init(&growth->succession, parent, options)
                            : sley_config_read(&growth->succession.config, options, NULL, false);
    if (st == SLEY_OK && parent)
        st = sley_check_no_successor(parent);
    return st == SLEY_OK ? read_place(growth, parent, id) : st;
}

sley_status sley_comm_grow(sley_comm **child, sley_comm *parent, const sley_unique_id *id, int rank,
                           int size, const sley_comm_options *options)
{
    sley_status st = parent ? sley_comm_check(parent) : SLEY_OK;
    if (st != SLEY_OK)
        return st;
    struct growth growth = {.rank = rank, .size = size};
    st = read_request(&growth, child, parent, id, options);
    if (st != SLEY_OK)
        return parent ? sley_order_refuse(parent, NULL, SLEY_CALL_GROW) : st;
    sley_comm *made = NULL;
    st = parent ? take_in_newcomers(&made, &growth) : come_as_newcomer(&made, &growth);
    if (st == SLEY_OK) {
        sley_comm_advance(made, SLEY_PHASE_READY);
        *child = made;
    } else if (made) {
        sley_comm_free(made);
    }
    return st;
}
