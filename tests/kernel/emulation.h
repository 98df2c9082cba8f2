/* SIMDe under the intrinsics' own names, and those that it lacks, as Intel's manual defines them.
 */
#ifndef TEST_KERNEL_EMULATION_H
#define TEST_KERNEL_EMULATION_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include <float.h>
#include <math.h>
#include <string.h>

/* A 512-bit result from the 256-bit instruction on each half of `a`. */
#define EMULATE_WIDENING(instruction, a)                                                           \
    _mm512_inserti64x4(_mm512_castsi256_si512((__m256i)instruction(_mm256_castsi256_si128(a))),    \
                       (__m256i)instruction(_mm256_extracti128_si256(a, 1)), 1)

/* Newer releases have these. */
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph

static inline __m512i _mm512_cvtepu16_epi32(__m256i a)
{
    return EMULATE_WIDENING(_mm256_cvtepu16_epi32, a);
}

static inline __m512 _mm512_cvtph_ps(__m256i a)
{
    return (__m512)EMULATE_WIDENING(_mm256_cvtph_ps, a);
}

#define _mm512_cvtps_ph(a, rounding)                                                               \
    _mm256_set_m128i(                                                                              \
        _mm256_cvtps_ph((__m256)_mm512_extracti64x4_epi64((__m512i)(a), 1), rounding),             \
        _mm256_cvtps_ph(_mm512_castps512_ps256(a), rounding))

/* Some releases give this alias the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

#undef _mm512_dpwssd_epi32
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))

#undef _mm512_dpbusd_epi32
static inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b)
{
    uint8_t p[64];
    int8_t q[64];
    int32_t lanes[16];
    memcpy(p, &a, sizeof p);
    memcpy(q, &b, sizeof q);
    memcpy(lanes, &sums, sizeof lanes);
    for (int i = 0; i < 64; i++)
        lanes[i / 4] += p[i] * q[i];
    memcpy(&sums, lanes, sizeof sums);
    return sums;
}

static inline float flush_subnormal(float value)
{
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

static inline float bf16_operand(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return flush_subnormal(value);
}

/* SIMDe's version adds the even product first, and keeps subnormals. The instruction does neither.
 */
#undef _mm512_dpbf16_ps
static inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b)
{
    uint16_t p[32], q[32];
    memcpy(p, &a, sizeof p);
    memcpy(q, &b, sizeof q);
    for (int i = 31; i >= 0; i--) {
        double product = (double)bf16_operand(p[i]) * bf16_operand(q[i]);
        sums[i / 2] = flush_subnormal((float)(flush_subnormal(sums[i / 2]) + product));
    }
    return sums;
}

#endif
