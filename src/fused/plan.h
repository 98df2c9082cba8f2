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

/* The largest tile, and what its height is a multiple of. */
struct sley_tiling {
    int64_t rows, row_unit, floats;
};

struct sley_gmm_plan {
    atomic_int users; /* the caller, and each queued run; none if it is a struct sley_lone_plan */
    sley_comm *comm;
    uint64_t comm_serial;
    const struct sley_backend *backend; /* if set, it has none of the host's resources below */
    struct sley_tiling tiling;          /* the back end's */
    struct sley_workspace *workspace;
    struct sley_team *team;
    struct sley_exchange *exchange; /* null if no data goes to a peer */
    char *hold;                     /* for an allgather */
    sley_gmm_collective collective;
    sley_activation activation;
    sley_dtype dtype;
    int groups;
    /* With an activation these are the gates, and as many up projections follow. */
    struct sley_plan_group *group;
};

/* sley_gmm_plan_create() for a description that has been read. `backend` may be null. */
sley_status sley_gmm_plan_make(sley_gmm_plan **plan, sley_comm *comm, const sley_gmm_desc *desc,
                               const struct sley_backend *backend);

/* A plan of one group, which lasts for one call. */
struct sley_lone_plan {
    sley_gmm_plan plan;
    struct sley_plan_group group[2];
};

sley_status sley_lone_plan_make(struct sley_lone_plan *lone, sley_comm *comm,
                                const sley_gmm_desc *desc);

static inline bool sley_plan_is_gated(const sley_gmm_plan *plan)
{
    return plan->activation != SLEY_ACTIVATION_NONE;
}

#endif
