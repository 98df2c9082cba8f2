/* The matmul in 16 registers of 256 bits. A full strip is 6 rows by 16 columns. */
#define VECTOR_BYTES 32
#define STRIP_ROWS 6
#include "kernel/gemm_formats.h"
#include "kernel/x86.h"

/* Eight sums keep two multipliers busy, so one or two rows take more columns. */
INLINE int strip_vectors(int rows)
{
    return rows == 1 ? 8 : rows == 2 ? 4 : 2;
}

INLINE floats multiply_add(enum format format, floats sums, vec x, vec w)
{
    (void)format;
#if !defined(SLEY_EMULATED) && !defined(__clang__)
    /* With nothing else in the loop, GCC does best when held to the form that adds in place. */
    if (format == F32) {
        __asm__("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w));
        return sums;
    }
#endif
    sums = (floats)_mm256_fmadd_ps((__m256)x, (__m256)w, (__m256)sums);
    PIN(sums);
    return sums;
}

INLINE vec integer_add(enum format format, vec sums, vec x, vec w)
{
    if (format == INT8)
        sums += (vec)_mm256_madd_epi16((__m256i)w, (__m256i)x);
    else
        sums = (vec)((shorts)sums + (shorts)_mm256_maddubs_epi16((__m256i)w, (__m256i)x));
    PIN(sums);
    return sums;
}

INLINE vec integer_total(enum format format, vec sums)
{
    return format == INT8 ? sums : (vec)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE quarter_vec narrow_to_bytes(vec v)
{
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                     _mm256_extracti128_si256((__m256i)v, 1));
    return (quarter_vec)_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves));
}

INLINE vec look_up(vec table, vec indices)
{
    return (vec)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

INLINE void zip_u8(vec out[2], vec a, vec b)
{
    out[0] = (vec)_mm256_unpacklo_epi8((__m256i)a, (__m256i)b);
    out[1] = (vec)_mm256_unpackhi_epi8((__m256i)a, (__m256i)b);
}

INLINE vec load_splat(const void *address)
{
    float word;
    memcpy(&word, address, sizeof word);
    return (vec)_mm256_set1_ps(word);
}

/* The load does the broadcast, which leaves one shuffle where extending and shifting take two. */
INLINE vec widen_bf16(half_vec v)
{
    const vec order = {0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                       0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
    return (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)v), (__m256i)order);
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)_mm256_cvtph_ps((__m128i)v);
}

/* Swap the two middle quarters, which makes up for shuffles that stay within each half. */
INLINE __m256i swap_middle(__m256i v)
{
    return _mm256_permute4x64_epi64(v, 0xd8);
}

INLINE void zip_u16(vec out[2], vec a, vec b)
{
    __m256i p = swap_middle((__m256i)a);
    __m256i q = swap_middle((__m256i)b);
    out[0] = (vec)_mm256_unpacklo_epi16(p, q);
    out[1] = (vec)_mm256_unpackhi_epi16(p, q);
}

INLINE void unzip_u16(half_vec out[2], vec v)
{
    __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    __m256i sorted = swap_middle(_mm256_shuffle_epi8((__m256i)v, _mm256_set_m128i(order, order)));
    out[0] = (half_vec)_mm256_castsi256_si128(sorted);
    out[1] = (half_vec)_mm256_extracti128_si256(sorted, 1);
}

INLINE void load_transposed(vec out[LANES], const char *rows, int64_t stride)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        /* Loading rows i and i + 4 together leaves only shuffles within each half. */
        __m256i r[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            const char *row = rows + i * stride + half * sizeof(half_vec);
            r[i] = _mm256_set_m128i((__m128i)load_half(row + 4 * stride), (__m128i)load_half(row));
        }
        __m256i low01 = _mm256_unpacklo_epi32(r[0], r[1]);
        __m256i high01 = _mm256_unpackhi_epi32(r[0], r[1]);
        __m256i low23 = _mm256_unpacklo_epi32(r[2], r[3]);
        __m256i high23 = _mm256_unpackhi_epi32(r[2], r[3]);
        out[4 * half] = (vec)_mm256_unpacklo_epi64(low01, low23);
        out[4 * half + 1] = (vec)_mm256_unpackhi_epi64(low01, low23);
        out[4 * half + 2] = (vec)_mm256_unpacklo_epi64(high01, high23);
        out[4 * half + 3] = (vec)_mm256_unpackhi_epi64(high01, high23);
    }
}

INLINE four_floats sum_lanes(const floats v[4])
{
    __m256 a = (__m256)v[0], b = (__m256)v[1], c = (__m256)v[2], d = (__m256)v[3];
    __m256 ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    __m256 cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    __m256 all = _mm256_add_ps(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xee));
    return (four_floats)_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
}

static const struct sley_gemm_format f32 = {
    F32_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 30,
};

static const struct sley_gemm_format f16 = {
    F16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 10,
    .widen_rows = 6,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 10,
    .widen_rows = 12,
};

const struct sley_gemm_kernels sley_gemm_avx2 = {
    .f32 = &f32,
    .f16 = &f16,
    .bf16 = &bf16,
    INTEGER_KERNELS,

    .strip_rows = STRIP_ROWS,
    .decode_rows = 4,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = 192 << 10,
};
