/* One batch of tokens, dispatched and combined beside a plain copy, and checked. */
#ifndef SLEY_TOOL_BENCH_MOE_TRIAL_H
#define SLEY_TOOL_BENCH_MOE_TRIAL_H

#include "bench/timing.h"

#define MOE_MAX_TOP_K 64

enum moe_form {
    MOE_BOTH,
    MOE_DISPATCH,
    MOE_COMBINE,
    MOE_COPY, /* memcpy() of the rows that the rank gets, there and back */
    MOE_FORMS
};

struct moe_trial {
    int64_t tokens; /* of each rank */
    int64_t hidden, experts, top_k;
    sley_dtype dtype;
    bool skewed; /* expert e is chosen in proportion to 1 / (e + 1) */
    bool int8;
    double seconds;
    /* The results. */
    int64_t most_rows; /* that any rank got */
    struct timing timing;
};

/* Collective. Fails if the result is wrong. */
sley_status moe_trial_run(struct moe_trial *trial, sley_comm *comm);

#endif
