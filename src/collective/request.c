#include "collective/request.h"

#include "base/fpmode.h"
#include "base/tensor.h"
#include "collective/op.h"
#include "onesided/exchange.h"
#include "onesided/relay.h"

#include <string.h>

sley_status sley_count_bytes(int64_t *bytes, size_t count, sley_dtype dtype, int blocks)
{
    size_t size = sley_dtype_size(dtype);
    if (size == 0)
        return sley_fail(SLEY_EINVAL, "dtype is %d, which is not a type", (int)dtype);
    size_t total = 0;
    if (__builtin_mul_overflow(count, size * blocks, &total) || total > SLEY_MAX_EXTENT)
        return sley_fail(SLEY_EINVAL, "count is %zu, which is past the limit of 2^56 bytes", count);
    *bytes = (int64_t)(count * size);
    return SLEY_OK;
}

sley_status sley_request_elements(struct sley_request *request, int64_t *bytes, size_t count,
                                  sley_dtype dtype, int blocks)
{
    request->stamp.count = count;
    request->stamp.dtype = dtype;
    return sley_count_bytes(bytes, count, dtype, blocks);
}

sley_status sley_request_op(struct sley_request *request, sley_comm *comm, sley_op op)
{
    sley_op kind = SLEY_SUM;
    sley_status st = sley_op_resolve(comm, &kind, &request->recipe, op, request->stamp.dtype);
    request->stamp.op = kind;
    return st;
}

sley_status sley_request_root(struct sley_request *request, const sley_comm *comm, int root)
{
    if (root < 0 || root >= comm->size)
        return sley_fail(SLEY_EINVAL, "root is %d; ranks are from 0 to %d", root, comm->size - 1);
    request->stamp.root = root;
    return SLEY_OK;
}

static __attribute__((noinline)) sley_status
show_across_hosts(const struct sley_call *call, const void **shown, const void *ours, size_t bytes)
{
    int32_t lengths[SLEY_MAX_RANKS];
    for (int rank = 0; rank < call->comm->size; rank++)
        lengths[rank] = (int32_t)bytes;
    return sley_relay_gather(call, shown, ours, lengths);
}

sley_status sley_request_show(const struct sley_call *call, const void **shown, const void *ours,
                              size_t bytes)
{
    if (call->comm->hosts->count > 1)
        return show_across_hosts(call, shown, ours, bytes);
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_exchange_get(call->comm, &exchange, false);
    if (st != SLEY_OK)
        return st;
    struct sley_step step = {.lane = SLEY_LANE_PARTIALS,
                             .number = ++exchange->steps[SLEY_LANE_PARTIALS],
                             .in_line = true};
    memcpy(sley_exchange_outbox(exchange, &step), ours, bytes);
    st = sley_exchange_post(exchange, call, &step, (int64_t)bytes, SLEY_TO_ALL);
    if (st == SLEY_OK)
        st = sley_exchange_await_all(exchange, call, &step, shown);
    shown[call->comm->rank] = ours; /* the peers are taking the outbox's line away */
    return st;
}

/* Whichever rank reduces an element needs the factors of all. */
static __attribute__((noinline)) sley_status run_with_factors(const struct sley_call *call,
                                                              struct sley_request *request)
{
    const void *shown[SLEY_MAX_RANKS];
    union sley_scalar factors[SLEY_MAX_RANKS];
    sley_status st = sley_request_show(call, shown, &request->recipe.factor, sizeof *factors);
    if (st != SLEY_OK)
        return st;
    for (int rank = 0; rank < call->comm->size; rank++)
        memcpy(&factors[rank], shown[rank], sizeof *factors);
    request->recipe.factors = factors;
    st = request->run(call, request);
    request->recipe.factors = NULL;
    return st;
}

sley_status sley_request_run(sley_comm *comm, struct sley_request *request, bool cancelled)
{
    struct sley_call call;
    sley_status st = sley_call_begin(&call, comm, &request->stamp, cancelled);
    if (st != SLEY_OK)
        return st;
    st = request->stamp.op == SLEY_OP_PREMUL_SUM ? run_with_factors(&call, request)
                                                 : request->run(&call, request);
    return sley_call_end(&call, st);
}

static sley_status run_request(sley_comm *comm, void *request, bool cancelled)
{
    sley_fpmode mode = sley_fpmode_enter();
    sley_status st = sley_request_run(comm, request, cancelled);
    sley_fpmode_leave(mode);
    return st;
}

sley_status sley_request_submit(sley_comm *comm, sley_stream *stream, struct sley_request *request,
                                size_t bytes, sley_status checked)
{
    if (checked != SLEY_OK)
        return sley_order_refuse(comm, stream, request->stamp.kind);
    return sley_order_submit(comm, stream, run_request, request, bytes);
}
