/* The checks of a run's arguments that need not wait for its stream. */
#ifndef SLEY_FUSED_ARGS_H
#define SLEY_FUSED_ARGS_H

#include "fused/epilogue.h"
#include "fused/plan.h"

/* If `args` has a norm, `epilogue` receives it. */
sley_status sley_gmm_args_check(const sley_gmm_plan *plan, struct sley_epilogue *epilogue,
                                const sley_gmm_args *args);

#endif
