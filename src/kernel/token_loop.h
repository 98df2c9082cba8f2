/* The kernels of kernel/token.h, compiled once for each instruction set beside its reductions. */
#ifndef SLEY_KERNEL_TOKEN_LOOP_H
#define SLEY_KERNEL_TOKEN_LOOP_H

#include "base/util.h"
#include "kernel/epilogue_loop.h"
#include "kernel/token.h"

#include <math.h>

#define SUMS 8 /* vectors that stay in registers while the sources pass */
#define UNROLL_SUMS _Pragma("GCC unroll 8")
#define HAND_OVER_STEP (2 * SLEY_LINE)
#define HAND_OVER_AHEAD_STEPS 4
#define AHEAD_BYTES 384 /* the CPU's own prefetcher loses track of so many short streams */
#define INT8_PEAK 127.0F

typedef VECTOR(int32_t) ints;

INLINE floats load_floats(const char *address, struct form form)
{
    if (form.from != SLEY_I8)
        return (floats)load(address, form);
    quarter_vec narrow = {0};
    memcpy(&narrow, address, form.single ? 1 : sizeof narrow);
    ints wide = (ints)(widen_u16(widen_u8(narrow)) << 24) >> 24;
    return __builtin_convertvector(wide, floats);
}

/* Adding to -0 changes nothing, not even the sign of a zero. */
INLINE floats empty_sum(int sources)
{
    return (floats)((vec){0} + (sources > 0 ? UINT32_C(0x80000000) : 0));
}

/* Source `s` has just been read for `bytes` from `from`. */
INLINE void pass_source(const struct sley_weighted_sum *sum, int s, const char *from, size_t bytes)
{
    UNROLL_SUMS
    for (size_t line = 0; line < bytes; line += SLEY_LINE)
        __builtin_prefetch(from + AHEAD_BYTES + line);
    if (!sum->claim || !sum->claim[s])
        return;
    UNROLL_SUMS
    for (size_t line = 0; line < bytes; line += SLEY_LINE)
        ((char *)from)[line] = 0;
}

/* Sum from element `i` on, `vectors` at a time, while whole steps remain. Returns where it stopped.
 */
INLINE size_t weigh(struct sley_weighted_sum sum, size_t i, int vectors, struct form form)
{
    const size_t step = form.single ? 1 : vectors * FLOAT_LANES;
    for (; sum.count - i >= step; i += step) {
        floats sums[SUMS];
        UNROLL_SUMS
        for (int j = 0; j < vectors; j++)
            sums[j] = empty_sum(sum.sources);
        for (int s = 0; s < sum.sources; s++) {
            const char *from = sum.src[s] + i * size_of(form.from);
            UNROLL_SUMS
            for (int j = 0; j < vectors; j++)
                sums[j] +=
                    sum.weights[s] * load_floats(from + j * FLOAT_LANES * size_of(form.from), form);
            if (vectors == SUMS)
                pass_source(&sum, s, from, step * size_of(form.from));
        }
        UNROLL_SUMS
        for (int j = 0; j < vectors; j++)
            store((char *)sum.dst + (i + j * FLOAT_LANES) * size_of(form.to),
                  canonical_nans((vec)sums[j], form.to), form);
    }
    return i;
}

INLINE void store_bf16_pairs(char *address, vec v[4])
{
    if (may_have_nan(v)) {
        UNROLL_4
        for (int j = 0; j < 4; j++)
            v[j] = canonical_nans(v[j], SLEY_BF16);
    }
    UNROLL_4
    for (size_t j = 0; j < 2; j++) {
        vec pairs = round_bf16(v[2 * j]) >> 16 | (round_bf16(v[2 * j + 1]) & 0xffff0000);
        memcpy(address + j * VECTOR_BYTES, &pairs, sizeof pairs);
    }
}

/* From bf16 to bf16, the two elements of a lane are summed apart, so none ever changes lanes. */
INLINE size_t weigh_bf16_pairs(struct sley_weighted_sum sum)
{
    const size_t step = SUMS / 2 * VECTOR_BYTES;
    size_t at = 0;
    for (; at + step <= 2 * sum.count; at += step) {
        vec sums[SUMS];
        UNROLL_SUMS
        for (int j = 0; j < SUMS; j++)
            sums[j] = (vec)empty_sum(sum.sources);
        for (int s = 0; s < sum.sources; s++) {
            const char *from = sum.src[s] + at;
            UNROLL_SUMS
            for (size_t j = 0; j < SUMS; j += 2) {
                vec pairs;
                memcpy(&pairs, from + j / 2 * VECTOR_BYTES, sizeof pairs);
                sums[j] = add_f32(sums[j], (vec)(sum.weights[s] * (floats)(pairs << 16)));
                sums[j + 1] =
                    add_f32(sums[j + 1], (vec)(sum.weights[s] * (floats)(pairs & 0xffff0000)));
            }
            pass_source(&sum, s, from, step);
        }
        store_bf16_pairs((char *)sum.dst + at, sums);
        store_bf16_pairs((char *)sum.dst + at + step / 2, sums + 4);
    }
    return at / 2;
}

INLINE void weigh_all(const struct sley_weighted_sum *sum, sley_dtype from, sley_dtype to)
{
    size_t done = from == SLEY_BF16 && to == SLEY_BF16
                      ? weigh_bf16_pairs(*sum)
                      : weigh(*sum, 0, SUMS, (struct form){from, to, false});
    done = weigh(*sum, done, 1, (struct form){from, to, false});
    weigh(*sum, done, 1, (struct form){from, to, true});
}

