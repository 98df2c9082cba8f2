#include "comm/verdict.h"

#include "comm/comm.h"

#include <string.h>

void sley_verdict_publish(const sley_comm *comm, int author, const struct sley_verdict *verdict,
                          int64_t when_ns)
{
    struct sley_seat *seat = &sley_comm_member(comm, author)->seat;
    atomic_store(&seat->verdict_ns, 0);
    sley_words_store(seat->verdict, verdict, sizeof *verdict);
    atomic_store(&seat->verdict_ns, when_ns);
    atomic_fetch_add(&comm->control->verdicts, 1);
    for (int r = 0; (r = sley_rankset_next(&verdict->list, r)) >= 0 && r < comm->size; r++)
        sley_bell_ring(&sley_comm_member(comm, r)->bell);
}

static bool same_list(const struct sley_rankset *a, const struct sley_rankset *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

int sley_verdict_find(const sley_comm *comm, struct sley_verdict *verdict,
                      const struct sley_rankset *list, int64_t since_ns)
{
    for (int r = 0; (r = sley_rankset_next(list, r)) >= 0; r++) {
        struct sley_seat *seat = &sley_comm_member(comm, r)->seat;
        int64_t when = atomic_load(&seat->verdict_ns);
        if (when <= since_ns)
            continue;
        sley_words_load(verdict, seat->verdict, sizeof *verdict);
        if (atomic_load(&seat->verdict_ns) == when &&
            (same_list(&verdict->list, list) ||
             (verdict->status == SLEY_EMISMATCH && same_list(&verdict->evidence, list))))
            return r;
    }
    return -1;
}

sley_status sley_verdict_raise(const sley_comm *comm, const struct sley_verdict *verdict,
                               int author)
{
    struct sley_control *control = comm->control;
    struct sley_error error = {.status = (sley_status)verdict->status};
    char *text = error.message;
    const size_t size = sizeof error.message;
    if (error.status == SLEY_ETIMEDOUT) {
        error.ranks = verdict->evidence;
        sley_append(text, size,
                    "a barrier timed out after %g s: ", (double)verdict->timeout_us / 1e6);
        sley_append_ranks(text, size, &error.ranks);
        sley_append(text, size, " did not arrive; the first is ");
        sley_append_member(text, size, control, sley_rankset_next(&error.ranks, 0));
        sley_append(text, size, ". The barrier was among ");
    } else if (error.status == SLEY_EINVAL) {
        error.status = SLEY_EPEER;
        sley_rankset_add(&error.ranks, (int)verdict->other);
        sley_append_member(text, size, control, (int)verdict->other);
        sley_append(text, size, " refused its own arguments to a barrier among ");
    } else if (error.status == SLEY_EPEER) {
        sley_fail_gone(control, (int)verdict->other);
        error = *sley_error_last();
        sley_append(text, size, " before a barrier among ");
    } else {
        sley_rankset_add(&error.ranks, author);
        sley_rankset_add(&error.ranks, (int)verdict->other);
        sley_append(text, size, "the ranks' calls differ: rank %d ", (int)verdict->other);
        if (verdict->operation != 0) {
            sley_append(text, size, "waits for all ranks in ");
            sley_flight_describe(text, size, &control->members[verdict->other].flight,
                                 verdict->operation);
        } else {
            sley_append(text, size, "is at a barrier among ");
            sley_append_ranks(text, size, &verdict->evidence);
        }
        sley_append(text, size, ", but rank %d is at a barrier among ", author);
    }
    sley_append_ranks(text, size, &verdict->list);
    return sley_error_raise(&error);
}
