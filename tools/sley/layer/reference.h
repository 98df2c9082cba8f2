/* The matmul in fp64, to check results by. It shares no arithmetic with the library. */
#ifndef SLEY_TOOL_LAYER_REFERENCE_H
#define SLEY_TOOL_LAYER_REFERENCE_H

#include <sley/sley.h>

#define REFERENCE_COLUMNS 32

/* One row of a result, for up to REFERENCE_COLUMNS columns. Rows from several ranks can be added
 * as plain doubles. */
struct reference_row {
    double sum[REFERENCE_COLUMNS];
    double magnitude[REFERENCE_COLUMNS]; /* the sum of the terms' absolute values */
    double slack[REFERENCE_COLUMNS];     /* the most that rounding x can add */
};

/* How results compare with the reference. A zeroed verdict has seen none. */
struct verdict {
    double largest_value, largest_error; /* among the finite elements */
    double value_squares, error_squares; /* likewise: their sums */
    /* The element nearest to its bound, or furthest past it. */
    double share_of_bound, found, expected;
    int64_t row, column;
};

/* Element (row, column) of a matrix of fp32, fp16 or bf16. */
double reference_element(const sley_tensor *matrix, int64_t row, int64_t column);

/* Set a row for each row of x to x . weight, plus `bias` unless that is null. */
void reference_matmul(struct reference_row *rows, const sley_tensor *x, const sley_tensor *weight,
                      const float *bias);

/* Allow, in those rows, for x being off by up to `x_error` times the largest of its row. */
void reference_loosen(struct reference_row *rows, const sley_tensor *x, const sley_tensor *weight,
                      double x_error);

/* Compare the matrix y, whose first element is (row, column) of the whole result, with `rows`.
 *
 * The bound is what no order of summation can exceed: an fp32 sum of k products and a bias is off
 * by at most (k + 2) * 2^-24 * magnitude + slack, and is then rounded once to y's type. */
void reference_judge(struct verdict *verdict, const struct reference_row *rows,
                     const sley_tensor *y, int64_t k, int64_t row, int64_t column);

void verdict_merge(struct verdict *verdict, const struct verdict *other);

static inline bool verdict_passes(const struct verdict *verdict)
{
    return verdict->share_of_bound <= 1;
}

#endif
