/* The matmul's vector operations in 32 registers of 128 bits, for both NEON families.
 *
 * A full strip is 6 rows by 16 columns. Its 24 sums cover the latency of four multipliers, and a
 * step loads 4 vectors and 6 words for 24 multiplications. These are written in assembly: given
 * intrinsics, GCC broadcasts x, which takes a multiplier's turn, and copies the sums around. */
#ifndef SLEY_KERNEL_NEON_GEMM_VECTOR_H
#define SLEY_KERNEL_NEON_GEMM_VECTOR_H

#define VECTOR_BYTES 16
#define STRIP_ROWS 6
#define BY_ELEMENT
#define ROLLED_STEPS     /* the integer units have time to spare for the loop */
#define STREAM_AHEAD 512 /* the vectors are narrow, but the cores are not */
#define DOT_STREAMS 4    /* the ways of a Neoverse core's level 1 cache */
#include "kernel/gemm_vector.h"

#include <arm_neon.h>

/* A third of the level 2 cache of most Neoverse cores. Weights and sums pass through the rest. */
#define X_BLOCK_BYTES (320 << 10)

/* These serve every family that has nothing better. */
extern const struct sley_gemm_format sley_gemm_neon_f32;
extern const struct sley_gemm_format sley_gemm_neon_f16;
sley_strip_kernel sley_neon_panel_int8;

/* Only for a CPU that has SDOT. */
sley_strip_kernel sley_neondot_panel_int4;

/* Sixteen sums keep four multipliers busy, so one or two rows take more columns. */
INLINE int strip_vectors(int rows)
{
    return rows == 1 ? 16 : rows == 2 ? 8 : 4;
}

INLINE floats multiply_add(enum format format, floats sums, vec x, vec w)
{
    if (format == BF16_PAIRS)
        __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(w), "w"(x));
    else
        __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sums) : "w"(w), "w"(x));
    return sums;
}

INLINE vec load_splat(const void *address)
{
    float word;
    memcpy(&word, address, sizeof word);
    return (vec)(floats){word, word, word, word};
}

/* Undoes load_splat(), of which the compiler then keeps only the load. */
INLINE float element_of(vec splat)
{
    return ((floats)splat)[0];
}

INLINE floats multiply_add_splat(enum format format, floats sums, vec x, vec w)
{
    if (format == BF16_PAIRS)
        __asm__("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sums) : "w"(w), "w"(element_of(x)));
    else
        __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sums) : "w"(w), "w"(element_of(x)));
    return sums;
}

/* The first byte of each of the four columns, and then the second. An index past 15 gives 0. */
INLINE vec widen_bytes(vec words, int part)
{
    const shorts order = {0, 4, 8, 12, 2, 6, 10, 14};
    return look_up(words, (vec)(order + (uint16_t)(0xff00 + part)));
}

INLINE vec integer_add(enum format format, vec sums, vec x, vec w)
{
    floats held = (floats)sums; /* the templates' own type, or GCC copies them in every loop */
    if (format == INT8) {
        /* "x" is one of the first 16 registers, the only ones with elements of 16 bits. */
        __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(held) : "w"(w), "x"(element_of(x)));
        __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(held) : "w"(w), "x"(element_of(x)));
        return (vec)held;
    }
#ifdef WITH_SDOT
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(held) : "w"(w), "w"(element_of(x)));
    return (vec)held;
#else
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)w), vget_low_s8((int8x16_t)x));
    int16x8_t high = vmull_high_s8((int8x16_t)w, (int8x16_t)x);
    return (vec)vaddq_s16((int16x8_t)sums, vpaddq_s16(low, high));
#endif
}

INLINE vec integer_total(enum format format, vec sums)
{
#ifndef WITH_SDOT
    if (format == INT4)
        return (vec)vpaddlq_s16((int16x8_t)sums);
#endif
    (void)format;
    return sums;
}

INLINE quarter_vec narrow_to_bytes(vec v)
{
    return (quarter_vec)look_up(v, (vec){0x0c080400})[0];
}

INLINE vec look_up(vec table, vec indices)
{
    return (vec)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

INLINE void zip_u8(vec out[2], vec a, vec b)
{
    out[0] = (vec)vzip1q_u8((uint8x16_t)a, (uint8x16_t)b);
    out[1] = (vec)vzip2q_u8((uint8x16_t)a, (uint8x16_t)b);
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
