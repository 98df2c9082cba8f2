/* The epilogues, compiled once for each instruction set with the reductions' loads and stores. No
 * multiply is fused with an add and no sum depends on the width of a vector, so the bits agree. */
#ifndef SLEY_KERNEL_EPILOGUE_LOOP_H
#define SLEY_KERNEL_EPILOGUE_LOOP_H

#include "kernel/epilogue.h"
#include "kernel/reduce_loop.h"

#include <math.h>

typedef VECTOR(float) floats;

#define FLOAT_LANES (VECTOR_BYTES / sizeof(float))

/* Squares are summed in this many fp32 lanes, which are emptied into fp64 after each block. */
#define SQUARE_LANES 32
#define SQUARE_PAIRS (SQUARE_LANES / FLOAT_LANES / 2)
#define SQUARE_BLOCK 2048

/* The elements that one step of a loop moves. */
enum stride {
    ONE,      /* in the first lane of the first vector */
    IN_ORDER, /* two vectors */
    ZIPPED    /* of bf16: the even ones and the odd ones, which need no shuffle to part or join */
};

struct pair {
    floats v[2];
};

INLINE struct pair load_pair(const void *row, size_t i, sley_dtype dtype, enum stride stride)
{
    const char *at = (const char *)row + i * size_of(dtype);
    const struct form form = {dtype, dtype, stride == ONE};
    if (stride == ZIPPED) {
        vec words;
        memcpy(&words, at, sizeof words);
        return (struct pair){{(floats)(words << 16), (floats)(words & 0xffff0000)}};
    }
    struct pair pair = {{(floats)load(at, form)}};
    if (stride == IN_ORDER)
        pair.v[1] = (floats)load(at + FLOAT_LANES * size_of(dtype), form);
    return pair;
}

INLINE void store_pair(void *row, size_t i, struct pair pair, sley_dtype dtype, enum stride stride)
{
    char *at = (char *)row + i * size_of(dtype);
    const struct form form = {dtype, dtype, stride == ONE};
    vec first = (vec)pair.v[0];
    vec second = (vec)pair.v[1];
    if (__builtin_expect(may_have_nan((const vec[]){first, second, first, second}), 0)) {
        first = canonical_nans(first, dtype);
        second = canonical_nans(second, dtype);
    }
    if (stride == ZIPPED) {
        vec words = round_bf16(first) >> 16 | (round_bf16(second) & 0xffff0000);
        memcpy(at, &words, sizeof words);
        return;
    }
    store(at, first, form);
    if (stride == IN_ORDER)
        store(at + FLOAT_LANES * size_of(dtype), second, form);
}

/* What a norm's loops know at compile time. A type is none if the row has no such operand. */
struct norm_form {
    sley_dtype y, residual, weight;
};

INLINE enum stride stride_of(struct norm_form form)
{
    return form.y == SLEY_BF16 && form.residual != SLEY_F32 && form.weight != SLEY_F32 ? ZIPPED
                                                                                       : IN_ORDER;
}

INLINE struct pair load_h(const struct sley_norm_row *row, size_t i, struct norm_form form,
                          enum stride stride)
{
    return form.residual == SLEY_DTYPE_NONE
               ? load_pair(row->x, i, form.y, stride)
               : load_pair(row->residual_out, i, form.residual, stride);
}

/* The squares of h, which is stored if there is a residual. */
INLINE struct pair square_step(const struct sley_norm_row *row, size_t i, struct norm_form form,
                               enum stride stride)
{
    if (form.residual != SLEY_DTYPE_NONE) {
        struct pair x = load_pair(row->x, i, form.y, stride);
        struct pair r = load_pair(row->residual, i, form.residual, stride);
        store_pair(row->residual_out, i, (struct pair){{x.v[0] + r.v[0], x.v[1] + r.v[1]}},
                   form.residual, stride);
    }
    struct pair h = load_h(row, i, form, stride);
    return (struct pair){{h.v[0] * h.v[0], h.v[1] * h.v[1]}};
}

INLINE double sum_block(const struct sley_norm_row *row, size_t begin, size_t end,
                        struct norm_form form)
{
    const bool zipped = stride_of(form) == ZIPPED;
    floats sums[2 * SQUARE_PAIRS] = {0};
    for (size_t i = begin; i < end; i += SQUARE_LANES) {
        UNROLL_4
        for (size_t p = 0; p < SQUARE_PAIRS; p++) {
            struct pair squares = square_step(row, i + 2 * p * FLOAT_LANES, form, stride_of(form));
            sums[zipped ? p : 2 * p] += squares.v[0];
            sums[zipped ? SQUARE_PAIRS + p : 2 * p + 1] += squares.v[1];
        }
    }
    UNROLL_4
    for (size_t p = 0; p < SQUARE_PAIRS; p++)
        sums[p] += sums[SQUARE_PAIRS + p];
    float lanes[SQUARE_LANES / 2];
    memcpy(lanes, sums, sizeof lanes);
    double total = 0;
    for (size_t lane = 0; lane < SQUARE_LANES / 2; lane++)
        total += lanes[lane];
    return total;
}

