#include "collective/allreduce.h"

#include "kernel/reduce.h"

#include <string.h>

sley_status sley_allreduce_one_shot(const struct sley_call *call, const struct sley_allreduce *job)
{
    sley_comm *comm = call->comm;
    bool in_line = job->bytes <= SLEY_EXCHANGE_INLINE;
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_exchange_get(comm, &exchange, !in_line);
    if (st != SLEY_OK)
        return st;

    struct sley_step step = {SLEY_LANE_PARTIALS, ++exchange->steps[SLEY_LANE_PARTIALS], in_line, 0};
    if (job->bytes > 0)
        memcpy(sley_exchange_outbox(exchange, &step), job->src, job->bytes);
    const void *inputs[SLEY_MAX_RANKS];
    st = sley_exchange_post(exchange, call, &step, job->bytes, SLEY_TO_ALL);
    if (st == SLEY_OK)
        st = sley_exchange_await_all(exchange, call, &step, inputs);
    if (st != SLEY_OK)
        return st;

    inputs[comm->rank] = job->src; /* the peers are taking the outbox's lines away */
    sley_reduce_local(comm->family, &(struct sley_reduction){.dst = job->dst,
                                                             .dst_dtype = job->dtype,
                                                             .src_dtype = job->dtype,
                                                             .op = job->op,
                                                             .sources = comm->size,
                                                             .src = inputs,
                                                             .count = job->count});
    return SLEY_OK;
}
