/* One shape of the grouped matmul, timed in several forms and checked. */
#ifndef SLEY_TOOL_BENCH_GMM_TRIAL_H
#define SLEY_TOOL_BENCH_GMM_TRIAL_H

#include "bench/timing.h"
#include "files/array.h"
#include "layer/packing.h"

enum gmm_form {
    GMM_FUSED,
    GMM_UNFUSED, /* the matmul into fp32, an allreduce, and the rounding: the same precision */
    GMM_MATMUL,  /* alone, on each rank */
    GMM_PLAIN,   /* fused, on plain packed weights: only beside another format */
    GMM_FORMS
};

enum gmm_storage {
    GMM_PACKED,
    GMM_KN, /* used in place */
    GMM_NK
};

struct gmm_trial {
    int groups;
    int64_t rows[SLEY_MAX_GROUPS];
    int64_t k, n; /* K is one rank's */
    sley_dtype dtype;
    enum gmm_storage storage;
    struct packing packing;
    struct arrays values;   /* for the weights; none for random ones */
    int64_t rotation_bytes; /* that this rank's copies of the weights add up to, at least */
    double seconds;
    /* The results. */
    int64_t copies;
    sley_weights_format format; /* that this rank's packed weights are in */
    double bits;                /* a weight, on this rank */
    struct timing timing;
};

/* Collective. Fails if a form's result is wrong. */
sley_status gmm_trial_run(struct gmm_trial *trial, sley_comm *comm);

int64_t gmm_trial_rows(const struct gmm_trial *trial);

static inline bool gmm_trial_has_plain(const struct gmm_trial *trial)
{
    return trial->packing.format > SLEY_WEIGHTS_PLAIN;
}

#endif
