/* Arithmetic on the rows of single tokens. All families give the same bits. Pointers may have any
 * alignment, and the caller has set the default floating-point mode. */
#ifndef SLEY_KERNEL_TOKEN_H
#define SLEY_KERNEL_TOKEN_H

#include <sley/tensor.h>

/* dst[i] = weights[0] * src[0][i] + weights[1] * src[1][i] + ..., from the left. Every product and
 * sum is rounded to fp32, and a NaN leaves as the canonical one. No sources give zeros. */
struct sley_weighted_sum {
    void *dst;
    sley_dtype dst_dtype; /* fp16, bf16 or fp32 */
    sley_dtype src_dtype; /* those, or int8 */
    int sources;
    const char *const *src;
    const float *weights;
    size_t count;
    /* Null, or whether to spoil each source with a store to every line once it has been read. That
     * makes staging cheap for another core to fill again; see collective/claim.h. */
    const bool *claim;
};

#define SLEY_HAND_OVER_ROWS 4

/* Copies of equal length. One stream cannot draw all the bandwidth that a core has. */
struct sley_hand_over {
    size_t bytes;
    int rows;
    char *dst[SLEY_HAND_OVER_ROWS];
    const char *src[SLEY_HAND_OVER_ROWS];
};

struct sley_token_kernels {
    void (*weighted_sum)(const struct sley_weighted_sum *sum);
    /* Another core may hold the lines that it writes, so it asks for them well ahead. */
    void (*hand_over)(const struct sley_hand_over *copies);
    /* The largest magnitude of fp16, bf16 or fp32 elements over 127; NaN if it is not finite. */
    float (*int8_scale)(const void *src, sley_dtype dtype, size_t count);
    /* Each element over `scale`, rounded to nearest even; 0 unless the scale is positive. */
    void (*quantize)(int8_t *dst, const void *src, sley_dtype dtype, size_t count, float scale);
};

extern const struct sley_token_kernels sley_token_portable;
extern const struct sley_token_kernels sley_token_avx2;
extern const struct sley_token_kernels sley_token_avx512;
extern const struct sley_token_kernels sley_token_neon;

#endif
