/* Packing weights with any strides and any edges into panels. */
#ifndef SLEY_KERNEL_GEMM_PACK_H
#define SLEY_KERNEL_GEMM_PACK_H

#include "kernel/gemm_kernels.h"

/* The size of a panel that holds `depth` elements along K. */
static inline int64_t sley_panel_bytes(const struct sley_gemm_format *format, int64_t depth)
{
    return sley_gemm_words(format, depth) * SLEY_LINE;
}

/* Packed weights hold the first panel of every unit, then the second of every unit, and so on. A
 * kernel that takes one unit after another thus reads four unbroken streams. This is the distance
 * between two panels of a unit. */
static inline int64_t sley_stream_bytes(const struct sley_gemm_format *format,
                                        const struct sley_gemm_weights *weights)
{
    return sley_odd_lines(sley_div_up(weights->n, SLEY_GEMM_COLUMN_UNIT) *
                          sley_panel_bytes(format, weights->k));
}

/* Where row `k`, which starts a word, lies in the packed panel that starts at column `col`. */
static inline int64_t sley_packed_offset(const struct sley_gemm_format *format,
                                         const struct sley_gemm_weights *weights, int64_t k,
                                         int64_t col)
{
    return col % SLEY_GEMM_COLUMN_UNIT / SLEY_PANEL_COLUMNS * sley_stream_bytes(format, weights) +
           col / SLEY_GEMM_COLUMN_UNIT * sley_panel_bytes(format, weights->k) +
           sley_gemm_words(format, k) * SLEY_LINE;
}

/* Pack `depth` rows from `k` of the unit that starts at column `col`. Columns past N and the rest
 * of the last word are zero. `ahead` may be prefetched meanwhile. */
void sley_pack_unit(const struct sley_gemm_format *format, char *panels, int64_t panel_stride,
                    const struct sley_gemm_weights *weights, int64_t k, int64_t depth, int64_t col,
                    struct sley_prefetch ahead);

/* Copy `count` elements of 2 or 4 bytes, which lie `stride` elements apart, side by side. */
void sley_gather_strided(char *dst, const char *src, int64_t stride, int64_t count, int size);

#endif
