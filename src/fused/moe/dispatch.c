/* sley_moe_dispatch(): checks the arguments, finds the route and delivers along it. */
#include "fused/moe/deliver.h"

#include "base/options.h"
#include "fused/moe/operands.h"
#include "fused/moe/routing.h"

#include <inttypes.h>

struct operands {
    struct sley_moe_delivery delivery;
    sley_tensor counts, origins, ids, mask;
};

static sley_status check_presence(const sley_moe_dispatch_args *args)
{
    if (args->quantization != SLEY_MOE_EXACT && args->quantization != SLEY_MOE_INT8)
        return sley_fail(SLEY_EINVAL,
                         "quantization is %" PRId64 ", which is no sley_moe_quantization",
                         args->quantization);
    if (!args->x != !args->rows)
        return sley_fail(SLEY_EINVAL, "give x and rows, or neither; %s is null",
                         args->x ? "rows" : "x");
    if (args->mask && !args->ids)
        return sley_fail(SLEY_EINVAL, "mask is given, but ids is null");
    bool has_scales =
        args->quantization == SLEY_MOE_INT8 && args->rows && args->rows->dtype == SLEY_I8;
    if (has_scales != (args->scales != NULL))
        return sley_fail(SLEY_EINVAL, "scales is %s; it is given just when quantised rows are int8",
                         has_scales ? "null" : "given");
    return SLEY_OK;
}

static sley_status read_views(struct operands *ops, const sley_comm *comm,
                              const sley_moe_dispatch_args *args)
{
    struct sley_moe_delivery *delivery = &ops->delivery;
    delivery->quantize = args->quantization == SLEY_MOE_INT8;
    const struct sley_operand_rule rules[] = {
        {"rows", args->rows, &delivery->rows, 2, .written = true, .adjacent = true},
        {"scales", args->scales, &delivery->scales, 1, SLEY_TYPE(SLEY_F32), .written = true},
        {"counts", args->counts, &ops->counts, 1, SLEY_INDEX_TYPES, .written = true},
        {"origins", args->origins, &ops->origins, 2, SLEY_INDEX_TYPES, .written = true},
        {"x", args->x, &delivery->x, 2, delivery->quantize ? SLEY_MATMUL_TYPES : 0,
         .adjacent = true},
        {"ids", args->ids, &ops->ids, 2, .types = SLEY_INDEX_TYPES},
        {"mask", args->mask, &ops->mask, 1, .types = SLEY_TYPE(SLEY_BOOL) | SLEY_TYPE(SLEY_U8)},
    };
    sley_status st = sley_operands_read(comm, rules, SLEY_COUNT(rules));
    if (st != SLEY_OK)
        return st;
    if (delivery->rows.dtype != delivery->x.dtype && !args->scales)
        return sley_fail(SLEY_EINVAL, "rows is %s; it must be x's type, %s%s",
                         sley_dtype_name(delivery->rows.dtype), sley_dtype_name(delivery->x.dtype),
                         delivery->quantize ? ", or int8" : "");
    if (args->scales && delivery->x.shape[1] == 0)
        return sley_fail(SLEY_EINVAL, "x has no columns, so its tokens have no scales");
    delivery->capacity = INT64_MAX;
    const sley_tensor *by_row[] = {args->rows, args->scales, args->origins};
    for (size_t i = 0; i < SLEY_COUNT(by_row); i++) {
        if (by_row[i])
            delivery->capacity = sley_min(delivery->capacity, by_row[i]->shape[0]);
    }
    return SLEY_OK;
}

static sley_status check_batch(const struct operands *ops, const sley_moe *moe)
{
    int64_t tokens = ops->ids.shape[0];
    int64_t choices = ops->ids.shape[1] + moe->shared_experts;
    if (choices > SLEY_MAX_ROWS_PER_TOKEN / moe->tensor_ranks)
        return sley_fail(SLEY_EINVAL,
                         "a token has %" PRId64 " experts of %d shards; the most is %d rows in all",
                         choices, moe->tensor_ranks, SLEY_MAX_ROWS_PER_TOKEN);
    if (tokens > INT32_MAX / sley_max(choices * moe->tensor_ranks, 1))
        return sley_fail(SLEY_EINVAL,
                         "%" PRId64 " tokens are too many; they may make at most %" PRId32 " rows",
                         tokens, INT32_MAX);
    sley_status st = sley_operand_check_length(&ops->delivery.x, "x", 0, tokens, "that of ids");
    return st == SLEY_OK ? sley_operand_check_length(&ops->mask, "mask", 0, tokens, "that of ids")
                         : st;
}

