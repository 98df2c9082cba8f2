/* One rank's share of a grouped matmul, as compare/gmm_problem.py describes it. */
#ifndef BENCH_GMM_PROBLEM_H
#define BENCH_GMM_PROBLEM_H

#include "worker.h"

#define MAX_GROUPS 1024

#define MAX_BLOCKS 12

enum element {
    FP32,
    FP16,
    BF16
};

/* Where element (i, j) of a matrix lies. An index is cut into blocks, the last of which varies
 * fastest, and what is left of it is multiplied by its stride. A plain matrix has no blocks. */
struct layout {
    enum element element;
    int64_t strides[2];
    int blocks;
    int64_t block_axes[MAX_BLOCKS], block_lengths[MAX_BLOCKS];
};

struct problem {
    enum element element;
    int64_t copies; /* of the weights, to use in turn */
    int64_t k, n;
    int groups;
    int64_t rows[MAX_GROUPS];
    int64_t total_rows;
};

/* Parse "DTYPE COPIES K N ROWS...". */
struct problem problem_parse(char **words);

/* Store `rows` rows of the driver's x, from `first_row` on, or one group's [K,N] weights. Every
 * value is exact in each type. */
void problem_load_x(const struct problem *problem, void *dst, const struct layout *layout,
                    int64_t first_row, int64_t rows);
void problem_load_weights(const struct problem *problem, void *dst, const struct layout *layout,
                          int group);

#endif
