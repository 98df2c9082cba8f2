/* Matmuls with their collectives, and norms. */
#include "fused.h"

#include "array.h"
#include "module.h"
#include "take.h"
#include "weights.h"

#define NORM_FIELDS 5

static void destroy_plan(void *plan)
{
    sley_gmm_plan_destroy(plan);
}

static const struct kind plan_kind = {"plan", destroy_plan};

const sley_norm *take_norm(struct call *call, struct norm_storage *storage)
{
    PyObject *tuple = take_object(call);
    if (!tuple || tuple == Py_None)
        return NULL;
    if (!PyTuple_Check(tuple) || PyTuple_Size(tuple) != NORM_FIELDS) {
        call_refuse(call, "norm must be a sley.Norm");
        return NULL;
    }
    PyObject *fields[NORM_FIELDS];
    for (int i = 0; i < NORM_FIELDS; i++)
        fields[i] = PyTuple_GetItem(tuple, i);
    PyObject *const *args = call->args, *const *end = call->end;
    call->args = fields;
    call->end = fields + NORM_FIELDS;
    sley_norm *norm = &storage->norm;
    *norm = (sley_norm){.size = sizeof *norm};
    norm->weight = take_optional(call, &storage->weight, "the norm's weight", READ);
    norm->residual = take_optional(call, &storage->residual, "residual", READ);
    norm->residual_out = take_optional(call, &storage->residual_out, "residual_out", WRITE);
    norm->epsilon = take_double(call, "epsilon");
    norm->weight_offset = take_double(call, "weight_offset");
    call->args = args;
    call->end = end;
    return norm;
}

FUNCTION(plan_create)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_turn(call, comm);
    call->lends = true;
    sley_gmm_desc desc = {.size = sizeof desc};
    desc.collective = take_int(call, "collective");
    struct handle *packed = take_packed(call);
    desc.packed = object_of(packed);
    if (packed)
        desc.groups = packed->groups;
    else
        desc.weight = take_stack(call, "weight", 2, &desc.groups);
    desc.bias = take_for_groups(call, "bias", 1, desc.groups);
    desc.activation = take_int(call, "activation");
    desc.up = take_for_groups(call, "up", 2, desc.groups);
    desc.up_bias = take_for_groups(call, "up_bias", 1, desc.groups);
    PyObject *kept = call->failed ? NULL : call_objects(call);
    call_keep(call, kept);
    sley_gmm_plan *plan = NULL;
    if (!SUCCEEDS(call, sley_gmm_plan_create(&plan, object_of(comm), &desc)))
        return NULL;
    struct handle *handle = handle_new(&plan_kind, plan, comm, kept);
    if (handle)
        handle->is_local = desc.collective == SLEY_GMM_LOCAL;
    return (PyObject *)handle;
}

static void take_turn_for(struct call *call, struct handle *handle, bool is_local)
{
    if (is_local)
        take_turn(call, handle);
    else
        take_collective_turn(call, handle);
}

FUNCTION(plan_run)
{
    struct handle *plan = take_handle(call, &plan_kind);
    take_turn_for(call, plan, plan && plan->is_local);
    sley_stream *stream = take_stream(call);
    sley_gmm_args args = {.size = sizeof args};
    sley_tensor rows, split, gathered;
    struct norm_storage norm;
    args.y = take_tensors(call, "y", WRITE, &args.y_count);
    args.x = take_tensors(call, "x", READ, &args.x_count);
    args.rows = take_optional(call, &rows, "rows", READ);
    args.split = take_optional(call, &split, "split", READ);
    args.gathered = take_optional(call, &gathered, "gathered", WRITE);
    args.norm = take_norm(call, &norm);
    return RUN(call, sley_gmm_run(object_of(plan), &args, stream));
}

typedef sley_status matmul_fn(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                              const sley_tensor *weight, const sley_matmul_options *options,
                              sley_stream *stream);

FUNCTION(matmul)
{
    static matmul_fn *const forms[] = {[SLEY_GMM_ALLREDUCE] = sley_matmul_allreduce,
                                       [SLEY_GMM_LOCAL] = sley_matmul,
                                       [SLEY_GMM_REDUCE_SCATTER] = sley_matmul_reduce_scatter,
                                       [SLEY_GMM_ALLGATHER] = sley_allgather_matmul};
    struct handle *comm = take_handle(call, &comm_kind);
    unsigned form = take_int(call, "collective");
    if (form >= sizeof forms / sizeof *forms)
        call_refuse(call, "collective is not a sley.Collective");
    take_turn_for(call, comm, form == SLEY_GMM_LOCAL);
    sley_stream *stream = take_stream(call);
    sley_tensor y = take_tensor(call, "y", WRITE);
    sley_tensor x = take_tensor(call, "x", READ);
    sley_matmul_options options = {.size = sizeof options};
    sley_tensor plain, bias, up, up_bias, split, gathered;
    struct norm_storage norm;
    options.packed = object_of(take_packed(call));
    const sley_tensor *weight = options.packed ? NULL : take_optional(call, &plain, "weight", READ);
    options.bias = take_optional(call, &bias, "bias", READ);
    options.activation = take_int(call, "activation");
    options.up = take_optional(call, &up, "up", READ);
    options.up_bias = take_optional(call, &up_bias, "up_bias", READ);
    options.split = take_optional(call, &split, "split", READ);
    options.gathered = take_optional(call, &gathered, "gathered", WRITE);
    options.norm = take_norm(call, &norm);
    return RUN(call, forms[form](object_of(comm), &y, &x, weight, &options, stream));
}

static PyObject *run_norm(struct call *call, bool is_local)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_turn_for(call, comm, is_local);
    sley_stream *stream = take_stream(call);
    sley_tensor y = take_tensor(call, "y", WRITE);
    sley_tensor x = take_tensor(call, "x", READ);
    struct norm_storage storage;
    const sley_norm *norm = take_norm(call, &storage);
    return RUN(call, (is_local ? sley_rms_norm : sley_allreduce_norm)(object_of(comm), &y, &x, norm,
                                                                      stream));
}

FUNCTION(rms_norm)
{
    return run_norm(call, true);
}

FUNCTION(allreduce_norm)
{
    return run_norm(call, false);
}

PyMethodDef fused_functions[] = {ENTRY(plan_create), ENTRY(plan_run),       ENTRY(matmul),
                                 ENTRY(rms_norm),    ENTRY(allreduce_norm), {0}};
