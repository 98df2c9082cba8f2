/* One run: a plan, with checked inputs and outputs. */
#ifndef SLEY_FUSED_PROBLEM_H
#define SLEY_FUSED_PROBLEM_H

#include "fused/plan.h"
#include "fused/rows.h"

struct sley_range {
    int64_t begin, end;
};

/* x or y. */
struct sley_operand {
    const sley_tensor *views;
    bool shared;         /* one view holds all groups' rows */
    int64_t skipped;     /* rows that come before a shared view's first */
    char *const *starts; /* null, or where each row lies, if the view's rows do not say */
};

struct sley_problem {
    const sley_gmm_plan *plan;
    struct sley_operand x, y;
    /* Group g has the rows from first_row[g] to first_row[g + 1], as a shared view counts them. */
    int64_t first_row[SLEY_MAX_GROUPS + 1];
    struct sley_range kept; /* the rows that y holds: all, except in a reduce-scatter */
    /* In a reduce-scatter or an allgather, likewise the rows of each rank. */
    int64_t rank_row[SLEY_MAX_RANKS + 1];
    const sley_tensor *gathered; /* or null */
};

/* Settle each group's and rank's rows from checked arguments. This reads `args->rows` and
 * `args->split`, so it runs in stream order. */
sley_status sley_problem_pose(struct sley_problem *problem, const sley_gmm_plan *plan,
                              const sley_gmm_args *args);

/* What a run of any but a local plan is stamped with. */
enum sley_call_kind sley_gmm_call_kind(sley_gmm_collective collective);
struct sley_stamp sley_problem_stamp(const struct sley_problem *problem);

static inline struct sley_operand sley_operand_of(const sley_gmm_plan *plan,
                                                  const sley_tensor *views, int64_t count)
{
    return (struct sley_operand){views, .shared = count < plan->groups};
}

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
    if (operand->starts)
        return operand->starts[row];
    if (operand->shared)
        row += problem->first_row[group] - operand->skipped;
    return sley_view_row(sley_operand_view(operand, group), row, element_bytes);
}

#endif
