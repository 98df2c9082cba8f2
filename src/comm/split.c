/* Split and duplicate. The ranks learn each other's colours by a ballot. Those of one colour then
 * start up as any job does, while they watch the parent for members that will never come. */
#include "comm/blame.h"
#include "comm/lobby.h"
#include "comm/network/news.h"
#include "comm/phase.h"

#include <inttypes.h>
#include <stdlib.h>

struct split {
    struct sley_call call; /* on the parent */
    struct sley_config config;
    int color, key;
    int rank, size;              /* in the child */
    int members[SLEY_MAX_RANKS]; /* the parent's rank for each of the child's */
    int next_probe;
};

static int by_value(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static sley_status find_members(struct split *split)
{
    const sley_comm *parent = split->call.comm;
    /* The offset makes keys sort as unsigned numbers. */
    uint64_t own = (uint64_t)(uint32_t)split->color << 32 | ((uint32_t)split->key ^ 0x80000000U);
    uint64_t words[SLEY_MAX_RANKS];
    sley_status st = sley_ballot(&split->call, words, own);
    if (st != SLEY_OK)
        return st;
    for (int r = 0; r < parent->size; r++) {
        if (words[r] >> 32 == own >> 32)
            words[split->size++] = words[r] << 32 | (uint64_t)r;
    }
    qsort(words, split->size, sizeof words[0], by_value);
    for (int r = 0; r < split->size; r++) {
        split->members[r] = (int)(words[r] & UINT32_MAX);
        if (split->members[r] == parent->rank)
            split->rank = r;
    }
    return SLEY_OK;
}

static sley_status watch_parent(void *arg)
{
    struct split *split = arg;
    sley_comm *parent = split->call.comm;
    /* Ranks of other colours, already in their next call, must not blame this one for the wait. */
    atomic_store(&sley_comm_member(parent, parent->rank)->flight.polled_ns, sley_now_ns());
    sley_status st = sley_control_status(parent->control);
    for (int i = 0; st == SLEY_OK && i < sley_min(split->size, SLEY_MEMBERS_PER_POLL); i++) {
        split->next_probe = (split->next_probe + 1) % split->size;
        int member = split->members[split->next_probe];
        if (sley_blame_peer(&split->call, member) != SLEY_OK)
            st = sley_control_fail(parent->control, parent->rank);
        else if (!sley_rank_is_waiting(parent, member))
            atomic_store(&sley_comm_member(parent, parent->rank)->flight.awaited, member);
    }
    return st;
}

static int pid_of(void *arg, int rank)
{
    const struct split *split = arg;
    return sley_comm_member(split->call.comm, split->members[rank])->pid;
}

/* Make the child's failure, which is the last error, the parent's, in the parent's ranks. */
static sley_status fail_parent(const struct split *split)
{
    sley_comm *parent = split->call.comm;
    /* It may be the parent's own, which another host has passed on through the child. */
    sley_news_exchange(parent, SLEY_ANSWER_US);
    if (atomic_load(&parent->control->failed_by) != 0)
        return sley_control_status(parent->control);
    if (parent->news && sley_blame_death(&split->call, split->members, split->size) != SLEY_OK)
        return sley_control_fail(parent->control, parent->rank);
    struct sley_error theirs = *sley_error_last();
    struct sley_error ours = {.status = theirs.status};
    for (int r = 0; r < split->size; r++) {
        if (!sley_rankset_has(&theirs.ranks, r))
            continue;
        sley_rankset_add(&ours.ranks, split->members[r]);
        if (sley_blame_peer(&split->call, split->members[r]) != SLEY_OK)
            return sley_control_fail(parent->control, parent->rank);
    }
    sley_append(ours.message, sizeof ours.message,
                "operation %" PRIu64 " could not start the communicator of colour %d",
                split->call.number, split->color);
    if (sley_rankset_next(&ours.ranks, 0) >= 0) {
        sley_append(ours.message, sizeof ours.message, " because of ");
        sley_append_ranks(ours.message, sizeof ours.message, &ours.ranks);
    }
    sley_append(ours.message, sizeof ours.message, ". In the child's ranks: %s", theirs.message);
    sley_error_raise(&ours);
    return sley_control_fail(parent->control, parent->rank);
}

static sley_status make_child(sley_comm **child, struct split *split)
{
    sley_status st = find_members(split);
    if (st != SLEY_OK || split->color == SLEY_NO_COLOR)
        return st;
    split->config.members = split->members;
    st = sley_comm_create(child, &split->config, split->rank, split->size);
    if (st != SLEY_OK)
        return st;
    struct sley_job job = sley_job_derive(&split->call.comm->control->job, split->call.number,
                                          (uint64_t)split->color);
    st = sley_lobby_join(*child, &split->config, &job,
                         &(struct sley_lookout){watch_parent, pid_of, split});
    return st == SLEY_OK ? SLEY_OK : fail_parent(split);
}

static sley_status check_request(struct split *split, sley_comm **child, sley_comm *parent,
                                 const sley_comm_options *options)
{
    if (!child)
        return sley_fail_null("child");
    if (split->color < SLEY_NO_COLOR)
        return sley_fail(SLEY_EINVAL, "color is %d; it must be 0 or more, or SLEY_NO_COLOR",
                         split->color);
    return sley_config_read(&split->config, options, parent, false);
}

static sley_status derive(sley_comm **out, sley_comm *parent, enum sley_call_kind kind,
                          struct split *split, const sley_comm_options *options)
{
    sley_status st = sley_comm_check(parent);
    if (st != SLEY_OK)
        return st;
    if (check_request(split, out, parent, options) != SLEY_OK)
        return sley_order_refuse(parent, NULL, kind);
    sley_order_drain(parent);
    sley_comm *child = NULL;
    st = sley_call_begin(&split->call, parent, &(struct sley_stamp){.kind = kind}, false);
    if (st == SLEY_OK)
        st = sley_call_end(&split->call, make_child(&child, split));
    if (child && st == SLEY_OK)
        sley_comm_advance(child, SLEY_PHASE_READY);
    else if (child)
        sley_comm_free(child);
    if (st == SLEY_OK)
        *out = child;
    return st;
}

sley_status sley_comm_split(sley_comm **child, sley_comm *parent, int color, int key,
                            const sley_comm_options *options)
{
    return derive(child, parent, SLEY_CALL_SPLIT, &(struct split){.color = color, .key = key},
                  options);
}

sley_status sley_comm_duplicate(sley_comm **child, sley_comm *parent,
                                const sley_comm_options *options)
{
    return derive(child, parent, SLEY_CALL_DUPLICATE, &(struct split){0}, options);
}
