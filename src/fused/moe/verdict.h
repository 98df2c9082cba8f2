/* Faults in one rank's data that every rank learns of in the same round. All then give the call up
 * together, so the communicator stays usable. */
#ifndef SLEY_FUSED_MOE_VERDICT_H
#define SLEY_FUSED_MOE_VERDICT_H

#include "comm/call.h"

/* Zero at first. */
struct sley_moe_verdict {
    struct sley_rankset ranks; /* at fault */
    int count;
    char message[256];
};

/* Whether the caller should describe this fault in `message`: a rank tells of its own if it has
 * one, and otherwise of the first. */
static inline bool sley_moe_verdict_add(struct sley_moe_verdict *verdict, const sley_comm *comm,
                                        int rank)
{
    sley_rankset_add(&verdict->ranks, rank);
    if (verdict->count++ > 0 && rank != comm->rank)
        return false;
    verdict->message[0] = '\0';
    return true;
}

/* SLEY_OK if there was no fault. */
static inline sley_status sley_moe_verdict_raise(const struct sley_moe_verdict *verdict)
{
    if (verdict->count == 0)
        return SLEY_OK;
    char others[256] = "";
    if (verdict->count > 1) {
        sley_append(others, sizeof others, "; at fault are ");
        sley_append_ranks(others, sizeof others, &verdict->ranks);
    }
    sley_status st = sley_fail(SLEY_EINVAL, "%s%s", verdict->message, others);
    sley_error_last()->ranks = verdict->ranks;
    return st;
}

#endif
