#include "layer/reference.h"

#include "util.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define K_BLOCK 128

struct precision {
    double roundoff; /* the largest relative error of a rounding */
    double smallest, largest;
};

static struct precision precision_of(sley_dtype dtype)
{
    if (dtype == SLEY_F16)
        return (struct precision){0x1p-11, 0x1p-24, 65504};
    if (dtype == SLEY_BF16)
        return (struct precision){0x1p-8, 0x1p-133, 0x1.fep127};
    return (struct precision){0x1p-24, FLT_TRUE_MIN, FLT_MAX};
}

static double from_fp16(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double magnitude = fraction * 0x1p-24;
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent > 0)
        magnitude = (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return (1 - 2 * (bits >> 15)) * magnitude;
}

double reference_element(const sley_tensor *matrix, int64_t row, int64_t column)
{
    int64_t index = row * matrix->stride[0] + column * matrix->stride[1];
    float value = 0;
    if (matrix->dtype == SLEY_F32) {
        memcpy(&value, (const char *)matrix->data + index * 4, sizeof value);
        return value;
    }
    uint16_t bits = 0;
    memcpy(&bits, (const char *)matrix->data + index * 2, sizeof bits);
    if (matrix->dtype == SLEY_F16)
        return from_fp16(bits);
    uint32_t widened = (uint32_t)bits << 16;
    memcpy(&value, &widened, sizeof value);
    return value;
}

static void add_terms(struct reference_row *restrict row, double x, const double *restrict weights)
{
    for (int j = 0; j < REFERENCE_COLUMNS; j++) {
        row->sum[j] += x * weights[j];
        row->magnitude[j] += fabs(x * weights[j]);
    }
}

void reference_matmul(struct reference_row *rows, const sley_tensor *x, const sley_tensor *weight,
                      const float *bias)
{
    int64_t columns = weight->shape[1];
    double block[K_BLOCK][REFERENCE_COLUMNS] = {0};
    for (int64_t j = 0; bias && j < columns; j++)
        block[0][j] = bias[j];
    for (int64_t i = 0; i < x->shape[0]; i++) {
        rows[i] = (struct reference_row){0};
        add_terms(&rows[i], 1, block[0]);
    }
    for (int64_t start = 0; start < x->shape[1] && x->shape[0] > 0; start += K_BLOCK) {
        int64_t depth = min64(K_BLOCK, x->shape[1] - start);
        for (int64_t k = 0; k < depth; k++) {
            for (int64_t j = 0; j < columns; j++)
                block[k][j] = reference_element(weight, start + k, j);
        }
        for (int64_t i = 0; i < x->shape[0]; i++) {
            for (int64_t k = 0; k < depth; k++)
                add_terms(&rows[i], reference_element(x, i, start + k), block[k]);
        }
    }
}

void reference_loosen(struct reference_row *rows, const sley_tensor *x, const sley_tensor *weight,
                      double x_error)
{
    double totals[REFERENCE_COLUMNS] = {0};
    for (int64_t k = 0; k < weight->shape[0]; k++) {
        for (int64_t j = 0; j < weight->shape[1]; j++)
            totals[j] += fabs(reference_element(weight, k, j));
    }
    for (int64_t i = 0; i < x->shape[0]; i++) {
        double largest = 0;
        for (int64_t k = 0; k < x->shape[1]; k++) {
            /* With fmax(), GCC 12 crashes as it vectorises this for Arm. */
            const double magnitude = fabs(reference_element(x, i, k));
            largest = magnitude > largest ? magnitude : largest;
        }
        for (int j = 0; j < REFERENCE_COLUMNS; j++)
            rows[i].slack[j] = x_error * largest * totals[j];
    }
}

static double share_of_bound(double found, const struct reference_row *row, int64_t column,
                             int64_t k, struct precision precision)
{
    double expected = row->sum[column];
    double magnitude = row->magnitude[column];
    if (!isfinite(row->slack[column])) /* An infinite x has no integer, and may give NaN. */
        return isfinite(found) ? INFINITY : 0;
    /* Instructions for bf16 flush to zero what is below FLT_MIN. */
    double drift = (double)(k + 2) * (0x1p-24 * magnitude + 2 * FLT_MIN) + row->slack[column];
    if (isfinite(found) && isfinite(expected)) {
        double bound = drift + precision.roundoff * (fabs(expected) + drift) + precision.smallest;
        return fabs(found - expected) / bound;
    }
    bool same = found == expected || (isnan(found) && isnan(expected));
    bool sum_overflows = isfinite(expected) && magnitude + drift > FLT_MAX;
    bool result_overflows = isfinite(expected) && isinf(found) &&
                            copysign(1, found) * expected + drift > precision.largest;
    return same || sum_overflows || result_overflows ? 0 : INFINITY;
}

void reference_judge(struct verdict *verdict, const struct reference_row *rows,
                     const sley_tensor *y, int64_t k, int64_t row, int64_t column)
{
    struct precision precision = precision_of(y->dtype);
    for (int64_t i = 0; i < y->shape[0]; i++) {
        for (int64_t j = 0; j < y->shape[1]; j++) {
            struct verdict one = {.found = reference_element(y, i, j),
                                  .expected = rows[i].sum[j],
                                  .row = row + i,
                                  .column = column + j};
            one.share_of_bound = share_of_bound(one.found, &rows[i], j, k, precision);
            if (isfinite(one.found) && isfinite(one.expected)) {
                one.largest_value = fabs(one.expected);
                one.largest_error = fabs(one.found - one.expected);
                one.value_squares = one.largest_value * one.largest_value;
                one.error_squares = one.largest_error * one.largest_error;
            }
            verdict_merge(verdict, &one);
        }
    }
}

void verdict_merge(struct verdict *verdict, const struct verdict *other)
{
    struct verdict both = other->share_of_bound > verdict->share_of_bound ? *other : *verdict;
    both.largest_value = fmax(verdict->largest_value, other->largest_value);
    both.largest_error = fmax(verdict->largest_error, other->largest_error);
    both.value_squares = verdict->value_squares + other->value_squares;
    both.error_squares = verdict->error_squares + other->error_squares;
    *verdict = both;
}
