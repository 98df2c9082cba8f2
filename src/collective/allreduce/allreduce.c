#include "collective/allreduce/merge.h"

#include "base/fpmode.h"
#include "base/tensor.h"
#include "collective/planner/planner.h"
#include "comm/buffers.h"

static sley_status reduce_alone(const struct sley_call *call, const struct sley_allreduce *job)
{
    struct sley_reduction reduction = sley_run_reduction(job, 1, &job->src, job->count);
    reduction.dst = job->dst;
    sley_reduce_local(call->comm->family, &reduction);
    return SLEY_OK;
}

static sley_status carry_out(const struct sley_call *call, struct sley_request *request)
{
    const struct sley_allreduce *job = (const struct sley_allreduce *)request;
    const sley_choice *choice = job->choice;
    if (call->comm->size == 1)
        return reduce_alone(call, job);
    const struct sley_method *method = sley_method_of(choice->algorithm);
    if (method->across)
        return sley_allreduce_across(call, job);
    struct sley_run run;
    bool done = false;
    sley_status st = sley_run_open(&run, call, job, choice);
    if (st == SLEY_OK && choice->windows == SLEY_WINDOWS_DIRECT)
        st = sley_run_in_windows(&run, choice->algorithm == SLEY_ALGORITHM_TWO_SHOT_GET, &done);
    return st != SLEY_OK || done ? st : method->run(&run);
}

sley_status sley_allreduce_step(const struct sley_call *call, struct sley_allreduce *job)
{
    sley_status st = carry_out(call, &job->request);
    /* The caller goes on to write its buffers, which may be lent. */
    return st == SLEY_OK ? sley_comm_settle(call->comm) : st;
}

static sley_status plan_and_run(sley_comm *comm, struct sley_allreduce *job, bool cancelled)
{
    sley_status st = sley_plan(comm, &job->choice, job->count, job->dtype, job->op);
    if (st != SLEY_OK) {
        sley_call_skip(comm, SLEY_CALL_ALLREDUCE, sley_last_error());
        return st;
    }
    job->request.stamp.width = sley_choice_pack(job->choice);
    return sley_request_run(comm, &job->request, cancelled);
}

sley_status sley_allreduce_run(sley_comm *comm, void *job, bool cancelled)
{
    sley_fpmode mode = sley_fpmode_enter();
    sley_status st = plan_and_run(comm, job, cancelled);
    sley_fpmode_leave(mode);
    return st;
}

static sley_status check_job(sley_comm *comm, struct sley_allreduce *job, bool on_device)
{
    if (sley_request_elements(&job->request, &job->bytes, job->count, job->dtype, 1) != SLEY_OK ||
        sley_request_op(&job->request, comm, job->op) != SLEY_OK)
        return SLEY_EINVAL;
    job->op = job->request.stamp.op;
    if (job->count > 0 && (!job->dst || !job->src))
        return sley_fail_null(job->dst ? "src" : "dst");
    struct sley_span dst = {(uintptr_t)job->dst, (uintptr_t)job->dst + job->bytes};
    struct sley_span src = {(uintptr_t)job->src, (uintptr_t)job->src + job->bytes};
    if (job->dst != job->src && sley_spans_overlap(dst, src))
        return sley_fail(SLEY_EINVAL, "dst overlaps src without being the same buffer");
    if (on_device)
        return SLEY_OK;
    sley_status st = sley_comm_check_span(comm, dst, SLEY_ACCESS_READ_WRITE, "dst");
    return st == SLEY_OK ? sley_comm_check_span(comm, src, SLEY_ACCESS_READ, "src") : st;
}

sley_status sley_allreduce(sley_comm *comm, void *dst, const void *src, size_t count,
                           sley_dtype dtype, sley_op op, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_allreduce job = {.request = {carry_out, .stamp.kind = SLEY_CALL_ALLREDUCE},
                                 .dst = dst,
                                 .src = src,
                                 .count = count,
                                 .dtype = dtype,
                                 .op = op};
    const struct sley_backend *backend = sley_stream_backend(stream);
    if (check_job(comm, &job, backend) != SLEY_OK)
        return sley_order_refuse(comm, stream, SLEY_CALL_ALLREDUCE);
    if (backend)
        return backend->allreduce(comm, stream, &job);
    if (sley_group_is_open() && sley_allreduce_merges(&job))
        return sley_group_add_to_batch(comm, stream, &sley_allreduce_merger, &job, sizeof job);
    return sley_order_submit(comm, stream, sley_allreduce_run, &job, sizeof job);
}
