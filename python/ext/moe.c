/* MoE dispatch and combine. */
#include "array.h"
#include "fused.h"
#include "module.h"
#include "take.h"

static void destroy_moe(void *moe)
{
    sley_moe_destroy(moe);
}

static void destroy_route(void *route)
{
    sley_moe_route_destroy(route);
}

static const struct kind moe_kind = {"placement of experts", destroy_moe};
static const struct kind route_kind = {"route", destroy_route};

FUNCTION(moe_create)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_turn(call, comm);
    sley_moe_desc desc = {.size = sizeof desc};
    sley_tensor placement;
    desc.experts = take_int64(call, "experts");
    desc.shared_experts = take_int64(call, "shared_experts");
    desc.tensor_ranks = take_int64(call, "tensor_ranks");
    desc.shared_ranks = take_int64(call, "shared_ranks");
    desc.placement = take_optional(call, &placement, "placement", READ);
    sley_moe *moe = NULL;
    if (!SUCCEEDS(call, sley_moe_create(&moe, object_of(comm), &desc)))
        return NULL;
    return (PyObject *)handle_new(&moe_kind, moe, comm, NULL);
}

/* The bytes of an array of int. */
FUNCTION(moe_local_experts)
{
    const sley_moe *moe = object_of(take_handle(call, &moe_kind));
    int rank = take_int(call, "rank");
    int slots = call->failed ? 0 : sley_moe_local_experts(moe, NULL, 0, rank);
    if (slots < 0)
        call_refuse(call, "there is no rank %d", rank);
    int *experts = call_alloc(call, slots, sizeof *experts);
    if (!experts)
        return NULL;
    sley_moe_local_experts(moe, experts, slots, rank);
    return PyBytes_FromStringAndSize((const char *)experts, (Py_ssize_t)(slots * sizeof *experts));
}

FUNCTION(route_create)
{
    struct handle *moe = take_handle(call, &moe_kind);
    take_turn(call, moe);
    sley_moe_route *route = NULL;
    if (!SUCCEEDS(call, sley_moe_route_create(&route, object_of(moe))))
        return NULL;
    return (PyObject *)handle_new(&route_kind, route, moe->parent, NULL);
}

FUNCTION(route_rows)
{
    const sley_moe_route *route = object_of(take_handle(call, &route_kind));
    return call->failed ? NULL : PyLong_FromLongLong(sley_moe_route_rows(route));
}

static sley_moe_route *take_route(struct call *call)
{
    struct handle *route = take_handle(call, &route_kind);
    take_collective_turn(call, route);
    return object_of(route);
}

FUNCTION(moe_dispatch)
{
    sley_moe_route *route = take_route(call);
    sley_stream *stream = take_stream(call);
    sley_moe_dispatch_args args = {.size = sizeof args};
    sley_tensor rows, scales, counts, origins, x, ids, mask;
    args.rows = take_optional(call, &rows, "rows", WRITE);
    args.x = take_optional(call, &x, "x", READ);
    args.ids = take_optional(call, &ids, "ids", READ);
    args.counts = take_optional(call, &counts, "counts", WRITE);
    args.origins = take_optional(call, &origins, "origins", WRITE);
    args.mask = take_optional(call, &mask, "mask", READ);
    args.scales = take_optional(call, &scales, "scales", WRITE);
    args.quantization = take_int(call, "quantization");
    return RUN(call, sley_moe_dispatch(route, &args, stream));
}

FUNCTION(moe_combine)
{
    sley_moe_route *route = take_route(call);
    sley_stream *stream = take_stream(call);
    sley_moe_combine_args args = {.size = sizeof args};
    sley_tensor y, rows, weights;
    struct norm_storage norm;
    args.y = take_optional(call, &y, "y", WRITE);
    args.rows = take_optional(call, &rows, "rows", READ);
    args.weights = take_optional(call, &weights, "weights", READ);
    args.norm = take_norm(call, &norm);
    return RUN(call, sley_moe_combine(route, &args, stream));
}

PyMethodDef moe_functions[] = {ENTRY(moe_create),
                               ENTRY(moe_local_experts),
                               ENTRY(route_create),
                               ENTRY(route_rows),
                               ENTRY(moe_dispatch),
                               ENTRY(moe_combine),
                               {0}};
