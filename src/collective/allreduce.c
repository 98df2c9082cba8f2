#include "collective/allreduce.h"

#include "base/fpmode.h"
#include "base/tensor.h"
#include "kernel/reduce.h"

/* One-shot saves a round of signals, but every rank reads all ranks' inputs. This bounds their
 * total, and is far below a staging slot. */
#define ONE_SHOT_BYTES 32768

static sley_status reduce_alone(const struct sley_call *call, const struct sley_allreduce *job)
{
    sley_reduce_local(call->comm->family, &(struct sley_reduction){.dst = job->dst,
                                                                   .dst_dtype = job->dtype,
                                                                   .src_dtype = job->dtype,
                                                                   .op = job->op,
                                                                   .sources = 1,
                                                                   .src = &job->src,
                                                                   .count = job->count});
    return SLEY_OK;
}

static sley_status run_allreduce(sley_comm *comm, void *arg, bool cancelled)
{
    const struct sley_allreduce *job = arg;
    struct sley_stamp stamp = {
        .kind = SLEY_CALL_ALLREDUCE, .dtype = job->dtype, .op = job->op, .count = job->count};
    struct sley_call call;
    sley_status st = sley_call_begin(&call, comm, &stamp, cancelled);
    if (st != SLEY_OK)
        return st;
    sley_fpmode mode = sley_fpmode_enter();
    if (comm->size == 1)
        st = reduce_alone(&call, job);
    else if (job->bytes <= SLEY_EXCHANGE_INLINE || job->bytes <= ONE_SHOT_BYTES / comm->size)
        st = sley_allreduce_one_shot(&call, job);
    else
        st = sley_allreduce_two_shot(&call, job);
    sley_fpmode_leave(mode);
    return sley_call_end(&call, st);
}

static sley_status check_job(struct sley_allreduce *job)
{
    size_t size = sley_dtype_size(job->dtype);
    if (size == 0)
        return sley_fail(SLEY_EINVAL, "dtype is %d, which is not a type", (int)job->dtype);
    if ((unsigned)job->op > SLEY_MAX)
        return sley_fail(SLEY_EINVAL, "op is %d, which is not a reduction", (int)job->op);
    if (job->count > SLEY_MAX_EXTENT || job->count * size > SLEY_MAX_EXTENT)
        return sley_fail(SLEY_EINVAL, "count is %zu, which is past the limit of 2^56 bytes",
                         job->count);
    job->bytes = (int64_t)(job->count * size);
    if (job->count > 0 && (!job->dst || !job->src))
        return sley_fail_null(job->dst ? "src" : "dst");
    struct sley_span dst = {(uintptr_t)job->dst, (uintptr_t)job->dst + job->bytes};
    struct sley_span src = {(uintptr_t)job->src, (uintptr_t)job->src + job->bytes};
    if (job->dst != job->src && sley_spans_overlap(dst, src))
        return sley_fail(SLEY_EINVAL, "dst overlaps src without being the same buffer");
    return SLEY_OK;
}

sley_status sley_allreduce(sley_comm *comm, void *dst, const void *src, size_t count,
                           sley_dtype dtype, sley_op op, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_allreduce job = {.dst = dst, .src = src, .count = count, .dtype = dtype, .op = op};
    if (check_job(&job) != SLEY_OK)
        return sley_order_refuse(comm, stream, SLEY_CALL_ALLREDUCE);
    return sley_order_submit(comm, stream, run_allreduce, &job, sizeof job);
}
