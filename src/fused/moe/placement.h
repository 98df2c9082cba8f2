/* A sley_moe: which holders have which experts. */
#ifndef SLEY_FUSED_MOE_PLACEMENT_H
#define SLEY_FUSED_MOE_PLACEMENT_H

#include "comm/team.h"
#include "onesided/rounds.h"

#include <sley/moe.h>

struct sley_moe_home {
    int32_t holder; /* -1 if the expert has no copy */
    int32_t slot;
};

struct sley_moe {
    atomic_int users; /* the caller, and its routes */
    sley_comm *comm;
    uint64_t comm_serial;
    struct sley_rounds *rounds;
    struct sley_team *team;
    int experts, shared_experts, tensor_ranks, holders;
    uint64_t hash;               /* of all that the ranks must agree on */
    int32_t *first_slot;         /* where each holder's slots begin in `experts_in`, and the end */
    int32_t *experts_in;         /* every holder's slots */
    struct sley_moe_home *homes; /* for each expert, the copy that this rank's tokens go to */
};

static inline int sley_moe_slots(const sley_moe *moe, int rank)
{
    int holder = rank / moe->tensor_ranks;
    return moe->first_slot[holder + 1] - moe->first_slot[holder];
}

#endif