static sley_status read_args(struct operands *ops, const sley_moe *moe,
                             const sley_moe_dispatch_args *given)
{
    if (!given)
        return sley_fail_null("args");
    sley_moe_dispatch_args args;
    sley_status st = sley_options_read(&args, sizeof args, given, "sley_moe_dispatch_args");
    if (st == SLEY_OK)
        st = check_presence(&args);
    if (st == SLEY_OK)
        st = read_views(ops, moe->comm, &args);
    if (st == SLEY_OK)
        st = sley_operand_check_length(&ops->delivery.rows, "rows", 1, ops->delivery.x.shape[1],
                                       "that of x");
    if (st == SLEY_OK)
        st = sley_operand_check_length(&ops->counts, "counts", 0,
                                       sley_moe_slots(moe, moe->comm->rank), "this rank's slots");
    if (st == SLEY_OK)
        st = sley_operand_check_length(&ops->origins, "origins", 1, 3, "rank, token and choice");
    return st == SLEY_OK && args.ids ? check_batch(ops, moe) : st;
}

static void write_counts(const sley_moe_route *route, const sley_tensor *counts)
{
    const int32_t *ends = route->slot_ends;
    for (int64_t slot = 0; slot < counts->shape[0]; slot++)
        sley_index_store(counts, slot, 0, ends[slot] - (slot > 0 ? ends[slot - 1] : 0));
}

static void write_origins(const sley_moe_route *route, const sley_tensor *origins)
{
    const struct sley_moe_arrival *arrivals = route->arrivals.data;
    const int32_t *row_of = route->row_of.data;
    for (int r = 0; r < route->moe->comm->size; r++) {
        const struct sley_moe_peer *peer = &route->peers[r];
        for (int64_t i = peer->first; i < peer->first + peer->count; i++) {
            sley_index_store(origins, row_of[i], 0, r);
            sley_index_store(origins, row_of[i], 1, arrivals[i].token);
            sley_index_store(origins, row_of[i], 2, arrivals[i].leg / route->moe->tensor_ranks);
        }
    }
}

static sley_status run(sley_moe_route *route, struct sley_moe_verdict *verdict,
                       const struct sley_call *call, const struct operands *ops)
{
    sley_status st = SLEY_OK;
    if (sley_operand_given(&ops->ids))
        st = sley_moe_find_route(route, verdict, call, &ops->ids, &ops->mask);
    if (st != SLEY_OK || verdict->count > 0)
        return st;
    write_counts(route, &ops->counts);
    st = sley_moe_deliver(route, verdict, call, &ops->delivery);
    if (st == SLEY_OK && verdict->count == 0 && sley_operand_given(&ops->origins))
        write_origins(route, &ops->origins);
    return st;
}

static struct sley_stamp stamp_of(const sley_moe_route *route, const struct operands *ops)
{
    const struct sley_moe_delivery *delivery = &ops->delivery;
    struct sley_stamp stamp = sley_moe_route_stamp(route, SLEY_CALL_MOE_DISPATCH,
                                                   delivery->quantize ? SLEY_I8 : delivery->x.dtype,
                                                   delivery->x.shape[1]);
    stamp.op = delivery->quantize;
    if (sley_operand_given(&ops->ids)) {
        stamp.root = (int32_t)ops->ids.shape[1];
        stamp.count = 0;
    }
    return stamp;
}

static sley_status execute(sley_moe_route *route, const void *operands, bool cancelled)
{
    const struct operands *ops = operands;
    sley_comm *comm = route->moe->comm;
    sley_status st = sley_control_status(comm->control);
    if (st != SLEY_OK)
        return st;
    if (!cancelled && !sley_operand_given(&ops->ids) &&
        sley_moe_route_check_filled(route, &ops->delivery.x, "x") != SLEY_OK) {
        sley_call_skip(comm, SLEY_CALL_MOE_DISPATCH, sley_last_error());
        return SLEY_EINVAL;
    }
    struct sley_stamp stamp = stamp_of(route, ops);
    struct sley_call call;
    struct sley_moe_verdict verdict = {0};
    st = sley_call_begin(&call, comm, &stamp, cancelled);
    if (st == SLEY_OK)
        st = sley_call_end(&call, run(route, &verdict, &call, ops));
    return st == SLEY_OK ? sley_moe_verdict_raise(&verdict) : st;
}

sley_status sley_moe_dispatch(sley_moe_route *route, const sley_moe_dispatch_args *args,
                              sley_stream *stream)
{
    sley_status st = sley_moe_route_check(route);
    if (st != SLEY_OK)
        return st;
    struct operands ops;
    if (read_args(&ops, route->moe, args) != SLEY_OK)
        return sley_order_refuse(route->moe->comm, stream, SLEY_CALL_MOE_DISPATCH);
    return sley_moe_route_submit(route, execute, &ops, sizeof ops, stream);
}
