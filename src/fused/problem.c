#include "fused/problem.h"

#include <inttypes.h>
#include <string.h>

static int64_t read_count(const sley_tensor *rows, int g)
{
    int64_t size = (int64_t)sley_dtype_size(rows->dtype);
    const char *at = (const char *)rows->data + g * rows->stride[0] * size;
    int64_t wide = 0;
    int32_t narrow = 0;
    memcpy(rows->dtype == SLEY_I64 ? (void *)&wide : &narrow, at, size);
    return wide + narrow;
}

/* Check that an operand has room for group g's `count` rows, after `before` of earlier groups. */
static sley_status check_room(const struct sley_operand *operand, const char *name, int g,
                              int64_t before, int64_t count)
{
    int64_t has = sley_view_rows(sley_operand_view(operand, g));
    if (operand->shared && count > has - before)
        return sley_fail(SLEY_EINVAL,
                         "%s has %" PRId64 " rows, but group %d needs %" PRId64 " after the first "
                         "%" PRId64,
                         name, has, g, count, before);
    if (!operand->shared && count != has)
        return sley_fail(SLEY_EINVAL, "%s[%d] has %" PRId64 " rows, but group %d has %" PRId64,
                         name, g, has, g, count);
    return SLEY_OK;
}

static sley_status read_split(struct sley_problem *problem, const sley_tensor *split)
{
    problem->rank_row[0] = 0;
    for (int r = 0; r < problem->plan->comm->size; r++) {
        int64_t count = read_count(split, r);
        if (count < 0 || count > SLEY_MAX_EXTENT - problem->rank_row[r])
            return sley_fail(SLEY_EINVAL, "split gives rank %d %" PRId64 " rows", r, count);
        problem->rank_row[r + 1] = problem->rank_row[r] + count;
    }
    return SLEY_OK;
}

static int64_t rows_of_group(const struct sley_problem *problem, const sley_gmm_args *args, int g)
{
    if (args->rows)
        return read_count(args->rows, g);
    if (problem->plan->collective != SLEY_GMM_ALLGATHER)
        return sley_view_rows(problem->x.shared ? &args->y[g] : &args->x[g]);
    return args->split ? problem->rank_row[problem->plan->comm->size] : sley_view_rows(args->y);
}

/* The operand that holds only this rank's rows, if there is one, is left to pose_ranks(). */
static sley_status pose_groups(struct sley_problem *problem, const sley_gmm_args *args)
{
    const sley_gmm_plan *plan = problem->plan;
    problem->first_row[0] = 0;
    for (int g = 0; g < plan->groups; g++) {
        int64_t before = problem->first_row[g];
        int64_t count = rows_of_group(problem, args, g);
        if (count < 0 || count > SLEY_MAX_EXTENT - before)
            return sley_fail(SLEY_EINVAL, "group %d has %" PRId64 " rows", g, count);
        sley_status st = SLEY_OK;
        if (plan->collective != SLEY_GMM_ALLGATHER)
            st = check_room(&problem->x, "x", g, before, count);
        if (st == SLEY_OK && plan->collective != SLEY_GMM_REDUCE_SCATTER)
            st = check_room(&problem->y, "y", g, before, count);
        if (st != SLEY_OK)
            return st;
        problem->first_row[g + 1] = before + count;
    }
    problem->kept = (struct sley_range){0, problem->first_row[plan->groups]};
    return SLEY_OK;
}

/* Where counts are given, a tensor may have rows to spare. */
static sley_status check_holds(const sley_tensor *view, const char *name, const sley_gmm_args *args,
                               const char *whose, int64_t count, int64_t total)
{
    int64_t has = sley_view_rows(view);
    if (has == count || (has > count && (args->rows || args->split)))
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "%s has %" PRId64 " rows, but must hold %s %" PRId64 " of %" PRId64, name, has,
                     whose, count, total);
}

static sley_status pose_ranks(struct sley_problem *problem, const sley_gmm_args *args)
{
    const sley_comm *comm = problem->plan->comm;
    int64_t total = problem->first_row[problem->plan->groups];
    for (int r = 0; !args->split && r <= comm->size; r++)
        problem->rank_row[r] = r * (total / comm->size) + sley_min(r, total % comm->size);
    if (problem->rank_row[comm->size] != total)
        return sley_fail(SLEY_EINVAL, "split adds up to %" PRId64 " rows, but there are %" PRId64,
                         problem->rank_row[comm->size], total);
    struct sley_range own = {problem->rank_row[comm->rank], problem->rank_row[comm->rank + 1]};
    if (problem->plan->collective == SLEY_GMM_REDUCE_SCATTER) {
        problem->kept = own;
        problem->y.shared = true;
        problem->y.skipped = own.begin;
        return check_holds(args->y, "y", args, "this rank's", own.end - own.begin, total);
    }
    sley_status st = check_holds(args->x, "x", args, "this rank's", own.end - own.begin, total);
    if (st == SLEY_OK && args->gathered)
        st = check_holds(args->gathered, "gathered", args, "all", total, total);
    return st;
}

static bool has_split(const sley_gmm_plan *plan)
{
    return plan->collective == SLEY_GMM_REDUCE_SCATTER || plan->collective == SLEY_GMM_ALLGATHER;
}

sley_status sley_problem_pose(struct sley_problem *problem, const sley_gmm_plan *plan,
                              const sley_gmm_args *args)
{
    problem->plan = plan;
    problem->x = sley_operand_of(plan, args->x, args->x_count);
    problem->y = sley_operand_of(plan, args->y, args->y_count);
    problem->gathered = args->gathered;
    /* A lone group, too, may use only the first rows of its tensors. */
    if (plan->groups == 1 &&
        (args->rows || (args->split && plan->collective == SLEY_GMM_ALLGATHER)))
        problem->x.shared = problem->y.shared = true;
    sley_status st = args->split ? read_split(problem, args->split) : SLEY_OK;
    if (st == SLEY_OK)
        st = pose_groups(problem, args);
    return st == SLEY_OK && has_split(plan) ? pose_ranks(problem, args) : st;
}

enum sley_call_kind sley_gmm_call_kind(sley_gmm_collective collective)
{
    if (collective == SLEY_GMM_ALLGATHER)
        return SLEY_CALL_ALLGATHER_MATMUL;
    return collective == SLEY_GMM_ALLREDUCE ? SLEY_CALL_GMM_ALLREDUCE
                                            : SLEY_CALL_GMM_REDUCE_SCATTER;
}

struct sley_stamp sley_problem_stamp(const struct sley_problem *problem)
{
    const sley_gmm_plan *plan = problem->plan;
    struct sley_stamp stamp = {.kind = sley_gmm_call_kind(plan->collective),
                               .dtype = plan->dtype,
                               .count = problem->first_row[plan->groups]};
    for (int r = 0; has_split(plan) && r < plan->comm->size; r++)
        stamp.detail = sley_mix(stamp.detail, problem->rank_row[r + 1]);
    if (plan->collective == SLEY_GMM_ALLGATHER) {
        stamp.width = plan->group[0].weights.k;
        return stamp;
    }
    for (int g = 0; g < plan->groups; g++)
        stamp.detail =
            sley_mix(sley_mix(stamp.detail, problem->first_row[g + 1]), plan->group[g].weights.n);
    stamp.out_dtype = problem->y.views->dtype;
    stamp.groups = plan->groups;
    stamp.width = plan->group[0].weights.n;
    return stamp;
}
