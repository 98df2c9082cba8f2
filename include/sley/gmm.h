/* The grouped matmul, fused with its allreduce. For each group g, every rank receives
 *
 *     y[g] = sum over ranks of (x[g] . weight[g] + bias[g])
 *
 * Rows and N agree across ranks; K need not. Sums run in fp32 and round once, and every rank gets
 * the same bits on every run, whatever the number of threads. A plan may name another collective,
 * or a gated activation, and a run may end with a norm. <sley/matmul.h> has forms with no plan. */
#ifndef SLEY_GMM_H
#define SLEY_GMM_H

#include <sley/comm.h>
#include <sley/norm.h>
#include <sley/stream.h>
#include <sley/tensor.h>
#include <sley/weights.h>

typedef enum sley_gmm_collective {
    SLEY_GMM_ALLREDUCE = 0,
    SLEY_GMM_LOCAL = 1, /* the matmul alone, on this rank's threads; peers take no part */
    /* Each rank receives only its own rows of the allreduce, with the same bits, in one y. */
    SLEY_GMM_REDUCE_SCATTER = 2,
    /* Each rank gives its own rows of x, and multiplies those of all ranks, in rank order, by its
     * own weights. One group. K agrees across ranks; N need not. */
    SLEY_GMM_ALLGATHER = 3
} sley_gmm_collective;

/* y = f(x . gate + bias) * (x . up + up_bias), in fp32 and rounded once. Only for plans that sum
 * nothing over ranks: SLEY_GMM_LOCAL and SLEY_GMM_ALLGATHER. */
typedef enum sley_activation {
    SLEY_ACTIVATION_NONE = 0,
    SLEY_ACTIVATION_SWIGLU = 1 /* f(g) = g / (1 + exp(-g)) */
} sley_activation;

/* What stays the same from run to run. Give `weight` or `packed`, not both. */
typedef struct sley_gmm_desc {
    size_t size;    /* sizeof(sley_gmm_desc) */
    int64_t groups; /* 1 to SLEY_MAX_GROUPS */
    /* A [K,N] view for each group, all fp16, all bf16 or all fp32, read in place at each run.
     * For a matrix stored as [N,K], pass sley_transposed() of it. */
    const sley_tensor *weight;
    const sley_weights *packed;
    /* Null, or an [N] view for each group, in fp32 or the weights' type, read at each run. A
     * group with no bias has a zeroed view. Each rank adds the bias that it was given. */
    const sley_tensor *bias;
    int64_t collective; /* a sley_gmm_collective */
    int64_t activation; /* a sley_activation; the rest is only for a plan that has one */
    /* The up projections, a [K,N] view for each group, beside the gates in `weight`. If null, each
     * view in `weight` is [K,2N], with the gate's columns first, or `packed` holds both. */
    const sley_tensor *up;
    /* Their biases, as `bias` is for the gates. If null, each view in `bias` is [2N]. */
    const sley_tensor *up_bias;
} sley_gmm_desc;

/* What changes from run to run.
 *
 * `x` and `y` are each a list with a tensor for each group, or one tensor whose rows are cut by
 * group. The last dimension is K for x and N for y, and all those before it count as rows, in
 * row-major order. x has the weights' type; y has that type or fp32, the same in every group, and
 * overlaps no input. */
typedef struct sley_gmm_args {
    size_t size; /* sizeof(sley_gmm_args) */
    const sley_tensor *y;
    int64_t y_count; /* the number of groups, or 1 */
    const sley_tensor *x;
    int64_t x_count; /* likewise */
    /* Each group's number of rows: int32 or int64, of shape [groups], read in stream order.
     * Needed when several groups share both one x and one y; otherwise optional. They may add up
     * to fewer rows than a shared tensor has, which leaves its last rows unused. */
    const sley_tensor *rows;
    /* For a reduce-scatter or an allgather, how many of the M rows of all groups each rank has:
     * int32 or int64, of shape [ranks], the same on all, and read in stream order. Outputs, and an
     * allgather's x, may then have unused rows at the end. If null, each has M / ranks, and the
     * first M % ranks one more; an allgather then takes M from `rows`, or else from y. */
    const sley_tensor *split;
    const sley_tensor *gathered; /* null, or [..., K] to receive all rows of an allgather's x */
    const sley_norm *norm;       /* null, or what to do to the rows of y, which is one tensor */
} sley_gmm_args;

typedef struct sley_gmm_plan sley_gmm_plan;

/* Check `desc`, copy its views and make ready all the memory and threads that runs will need.
 * Peers take no part. The plans of a communicator share that memory, so each is small. */
SLEY_API sley_status sley_gmm_plan_create(sley_gmm_plan **plan, sley_comm *comm,
                                          const sley_gmm_desc *desc);

/* Free a plan. Runs already queued on a stream still finish. Null is ignored. */
SLEY_API void sley_gmm_plan_destroy(sley_gmm_plan *plan);

/* Run a plan; allocates nothing, though oneDNN does. Unless the plan is local this is a collective,
 * as described in <sley/collective.h>. After a failure y is undefined. */
SLEY_API sley_status sley_gmm_run(sley_gmm_plan *plan, const sley_gmm_args *args,
                                  sley_stream *stream);

#endif
