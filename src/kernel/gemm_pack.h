/* Packing weights with any strides and any edges into panels. */
#ifndef SLEY_KERNEL_GEMM_PACK_H
#define SLEY_KERNEL_GEMM_PACK_H

#include "kernel/gemm_kernels.h"
#include "kernel/quantise.h"

/* The size of a panel that holds `depth` elements along K. */
static inline int64_t sley_panel_bytes(const struct sley_gemm_format *format, int64_t depth)
{
    return sley_gemm_words(format, depth) * SLEY_LINE;
}

/* What `depth` rows of a unit take in each stream, once `weights` are packed. */
static inline int64_t sley_unit_bytes(const struct sley_gemm_weights *weights, int64_t depth)
{
    if (!sley_is_quantised(weights))
        return (weights->dtype == SLEY_F32 ? depth : sley_div_up(depth, 2)) * SLEY_LINE;
    const int64_t blocks = (depth + weights->block - 1) >> __builtin_ctz(weights->block);
    const int64_t words = sley_div_up(depth, SLEY_CHUNK) * sley_weight_bits(weights);
    return (blocks * SLEY_HEAD_LINES + words) * SLEY_LINE;
}

/* Packed weights hold the first panel of every unit, then the second of every unit, and so on. A
 * kernel that takes one unit after another thus reads four unbroken streams. This is the distance
 * between two panels of a unit. */
static inline int64_t sley_stream_bytes(const struct sley_gemm_weights *weights)
{
    return sley_odd_lines(sley_div_up(weights->n, SLEY_GEMM_COLUMN_UNIT) *
                          sley_unit_bytes(weights, weights->k));
}

/* Where row `k`, which starts a word or a block, lies in the packed panel that has column `col`. */
static inline int64_t sley_packed_offset(const struct sley_gemm_weights *weights, int64_t k,
                                         int64_t col)
{
    return col % SLEY_GEMM_COLUMN_UNIT / SLEY_PANEL_COLUMNS * sley_stream_bytes(weights) +
           col / SLEY_GEMM_COLUMN_UNIT * sley_unit_bytes(weights, weights->k) +
           sley_unit_bytes(weights, k);
}

/* The rows of [K,N] in place, from the first, of which whole units may be read. If N ends within a
 * unit, that runs on into the next rows of dense weights, and what it finds lands in the padding.
 */
static inline int64_t sley_whole_rows(const struct sley_gemm_weights *weights)
{
    const int64_t excess = sley_round_up(weights->n, SLEY_GEMM_COLUMN_UNIT) - weights->n;
    if (excess == 0)
        return weights->k;
    if (weights->packed || weights->stride_n != 1 || weights->stride_k != weights->n)
        return 0;
    return sley_max(weights->k - sley_div_up(excess, weights->n), 0);
}

/* Pack `depth` rows from `k` of the unit that starts at column `col`. Columns past N and the rest
 * of the last word are zero. `ahead` may be prefetched meanwhile. */
void sley_pack_unit(const struct sley_gemm_format *format, char *panels, int64_t panel_stride,
                    const struct sley_gemm_weights *weights, int64_t k, int64_t depth, int64_t col,
                    struct sley_prefetch ahead);

/* Copy `count` elements of 2 or 4 bytes, which lie `stride` elements apart, side by side. */
void sley_gather_strided(char *dst, const char *src, int64_t stride, int64_t count, int size);

/* The same into fp32, for at most a unit of fp16, bf16 or fp32. The rest of the unit is zero. */
void sley_gather_floats(const struct sley_gemm_kernels *kernels, float *dst, const char *src,
                        sley_dtype dtype, int64_t stride, int64_t count);

#endif
