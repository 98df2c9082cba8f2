/* A checked sley_gmm_desc, with all that its runs need. */
#ifndef SLEY_FUSED_PLAN_H
#define SLEY_FUSED_PLAN_H

#include "comm/team.h"
#include "fused/workspace.h"
#include "kernel/gemm.h"
#include "onesided/exchange.h"

#include <sley/gmm.h>

struct sley_plan_group {
    struct sley_gemm_weights weights;
    const void *bias; /* or null */
    sley_dtype bias_dtype;
    int64_t bias_stride;
};

struct sley_gmm_plan {
    atomic_int users; /* the caller, and each queued run */
    sley_comm *comm;
    uint64_t comm_serial;
    struct sley_workspace *workspace;
    struct sley_team *team;
    struct sley_exchange *exchange; /* null if no data goes to a peer */
    bool collective;
    sley_dtype dtype;
    int groups;
    struct sley_plan_group group[];
};

#endif
