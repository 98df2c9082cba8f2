/* The calls of <sley/matmul.h>: each makes a plan on its stack, and runs it. */
#include "base/options.h"
#include "fused/run.h"

#include <sley/matmul.h>

static sley_status run_once(sley_comm *comm, sley_gmm_collective collective, const sley_tensor *y,
                            const sley_tensor *x, const sley_tensor *weight,
                            const sley_matmul_options *given, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    sley_matmul_options options;
    st = sley_options_read(&options, sizeof options, given, "sley_matmul_options");
    const sley_gmm_desc desc = {.groups = 1,
                                .weight = weight,
                                .packed = options.packed,
                                .bias = options.bias,
                                .collective = collective,
                                .activation = options.activation,
                                .up = options.up,
                                .up_bias = options.up_bias};
    const sley_gmm_args args = {.y = y,
                                .y_count = 1,
                                .x = x,
                                .x_count = 1,
                                .split = options.split,
                                .gathered = options.gathered,
                                .norm = options.norm};
    struct sley_lone_plan lone;
    if (st == SLEY_OK)
        st = sley_lone_plan_make(&lone, comm, &desc);
    return st == SLEY_OK ? sley_gmm_submit(&lone.plan, &args, stream)
                         : sley_gmm_refuse(comm, collective, st, stream);
}

sley_status sley_matmul(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                        const sley_tensor *weight, const sley_matmul_options *options,
                        sley_stream *stream)
{
    return run_once(comm, SLEY_GMM_LOCAL, y, x, weight, options, stream);
}

sley_status sley_matmul_allreduce(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                  const sley_tensor *weight, const sley_matmul_options *options,
                                  sley_stream *stream)
{
    return run_once(comm, SLEY_GMM_ALLREDUCE, y, x, weight, options, stream);
}

sley_status sley_matmul_reduce_scatter(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                       const sley_tensor *weight,
                                       const sley_matmul_options *options, sley_stream *stream)
{
    return run_once(comm, SLEY_GMM_REDUCE_SCATTER, y, x, weight, options, stream);
}

sley_status sley_allgather_matmul(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                  const sley_tensor *weight, const sley_matmul_options *options,
                                  sley_stream *stream)
{
    return run_once(comm, SLEY_GMM_ALLGATHER, y, x, weight, options, stream);
}
