/* sley_gmm_run(): checks the arguments, and runs or queues the pipeline. */
#include "fused/pipeline.h"

#include "base/options.h"
#include "base/tensor.h"
#include "comm/buffers.h"
#include "comm/group.h"
#include "stream/submit.h"

#include <inttypes.h>
#include <string.h>

static int64_t rows_in(const sley_tensor *view)
{
    return sley_tensor_count(view, view->ndim - 1);
}

static struct sley_operand operand_of(const sley_gmm_plan *plan, const sley_tensor *views,
                                      int64_t count)
{
    return (struct sley_operand){views, .shared = count < plan->groups};
}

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
                             is_y ? ", or fp32, and the same in every group" : "");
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

static sley_status check_rows_view(const sley_gmm_plan *plan, const sley_tensor *rows)
{
    sley_status st = sley_tensor_check(rows, "rows", -1);
    if (st != SLEY_OK)
        return st;
    if (rows->dtype != SLEY_I32 && rows->dtype != SLEY_I64)
        return sley_fail(SLEY_EINVAL, "rows is %s; it must be int32 or int64",
                         sley_dtype_name(rows->dtype));
    if (rows->ndim != 1 || rows->shape[0] != plan->groups)
        return sley_fail(SLEY_EINVAL, "rows must have one dimension, of the %d groups",
                         plan->groups);
    return SLEY_OK;
}

static sley_status check_args(const sley_gmm_plan *plan, const sley_gmm_args *args)
{
    sley_status st = check_operand(plan, args->x, args->x_count, false);
    if (st == SLEY_OK)
        st = check_operand(plan, args->y, args->y_count, true);
    if (st == SLEY_OK && args->rows)
        st = check_rows_view(plan, args->rows);
    if (st != SLEY_OK)
        return st;
    struct sley_operand x = operand_of(plan, args->x, args->x_count);
    struct sley_operand y = operand_of(plan, args->y, args->y_count);
    if (x.shared && y.shared && !args->rows)
        return sley_fail(SLEY_EINVAL, "rows is null, but %d groups share one x and one y",
                         plan->groups);
    for (int g = 0; g < sley_max(args->x_count, args->y_count); g++) {
        if (sley_tensors_collide(sley_operand_view(&x, g), sley_operand_view(&y, g)))
            return sley_fail(SLEY_EINVAL, "y overlaps x in group %d", g);
    }
    return SLEY_OK;
}

static sley_status check_pointers(const sley_comm *comm, const sley_gmm_args *args)
{
    sley_status st = sley_comm_check_views(comm, args->x, args->x_count, SLEY_ACCESS_READ, "x");
    if (st == SLEY_OK)
        st = sley_comm_check_views(comm, args->y, args->y_count, SLEY_ACCESS_READ_WRITE, "y");
    return st == SLEY_OK ? sley_comm_check_views(comm, args->rows, 1, SLEY_ACCESS_READ, "rows")
                         : st;
}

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
    int64_t has = rows_in(sley_operand_view(operand, g));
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

/* Settle each group's rows. This reads `args->rows`, so it runs in stream order. */
static sley_status pose(struct sley_problem *problem, const sley_gmm_plan *plan,
                        const sley_gmm_args *args)
{
    problem->plan = plan;
    problem->x = operand_of(plan, args->x, args->x_count);
    problem->y = operand_of(plan, args->y, args->y_count);
    /* A lone group, too, may use only the first rows of its tensors. */
    if (plan->groups == 1 && args->rows)
        problem->x.shared = problem->y.shared = true;
    const struct sley_operand *listed = problem->x.shared ? &problem->y : &problem->x;
    problem->first_row[0] = 0;
    for (int g = 0; g < plan->groups; g++) {
        int64_t before = problem->first_row[g];
        int64_t count = args->rows ? read_count(args->rows, g) : rows_in(&listed->views[g]);
        if (count < 0 || count > SLEY_MAX_EXTENT - before)
            return sley_fail(SLEY_EINVAL, "group %d has %" PRId64 " rows", g, count);
        sley_status st = check_room(&problem->x, "x", g, before, count);
        if (st == SLEY_OK)
            st = check_room(&problem->y, "y", g, before, count);
        if (st != SLEY_OK)
            return st;
        problem->first_row[g + 1] = before + count;
    }
    return SLEY_OK;
}

