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
#define SQUARE_LANES 16
#define SQUARE_BLOCK 1024

/* Both take a whole vector from element `i` on, or with `single` that element alone. */
INLINE floats load_at(const void *row, size_t i, sley_dtype dtype, bool single)
{
    return (floats)load((const char *)row + i * size_of(dtype),
                        (struct form){dtype, dtype, single});
}

INLINE void store_at(void *row, size_t i, floats v, sley_dtype dtype, bool single)
{
    store((char *)row + i * size_of(dtype), canonical_nans((vec)v, dtype),
          (struct form){dtype, dtype, single});
}

/* What a norm's loops know at compile time. A type is none if the row has no such operand. */
struct norm_form {
    sley_dtype y, residual, weight;
};

/* The squares of h, which is stored if there is a residual. */
INLINE floats square_step(const struct sley_norm_row *row, size_t i, struct norm_form form,
                          bool single)
{
    floats h = load_at(row->x, i, form.y, single);
    if (form.residual != SLEY_DTYPE_NONE) {
        h += load_at(row->residual, i, form.residual, single);
        store_at(row->residual_out, i, h, form.residual, single);
        h = load_at(row->residual_out, i, form.residual, single);
    }
    return h * h;
}

INLINE double sum_squares(const struct sley_norm_row *row, struct norm_form form)
{
    const size_t whole = row->count - row->count % SQUARE_LANES;
    double total = 0;
    for (size_t i = 0; i < whole;) {
        const size_t end = whole - i < SQUARE_BLOCK ? whole : i + SQUARE_BLOCK;
        floats sums[SQUARE_LANES / FLOAT_LANES] = {0};
        for (; i < end; i += SQUARE_LANES) {
            UNROLL_4
            for (size_t v = 0; v < SQUARE_LANES / FLOAT_LANES; v++)
                sums[v] += square_step(row, i + v * FLOAT_LANES, form, false);
        }
        float lanes[SQUARE_LANES];
        memcpy(lanes, sums, sizeof lanes);
        for (size_t lane = 0; lane < SQUARE_LANES; lane++)
            total += lanes[lane];
    }
    for (size_t i = whole; i < row->count; i++)
        total += square_step(row, i, form, true)[0];
    return total;
}

INLINE void scale_step(const struct sley_norm_row *row, size_t i, float scale,
                       struct norm_form form, bool single)
{
    floats h = form.residual == SLEY_DTYPE_NONE
                   ? load_at(row->x, i, form.y, single)
                   : load_at(row->residual_out, i, form.residual, single);
    floats weight = form.weight == SLEY_DTYPE_NONE ? (floats){0} + 1
                                                   : load_at(row->weight, i, form.weight, single);
    store_at(row->y, i, h * scale * (weight + row->weight_offset), form.y, single);
}

INLINE void scale_row(const struct sley_norm_row *row, float scale, struct norm_form form)
{
    size_t i = 0;
    for (; row->count - i >= FLOAT_LANES; i += FLOAT_LANES)
        scale_step(row, i, scale, form, false);
    for (; i < row->count; i++)
        scale_step(row, i, scale, form, true);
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
static void swiglu(float *gate, const float *up, size_t count)
{
    for (size_t i = 0; i < count; i += FLOAT_LANES) {
        floats g = load_at(gate, i, SLEY_F32, false);
        floats e = exp_of_minus((floats)((vec)g & 0x7fffffff));
        floats top = (floats)choose((vec)(g < 0), (vec)(g * e), (vec)g);
        store_at(gate, i, top / (1 + e) * load_at(up, i, SLEY_F32, false), SLEY_F32, false);
    }
}

#endif
