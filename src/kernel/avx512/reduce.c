/* The floating sums and the epilogues in 512-bit vectors. The other reductions are left to AVX2. */
#define VECTOR_BYTES 64
#include "kernel/epilogue_loop.h"
#include "kernel/reduce_loop.h"
#include "kernel/token_loop.h"
#include "kernel/x86.h"

INLINE vec widen_u16(half_vec v)
{
    return (vec)_mm512_cvtepu16_epi32((__m256i)v);
}

INLINE half_vec narrow_u16(vec v)
{
    return __builtin_convertvector(v, half_vec);
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)_mm512_cvtph_ps((__m256i)v);
}

INLINE half_vec narrow_f16(vec v)
{
    return (half_vec)_mm512_cvtps_ph((__m512)v, _MM_FROUND_TO_NEAREST_INT);
}

INLINE bool may_have_nan(const vec v[4])
{
    (void)v;
    return true;
}

const struct sley_reduce_kernels sley_reduce_avx512 = {
    .run = {FLOAT_SUMS(TABLE_ENTRY)},
    .rest = &sley_reduce_avx2,
};

const struct sley_epilogue_kernels sley_epilogue_avx512 = {norm_row, swiglu};

const struct sley_token_kernels sley_token_avx512 = {weighted_sum, hand_over, int8_scale, quantize};