INLINE double sum_squares(const struct sley_norm_row *row, struct norm_form form)
{
    const size_t whole = row->count - row->count % SQUARE_LANES;
    double total = 0;
    for (size_t i = 0; i < whole; i += SQUARE_BLOCK)
        total += sum_block(row, i, whole - i < SQUARE_BLOCK ? whole : i + SQUARE_BLOCK, form);
    for (size_t i = whole; i < row->count; i++)
        total += square_step(row, i, form, ONE).v[0][0];
    return total;
}

INLINE void scale_step(const struct sley_norm_row *row, size_t i, float scale,
                       struct norm_form form, enum stride stride)
{
    const floats ones = (floats){0} + 1;
    struct pair h = load_h(row, i, form, stride);
    struct pair weight = form.weight == SLEY_DTYPE_NONE
                             ? (struct pair){{ones, ones}}
                             : load_pair(row->weight, i, form.weight, stride);
    store_pair(row->y, i,
               (struct pair){{h.v[0] * scale * (weight.v[0] + row->weight_offset),
                              h.v[1] * scale * (weight.v[1] + row->weight_offset)}},
               form.y, stride);
}

INLINE void scale_row(const struct sley_norm_row *row, float scale, struct norm_form form)
{
    size_t i = 0;
    for (; row->count - i >= 2 * FLOAT_LANES; i += 2 * FLOAT_LANES)
        scale_step(row, i, scale, form, stride_of(form));
    for (; i < row->count; i++)
        scale_step(row, i, scale, form, ONE);
}

INLINE void norm_with_types(const struct sley_norm_row *row, sley_dtype y, sley_dtype residual)
{
    double mean = sum_squares(row, (struct norm_form){y, residual, y}) / (double)row->count;
    float scale = (float)(1 / sqrt(mean + row->epsilon));
    if (!row->weight)
        scale_row(row, scale, (struct norm_form){y, residual, SLEY_DTYPE_NONE});
    else if (y != SLEY_F32 && row->wide_weight)
        scale_row(row, scale, (struct norm_form){y, residual, SLEY_F32});
    else
        scale_row(row, scale, (struct norm_form){y, residual, y});
}

INLINE void norm_with_type(const struct sley_norm_row *row, sley_dtype y)
{
    if (!row->residual)
        norm_with_types(row, y, SLEY_DTYPE_NONE);
    else if (y != SLEY_F32 && row->wide_residual)
        norm_with_types(row, y, SLEY_F32);
    else
        norm_with_types(row, y, y);
}

static void norm_row(const struct sley_norm_row *given)
{
    /* The stores cannot alias a local copy, so that stays in registers. */
    const struct sley_norm_row row = *given;
    if (row.dtype == SLEY_BF16)
        norm_with_type(&row, SLEY_BF16);
    else if (row.dtype == SLEY_F16)
        norm_with_type(&row, SLEY_F16);
    else
        norm_with_type(&row, SLEY_F32);
}

/* exp(-a) for a >= 0, as 2^n exp(r) with |r| <= ln(2) / 2. A NaN gives 0. */
INLINE floats exp_of_minus(floats a)
{
    const float vanishes = 110;          /* the result rounds to 0 */
    const float rounder = 0x1.8p23F;     /* adding it leaves the nearest integer in the low bits */
    const float ln2_high = 0x1.62e4p-1F; /* short enough that n times it is exact */
    const float ln2_low = 0x1.7f7d1cp-20F;
    floats x = -(floats)choose((vec)(a < vanishes), (vec)a, (vec)((floats){0} + vanishes));
    floats shifted = x * 0x1.715476p0F + rounder;
    floats n = shifted - rounder;
    floats r = x - n * ln2_high - n * ln2_low;
    /* Taylor's series to r^7, in pairs of terms to shorten the chain. */
    floats r2 = r * r;
    floats high = (1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040));
    floats series = 1 + (r + r2 * ((0.5F + r * (1.0F / 6)) + r2 * high));
    /* In two factors, since 2^n itself may be subnormal. */
    return series * (floats)(((vec)shifted + 127 + 64) << 23) * 0x1p-64F;
}

/* With e = exp(-|g|), which cannot overflow, the sigmoid is 1 / (1 + e), or e / (1 + e) below 0. */
INLINE floats silu(floats g)
{
    floats e = exp_of_minus((floats)((vec)g & 0x7fffffff));
    return (floats)choose((vec)(g < 0), (vec)(g * e), (vec)g) / (1 + e);
}

static void swiglu(float *gate, const float *up, size_t count)
{
    for (size_t i = 0; i < count; i += 2 * FLOAT_LANES) {
        struct pair g = load_pair(gate, i, SLEY_F32, IN_ORDER);
        struct pair u = load_pair(up, i, SLEY_F32, IN_ORDER);
        store_pair(gate, i, (struct pair){{silu(g.v[0]) * u.v[0], silu(g.v[1]) * u.v[1]}}, SLEY_F32,
                   IN_ORDER);
    }
}

#endif
