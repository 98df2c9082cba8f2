/* One shape of the grouped matmul, timed in three forms and checked. */
#ifndef SLEY_TOOL_BENCH_GMM_TRIAL_H
#define SLEY_TOOL_BENCH_GMM_TRIAL_H

#include "bench/timing.h"

enum gmm_form {
    GMM_FUSED,
    GMM_UNFUSED, /* the matmul into fp32, an allreduce, and the rounding: the same precision */
    GMM_MATMUL,  /* alone, on each rank */
    GMM_FORMS
};

/* In the order of the choices of --weights. */
enum gmm_weights {
    GMM_PACKED = 1,
    GMM_KN,
    GMM_NK
};

struct gmm_trial {
    int groups;
    int64_t rows[SLEY_MAX_GROUPS];
    int64_t k, n; /* K is one rank's */
    sley_dtype dtype;
    enum gmm_weights weights;
    int64_t rotation_bytes; /* that this rank's copies of the weights add up to, at least */
    double seconds;
    /* The results. */
    int64_t copies;
    struct timing timing;
};

/* Collective. Fails if a form's result is wrong. */
sley_status gmm_trial_run(struct gmm_trial *trial, sley_comm *comm);

int64_t gmm_trial_rows(const struct gmm_trial *trial);

/* A `rotation_bytes` that keeps the weights of so many ranks out of the caches. */
int64_t gmm_rotation_bytes(int64_t ranks);

#endif
