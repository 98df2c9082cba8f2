/* Dispatch's rounds. A rank pins each token once on its board, which goes once to every host that
 * wants it. Each rank then copies its own rows from the boards of its host. */
#ifndef SLEY_FUSED_MOE_DELIVER_H
#define SLEY_FUSED_MOE_DELIVER_H

#include "fused/moe/route.h"
#include "fused/moe/verdict.h"

/* Checked operands. Without `x` and `rows`, only the capacities are compared. */
struct sley_moe_delivery {
    sley_tensor rows, scales, x;
    int64_t capacity;
    bool quantize;
};

/* If the verdict finds too small a capacity, nothing is written. */
sley_status sley_moe_deliver(sley_moe_route *route, struct sley_moe_verdict *verdict,
                             const struct sley_call *call,
                             const struct sley_moe_delivery *delivery);

#endif
