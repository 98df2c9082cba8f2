/* What reduce_loop.h asks of an instruction set, for both NEON families. */
#ifndef SLEY_KERNEL_NEON_REDUCE_VECTOR_H
#define SLEY_KERNEL_NEON_REDUCE_VECTOR_H

#define VECTOR_BYTES 16
#define OWN_CONVERSIONS
#include "kernel/reduce_loop.h"

#include <arm_neon.h>

INLINE half_vec widen_u8(quarter_vec v)
{
    return vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32((uint32_t)v)));
}

INLINE quarter_vec narrow_u8(half_vec v)
{
    return (quarter_vec)vget_lane_u32((uint32x2_t)vuzp1_u8((uint8x8_t)v, (uint8x8_t)v), 0);
}

INLINE vec widen_u16(half_vec v)
{
    return vmovl_u16(v);
}

INLINE half_vec narrow_u16(vec v)
{
    return vmovn_u32(v);
}

INLINE vec widen_f16(half_vec v)
{
    return (vec)vcvt_f32_f16((float16x4_t)v);
}

INLINE half_vec narrow_f16(vec v)
{
    return (half_vec)vcvt_f16_f32((float32x4_t)v);
}

INLINE vec widen_bf16(half_vec v)
{
    return vshll_n_u16(v, 16);
}

/* Unlike BFDOT, BFCVTN rounds to nearest even and keeps subnormals. */
INLINE half_vec narrow_bf16(vec v)
{
#ifdef WITH_BFCVTN
    return (half_vec)vcvt_bf16_f32((float32x4_t)v);
#else
    vec minus_one_if_odd = vtstq_u32(v, vdupq_n_u32(0x10000));
    return vaddhn_u32(v - minus_one_if_odd, vdupq_n_u32(0x7fff));
#endif
}

/* FMAX passes a NaN on. */
INLINE bool may_have_nan(const vec v[4])
{
    float32x4_t low = vmaxq_f32((float32x4_t)v[0], (float32x4_t)v[1]);
    float32x4_t high = vmaxq_f32((float32x4_t)v[2], (float32x4_t)v[3]);
    return __builtin_isnan(vmaxvq_f32(vmaxq_f32(low, high)));
}

#endif
