/* A batch for dispatch and combine, as compare/moe.py describes it. The experts change nothing. */
#ifndef BENCH_MOE_PROBLEM_H
#define BENCH_MOE_PROBLEM_H

#include "worker.h"

/* A task's first member. Its values are those of y, and after them those of the rows. */
struct moe_problem {
    struct task task;
    int64_t tokens, hidden, top_k, experts;
    int64_t row_count; /* that this rank gets */
    int32_t *ids;
    float *weights;
    uint16_t *x, *rows, *y; /* bf16 */
};

/* Takes the words TOKENS HIDDEN TOP_K EXPERTS FILE, and then each of the two ranks' rows. The file
 * has their ids. */
void moe_problem_read(struct moe_problem *problem, char ***words);
void moe_problem_free(struct moe_problem *problem);

#endif
