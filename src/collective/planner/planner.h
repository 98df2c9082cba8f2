/* A rank's planner, which remembers its choices. */
#ifndef SLEY_COLLECTIVE_PLANNER_PLANNER_H
#define SLEY_COLLECTIVE_PLANNER_PLANNER_H

#include "comm/comm.h"

#include <sley/tuning.h>

/* The complete choice for an allreduce with checked arguments, which lasts until the next plan. The
 * caller holds the communicator's turn, in the default floating-point mode. */
sley_status sley_plan(sley_comm *comm, const sley_choice **choice, size_t count, sley_dtype dtype,
                      sley_op op);

/* The algorithm that sley_comm_force() or the settings impose, if any. */
sley_algorithm sley_plan_imposed(const sley_comm *comm);

#endif
