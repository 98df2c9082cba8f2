#include "fused/epilogue.h"

#include "base/fpmode.h"
#include "base/options.h"
#include "comm/buffers.h"
#include "fused/rows.h"
#include "kernel/epilogue.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define DEFAULT_EPSILON 1e-6

/* Fewer elements than this are done before other threads could start. */
#define SHARED_ELEMENTS 16384

static sley_status check_columns(const sley_tensor *view, const char *name, const sley_tensor *y,
                                 bool or_f32)
{
    if (view->dtype != y->dtype && !(or_f32 && view->dtype == SLEY_F32))
        return sley_fail(SLEY_EINVAL, "%s is %s; it must be y's type, %s%s", name,
                         sley_dtype_name(view->dtype), sley_dtype_name(y->dtype),
                         or_f32 ? ", or fp32" : "");
    if (view->ndim == 0)
        return sley_fail(SLEY_EINVAL, "%s has no dimensions", name);
    if (sley_view_width(view) != sley_view_width(y))
        return sley_fail(SLEY_EINVAL,
                         "the last dimension of %s is %" PRId64 ", but y's is %" PRId64, name,
                         sley_view_width(view), sley_view_width(y));
    if (sley_view_step(view) != 1 && sley_view_width(view) > 1 && sley_view_rows(view) > 0)
        return sley_fail(SLEY_EINVAL,
                         "the last dimension of %s has stride %" PRId64 "; a norm needs 1", name,
                         sley_view_step(view));
    return SLEY_OK;
}

sley_status sley_epilogue_check_rows(const sley_tensor *view, const char *name,
                                     const sley_tensor *y, bool or_f32)
{
    sley_status st = check_columns(view, name, y, or_f32);
    if (st == SLEY_OK && sley_view_rows(view) != sley_view_rows(y))
        return sley_fail(SLEY_EINVAL, "%s has %" PRId64 " rows, but y has %" PRId64, name,
                         sley_view_rows(view), sley_view_rows(y));
    return st;
}

static bool are_same(const sley_tensor *a, const sley_tensor *b)
{
    bool same = a->data == b->data && a->ndim == b->ndim;
    for (int d = 0; same && d < a->ndim; d++)
        same = a->shape[d] == b->shape[d] && (a->stride[d] == b->stride[d] || a->shape[d] == 1);
    return same;
}

sley_status sley_epilogue_check_apart(const sley_tensor *a, const char *a_name,
                                      const sley_tensor *b, const char *b_name, bool may_be_same)
{
    if (!sley_tensors_collide(a, b) || (may_be_same && are_same(a, b)))
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "%s overlaps %s%s", a_name, b_name,
                     may_be_same ? " without being the same view" : "");
}

static sley_status check_residual(const sley_comm *comm, const sley_tensor *view, const char *name,
                                  const sley_tensor *y, sley_access access)
{
    if (!view)
        return sley_fail_null(name);
    sley_status st = sley_tensor_check(view, name, -1);
    if (st == SLEY_OK)
        st = sley_epilogue_check_rows(view, name, y, true);
    if (st == SLEY_OK)
        st = sley_epilogue_check_apart(y, "y", view, name, false);
    return st == SLEY_OK ? sley_comm_check_views(comm, view, 1, access, name) : st;
}

static sley_status check_residuals(const sley_comm *comm, const sley_norm *norm,
                                   const sley_tensor *y)
{
    const sley_tensor *out = norm->residual_out;
    sley_status st = check_residual(comm, norm->residual, "norm.residual", y, SLEY_ACCESS_READ);
    if (st == SLEY_OK)
        st = check_residual(comm, out, "norm.residual_out", y, SLEY_ACCESS_READ_WRITE);
    if (st != SLEY_OK)
        return st;
    if (out->dtype != norm->residual->dtype)
        return sley_fail(SLEY_EINVAL, "norm.residual_out is %s, but norm.residual is %s",
                         sley_dtype_name(out->dtype), sley_dtype_name(norm->residual->dtype));
    if (!sley_tensor_distinct(out))
        return sley_fail(SLEY_EINVAL, "the strides of norm.residual_out make its elements overlap");
    return sley_epilogue_check_apart(out, "norm.residual_out", norm->residual, "norm.residual",
                                     true);
}

static sley_status check_weight(const sley_comm *comm, const sley_norm *norm, const sley_tensor *y)
{
    const char *name = "norm.weight";
    sley_status st = sley_tensor_check(norm->weight, name, -1);
    if (st == SLEY_OK && norm->weight->ndim != 1)
        st = sley_fail(SLEY_EINVAL, "%s has %d dimensions; it must be [N]", name,
                       norm->weight->ndim);
    if (st == SLEY_OK)
        st = check_columns(norm->weight, name, y, true);
    if (st == SLEY_OK)
        st = sley_epilogue_check_apart(y, "y", norm->weight, name, false);
    if (st == SLEY_OK && norm->residual_out)
        st = sley_epilogue_check_apart(norm->residual_out, "norm.residual_out", norm->weight, name,
                                       false);
    return st == SLEY_OK ? sley_comm_check_views(comm, norm->weight, 1, SLEY_ACCESS_READ, name)
                         : st;
}

