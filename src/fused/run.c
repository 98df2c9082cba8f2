/* Running a plan: now, or in its turn on a stream. */
#include "fused/run.h"

#include "base/options.h"
#include "comm/group.h"
#include "fused/allgather.h"
#include "fused/args.h"
#include "fused/pipeline.h"
#include "stream/submit.h"

#include <string.h>

static sley_status run_with_peers(const struct sley_problem *problem)
{
    struct sley_stamp stamp = sley_problem_stamp(problem);
    struct sley_call call;
    sley_status st = sley_call_begin(&call, problem->plan->comm, &stamp, false);
    if (st != SLEY_OK)
        return st;
    st = problem->plan->collective == SLEY_GMM_ALLGATHER ? sley_allgather_run(problem, &call)
                                                         : sley_pipeline_run(problem, &call);
    return sley_call_end(&call, st);
}

/* `epilogue`, which may be null, stands for `args->norm`. */
static sley_status execute(const sley_gmm_plan *plan, const sley_gmm_args *args,
                           const struct sley_epilogue *epilogue, bool cancelled)
{
    struct sley_problem problem;
    sley_status st = cancelled ? sley_fail_cancelled() : sley_problem_pose(&problem, plan, args);
    if (st != SLEY_OK) {
        if (plan->collective != SLEY_GMM_LOCAL)
            sley_call_skip(plan->comm, sley_gmm_call_kind(plan->collective), sley_last_error());
        return st;
    }
    if (plan->collective == SLEY_GMM_LOCAL)
        sley_pipeline_run_alone(&problem, NULL);
    else
        st = run_with_peers(&problem);
    /* Tiles are cut for the weights' sake, so no row is whole before the last strip of columns. */
    if (st == SLEY_OK && epilogue)
        sley_epilogue_rows(epilogue, plan->comm, plan->team, args->y, args->y, 0,
                           problem.kept.end - problem.kept.begin);
    return st;
}

/* A queued run, with its own copies of the views. */
struct queued {
    sley_gmm_plan *plan; /* or null for `lone` */
    struct sley_lone_plan lone;
    sley_gmm_args args;
    bool has_epilogue;
    struct sley_epilogue epilogue;
    sley_tensor rows, split, gathered;
    sley_tensor views[];
};

_Static_assert(sizeof(struct queued) + 2 * sizeof(sley_tensor) * SLEY_MAX_GROUPS + SLEY_LINE <=
                   SLEY_STREAM_MAX_PAYLOAD,
               "the largest run fits a stream");

static sley_status run_queued(sley_comm *comm, void *arg, bool cancelled)
{
    (void)comm;
    struct queued *queued = arg;
    sley_status st = execute(queued->plan ? queued->plan : &queued->lone.plan, &queued->args,
                             queued->has_epilogue ? &queued->epilogue : NULL, cancelled);
    sley_gmm_plan_destroy(queued->plan);
    return st;
}

static const sley_tensor *keep_view(sley_tensor *copy, const sley_tensor *view)
{
    return view ? memcpy(copy, view, sizeof *copy) : NULL;
}

static void keep_plan(struct queued *queued, sley_gmm_plan *plan)
{
    queued->plan = atomic_load(&plan->users) > 0 ? plan : NULL;
    if (queued->plan) {
        atomic_fetch_add(&plan->users, 1);
        return;
    }
    memcpy(&queued->lone, plan, sizeof queued->lone);
    queued->lone.plan.group = queued->lone.group;
}

static sley_status enqueue(sley_gmm_plan *plan, const sley_gmm_args *args,
                           const struct sley_epilogue *epilogue, sley_stream *stream)
{
    size_t x_bytes = args->x_count * sizeof(sley_tensor);
    size_t y_bytes = args->y_count * sizeof(sley_tensor);
    void *payload = NULL;
    sley_status st = sley_order_reserve(plan->comm, stream, run_queued,
                                        sizeof(struct queued) + x_bytes + y_bytes, &payload);
    if (st != SLEY_OK)
        return st;
    struct queued *queued = payload;
    keep_plan(queued, plan);
    queued->args = *args;
    queued->args.x = memcpy(queued->views, args->x, x_bytes);
    queued->args.y = memcpy(queued->views + args->x_count, args->y, y_bytes);
    queued->args.rows = keep_view(&queued->rows, args->rows);
    queued->args.split = keep_view(&queued->split, args->split);
    queued->args.gathered = keep_view(&queued->gathered, args->gathered);
    queued->args.norm = NULL;
    queued->has_epilogue = epilogue;
    if (epilogue)
        queued->epilogue = *epilogue;
    sley_order_commit(stream);
    return SLEY_OK;
}

sley_status sley_gmm_refuse(sley_comm *comm, sley_gmm_collective collective, sley_status st,
                            sley_stream *stream)
{
    return collective == SLEY_GMM_LOCAL
               ? st
               : sley_order_refuse(comm, stream, sley_gmm_call_kind(collective));
}

sley_status sley_gmm_submit(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream)
{
    if (plan->backend)
        return plan->backend->gmm(plan, args, stream);
    struct sley_epilogue norm;
    sley_status st = sley_gmm_args_check(plan, &norm, args);
    if (st != SLEY_OK)
        return sley_gmm_refuse(plan->comm, plan->collective, st, stream);
    const struct sley_epilogue *epilogue = args->norm ? &norm : NULL;
    if (stream || sley_group_is_open())
        return enqueue(plan, args, epilogue, stream);
    sley_order_drain(plan->comm);
    return execute(plan, args, epilogue, false);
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
    return st == SLEY_OK ? sley_gmm_submit(plan, &args, stream)
                         : sley_gmm_refuse(plan->comm, plan->collective, st, stream);
}
