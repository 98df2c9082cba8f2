/* One operator of the fused family at one shape, timed beside its separate steps. */
#ifndef SLEY_TOOL_BENCH_FUSED_TRIAL_H
#define SLEY_TOOL_BENCH_FUSED_TRIAL_H

#include "bench/timing.h"
#include "layer/packing.h"

/* In the order of the choices of --op. */
enum fused_op {
    FUSED_SWIGLU = 1,
    FUSED_MATMUL_ALLREDUCE,
    FUSED_REDUCE_SCATTER,
    FUSED_ALLGATHER,
    FUSED_MATMUL_NORM,
    FUSED_ALLREDUCE_NORM,
    FUSED_OPS_END
};

enum fused_form {
    FUSED_AS_ONE,
    FUSED_IN_STEPS,  /* with the same precision */
    FUSED_MAIN_STEP, /* the matmul alone; with none, the allreduce alone */
    FUSED_FORMS
};

struct fused_trial {
    enum fused_op op;
    int64_t m, k, n; /* the rows of all ranks; one rank's K and N */
    sley_dtype dtype;
    struct packing packing;
    int64_t rotation_bytes; /* that this rank's copies of the weights add up to, at least */
    double seconds;
    struct timing timing; /* the results */
};

/* Collective. Fails if the fused operator and its steps disagree. */
sley_status fused_trial_run(struct fused_trial *trial, sley_comm *comm);

#endif
