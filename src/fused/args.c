#include "fused/args.h"

#include "comm/buffers.h"
#include "fused/problem.h"
#include "kernel/quantise.h"

#include <inttypes.h>

/* Check x, whose last dimension is K, or y, whose last is N. */
static sley_status check_operand(const sley_gmm_plan *plan, const sley_tensor *views, int64_t count,
                                 bool is_y)
{
    const char *name = is_y ? "y" : "x";
    if (!views)
        return sley_fail_null(name);
    if (count != 1 && count != plan->groups)
        return sley_fail(SLEY_EINVAL,
                         "%s_count is %" PRId64 "; it must be 1 or the number of groups, %d", name,
                         count, plan->groups);
    sley_dtype dtype = is_y && views[0].dtype == SLEY_F32 ? SLEY_F32 : plan->dtype;
    for (int g = 0; g < plan->groups; g++) {
        int i = count == 1 ? 0 : g;
        sley_status st = i == g ? sley_tensor_check(&views[i], name, i) : SLEY_OK;
        if (st != SLEY_OK)
            return st;
        if (views[i].ndim == 0)
            return sley_fail(SLEY_EINVAL, "%s[%d] has no dimensions", name, i);
        if (views[i].dtype != dtype)
            return sley_fail(SLEY_EINVAL, "%s[%d] is %s; it must be the weights' type, %s%s", name,
                             i, sley_dtype_name(views[i].dtype), sley_dtype_name(plan->dtype),
                             is_y ? ", or fp32, and the same in every group"
                             : sley_is_quantised(&plan->group[g].weights)
                                 ? ", which dtype sets when they are packed"
                                 : "");
        int64_t last = views[i].shape[views[i].ndim - 1];
        int64_t wanted = is_y ? plan->group[g].weights.n : plan->group[g].weights.k;
        if (last != wanted)
            return sley_fail(SLEY_EINVAL,
                             "the last dimension of %s[%d] is %" PRId64 ", but %s of group %d is "
                             "%" PRId64,
                             name, i, last, is_y ? "N" : "K", g, wanted);
        if (is_y && i == g && !sley_tensor_distinct(&views[i]))
            return sley_fail(SLEY_EINVAL, "the strides of y[%d] make its elements overlap", i);
    }
    return SLEY_OK;
}

/* Check `rows` or `split`, which has a count for each of `length` groups or ranks. */
static sley_status check_counts(const sley_comm *comm, const sley_tensor *counts, const char *name,
                                int length, const char *of)
{
    sley_status st = sley_tensor_check(counts, name, -1);
    if (st != SLEY_OK)
        return st;
    if (counts->dtype != SLEY_I32 && counts->dtype != SLEY_I64)
        return sley_fail(SLEY_EINVAL, "%s is %s; it must be int32 or int64", name,
                         sley_dtype_name(counts->dtype));
    if (counts->ndim != 1 || counts->shape[0] != length)
        return sley_fail(SLEY_EINVAL, "%s must have one dimension, of the %d %s", name, length, of);
    return sley_comm_check_views(comm, counts, 1, SLEY_ACCESS_READ, name);
}

static sley_status check_x_and_y(const sley_gmm_plan *plan, const sley_gmm_args *args)
{
    sley_status st = check_operand(plan, args->x, args->x_count, false);
    if (st == SLEY_OK)
        st = check_operand(plan, args->y, args->y_count, true);
    if (st != SLEY_OK)
        return st;
    struct sley_operand x = sley_operand_of(plan, args->x, args->x_count);
    struct sley_operand y = sley_operand_of(plan, args->y, args->y_count);
    if (x.shared && y.shared && !args->rows)
        return sley_fail(SLEY_EINVAL, "rows is null, but %d groups share one x and one y",
                         plan->groups);
    for (int g = 0; g < sley_max(args->x_count, args->y_count); g++) {
        if (sley_tensors_collide(sley_operand_view(&x, g), sley_operand_view(&y, g)))
            return sley_fail(SLEY_EINVAL, "y overlaps x in group %d", g);
    }
    if (plan->backend)
        return SLEY_OK;
    st = sley_comm_check_views(plan->comm, args->x, args->x_count, SLEY_ACCESS_READ, "x");
    return st == SLEY_OK ? sley_comm_check_views(plan->comm, args->y, args->y_count,
                                                 SLEY_ACCESS_READ_WRITE, "y")
                         : st;
}

static sley_status check_members_apply(const sley_gmm_plan *plan, const sley_gmm_args *args)
{
    bool scatters = plan->collective == SLEY_GMM_REDUCE_SCATTER;
    bool gathers = plan->collective == SLEY_GMM_ALLGATHER;
    if (args->split && !scatters && !gathers)
        return sley_fail(SLEY_EINVAL,
                         "split is set, but this is neither a reduce-scatter nor an allgather");
    if (args->gathered && !gathers)
        return sley_fail(SLEY_EINVAL, "gathered is set, but this is not an allgather");
    if (args->y_count != 1 && (scatters || args->norm))
        return sley_fail(SLEY_EINVAL, "y_count is %" PRId64 "; a %s needs one y", args->y_count,
                         scatters ? "reduce-scatter" : "norm");
    return SLEY_OK;
}

static sley_status check_gathered(const sley_gmm_plan *plan, const sley_gmm_args *args)
{
    const sley_tensor *gathered = args->gathered;
    sley_status st = sley_tensor_check(gathered, "gathered", -1);
    if (st != SLEY_OK)
        return st;
    if (gathered->dtype != plan->dtype || gathered->ndim == 0 ||
        sley_view_width(gathered) != sley_view_width(args->x))
        return sley_fail(SLEY_EINVAL, "gathered must be like x: [..., %" PRId64 "] of %s",
                         sley_view_width(args->x), sley_dtype_name(plan->dtype));
    if (!sley_tensor_distinct(gathered))
        return sley_fail(SLEY_EINVAL, "the strides of gathered make its elements overlap");
    if (sley_tensors_collide(gathered, args->x) || sley_tensors_collide(gathered, args->y))
        return sley_fail(SLEY_EINVAL, "gathered overlaps %s",
                         sley_tensors_collide(gathered, args->x) ? "x" : "y");
    return sley_comm_check_views(plan->comm, gathered, 1, SLEY_ACCESS_READ_WRITE, "gathered");
}

sley_status sley_gmm_args_check(const sley_gmm_plan *plan, struct sley_epilogue *epilogue,
                                const sley_gmm_args *args)
{
    const sley_comm *comm = plan->comm;
    sley_status st = check_x_and_y(plan, args);
    if (st == SLEY_OK)
        st = check_members_apply(plan, args);
    if (st == SLEY_OK && args->rows)
        st = check_counts(comm, args->rows, "rows", plan->groups, "groups");
    if (st == SLEY_OK && args->split)
        st = check_counts(comm, args->split, "split", comm->size, "ranks");
    if (st == SLEY_OK && args->gathered)
        st = check_gathered(plan, args);
    if (st == SLEY_OK && args->norm)
        st = sley_epilogue_read(epilogue, comm, args->norm, args->y);
    return st;
}