INLINE void weigh_from(const struct sley_weighted_sum *sum, sley_dtype from)
{
    if (sum->dst_dtype == SLEY_BF16)
        weigh_all(sum, from, SLEY_BF16);
    else if (sum->dst_dtype == SLEY_F16)
        weigh_all(sum, from, SLEY_F16);
    else
        weigh_all(sum, from, SLEY_F32);
}

static void weighted_sum(const struct sley_weighted_sum *sum)
{
    if (sum->src_dtype == SLEY_BF16)
        weigh_from(sum, SLEY_BF16);
    else if (sum->src_dtype == SLEY_F16)
        weigh_from(sum, SLEY_F16);
    else if (sum->src_dtype == SLEY_F32)
        weigh_from(sum, SLEY_F32);
    else
        weigh_from(sum, SLEY_I8);
}

static void hand_over(const struct sley_hand_over *copies)
{
    const size_t bytes = copies->bytes;
    const size_t ahead = HAND_OVER_AHEAD_STEPS * HAND_OVER_STEP;
    const size_t whole = bytes - bytes % HAND_OVER_STEP;
    for (size_t asked = 0; asked < whole + ahead; asked += HAND_OVER_STEP) {
        for (int row = 0; row < copies->rows; row++) {
            char *to = copies->dst[row];
            const char *from = copies->src[row];
            if (asked < whole) {
                UNROLL_4
                for (size_t i = 0; i < HAND_OVER_STEP; i += SLEY_LINE) {
                    __builtin_prefetch(from + asked + i);
                    __builtin_prefetch(to + asked + i, 1);
                }
            }
            if (asked < ahead)
                continue;
            UNROLL_SUMS
            for (size_t i = 0; i < HAND_OVER_STEP; i += VECTOR_BYTES) {
                vec v;
                memcpy(&v, from + (asked - ahead + i), sizeof v);
                memcpy(to + (asked - ahead + i), &v, sizeof v);
            }
        }
    }
    for (int row = 0; whole < bytes && row < copies->rows; row++)
        memcpy(copies->dst[row] + whole, copies->src[row] + whole, bytes - whole);
}

/* As integers, magnitudes keep their order, and NaNs are the largest. */
INLINE ints larger_magnitude(ints peak, floats value)
{
    ints magnitude = (ints)value & 0x7fffffff;
    return (ints)choose((vec)(magnitude > peak), (vec)magnitude, (vec)peak);
}

INLINE float scale_of(const char *src, size_t count, sley_dtype dtype)
{
    ints peaks = {0};
    size_t i = 0;
    for (; count - i >= FLOAT_LANES; i += FLOAT_LANES)
        peaks = larger_magnitude(
            peaks, load_floats(src + i * size_of(dtype), (struct form){dtype, dtype, false}));
    for (; i < count; i++)
        peaks = larger_magnitude(
            peaks, load_floats(src + i * size_of(dtype), (struct form){dtype, dtype, true}));
    for (size_t lane = 1; lane < FLOAT_LANES; lane++)
        peaks[0] = (int32_t)sley_max(peaks[0], peaks[lane]);
    float peak = ((floats)peaks)[0];
    return isfinite(peak) ? peak / INT8_PEAK : NAN;
}

static float int8_scale(const void *src, sley_dtype dtype, size_t count)
{
    if (dtype == SLEY_BF16)
        return scale_of(src, count, SLEY_BF16);
    return dtype == SLEY_F16 ? scale_of(src, count, SLEY_F16) : scale_of(src, count, SLEY_F32);
}

INLINE size_t quantize_from(int8_t *dst, const char *src, size_t i, size_t count, float scale,
                            struct form form)
{
    const size_t step = form.single ? 1 : FLOAT_LANES;
    for (; count - i >= step; i += step) {
        vec ratio = (vec)(load_floats(src + i * size_of(form.from), form) / scale);
        /* A subnormal scale is coarse, and may leave a ratio past the peak. */
        vec past = (vec)((floats)(ratio & 0x7fffffff) > INT8_PEAK);
        ratio = choose(past, (ratio & 0x80000000) | (vec)((floats){0} + INT8_PEAK), ratio);
        /* The last bit of the addend is worth 1, so the addition rounds. */
        vec rounded = (vec)((floats)ratio + 0x1.8p23F) & 0xff;
        quarter_vec narrow = narrow_u8(narrow_u16(rounded));
        memcpy(dst + i, &narrow, step);
    }
    return i;
}

INLINE void quantize_all(int8_t *dst, const char *src, size_t count, float scale, sley_dtype dtype)
{
    size_t done = quantize_from(dst, src, 0, count, scale, (struct form){dtype, SLEY_I8, false});
    quantize_from(dst, src, done, count, scale, (struct form){dtype, SLEY_I8, true});
}

static void quantize(int8_t *dst, const void *src, sley_dtype dtype, size_t count, float scale)
{
    if (!(scale > 0))
        memset(dst, 0, count);
    else if (dtype == SLEY_BF16)
        quantize_all(dst, src, count, scale, SLEY_BF16);
    else if (dtype == SLEY_F16)
        quantize_all(dst, src, count, scale, SLEY_F16);
    else
        quantize_all(dst, src, count, scale, SLEY_F32);
}

#endif
