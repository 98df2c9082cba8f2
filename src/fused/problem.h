/* One run: a plan, with checked inputs and outputs. */
#ifndef SLEY_FUSED_PROBLEM_H
#define SLEY_FUSED_PROBLEM_H

#include "fused/plan.h"

/* x or y. */
struct sley_operand {
    const sley_tensor *views;
    bool shared; /* one view holds all groups' rows */
};

struct sley_problem {
    const sley_gmm_plan *plan;
    struct sley_operand x, y;
    /* Group g has the rows from first_row[g] to first_row[g + 1], as a shared view counts them. */
    int64_t first_row[SLEY_MAX_GROUPS + 1];
};

static inline int64_t sley_problem_rows(const struct sley_problem *problem, int group)
{
    return problem->first_row[group + 1] - problem->first_row[group];
}

static inline const sley_tensor *sley_operand_view(const struct sley_operand *operand, int group)
{
    return &operand->views[operand->shared ? 0 : group];
}

/* The start of row `row` of a group, whose view is not empty. */
static inline char *sley_problem_row(const struct sley_problem *problem,
                                     const struct sley_operand *operand, int group, int64_t row,
                                     int64_t element_bytes)
{
    const sley_tensor *view = sley_operand_view(operand, group);
    if (operand->shared)
        row += problem->first_row[group];
    int64_t offset = 0;
    for (int d = view->ndim - 2; d > 0; d--) {
        offset += row % view->shape[d] * view->stride[d];
        row /= view->shape[d];
    }
    return (char *)view->data + (offset + row * view->stride[0]) * element_bytes;
}

#endif
