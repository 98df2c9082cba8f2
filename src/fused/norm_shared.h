/* An allreduce and norm in which each row has one owner. */
#ifndef SLEY_FUSED_NORM_SHARED_H
#define SLEY_FUSED_NORM_SHARED_H

#include "fused/epilogue.h"
#include "onesided/exchange.h"

/* A checked call of <sley/norm.h>. */
struct sley_norm_job {
    struct sley_epilogue epilogue;
    struct sley_team *team;
    sley_tensor y, x;
};

/* Set `*exchange` if the ranks should share out the job's rows. They all decide alike. */
sley_status sley_norm_shares(sley_comm *comm, struct sley_exchange **exchange,
                             const struct sley_norm_job *job);

/* The caller has set the default floating-point mode. */
sley_status sley_norm_run_shared(const struct sley_call *call, struct sley_exchange *exchange,
                                 const struct sley_norm_job *job);

#endif
