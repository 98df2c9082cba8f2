/* The tile pipeline: the matmul on all of a rank's threads, with its allreduce woven in. */
#ifndef SLEY_FUSED_PIPELINE_H
#define SLEY_FUSED_PIPELINE_H

#include "fused/problem.h"

/* `call` may be null if the plan has no exchange. A failure is the communicator's. */
sley_status sley_pipeline_run(const struct sley_problem *problem, const struct sley_call *call);

#endif
