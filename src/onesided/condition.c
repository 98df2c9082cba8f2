#include "onesided/condition.h"

#include "comm/watch/slow.h"

#include <inttypes.h>

/* A loop of tests looks for dead senders at one in this many, since a look costs some ten tests.
 * Which tests look is scrambled, so that no sender is always missed in a loop over several. */
#define TESTS_PER_LOOK 64

static const int64_t *signal_at(const struct sley_condition *condition, int64_t index)
{
    const sley_tensor *view = condition->view;
    if (!view)
        return condition->first + index;
    int64_t offset = 0;
    for (int d = view->ndim - 1; d > 0; d--) {
        offset += index % view->shape[d] * view->stride[d];
        index /= view->shape[d];
    }
    return condition->first + offset + (index > 0 ? index * view->stride[0] : 0);
}

/* Sequentially consistent, paired with sley_region_signal(): the puts before a signal are visible
 * to whoever has seen it. */
static int64_t load(const int64_t *signal)
{
    return atomic_load((_Atomic int64_t *)signal);
}

static bool compares(const struct sley_condition *condition, const int64_t *signal)
{
    enum {
        LESS = 1,
        EQUAL = 2,
        GREATER = 4
    };
    static const unsigned char accepted[] = {
        [SLEY_EQ] = EQUAL,           [SLEY_NE] = LESS | GREATER, [SLEY_GT] = GREATER,
        [SLEY_GE] = GREATER | EQUAL, [SLEY_LT] = LESS,           [SLEY_LE] = LESS | EQUAL};
    int64_t seen = load(signal);
    return accepted[condition->compare] >>
               ((seen >= condition->value) + (seen > condition->value)) &
           1;
}

static int sender_of(const struct sley_condition *condition, int64_t index)
{
    return condition->from ? condition->from[index] : SLEY_ANY_RANK;
}

static bool is_awaited(const struct sley_condition *condition, int64_t index)
{
    return sender_of(condition, index) != SLEY_NO_RANK &&
           !compares(condition, signal_at(condition, index));
}

static bool holds(struct sley_condition *condition)
{
    if (!condition->any) {
        while (condition->index < condition->count && !is_awaited(condition, condition->index))
            condition->index++;
        return condition->index == condition->count;
    }
    for (int64_t i = 0; i < condition->count; i++) {
        if (sender_of(condition, i) != SLEY_NO_RANK &&
            compares(condition, signal_at(condition, i))) {
            condition->index = i;
            return true;
        }
    }
    return false;
}

/* Who is expected to send the signals that are still awaited. */
struct senders {
    struct sley_rankset named;
    bool unnamed;  /* some signal may come from any other rank */
    int64_t first; /* of those signals */
    int64_t count;
};

static struct senders find_senders(const struct sley_condition *condition)
{
    struct senders senders = {0};
    for (int64_t i = condition->index; i < condition->count; i++) {
        if (!is_awaited(condition, i))
            continue;
        if (senders.count++ == 0)
            senders.first = i;
        if (sender_of(condition, i) == SLEY_ANY_RANK)
            senders.unnamed = true;
        else
            sley_rankset_add(&senders.named, sender_of(condition, i));
    }
    return senders;
}

static bool may_send(const struct senders *senders, const sley_comm *comm, int rank)
{
    return sley_rankset_has(&senders->named, rank) || (senders->unnamed && rank != comm->rank);
}

/* Bring the states of some of the senders up to date, going on where the last call stopped. */
static void probe(const struct senders *senders, const sley_comm *comm)
{
    static _Thread_local unsigned next;
    for (int seen = 0, probed = 0; seen < comm->size && probed < SLEY_MEMBERS_PER_POLL; seen++) {
        int rank = (int)(next++ % comm->size);
        if (may_send(senders, comm, rank)) {
            sley_member_probe(sley_comm_member(comm, rank));
            probed++;
        }
    }
}

/* A sender that has died; or one that has left, if nobody else can do its part; or -1. */
static int find_lost(const struct senders *senders, const sley_comm *comm, bool any)
{
    int left = -1;
    bool hope = false;
    for (int rank = 0; rank < comm->size; rank++) {
        if (!may_send(senders, comm, rank))
            continue;
        int32_t state = atomic_load(&sley_comm_member(comm, rank)->state);
        bool needed = !any && sley_rankset_has(&senders->named, rank);
        if (state == SLEY_MEMBER_DEAD || (state == SLEY_MEMBER_LEFT && needed))
            return rank;
        if (state == SLEY_MEMBER_LEFT)
            left = rank;
        else
            hope = true;
    }
    return hope ? -1 : left;
}

