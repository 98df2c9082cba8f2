/* From the caller's views of device memory to a problem that the multiplier can run. The host's
 * checks come first, on copies of the views. */
#include "device/gmm.h"

#include "base/memory.h"
#include "device/multiplier.h"
#include "device/pointer.h"
#include "device/stream.h"
#include "fused/args.h"
#include "fused/run.h"

#include <stdlib.h>
#include <string.h>

/* Tiles are this tall unless the slots are small, and as wide as fits one. */
#define TILE_ROWS 1024
#define ROW_UNIT 128

static sley_status fail_on_host_only(const char *what)
{
    return sley_fail(SLEY_EUNSUPPORTED, "%s runs only in host memory, and the weights are on a GPU",
                     what);
}

static void copy_views(sley_tensor *copies, const sley_tensor *views, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        copies[i] = sley_tensor_as_host(&views[i]);
}

/* For views that have passed the host's checks. */
static sley_status check_views(const struct sley_attachment *self, const sley_tensor *views,
                               int64_t count, const char *name)
{
    for (int i = 0; i < count; i++) {
        const sley_tensor *view = &views[i];
        struct sley_span span = view->dtype ? sley_tensor_span(view) : (struct sley_span){0};
        int64_t row_stride = 0;
        if (span.low == span.high)
            continue;
        if (view->memory != SLEY_MEMORY_CUDA)
            return sley_fail(SLEY_EINVAL, "%s[%d] is in host memory, but the plan is for a GPU",
                             name, i);
        if ((uintptr_t)view->data % sley_dtype_size(view->dtype) != 0)
            return sley_fail(SLEY_EINVAL, "%s[%d] is not aligned to its type, as a GPU needs", name,
                             i);
        if (!sley_multiplier_row_stride(&row_stride, view))
            return sley_fail(SLEY_EUNSUPPORTED,
                             "the rows of %s[%d] are not evenly spaced, as a GPU needs", name, i);
        sley_status st = sley_device_check_span(self->device, span, name);
        if (st != SLEY_OK)
            return st;
    }
    return SLEY_OK;
}

static sley_status check_factors(const struct sley_attachment *self, const sley_tensor *views,
                                 int64_t count, const char *name)
{
    sley_status st = check_views(self, views, count, name);
    for (int i = 0; st == SLEY_OK && i < count; i++) {
        struct sley_gpu_matrix matrix;
        int64_t row_stride = 0;
        sley_multiplier_row_stride(&row_stride, &views[i]);
        if (!sley_multiplier_takes(&matrix, views[i].data, sley_view_rows(&views[i]),
                                   sley_view_width(&views[i]), row_stride,
                                   sley_view_step(&views[i])))
            st = sley_fail(SLEY_EUNSUPPORTED,
                           "on a GPU, %s[%d] must have dense rows or dense columns, which ascend",
                           name, i);
    }
    return st;
}

static sley_status make_plan(sley_gmm_plan **plan, sley_comm *comm, const sley_gmm_desc *desc)
{
    sley_gmm_desc copy = *desc;
    int64_t groups = desc->groups >= 1 && desc->groups <= SLEY_MAX_GROUPS ? desc->groups : 0;
    sley_tensor *views = sley_alloc((2 * groups + 1) * sizeof *views, "a plan's views");
    if (!views)
        return SLEY_ENOMEM;
    copy_views(views, desc->weight, groups);
    copy_views(views + groups, desc->bias, desc->bias ? groups : 0);
    copy.weight = views;
    copy.bias = desc->bias ? views + groups : NULL;
    sley_status st = sley_gmm_plan_make(plan, comm, &copy, &sley_cuda_backend);
    free(views);
    return st;
}

