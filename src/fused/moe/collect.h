/* Combine's rounds. Each rank puts its experts' rows into the slots of the tokens' owners, where a
 * leg has a fixed place. An owner sums those, and its own rows where they lie, in one pass. */
#ifndef SLEY_FUSED_MOE_COLLECT_H
#define SLEY_FUSED_MOE_COLLECT_H

#include "fused/epilogue.h"
#include "fused/moe/route.h"

/* Checked operands that fit the route. */
struct sley_moe_collection {
    sley_tensor y, rows, weights;
    bool has_norm;
    struct sley_epilogue norm;
};

sley_status sley_moe_collect(sley_moe_route *route, const struct sley_call *call,
                             const struct sley_moe_collection *collection);

#endif