static sley_status check_senders(const struct sley_condition *condition)
{
    sley_comm *comm = condition->region->comm;
    struct senders before = find_senders(condition);
    probe(&before, comm);
    int lost = find_lost(&before, comm, condition->any);
    if (lost < 0)
        return SLEY_OK;
    /* It may have signalled just before it went. Only signals read after its state can tell. */
    struct sley_condition again = *condition;
    if (holds(&again) || find_senders(condition).count != before.count)
        return SLEY_OK;
    sley_fail_gone(comm->control, lost);
    sley_append(sley_error_last()->message, sizeof sley_error_last()->message,
                " while rank %d waited for a signal", comm->rank);
    return sley_control_fail(comm->control, comm->rank);
}

static sley_status fail_late(const struct sley_condition *condition, const struct senders *senders,
                             int64_t timeout_us)
{
    static const char *const symbols[] = {[SLEY_EQ] = "==", [SLEY_NE] = "!=", [SLEY_GT] = ">",
                                          [SLEY_GE] = ">=", [SLEY_LT] = "<",  [SLEY_LE] = "<="};
    const sley_comm *comm = condition->region->comm;
    const int64_t *signal = signal_at(condition, senders->first);
    sley_fail(SLEY_ETIMEDOUT, "rank %d waited %g s for a signal from ", comm->rank,
              (double)timeout_us / 1e6);
    struct sley_error *error = sley_error_last();
    error->ranks = senders->named;
    int first = sley_rankset_next(&senders->named, 0);
    if (first < 0)
        sley_append(error->message, sizeof error->message, "any rank");
    else if (sley_rankset_next(&senders->named, first + 1) < 0)
        sley_append_member(error->message, sizeof error->message, comm->control, first);
    else
        sley_append_ranks(error->message, sizeof error->message, &senders->named);
    sley_append(error->message, sizeof error->message,
                ": the signal at byte %td of the window is %" PRId64 ", not %s %" PRId64,
                (const char *)signal - (char *)sley_region_at(condition->region, comm->rank, 0),
                load(signal), symbols[condition->compare], condition->value);
    return SLEY_ETIMEDOUT;
}

sley_status sley_condition_test(struct sley_condition *condition)
{
    static _Thread_local unsigned tests;
    if (holds(condition))
        return SLEY_OK;
    sley_status st = sley_control_status(condition->region->comm->control);
    if (st == SLEY_OK && sley_mix(tests++, 0) % TESTS_PER_LOOK == 0)
        st = check_senders(condition);
    return st == SLEY_OK ? sley_pending("the signal has not arrived") : st;
}

static bool all_or_any_ready(void *condition)
{
    return holds(condition);
}

/* The latency of one signal is that of this loop, so it does nothing else. */
static bool one_ready(void *arg)
{
    const struct sley_condition *condition = arg;
    return compares(condition, condition->first);
}

static sley_status look_around(void *arg)
{
    const struct sley_condition *condition = arg;
    sley_status st = sley_control_status(condition->region->comm->control);
    return st == SLEY_OK ? check_senders(condition) : st;
}

static void note_slow(void *arg, int64_t since_ns)
{
    const struct sley_condition *condition = arg;
    struct senders senders = find_senders(condition);
    sley_comm *comm = condition->region->comm;
    if (sley_note_slow(comm, SLEY_IN_SIGNAL, sley_rankset_next(&senders.named, 0), since_ns))
        sley_warn_slow(comm, "a signal from", &senders.named, since_ns);
}

sley_status sley_condition_wait(struct sley_condition *condition, int64_t timeout_us)
{
    const sley_comm *comm = condition->region->comm;
    bool one = condition->count == 1 && sender_of(condition, 0) != SLEY_NO_RANK;
    struct sley_wait wait = {.ready = one ? one_ready : all_or_any_ready,
                             .poll = look_around,
                             .slow = note_slow,
                             .arg = condition,
                             .bell = &sley_comm_member(comm, comm->rank)->bell,
                             .patience = comm->patience,
                             .timeout_us = sley_comm_timeout(comm, timeout_us)};
    if (sley_wait(&wait) == SLEY_OK)
        return SLEY_OK;
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    struct senders senders = find_senders(condition);
    /* A signal may have come since the deadline, leaving nobody to blame. */
    return holds(condition) ? SLEY_OK : fail_late(condition, &senders, wait.timeout_us);
}
