#define VECTOR_BYTES 32
#include "kernel/epilogue_loop.h"
#include "kernel/reduce_ops.h"
#include "kernel/token_loop.h"
#include "kernel/x86.h"

INLINE vec widen_u16(half_vec v)
{
    return (vec)_mm256_cvtepu16_epi32((__m128i)v);
}

INLINE half_vec narrow_u16(vec v)
{
    return (half_vec)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                      _mm256_extracti128_si256((__m256i)v, 1));
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)_mm256_cvtph_ps((__m128i)v);
}

INLINE half_vec narrow_f16(vec v)
{
    return (half_vec)_mm256_cvtps_ph((__m256)v, _MM_FROUND_TO_NEAREST_INT);
}

INLINE bool may_have_nan(const vec v[4])
{
    __m256 low = _mm256_cmp_ps((__m256)v[0], (__m256)v[1], _CMP_UNORD_Q);
    __m256 high = _mm256_cmp_ps((__m256)v[2], (__m256)v[3], _CMP_UNORD_Q);
    return _mm256_movemask_ps(_mm256_or_ps(low, high)) != 0;
}

const struct sley_reduce_kernels sley_reduce_avx2 = {
    .run = {FLOAT_SUMS(TABLE_ENTRY) OTHER_REDUCTIONS(TABLE_ENTRY)},
};

const struct sley_epilogue_kernels sley_epilogue_avx2 = {norm_row, swiglu};

const struct sley_token_kernels sley_token_avx2 = {weighted_sum, hand_over, int8_scale, quantize};
