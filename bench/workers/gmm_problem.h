/* One rank's share of a grouped matmul, as compare/gmm_problem.py describes it. */
#ifndef BENCH_GMM_PROBLEM_H
#define BENCH_GMM_PROBLEM_H

#include "worker.h"

#define MAX_GROUPS 64

struct problem {
    bool bf16;      /* or else fp16 */
    int64_t copies; /* of the weights, to use in turn */
    int64_t k, n;
    int groups;
    int64_t rows[MAX_GROUPS];
    int64_t total_rows;
};

/* Parse "DTYPE COPIES K N ROWS...". */
struct problem problem_parse(char **words);

/* The driver's inputs in fp32, for free(): x is [total_rows,K], and the weights [groups,K,N].
 * Every value is exact in both 16-bit types. */
float *problem_x(const struct problem *problem);
float *problem_weights(const struct problem *problem);

#endif
