/* The allgather of x, woven into the matmul that uses it. */
#ifndef SLEY_FUSED_ALLGATHER_H
#define SLEY_FUSED_ALLGATHER_H

#include "fused/problem.h"

/* The size of the plan's `hold`. */
size_t sley_allgather_hold_bytes(const sley_gmm_plan *plan);

sley_status sley_allgather_run(const struct sley_problem *problem, const struct sley_call *call);

#endif
