/* Filling in a route: each rank tells each other which of its tokens' legs end there. */
#ifndef SLEY_FUSED_MOE_ROUTING_H
#define SLEY_FUSED_MOE_ROUTING_H

#include "fused/moe/route.h"
#include "fused/moe/verdict.h"

/* `ids` and `mask` are checked operands. If the verdict finds a fault, the route stays empty. */
sley_status sley_moe_find_route(sley_moe_route *route, struct sley_moe_verdict *verdict,
                                const struct sley_call *call, const sley_tensor *ids,
                                const sley_tensor *mask);

#endif
