/* sley_moe_combine(): checks the arguments, and collects along the route. */
#include "fused/moe/collect.h"

#include "base/options.h"
#include "fused/moe/operands.h"

#include <inttypes.h>

static sley_status read_norm(struct sley_moe_collection *ops, const sley_comm *comm,
                             const sley_norm *norm)
{
    const sley_tensor *out = &ops->norm.residual_out;
    const char *name = "norm.residual_out";
    sley_status st = sley_epilogue_read(&ops->norm, comm, norm, &ops->y);
    if (st != SLEY_OK || !sley_operand_given(out))
        return st;
    st = sley_epilogue_check_apart(out, name, &ops->rows, "rows", false);
    if (st == SLEY_OK && sley_operand_given(&ops->weights))
        st = sley_epilogue_check_apart(out, name, &ops->weights, "weights", false);
    return st;
}

static sley_status read_args(struct sley_moe_collection *ops, const sley_comm *comm,
                             const sley_moe_combine_args *given)
{
    if (!given)
        return sley_fail_null("args");
    sley_moe_combine_args args;
    sley_status st = sley_options_read(&args, sizeof args, given, "sley_moe_combine_args");
    if (st != SLEY_OK)
        return st;
    if (!args.y || !args.rows)
        return sley_fail_null(args.y ? "rows" : "y");
    const struct sley_operand_rule rules[] = {
        {"y", args.y, &ops->y, 2, SLEY_MATMUL_TYPES, .written = true, .adjacent = true},
        {"rows", args.rows, &ops->rows, 2, SLEY_MATMUL_TYPES, .adjacent = true},
        {"weights", args.weights, &ops->weights, 2, .types = SLEY_TYPE(SLEY_F32)},
    };
    st = sley_operands_read(comm, rules, SLEY_COUNT(rules));
    if (st == SLEY_OK)
        st = sley_operand_check_length(&ops->rows, "rows", 1, ops->y.shape[1], "that of y");
    if (st == SLEY_OK)
        st = sley_operand_check_length(&ops->weights, "weights", 0, ops->y.shape[0], "that of y");
    ops->has_norm = args.norm != NULL;
    return st == SLEY_OK && args.norm ? read_norm(ops, comm, args.norm) : st;
}

/* The route is known only in stream order. */
static sley_status check_against_route(const struct sley_moe_collection *ops,
                                       const sley_moe_route *route)
{
    sley_status st = sley_moe_route_check_filled(route, &ops->y, "y");
    if (st != SLEY_OK)
        return st;
    if (ops->rows.shape[0] < sley_moe_route_rows(route))
        return sley_fail(SLEY_EINVAL, "rows has %" PRId64 " rows, but the route has %" PRId64,
                         ops->rows.shape[0], sley_moe_route_rows(route));
    return sley_operand_check_length(&ops->weights, "weights", 1, route->top_k,
                                     "the route's top_k");
}

static sley_status execute(sley_moe_route *route, const void *operands, bool cancelled)
{
    const struct sley_moe_collection *ops = operands;
    sley_comm *comm = route->moe->comm;
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    if (!cancelled && check_against_route(ops, route) != SLEY_OK) {
        sley_call_skip(comm, SLEY_CALL_MOE_COMBINE, sley_last_error());
        return SLEY_EINVAL;
    }
    struct sley_stamp stamp =
        sley_moe_route_stamp(route, SLEY_CALL_MOE_COMBINE, ops->rows.dtype, ops->y.shape[1]);
    struct sley_call call;
    st = sley_call_begin(&call, comm, &stamp, cancelled);
    return st == SLEY_OK ? sley_call_end(&call, sley_moe_collect(route, &call, ops)) : st;
}

sley_status sley_moe_combine(sley_moe_route *route, const sley_moe_combine_args *args,
                             sley_stream *stream)
{
    sley_status st = sley_moe_route_check(route);
    if (st != SLEY_OK)
        return st;
    struct sley_moe_collection ops;
    if (read_args(&ops, route->moe->comm, args) != SLEY_OK)
        return sley_order_refuse(route->moe->comm, stream, SLEY_CALL_MOE_COMBINE);
    return sley_moe_route_submit(route, execute, &ops, sizeof ops, stream);
}
