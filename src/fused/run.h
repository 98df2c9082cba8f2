/* What sley_gmm_run() shares with the calls that need no plan. */
#ifndef SLEY_FUSED_RUN_H
#define SLEY_FUSED_RUN_H

#include "fused/plan.h"

/* Check `args`, then run or queue the plan, which may be a lone one. */
sley_status sley_gmm_submit(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream);

/* Return `st`, this thread's last error, having used up the turn of any but a local matmul. */
sley_status sley_gmm_refuse(sley_comm *comm, sley_gmm_collective collective, sley_status st,
                            sley_stream *stream);

#endif