static sley_status check_numbers(const sley_norm *norm, const sley_tensor *y)
{
    if (!sley_dtype_is_matmul(y->dtype))
        return sley_fail(SLEY_EINVAL, "y is %s; a norm needs fp16, bf16 or fp32",
                         sley_dtype_name(y->dtype));
    if (!isfinite(norm->epsilon) || norm->epsilon < 0)
        return sley_fail(SLEY_EINVAL, "norm.epsilon is %g; it must be finite and not negative",
                         norm->epsilon);
    if (!isfinite(norm->weight_offset) || fabs(norm->weight_offset) > FLT_MAX)
        return sley_fail(SLEY_EINVAL, "norm.weight_offset is %g, which is not a finite fp32",
                         norm->weight_offset);
    return SLEY_OK;
}

sley_status sley_epilogue_read(struct sley_epilogue *epilogue, const sley_comm *comm,
                               const sley_norm *given, const sley_tensor *y)
{
    sley_norm norm;
    sley_status st = sley_options_read(&norm, sizeof norm, given, "sley_norm");
    if (st == SLEY_OK)
        st = check_numbers(&norm, y);
    if (st == SLEY_OK)
        st = check_columns(y, "y", y, false);
    if (st == SLEY_OK && (norm.residual || norm.residual_out))
        st = check_residuals(comm, &norm, y);
    if (st == SLEY_OK && norm.weight)
        st = check_weight(comm, &norm, y);
    if (st != SLEY_OK)
        return st;
    const sley_tensor none = {0};
    epilogue->residual_out = norm.residual_out ? *norm.residual_out : none;
    epilogue->residual = norm.residual ? *norm.residual : none;
    epilogue->weight = norm.weight ? *norm.weight : none;
    epilogue->epsilon = norm.epsilon == 0 ? DEFAULT_EPSILON : norm.epsilon;
    sley_fpmode mode = sley_fpmode_enter();
    epilogue->weight_offset = (float)norm.weight_offset;
    sley_fpmode_leave(mode);
    return SLEY_OK;
}

/* Null for a view that was not given. */
static void *row_of(const sley_tensor *view, int64_t row)
{
    return view->data ? sley_view_row(view, row, (int64_t)sley_dtype_size(view->dtype)) : NULL;
}

void sley_epilogue_row(const struct sley_epilogue *epilogue, const struct sley_family *family,
                       const sley_tensor *y, int64_t row, const void *sum)
{
    if (sley_view_width(y) == 0)
        return;
    family->epilogue->norm(
        &(struct sley_norm_row){.y = row_of(y, row),
                                .x = sum,
                                .dtype = y->dtype,
                                .residual_out = row_of(&epilogue->residual_out, row),
                                .residual = row_of(&epilogue->residual, row),
                                .weight = epilogue->weight.data,
                                .wide_residual = epilogue->residual.dtype == SLEY_F32,
                                .wide_weight = epilogue->weight.dtype == SLEY_F32,
                                .weight_offset = epilogue->weight_offset,
                                .epsilon = epilogue->epsilon,
                                .count = sley_view_width(y)});
}

struct job {
    const struct sley_epilogue *epilogue;
    const struct sley_family *family;
    const sley_tensor *y, *sums;
    int64_t begin, end;
    int64_t share; /* rows for each thread */
};

static void work(void *arg, int thread)
{
    const struct job *job = arg;
    int64_t begin = job->begin + thread * job->share;
    sley_fpmode mode = sley_fpmode_enter();
    for (int64_t row = begin; row < sley_min(begin + job->share, job->end); row++)
        sley_epilogue_row(job->epilogue, job->family, job->y, row, row_of(job->sums, row));
    sley_fpmode_leave(mode);
}

void sley_epilogue_rows(const struct sley_epilogue *epilogue, const sley_comm *comm,
                        struct sley_team *team, const sley_tensor *y, const sley_tensor *sums,
                        int64_t begin, int64_t end)
{
    struct job job = {epilogue, comm->family, y, sums, begin, end, end - begin};
    int64_t elements = job.share * sley_view_width(y);
    if (job.share > 1 && elements >= SHARED_ELEMENTS) {
        job.share = sley_div_up(job.share, sley_comm_threads(comm));
        sley_team_run(team, work, &job);
    } else if (elements > 0) {
        work(&job, 0);
    }
}
