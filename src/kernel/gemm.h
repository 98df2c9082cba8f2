/* The matmul of one tile, on one thread, into fp32. */
#ifndef SLEY_KERNEL_GEMM_H
#define SLEY_KERNEL_GEMM_H

#include "kernel/family.h"

#include <sley/weights.h>

/* A tile starts at a multiple of this many columns, and every family's panel width divides it. */
#define SLEY_GEMM_COLUMN_UNIT 64

#define SLEY_GEMM_MAX_ROWS 256

/* One group's [K,N] weights, in place or packed. */
struct sley_gemm_weights {
    const void *data; /* any alignment in place; 64 bytes when packed */
    sley_dtype dtype; /* fp16, bf16 or fp32: that of x too */
    bool packed;
    /* Of packed weights. Only plain ones, which zero stands for too, come from sley_gemm_pack(). */
    sley_weights_format format;
    int block; /* of int8 and int4: the rows after which a panel has new scales */
    int64_t k, n;
    int64_t stride_k, stride_n; /* elements, any sign; unused when packed */
};

/* out[i][j] = sum over k of x[i][k] * weights[k][col + j], plus bias[col + j]. */
struct sley_gemm_tile {
    const struct sley_gemm_weights *weights; /* K may be 0 */
    int64_t col;                             /* a multiple of SLEY_GEMM_COLUMN_UNIT */
    int64_t cols;                            /* at least 1 */
    int64_t rows;                            /* 1 to SLEY_GEMM_MAX_ROWS */
    const void *const *x; /* the start of each row: the weights' type, any alignment */
    int64_t x_stride;     /* elements from one k to the next */
    const void *bias;     /* column 0 of the group, or null; any alignment */
    sley_dtype bias_dtype;
    int64_t bias_stride;
    /* Aligned to 64 bytes. A row has room for `cols` rounded up to the column unit, and the
     * padding may be overwritten. Another core may have read these lines last. */
    float *out;
    int64_t out_stride; /* floats, a multiple of 16 */
};

/* SLEY_EUNSUPPORTED if the settings force oneDNN, and it cannot be used. */
sley_status sley_gemm_check(void);

/* Whether plain weights of this type go to a matrix unit, which takes no other format. */
bool sley_gemm_prefers_plain(sley_dtype dtype);

/* Bytes of scratch that a thread needs, whatever the tile. */
size_t sley_gemm_scratch_bytes(void);

/* Compute one tile. `scratch` is aligned to a page. Reads nothing outside its inputs. The caller
 * has set the default floating-point mode.
 *
 * An element's bits never depend on `col` or `cols`, so threads may cut a tile by columns as they
 * like. With packed weights they do not depend on the other rows either, unless oneDNN is used. */
void sley_gemm_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch);

/* Bytes that `weights` take when packed: a multiple of 64. */
size_t sley_gemm_packed_bytes(const struct sley_gemm_weights *weights);

/* Pack `weights`, which are in place, into `dst`, which is aligned to 64 bytes. */
void sley_gemm_pack(const struct sley_family *family, void *dst,
                    const struct sley_gemm_weights *weights);

#endif