static struct sley_stamp stamp_of(const struct sley_problem *problem)
{
    const sley_gmm_plan *plan = problem->plan;
    uint64_t shapes = 0;
    for (int g = 0; g < plan->groups; g++)
        shapes = sley_mix(sley_mix(shapes, problem->first_row[g + 1]), plan->group[g].weights.n);
    return (struct sley_stamp){.kind = SLEY_CALL_GMM_ALLREDUCE,
                               .dtype = plan->dtype,
                               .out_dtype = problem->y.views->dtype,
                               .groups = plan->groups,
                               .count = problem->first_row[plan->groups],
                               .width = plan->group[0].weights.n,
                               .detail = shapes};
}

static sley_status execute(const sley_gmm_plan *plan, const sley_gmm_args *args, bool cancelled)
{
    struct sley_problem problem;
    sley_status st = cancelled ? sley_fail_cancelled() : pose(&problem, plan, args);
    if (!plan->collective)
        return st == SLEY_OK ? sley_pipeline_run(&problem, NULL) : st;
    if (st != SLEY_OK) {
        sley_call_skip(plan->comm, SLEY_CALL_GMM_ALLREDUCE, sley_last_error());
        return st;
    }
    struct sley_stamp stamp = stamp_of(&problem);
    struct sley_call call;
    st = sley_call_begin(&call, plan->comm, &stamp, false);
    return st == SLEY_OK ? sley_call_end(&call, sley_pipeline_run(&problem, &call)) : st;
}

/* A queued run, with its own copies of the views. */
struct queued {
    sley_gmm_plan *plan;
    sley_gmm_args args;
    sley_tensor rows;
    sley_tensor views[];
};

_Static_assert(sizeof(struct queued) + 2 * sizeof(sley_tensor) * SLEY_MAX_GROUPS + SLEY_LINE <=
                   SLEY_STREAM_MAX_PAYLOAD,
               "the largest run fits a stream");

static sley_status run_queued(sley_comm *comm, void *arg, bool cancelled)
{
    (void)comm;
    struct queued *queued = arg;
    sley_status st = execute(queued->plan, &queued->args, cancelled);
    sley_gmm_plan_destroy(queued->plan);
    return st;
}

static sley_status enqueue(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream)
{
    size_t x_bytes = args->x_count * sizeof(sley_tensor);
    size_t y_bytes = args->y_count * sizeof(sley_tensor);
    void *payload = NULL;
    sley_status st = sley_order_reserve(plan->comm, stream, run_queued,
                                        sizeof(struct queued) + x_bytes + y_bytes, &payload);
    if (st != SLEY_OK)
        return st;
    struct queued *queued = payload;
    atomic_fetch_add(&plan->users, 1);
    queued->plan = plan;
    queued->args = *args;
    queued->args.x = memcpy(queued->views, args->x, x_bytes);
    queued->args.y = memcpy(queued->views + args->x_count, args->y, y_bytes);
    if (args->rows)
        queued->args.rows = memcpy(&queued->rows, args->rows, sizeof queued->rows);
    sley_order_commit(stream);
    return SLEY_OK;
}

sley_status sley_gmm_run(sley_gmm_plan *plan, const sley_gmm_args *given, sley_stream *stream)
{
    if (!plan)
        return sley_fail_null("plan");
    sley_status st = sley_comm_check_same(plan->comm, plan->comm_serial);
    if (st != SLEY_OK)
        return st;
    sley_gmm_args args = {0};
    st = given ? sley_options_read(&args, sizeof args, given, "sley_gmm_args")
               : sley_fail_null("args");
    if (st == SLEY_OK)
        st = check_args(plan, &args);
    if (st == SLEY_OK)
        st = check_pointers(plan->comm, &args);
    if (st != SLEY_OK)
        return plan->collective ? sley_order_refuse(plan->comm, stream, SLEY_CALL_GMM_ALLREDUCE)
                                : st;
    if (stream || sley_group_is_open())
        return enqueue(plan, &args, stream);
    sley_order_drain(plan->comm);
    return execute(plan, &args, false);
}
