/* The matmul's vector operations in 32 registers of 128 bits, for both NEON families.
 *
 * A full strip is 6 rows by 16 columns. Its 24 sums cover the latency of four multipliers, and a
 * step loads 4 vectors and 6 words for 24 multiplications. */
#ifndef SLEY_KERNEL_NEON_GEMM_VECTOR_H
#define SLEY_KERNEL_NEON_GEMM_VECTOR_H

#define VECTOR_BYTES 16
#define STRIP_ROWS 6
#include "kernel/gemm_vector.h"

#include <arm_neon.h>

/* A third of the level 2 cache of most Neoverse cores. Weights and sums pass through the rest. */
#define X_BLOCK_BYTES (320 << 10)

/* Both families take these from the plain one. */
extern const struct sley_gemm_format sley_gemm_neon_f32;
extern const struct sley_gemm_format sley_gemm_neon_f16;

/* Sixteen sums keep four multipliers busy, so one or two rows take more columns. */
INLINE int strip_vectors(int rows)
{
    return rows == 1 ? 16 : rows == 2 ? 8 : 4;
}

INLINE floats multiply_add(enum format format, floats sums, vec x, vec w)
{
#ifdef WITH_BF16_PAIRS
    if (format == BF16_PAIRS)
        return vbfdotq_f32(sums, (bfloat16x8_t)x, (bfloat16x8_t)w);
#endif
    (void)format;
    return vfmaq_f32(sums, (floats)x, (floats)w);
}

INLINE vec load_splat(const void *address)
{
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return vdupq_n_u32(word);
}

INLINE vec widen_bf16(half_vec v)
{
    return vshll_n_u16(v, 16);
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)vcvt_f32_f16((float16x4_t)v);
}

INLINE void zip_u16(vec out[2], vec a, vec b)
{
    out[0] = (vec)vzip1q_u16((uint16x8_t)a, (uint16x8_t)b);
    out[1] = (vec)vzip2q_u16((uint16x8_t)a, (uint16x8_t)b);
}

INLINE void unzip_u16(half_vec out[2], vec v)
{
    out[0] = vmovn_u32(v);
    out[1] = vshrn_n_u32(v, 16);
}

INLINE void load_transposed(vec out[LANES], const char *rows, int64_t stride)
{
    uint32x4x2_t even = vzipq_u32(load(rows), load(rows + 2 * stride));
    uint32x4x2_t odd = vzipq_u32(load(rows + stride), load(rows + 3 * stride));
    UNROLL
    for (int half = 0; half < 2; half++) {
        out[2 * half] = vzip1q_u32(even.val[half], odd.val[half]);
        out[2 * half + 1] = vzip2q_u32(even.val[half], odd.val[half]);
    }
}

INLINE four_floats sum_lanes(const floats v[4])
{
    return vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
}

#endif
