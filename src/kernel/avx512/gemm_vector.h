/* The matmul's vector operations in 32 registers of 512 bits, for both AVX-512 families.
 *
 * A full strip is 6 rows by 64 columns. Its 24 sums cover the latency of two multipliers twice
 * over, and a step loads 10 vectors for 24 multiplications. */
#ifndef SLEY_KERNEL_AVX512_GEMM_VECTOR_H
#define SLEY_KERNEL_AVX512_GEMM_VECTOR_H

#define VECTOR_BYTES 64
#define STRIP_ROWS 6
#include "kernel/gemm_vector.h"
#include "kernel/x86.h"

/* A third of the level 2 cache of most of these CPUs. Weights and sums pass through the rest. */
#define X_BLOCK_BYTES (320 << 10)

/* Both families take these from the plain one. */
extern const struct sley_gemm_format sley_gemm_avx512_f32;
extern const struct sley_gemm_format sley_gemm_avx512_f16;

INLINE int strip_vectors(int rows)
{
    (void)rows;
    return 4;
}

INLINE floats multiply_add(enum format format, floats sums, vec x, vec w)
{
#ifdef WITH_BF16_PAIRS
    if (format == BF16_PAIRS)
        return (floats)_mm512_dpbf16_ps((__m512)sums, (__m512bh)x, (__m512bh)w);
#endif
    (void)format;
    return (floats)_mm512_fmadd_ps((__m512)x, (__m512)w, (__m512)sums);
}

#ifdef WITH_BF16_PAIRS
INLINE vec integer_add(enum format format, vec sums, vec x, vec w)
{
    return (vec)(format == INT8 ? _mm512_dpwssd_epi32((__m512i)sums, (__m512i)w, (__m512i)x)
                                : _mm512_dpbusd_epi32((__m512i)sums, (__m512i)w, (__m512i)x));
}

INLINE vec integer_total(enum format format, vec sums)
{
    (void)format;
    return sums;
}
#else
INLINE vec integer_add(enum format format, vec sums, vec x, vec w)
{
    if (format == INT8)
        sums += (vec)_mm512_madd_epi16((__m512i)w, (__m512i)x);
    else
        sums = (vec)((shorts)sums + (shorts)_mm512_maddubs_epi16((__m512i)w, (__m512i)x));
    PIN(sums);
    return sums;
}

INLINE vec integer_total(enum format format, vec sums)
{
    return format == INT8 ? sums : (vec)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}
#endif

INLINE quarter_vec narrow_to_bytes(vec v)
{
    return __builtin_convertvector(v, quarter_vec);
}

INLINE vec look_up(vec table, vec indices)
{
    return (vec)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

INLINE void zip_u8(vec out[2], vec a, vec b)
{
    out[0] = (vec)_mm512_unpacklo_epi8((__m512i)a, (__m512i)b);
    out[1] = (vec)_mm512_unpackhi_epi8((__m512i)a, (__m512i)b);
}

INLINE vec load_splat(const void *address)
{
    int32_t word;
    memcpy(&word, address, sizeof word);
    return (vec)_mm512_set1_epi32(word);
}

INLINE vec widen_bf16(half_vec v)
{
    return (vec)_mm512_cvtepu16_epi32((__m256i)v) << 16;
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)_mm512_cvtph_ps((__m256i)v);
}

INLINE void zip_u16(vec out[2], vec a, vec b)
{
    __m512i order = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
    __m512i p = _mm512_permutexvar_epi64(order, (__m512i)a);
    __m512i q = _mm512_permutexvar_epi64(order, (__m512i)b);
    out[0] = (vec)_mm512_unpacklo_epi16(p, q);
    out[1] = (vec)_mm512_unpackhi_epi16(p, q);
}

INLINE void unzip_u16(half_vec out[2], vec v)
{
    const VECTOR(uint16_t) order = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                                    1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    __m512i sorted = _mm512_permutexvar_epi16((__m512i)order, (__m512i)v);
    out[0] = (half_vec)_mm512_castsi512_si256(sorted);
    out[1] = (half_vec)_mm512_extracti64x4_epi64(sorted, 1);
}

/* Transpose the 4 by 4 words that four vectors have in each of their quarters. */
INLINE void transpose_words(__m512i out[4], __m512i a, __m512i b, __m512i c, __m512i d)
{
    __m512i low_ab = _mm512_unpacklo_epi32(a, b), high_ab = _mm512_unpackhi_epi32(a, b);
    __m512i low_cd = _mm512_unpacklo_epi32(c, d), high_cd = _mm512_unpackhi_epi32(c, d);
    out[0] = _mm512_unpacklo_epi64(low_ab, low_cd);
    out[1] = _mm512_unpackhi_epi64(low_ab, low_cd);
    out[2] = _mm512_unpacklo_epi64(high_ab, high_cd);
    out[3] = _mm512_unpackhi_epi64(high_ab, high_cd);
}

INLINE void load_transposed(vec out[LANES], const char *rows, int64_t stride)
{
    __m512i groups[4][4];
    UNROLL
    for (int g = 0; g < 4; g++) {
        const char *row = rows + 4 * g * stride;
        transpose_words(groups[g], (__m512i)load(row), (__m512i)load(row + stride),
                        (__m512i)load(row + 2 * stride), (__m512i)load(row + 3 * stride));
    }
    /* Quarter q of groups[g][i] is word 4q + i of four rows. Now transpose the quarters. */
    UNROLL
    for (int i = 0; i < 4; i++) {
        __m512i even01 = _mm512_shuffle_i32x4(groups[0][i], groups[1][i], 0x88);
        __m512i odd01 = _mm512_shuffle_i32x4(groups[0][i], groups[1][i], 0xdd);
        __m512i even23 = _mm512_shuffle_i32x4(groups[2][i], groups[3][i], 0x88);
        __m512i odd23 = _mm512_shuffle_i32x4(groups[2][i], groups[3][i], 0xdd);
        out[i] = (vec)_mm512_shuffle_i32x4(even01, even23, 0x88);
        out[i + 4] = (vec)_mm512_shuffle_i32x4(odd01, odd23, 0x88);
        out[i + 8] = (vec)_mm512_shuffle_i32x4(even01, even23, 0xdd);
        out[i + 12] = (vec)_mm512_shuffle_i32x4(odd01, odd23, 0xdd);
    }
}

/* In each quarter, a0 + a2, b0 + b2, a1 + a3 and b1 + b3. */
INLINE __m512i fold_pair(floats a, floats b)
{
    return (__m512i)((floats)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b) +
                     (floats)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b));
}

INLINE four_floats sum_lanes(const floats v[4])
{
    __m512i ab = fold_pair(v[0], v[1]);
    __m512i cd = fold_pair(v[2], v[3]);
    floats all = (floats)_mm512_unpacklo_epi64(ab, cd) + (floats)_mm512_unpackhi_epi64(ab, cd);
    __m256 half = _mm256_add_ps(_mm512_castps512_ps256((__m512)all),
                                (__m256)_mm512_extracti64x4_epi64((__m512i)all, 1));
    return (four_floats)_mm_add_ps(_mm256_castps256_ps128(half), _mm256_extractf128_ps(half, 1));
}

#endif
