/* The calls of <sley/norm.h>. Where ranks cannot share out the rows, the allreduce goes a stretch
 * of whole rows at a time, each by the planner's choice, and each is normed while still in cache.
 */
#include "base/fpmode.h"
#include "collective/allreduce/merge.h"
#include "collective/planner/planner.h"
#include "comm/buffers.h"
#include "fused/norm_shared.h"
#include "fused/rows.h"

#include <inttypes.h>
#include <string.h>

/* For each thread of a rank. */
#define STRETCH_BYTES (INT64_C(2) << 20)

static sley_status make_job(struct sley_norm_job *job, sley_comm *comm, const sley_tensor *y,
                            const sley_tensor *x, const sley_norm *norm)
{
    sley_status st = sley_tensor_check(y, "y", -1);
    if (st == SLEY_OK)
        st = sley_tensor_check(x, "x", -1);
    if (st == SLEY_OK)
        st = sley_epilogue_read(&job->epilogue, comm, norm, y);
    if (st == SLEY_OK)
        st = sley_epilogue_check_rows(x, "x", y, false);
    if (st == SLEY_OK && !sley_tensor_distinct(y))
        st = sley_fail(SLEY_EINVAL, "the strides of y make its elements overlap");
    if (st == SLEY_OK)
        st = sley_epilogue_check_apart(y, "y", x, "x", true);
    if (st == SLEY_OK && job->epilogue.residual_out.data)
        st = sley_epilogue_check_apart(&job->epilogue.residual_out, "norm.residual_out", x, "x",
                                       false);
    if (st == SLEY_OK)
        st = sley_comm_check_views(comm, y, 1, SLEY_ACCESS_READ_WRITE, "y");
    if (st == SLEY_OK)
        st = sley_comm_check_views(comm, x, 1, SLEY_ACCESS_READ, "x");
    if (st != SLEY_OK)
        return st;
    job->y = *y;
    job->x = *x;
    return sley_comm_team(comm, &job->team);
}

static sley_status run_alone(sley_comm *comm, void *arg, bool cancelled)
{
    const struct sley_norm_job *job = arg;
    if (cancelled)
        return sley_fail_cancelled();
    sley_epilogue_rows(&job->epilogue, comm, job->team, &job->y, &job->x, 0,
                       sley_view_rows(&job->y));
    return SLEY_OK;
}

sley_status sley_rms_norm(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                          const sley_norm *norm, sley_stream *stream)
{
    struct sley_norm_job job;
    sley_status st = sley_comm_check(comm);
    if (st == SLEY_OK)
        st = make_job(&job, comm, y, x, norm);
    return st == SLEY_OK ? sley_order_submit(comm, stream, run_alone, &job, sizeof job) : st;
}

static sley_status check_dense(const sley_tensor *view, const char *name)
{
    int64_t wanted = 1;
    for (int d = view->ndim - 1; d >= 0 && sley_tensor_count(view, view->ndim) > 0; d--) {
        if (view->shape[d] > 1 && view->stride[d] != wanted)
            return sley_fail(SLEY_EINVAL,
                             "%s has stride %" PRId64 " in dimension %d; an allreduce needs it "
                             "dense, with %" PRId64,
                             name, view->stride[d], d, wanted);
        wanted *= view->shape[d];
    }
    return SLEY_OK;
}

/* Plan the allreduce of the stretch that starts at row `first`, and find where that ends. */
static sley_status plan_stretch(sley_comm *comm, struct sley_allreduce *sum, int64_t *end,
                                const struct sley_norm_job *job, int64_t first)
{
    int64_t rows = sley_view_rows(&job->y);
    int64_t row_bytes = sley_view_width(&job->y) * (int64_t)sley_dtype_size(job->y.dtype);
    int64_t most =
        row_bytes > 0 ? sley_div_up(STRETCH_BYTES * comm->control->most_threads, row_bytes) : rows;
    *end = sley_min(first + most, rows);
    *sum = (struct sley_allreduce){.dst = job->y.data,
                                   .src = job->x.data,
                                   .count = (*end - first) * sley_view_width(&job->y),
                                   .bytes = (*end - first) * row_bytes,
                                   .dtype = job->y.dtype,
                                   .op = SLEY_SUM};
    if (first > 0) {
        sum->dst = (char *)sum->dst + first * row_bytes;
        sum->src = (const char *)sum->src + first * row_bytes;
    }
    return sley_plan(comm, &sum->choice, sum->count, sum->dtype, sum->op);
}

/* `sum` is planned, for the rows up to `end`. */
static sley_status run_stretches(const struct sley_call *call, const struct sley_norm_job *job,
                                 struct sley_allreduce *sum, int64_t end)
{
    for (int64_t first = 0;;) {
        sley_status st = sley_allreduce_step(call, sum);
        if (st != SLEY_OK)
            return st;
        sley_epilogue_rows(&job->epilogue, call->comm, job->team, &job->y, &job->y, first, end);
        if (end == sley_view_rows(&job->y))
            return SLEY_OK;
        first = end;
        st = plan_stretch(call->comm, sum, &end, job, first);
        if (st != SLEY_OK)
            return st;
    }
}

static struct sley_stamp stamp_of(const struct sley_norm_job *job)
{
    const struct sley_epilogue *norm = &job->epilogue;
    uint64_t epsilon = 0;
    uint32_t offset = 0;
    memcpy(&epsilon, &norm->epsilon, sizeof epsilon);
    memcpy(&offset, &norm->weight_offset, sizeof offset);
    return (struct sley_stamp){
        .kind = SLEY_CALL_ALLREDUCE_NORM,
        .dtype = job->y.dtype,
        .out_dtype = norm->residual.dtype,
        .op = (uint32_t)sley_mix(sley_mix(sley_mix(0, epsilon), offset), norm->weight.dtype),
        .count = sley_view_rows(&job->y),
        .detail = sley_view_width(&job->y)};
}

static sley_status sum_and_norm(sley_comm *comm, const struct sley_norm_job *job, bool cancelled)
{
    struct sley_allreduce sum;
    struct sley_exchange *exchange = NULL;
    int64_t end = 0;
    sley_status st = sley_norm_shares(comm, &exchange, job);
    if (st == SLEY_OK && !exchange)
        st = plan_stretch(comm, &sum, &end, job, 0);
    if (st != SLEY_OK) {
        sley_call_skip(comm, SLEY_CALL_ALLREDUCE_NORM, sley_last_error());
        return st;
    }
    struct sley_stamp stamp = stamp_of(job);
    stamp.width = exchange ? 0 : sley_choice_pack(sum.choice);
    struct sley_call call;
    st = sley_call_begin(&call, comm, &stamp, cancelled);
    if (st != SLEY_OK)
        return st;
    return sley_call_end(&call, exchange ? sley_norm_run_shared(&call, exchange, job)
                                         : run_stretches(&call, job, &sum, end));
}

static sley_status run_with_peers(sley_comm *comm, void *job, bool cancelled)
{
    sley_fpmode mode = sley_fpmode_enter();
    sley_status st = sum_and_norm(comm, job, cancelled);
    sley_fpmode_leave(mode);
    return st;
}

sley_status sley_allreduce_norm(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                const sley_norm *norm, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_norm_job job;
    if (make_job(&job, comm, y, x, norm) != SLEY_OK || check_dense(y, "y") != SLEY_OK ||
        check_dense(x, "x") != SLEY_OK)
        return sley_order_refuse(comm, stream, SLEY_CALL_ALLREDUCE_NORM);
    return sley_order_submit(comm, stream, run_with_peers, &job, sizeof job);
}
