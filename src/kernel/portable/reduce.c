/* Reductions in generic 128-bit vectors, which the compiler maps to whatever the CPU has. */
#define VECTOR_BYTES 16
#include "kernel/epilogue_loop.h"
#include "kernel/reduce_ops.h"
#include "kernel/token_loop.h"

/* Turns an fp16 exponent into an fp32 one, once it is shifted into place. */
#define REBIAS ((uint32_t)(127 - 15) << 23)

/* fp16's smallest normal number and its first power of two that overflows, as fp32. */
#define F16_MIN_NORMAL 0x1p-14F
#define F16_OVERFLOW 0x1p16F

INLINE vec widen_u16(half_vec v)
{
    return __builtin_convertvector(v, vec);
}

INLINE half_vec narrow_u16(vec v)
{
    return __builtin_convertvector(v, half_vec);
}

INLINE vec widen_f16(half_vec v)
{
    vec bits = widen_u16(v);
    VECTOR(int32_t) magnitude = (VECTOR(int32_t))(bits & 0x7fff);
    vec normal = ((vec)magnitude << 13) + REBIAS;
    normal += (vec)(magnitude >= 0x7c00) & REBIAS; /* infinity and NaN keep the top exponent */
    vec subnormal = (vec)(__builtin_convertvector(magnitude, VECTOR(float)) * 0x1p-24F);
    return choose((vec)(magnitude < 0x400), subnormal, normal) | (bits & 0x8000) << 16;
}

INLINE half_vec narrow_f16(vec v)
{
    vec magnitude = v & 0x7fffffff;
    VECTOR(float) value = (VECTOR(float))magnitude;
    vec normal = (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* The last bit of 0.5 is worth fp16's smallest subnormal, so the addition does the rounding. */
    vec subnormal = (vec)(value + 0.5F) & 0x7ff;
    vec infinite_or_nan = 0x7c00 | ((vec)(magnitude == F32_NAN) & 0x200);
    vec finite = choose((vec)(value < F16_MIN_NORMAL), subnormal, normal);
    vec bits = choose((vec)(value < F16_OVERFLOW), finite, infinite_or_nan);
    return narrow_u16(bits | (v >> 16 & 0x8000));
}

INLINE bool may_have_nan(const vec v[4])
{
    (void)v;
    return true;
}

const struct sley_reduce_kernels sley_reduce_portable = {
    .run = {FLOAT_SUMS(TABLE_ENTRY) OTHER_REDUCTIONS(TABLE_ENTRY)},
};

const struct sley_epilogue_kernels sley_epilogue_portable = {norm_row, swiglu};

const struct sley_token_kernels sley_token_portable = {weighted_sum, hand_over, int8_scale,
                                                       quantize};
