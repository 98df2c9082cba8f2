/* The tile pipeline: the matmul on all of a rank's threads, with its reduction woven in. */
#ifndef SLEY_FUSED_PIPELINE_H
#define SLEY_FUSED_PIPELINE_H

#include "fused/problem.h"

/* An allreduce or a reduce-scatter. A failure is the communicator's. */
sley_status sley_pipeline_run(const struct sley_problem *problem, const struct sley_call *call);

/* Other work that the calling thread does between its strips, and finishes after them. */
struct sley_errand {
    bool (*step)(void *arg); /* returns whether any is left */
    void *arg;
};

/* The matmul with no peer. `errand` may be null. */
void sley_pipeline_run_alone(const struct sley_problem *problem, const struct sley_errand *errand);

#endif
