#include "collective/request.h"

#include "base/fpmode.h"
#include "base/tensor.h"
#include "onesided/exchange.h"

#include <string.h>

sley_status sley_request_elements(struct sley_request *request, int64_t *bytes, size_t count,
                                  sley_dtype dtype, int blocks)
{
    size_t size = sley_dtype_size(dtype);
    if (size == 0)
        return sley_fail(SLEY_EINVAL, "dtype is %d, which is not a type", (int)dtype);
    size_t total = 0;
    if (__builtin_mul_overflow(count, size * blocks, &total) || total > SLEY_MAX_EXTENT)
        return sley_fail(SLEY_EINVAL, "count is %zu, which is past the limit of 2^56 bytes", count);
    request->stamp.count = count;
    request->stamp.dtype = dtype;
    *bytes = (int64_t)(count * size);
    return SLEY_OK;
}

sley_status sley_request_op(struct sley_request *request, sley_comm *comm, sley_op op)
{
    (void)comm;
    if ((unsigned)op > SLEY_MAX)
        return sley_fail(SLEY_EINVAL, "op is %d, which is not a reduction", (int)op);
    request->stamp.op = op;
    return SLEY_OK;
}

sley_status sley_request_root(struct sley_request *request, const sley_comm *comm, int root)
{
    if (root < 0 || root >= comm->size)
        return sley_fail(SLEY_EINVAL, "root is %d; ranks are from 0 to %d", root, comm->size - 1);
    request->stamp.root = root;
    return SLEY_OK;
}

sley_status sley_request_show(const struct sley_call *call, const void **shown, const void *ours,
                              size_t bytes)
{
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

static sley_status run_request(sley_comm *comm, void *arg, bool cancelled)
{
    struct sley_request *request = arg;
    struct sley_call call;
    sley_status st = sley_call_begin(&call, comm, &request->stamp, cancelled);
    if (st != SLEY_OK)
        return st;
    sley_fpmode mode = sley_fpmode_enter();
    st = request->run(&call, request);
    sley_fpmode_leave(mode);
    return sley_call_end(&call, st);
}

sley_status sley_request_submit(sley_comm *comm, sley_stream *stream, struct sley_request *request,
                                size_t bytes, sley_status checked)
{
    if (checked != SLEY_OK)
        return sley_order_refuse(comm, stream, request->stamp.kind);
    return sley_order_submit(comm, stream, run_request, request, bytes);
}
