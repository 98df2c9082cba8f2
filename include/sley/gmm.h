/* The grouped matmul, fused with its allreduce. For each group g, every rank receives
 *
 *     y[g] = sum over ranks of (x[g] . weight[g] + bias[g])
 *
 * Rows and N agree across ranks; K need not. Sums run in fp32 and round once, and every rank gets
 * the same bits on every run, whatever the number of threads. */
#ifndef SLEY_GMM_H
#define SLEY_GMM_H

#include <sley/comm.h>
#include <sley/stream.h>
#include <sley/tensor.h>

#define SLEY_MAX_GROUPS 1024

/* The weights of all groups, copied once into the order that the kernels read. They keep their
 * type and so their size. With them, a row's result does not depend on the other rows. Any number
 * of plans and threads may share one. */
typedef struct sley_weights sley_weights;

typedef enum sley_weights_format {
    SLEY_WEIGHTS_PLAIN = 0
} sley_weights_format;

typedef struct sley_weights_options {
    size_t size;    /* sizeof(sley_weights_options) */
    int64_t format; /* a sley_weights_format */
} sley_weights_options;

/* Pack `groups` [K,N] views of one type: fp16, bf16 or fp32. The sources are not used again. */
SLEY_API sley_status sley_weights_pack(sley_weights **packed, const sley_tensor *weight, int groups,
                                       const sley_weights_options *options);

/* Free them, once no plan that uses them will run again. Null is ignored. */
SLEY_API void sley_weights_destroy(sley_weights *packed);

/* The memory that they take. */
SLEY_API size_t sley_weights_bytes(const sley_weights *packed);

typedef enum sley_gmm_collective {
    SLEY_GMM_ALLREDUCE = 0,
    SLEY_GMM_LOCAL = 1 /* the matmul alone, on this rank's threads; peers take no part */
} sley_gmm_collective;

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
} sley_gmm_args;

typedef struct sley_gmm_plan sley_gmm_plan;

/* Check `desc`, copy its views and make ready all the memory and threads that runs will need.
 * Peers take no part. The plans of a communicator share that memory, so each is small. */
SLEY_API sley_status sley_gmm_plan_create(sley_gmm_plan **plan, sley_comm *comm,
                                          const sley_gmm_desc *desc);

/* Free a plan. Runs already queued on a stream still finish. Null is ignored. */
SLEY_API void sley_gmm_plan_destroy(sley_gmm_plan *plan);

/* Run a plan; allocates nothing. Unless the plan is local this is a collective, as described in
 * <sley/collective.h>. After a failure y is undefined. */
SLEY_API sley_status sley_gmm_run(sley_gmm_plan *plan, const sley_gmm_args *args,
                                  sley_stream *stream);

#endif