sley_status sley_device_plan(sley_gmm_plan **out, sley_comm *comm, const sley_gmm_desc *desc)
{
    struct sley_attachment *self = sley_attachment_of(comm);
    if (desc->activation == SLEY_ACTIVATION_SWIGLU)
        return fail_on_host_only("a matmul with an activation");
    if (desc->collective == SLEY_GMM_REDUCE_SCATTER || desc->collective == SLEY_GMM_ALLGATHER)
        return fail_on_host_only("a matmul with a reduce-scatter or an allgather");
    sley_gmm_plan *plan = NULL;
    sley_status st = make_plan(&plan, comm, desc);
    if (st == SLEY_OK)
        st = check_factors(self, desc->weight, desc->groups, "weight");
    if (st == SLEY_OK && desc->bias)
        st = check_views(self, desc->bias, desc->groups, "bias");
    if (st == SLEY_OK)
        st = sley_multiplier_get(self);
    if (st != SLEY_OK) {
        sley_gmm_plan_destroy(plan);
        return st;
    }
    int64_t floats = self->multiplier->slot_floats;
    plan->tiling = (struct sley_tiling){
        sley_min(TILE_ROWS, floats / TILE_ROWS / ROW_UNIT * ROW_UNIT), ROW_UNIT, floats};
    *out = plan;
    return SLEY_OK;
}

/* Point a run at its own lists, wherever it now lies. Returns x's. */
static sley_tensor *relink(struct sley_device_run *run)
{
    run->plan.group = (struct sley_plan_group *)run->lists;
    sley_tensor *views = (sley_tensor *)(run->plan.group + run->plan.groups);
    run->problem.plan = &run->plan;
    run->problem.x.views = views;
    run->problem.y.views = views + run->x_count;
    return views;
}

static sley_status launch_run(struct sley_launch *launch)
{
    struct sley_device_run *run = (struct sley_device_run *)launch;
    relink(run);
    return sley_multiplier_run(launch, &run->problem);
}

static int64_t usable_count(const sley_gmm_plan *plan, const sley_tensor *views, int64_t count)
{
    return views && (count == 1 || count == plan->groups) ? count : 0;
}

/* Check the arguments into the run, and give the bytes of it that are in use. */
static sley_status pose(struct sley_device_run *run, size_t *bytes, const sley_gmm_plan *plan,
                        const sley_gmm_args *given)
{
    if (given->norm)
        return fail_on_host_only("a matmul with a norm");
    if (given->rows && given->rows->memory == SLEY_MEMORY_CUDA)
        return sley_fail(SLEY_EUNSUPPORTED,
                         "rows is in CUDA memory, but cuBLASLt needs its sizes from the host");
    memcpy(&run->plan, plan, sizeof *plan);
    run->x_count = usable_count(plan, given->x, given->x_count);
    int64_t y_count = usable_count(plan, given->y, given->y_count);
    sley_tensor *views = relink(run);
    memcpy(run->plan.group, plan->group, plan->groups * sizeof *plan->group);
    copy_views(views, given->x, run->x_count);
    copy_views(views + run->x_count, given->y, y_count);
    *bytes = (char *)(views + run->x_count + y_count) - (char *)run;

    sley_gmm_args args = *given;
    args.x = given->x ? views : NULL;
    args.y = given->y ? views + run->x_count : NULL;
    struct sley_epilogue unused;
    sley_status st = sley_gmm_args_check(plan, &unused, &args);
    if (st == SLEY_OK)
        st = check_factors(run->launch.self, given->x, given->x_count, "x");
    if (st == SLEY_OK)
        st = check_views(run->launch.self, given->y, given->y_count, "y");
    return st == SLEY_OK ? sley_problem_pose(&run->problem, &run->plan, &args) : st;
}

sley_status sley_device_gmm(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream)
{
    sley_comm *comm = plan->comm;
    const struct sley_attachment *self = sley_attachment_of(comm);
    struct sley_device_run *run = self->multiplier->run;
    size_t bytes = 0;
    sley_status st =
        sley_stream_backend(stream)
            ? sley_launch_prepare(&run->launch, comm, stream, launch_run)
            : sley_fail(SLEY_EINVAL, "the plan is for a GPU, so it needs a CUDA stream");
    if (st == SLEY_OK)
        st = pose(run, &bytes, plan, args);
    if (st != SLEY_OK)
        return sley_gmm_refuse(comm, plan->collective, st, stream);
    /* cuBLASLt may load a kernel, which waits for those that wait for the peers. */
    run->launch.may_block = self->has_thread_peers;
    if (plan->collective != SLEY_GMM_LOCAL) {
        run->launch.stamp = sley_problem_stamp(&run->problem);
        run->launch.meets = self->context_shared;
    }
    return sley_launch_submit(&run->launch, bytes);
}
