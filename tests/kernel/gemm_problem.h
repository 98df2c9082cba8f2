/* One matmul in memory that punishes a stray access, with its answer in fp64. Every input touches
 * a guard page at one end, and every gap in it, like all scratch, holds NaNs. */
#ifndef TEST_KERNEL_GEMM_PROBLEM_H
#define TEST_KERNEL_GEMM_PROBLEM_H

#include "kernel/gemm.h"

/* How a matrix lies in memory. Weights BY_ROWS are [K,N]; x BY_COLUMNS is transposed. */
enum layout {
    BY_ROWS,
    BY_COLUMNS,
    STRIDED,
    LAYOUT_COUNT
};

struct spec {
    sley_dtype dtype;
    int64_t rows, k, n;
    enum layout w_layout, x_layout;
    bool packed;
    sley_dtype bias_dtype;      /* SLEY_DTYPE_NONE for no bias */
    sley_weights_format format; /* of packed weights */
    int64_t block;              /* of int8 and int4 */
    uint64_t seed;              /* decides values, padding, alignment and the strides of STRIDED */
};

struct matrix {
    sley_dtype dtype;
    int64_t rows, cols, row_stride, col_stride;
    char *data;
    double *values; /* dense */
    char *pages;
    size_t bytes;
};

struct problem {
    struct spec spec;
    struct matrix x, w, bias;
};

struct problem problem_make(struct spec spec);
void problem_free(struct problem *problem);

/* Round `value` to the matrix's type, and store it. */
void matrix_set(struct matrix *matrix, int64_t row, int64_t col, double value);

/* The weights, packed if the spec says so, in `*bytes` for guarded_free(); or else 0. */
struct sley_gemm_weights problem_weights(const struct problem *problem,
                                         const struct sley_family *family, size_t *bytes);

/* Rows [first, first + rows) of the result, dense, for free(). They are computed in tiles of
 * `tile_cols` columns, a multiple of the column unit. */
float *problem_run(const struct problem *problem, const struct sley_family *family, int64_t first,
                   int64_t rows, int64_t tile_cols);

/* Fail unless all the rows in `result` are as close to the answer as fp32 sums must be. */
void problem_check(const struct problem *problem, const struct sley_family *family,
                   const float *result);

/* Fail unless `count` floats have the same bits, or are NaN in both. */
void problem_check_same(const struct problem *problem, const struct sley_family *family,
                        const float *a, const float *b, int64_t count);

#endif
