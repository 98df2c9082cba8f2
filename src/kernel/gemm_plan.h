/* How a tile is computed: which kernel, and in blocks of what size. */
#ifndef SLEY_KERNEL_GEMM_PLAN_H
#define SLEY_KERNEL_GEMM_PLAN_H

#include "kernel/gemm_kernels.h"

/* No plan needs more than this, which sizes the scratch. */
#define SLEY_PLAN_MAX_X_BYTES (384 << 10) /* of a block of x, without padding */

enum sley_method {
    SLEY_METHOD_PACKED, /* the panel kernel on packed weights */
    SLEY_METHOD_PACK,   /* the panel kernel, packing each unit as it comes */
    SLEY_METHOD_SWEEP,
    SLEY_METHOD_DOT,
    SLEY_METHOD_CODED,  /* lossless weights */
    SLEY_METHOD_INTEGER /* int8 or int4 */
};

struct sley_plan {
    const struct sley_gemm_format *format;
    const struct sley_gemm_integers *integers; /* or null */
    enum sley_method method;
    int block;      /* of rows that share a scale, with `integers` */
    int cols;       /* those asked for, except that the sweep takes whole units */
    bool keeps;     /* the first strip keeps its weights, widened or decoded, for the others */
    bool streams;   /* the kernel prefetches for itself, so a block needs no route */
    bool convert_x; /* the kernel takes x in fp32, and it is not */
    int depth;      /* of a block of weights: whole lines */
    int width;      /* of a block: a multiple of `step` */
    int step;       /* columns in one call of the kernel */
    int strips;     /* after the first, their heights differ by one at most */
    int first_rows; /* of the first strip */
};

/* Plan for `cols` columns, from column `col` of the weights, of a tile whose K is not 0. Nothing
 * that affects an element's bits depends on where the tile's columns start or end. */
struct sley_plan sley_plan_span(const struct sley_gemm_kernels *kernels,
                                const struct sley_gemm_tile *tile, int64_t col, int cols);

#endif
