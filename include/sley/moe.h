/* Dispatch and combine: the two ends of a mixture-of-experts layer.
 *
 * Dispatch sends each token to its experts, and gives each rank a row for every token that chose
 * one of its own. The rows are ordered by local expert, then by the token's rank, its number and
 * its choice, so that they and their counts are the `x` and `rows` of a grouped matmul. Combine
 * brings the experts' rows back and sums each token's. docs/moe.md has the whole layer. */
#ifndef SLEY_MOE_H
#define SLEY_MOE_H

#include <sley/comm.h>
#include <sley/norm.h>
#include <sley/stream.h>
#include <sley/tensor.h>

#define SLEY_MAX_EXPERTS 32768       /* routed and shared together; also a rank's slots */
#define SLEY_MAX_ROWS_PER_TOKEN 1024 /* (top_k + shared_experts) * tensor_ranks */

/* As a token's choice: none. In a placement: an empty slot. */
#define SLEY_NO_EXPERT (-1)

/* Which ranks hold which experts. Any number of layers may share one. */
typedef struct sley_moe sley_moe;

/* All ranks give the same. If they do not, their first dispatch gets SLEY_EMISMATCH. */
typedef struct sley_moe_desc {
    size_t size;     /* sizeof(sley_moe_desc) */
    int64_t experts; /* that tokens choose from, numbered from 0 */
    /* Further experts, numbered on from `experts`, to which every token goes with weight 1. */
    int64_t shared_experts;
    /* Tensor parallelism: this many consecutive ranks form one *holder*, and each has a shard of
     * the holder's experts. All of them get a token's row, and combine adds up their results.
     * It divides the number of ranks. Default: 1. */
    int64_t tensor_ranks;

    /* int32 or int64, [holders, slots]: the expert in each slot, or SLEY_NO_EXPERT. A rank's local
     * experts are its holder's slots. An expert may have copies on several holders: a token goes
     * to its own holder's, or else to copy number (its holder % copies). One with no copy cannot
     * be chosen. Not used again after the call.
     *
     * By default the routed experts are dealt out in order, in blocks that differ by at most one,
     * the larger first, and each holder has the shared experts after its block. */
    const sley_tensor *placement;
    /* Changes that default: the first `shared_ranks` ranks have only shared experts, one each, in
     * equal runs, and the other ranks have only routed ones. */
    int64_t shared_ranks;

    /* Null, or CANN's elasticInfo table of 4 + 2 * (the original ranks) entries, in host memory.
     * If it says that the group has shrunk, `comm` must be that of its survivors, and its counts
     * of shared-expert ranks and of experts replace `shared_ranks` and, unless 0, `experts`. */
    const int32_t *elastic_info;
    int64_t elastic_info_count;
} sley_moe_desc;

/* Peers take no part in this. To move experts, make another. */
SLEY_API sley_status sley_moe_create(sley_moe **moe, sley_comm *comm, const sley_moe_desc *desc);

/* Its routes stay usable. Null is ignored. */
SLEY_API void sley_moe_destroy(sley_moe *moe);

/* The experts in `rank`'s slots. Writes at most `capacity` of them, and returns how many slots
 * there are, or -1 for a bad argument. */
SLEY_API int sley_moe_local_experts(const sley_moe *moe, int *experts, int capacity, int rank);

/* Where the tokens of one batch went. Dispatch fills it in, and any number of later dispatches and
 * combines may follow it, with rows of any width and type. It keeps the memory of its largest
 * batch, some tens of bytes a row, so calls allocate nothing once that has been seen. */
typedef struct sley_moe_route sley_moe_route;

/* Peers take no part in these. Calls already queued on a stream still finish. Null is ignored. */
SLEY_API sley_status sley_moe_route_create(sley_moe_route **route, sley_moe *moe);
SLEY_API void sley_moe_route_destroy(sley_moe_route *route);

/* The rows that this rank gets, or -1 if no dispatch has filled the route in. With a stream, ask
 * once it has passed the dispatch. */
SLEY_API int64_t sley_moe_route_rows(const sley_moe_route *route);

typedef enum sley_moe_quantization {
    SLEY_MOE_EXACT = 0,
    /* A token travels as int8 with one scale, its largest magnitude / 127. Each element is divided
     * by that and rounded to nearest even. If one is not finite, the scale is NaN. */
    SLEY_MOE_INT8 = 1
} sley_moe_quantization;

/* In these two structs, the elements of a row of `x`, `y` and `rows` are adjacent; all other
 * strides are free. What is written overlaps nothing else. Ranks may differ in their tokens, and
 * may have none, but agree on top_k, the width, the types of what travels, and whether `ids` and
 * `x` are given. */
typedef struct sley_moe_dispatch_args {
    size_t size; /* sizeof(sley_moe_dispatch_args) */

    /* [capacity, width], of x's type. With SLEY_MOE_INT8 it may be int8, and is otherwise scaled
     * back on arrival. Rows past those delivered are left alone. Null if `x` is. */
    const sley_tensor *rows;
    const sley_tensor *scales;  /* fp32 [capacity]; given just when quantised rows are int8 */
    const sley_tensor *counts;  /* optional: int32 or int64 [slots], each local expert's rows */
    const sley_tensor *origins; /* optional: likewise [capacity, 3]: rank, token, choice */

    /* [tokens, width], of any type; fp16, bf16 or fp32 to be quantised. Null only fills in the
     * route, for a caller that wants to size `rows` exactly. */
    const sley_tensor *x;
    /* int32 or int64, [tokens, top_k]: each token's choices. Null follows the route as it is. */
    const sley_tensor *ids;
    /* Optional, with `ids`: bool [tokens]. A token that is false goes nowhere, not even to the
     * shared experts, and its ids are not read. */
    const sley_tensor *mask;
    int64_t quantization; /* a sley_moe_quantization */
} sley_moe_dispatch_args;

/* A collective, as described in <sley/collective.h>. Two faults of one rank give every rank
 * SLEY_EINVAL, write no row, and leave the communicator usable:
 *
 *  - An id out of range. The route is then empty.
 *  - Too small a capacity; the message has the rows needed. The route and `counts` are filled in,
 *    so the ranks can call again with null `ids`. */
SLEY_API sley_status sley_moe_dispatch(sley_moe_route *route, const sley_moe_dispatch_args *args,
                                       sley_stream *stream);

typedef struct sley_moe_combine_args {
    size_t size;          /* sizeof(sley_moe_combine_args) */
    const sley_tensor *y; /* [tokens, width]: fp16, bf16 or fp32 */
    /* [at least the route's rows, width], in the order that dispatch gave: fp16, bf16 or fp32. */
    const sley_tensor *rows;
    const sley_tensor *weights; /* fp32 [tokens, top_k]; null means all ones */
    const sley_norm *norm;      /* optional: residual add and RMSNorm of each row of y */
} sley_moe_combine_args;

/* y[t] = the sum of weight * row over the token's choices in order, and then over the shared
 * experts; shards count in the order of their ranks. Each product and sum is rounded to fp32, and
 * the result once more to y's type, so the bits depend on no placement, thread count or CPU. A
 * token that went nowhere gets zeros.
 *
 * A collective, on routes that one dispatch filled in. After a failure y is undefined. */
SLEY_API sley_status sley_moe_combine(sley_moe_route *route, const sley_moe_combine_args *args,
                                      sley_stream *stream);

#endif
