/* Packing weights with any strides and any edges into panels. */
#ifndef SLEY_KERNEL_GEMM_PACK_H
#define SLEY_KERNEL_GEMM_PACK_H

#include "kernel/gemm_kernels.h"

/* From the start of one panel to the next, when each holds `depth` elements along K. */
static inline int64_t sley_panel_bytes(const struct sley_gemm_format *format, int64_t depth)
{
    return sley_odd_lines(sley_gemm_words(format, depth) * SLEY_LINE);
}

/* Pack `depth` rows from `k` of the unit that starts at column `col`. Columns past N and the rest
 * of the last word are zero. */
void sley_pack_unit(const struct sley_gemm_format *format, char *panels, int64_t panel_bytes,
                    const struct sley_gemm_weights *weights, int64_t k, int64_t depth, int64_t col);

/* Copy `count` elements of 2 or 4 bytes, which lie `stride` elements apart, side by side. */
void sley_gather(char *dst, const char *src, int64_t stride, int64_t count, int size);

#endif
