#include "operator.h"

#include "support/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What the activation and the norm may add to the last rounding, in roundings of fp32. */
#define SWIGLU_ROUNDINGS 6
#define NORM_ROUNDINGS 16

static double rounded(double value, sley_dtype dtype)
{
    double room[1];
    store_real(room, dtype, 0, value);
    return load_real(room, dtype, 0);
}

static void *element_of(const sley_tensor *view, int64_t row, int64_t col)
{
    return (char *)view->data + (row_offset(view, row) + col * view->stride[view->ndim - 1]) *
                                    (int64_t)sley_dtype_size(view->dtype);
}

/* With no `roundings`, the element must be `want` rounded once. It is left unwritten. */
static void expect(const struct operator_rank *self, const sley_tensor *view, int64_t row,
                   int64_t col, double want, int roundings)
{
    void *element = element_of(view, row, col);
    double got = load_real(element, view->dtype, 0);
    double bound = (roundings * unit_roundoff(SLEY_F32) + unit_roundoff(view->dtype)) * fabs(want) +
                   (view->dtype == SLEY_F16 ? 0x1p-25 : 0x1p-126);
    memset(element, UNWRITTEN, sley_dtype_size(view->dtype));
    if (got == rounded(want, view->dtype) || (roundings > 0 && fabs(got - want) <= bound))
        return;
    fprintf(stderr, "seed %ju, rank %d of %d, element (%jd, %jd): got %.9g, want %.9g\n",
            (uintmax_t)self->shape.seed, self->rank, self->shape.ranks, (intmax_t)row,
            (intmax_t)col, got, want);
    CHECK(!"the output matches the reference");
}

/* An element of x . weight + bias, summed over the ranks that take part. */
static double sum_of(const struct operator_rank *self, int64_t row, int64_t col, bool up)
{
    const struct operator_shape *shape = &self->shape;
    bool gathers = shape->collective == SLEY_GMM_ALLGATHER;
    bool alone = gathers || shape->collective == SLEY_GMM_LOCAL;
    int g = 0;
    for (int64_t end = shape->m[0]; row >= end;)
        end += shape->m[++g];
    double sum = 0;
    for (int r = alone ? self->rank : 0; r < (alone ? self->rank + 1 : shape->ranks); r++) {
        sum += shape->multiplies ? operator_value(shape, OPERAND_GATE_BIAS + up, r, g, col)
                                 : operator_value(shape, OPERAND_X, r, row, col);
        for (int64_t k = 0; shape->multiplies && k < shape->k; k++)
            sum += operator_value(shape, OPERAND_X, gathers ? 0 : r, row, k) *
                   operator_value(shape, OPERAND_GATE + up, r, g * shape->k + k, col);
    }
    return sum;
}

static void check_normed_row(const struct operator_rank *self, int64_t row, double *h)
{
    const sley_norm *norm = &self->norm;
    double squares = 0;
    for (int64_t j = 0; j < self->n; j++) {
        h[j] = rounded(h[j], self->y.dtype);
        if (norm->residual) {
            h[j] += operator_value(&self->shape, OPERAND_RESIDUAL, 0, self->first_row + row, j);
            h[j] = rounded(h[j], norm->residual->dtype);
            expect(self, norm->residual_out, row, j, h[j], 0);
        }
        squares += h[j] * h[j];
    }
    double rms = sqrt(squares / (double)self->n + (norm->epsilon > 0 ? norm->epsilon : 1e-6));
    for (int64_t j = 0; j < self->n; j++) {
        double weight =
            norm->weight ? operator_value(&self->shape, OPERAND_NORM_WEIGHT, 0, 0, j) : 1;
        expect(self, &self->y, row, j, h[j] / rms * (weight + norm->weight_offset), NORM_ROUNDINGS);
    }
}

static void check_row(const struct operator_rank *self, int64_t row, double *sums)
{
    for (int64_t j = 0; j < self->n; j++) {
        sums[j] = sum_of(self, self->first_row + row, j, false);
        if (self->shape.gated)
            expect(self, &self->y, row, j,
                   sums[j] / (1 + exp(-sums[j])) * sum_of(self, row, j, true), SWIGLU_ROUNDINGS);
        else if (!self->shape.normed)
            expect(self, &self->y, row, j, sums[j], 0);
    }
    if (self->shape.normed)
        check_normed_row(self, row, sums);
    for (int64_t k = 0; self->args.gathered && k < self->shape.k; k++)
        expect(self, &self->gathered, row, k, operator_value(&self->shape, OPERAND_X, 0, row, k),
               0);
}

void operator_check(const struct operator_rank *self)
{
    double *sums = calloc(self->n + 1, sizeof *sums);
    CHECK(sums);
    for (int64_t row = 0; row < self->rows; row++)
        check_row(self, row, sums);
    CHECK(is_unwritten(&self->buffers[0]));
    free(sums);
}
