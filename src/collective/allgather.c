#include "collective/flow.h"

sley_status sley_allgather(sley_comm *comm, void *dst, const void *src, size_t count,
                           sley_dtype dtype, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {
        .request = {sley_flow_run, .stamp.kind = SLEY_CALL_ALLGATHER}, .dst = dst, .src = src};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, comm->size);
    flow.in = sley_block_each(SLEY_FLOW_ALL, flow.longest);
    flow.out = sley_one_block(SLEY_FLOW_ALL, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}

sley_status sley_allgatherv(sley_comm *comm, void *dst, const void *src, const size_t *counts,
                            const size_t *dst_offsets, sley_dtype dtype, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_listed_flow listed;
    struct sley_flow *flow = &listed.flow;
    *flow =
        (struct sley_flow){.request = {sley_flow_run_listed, .stamp.kind = SLEY_CALL_ALLGATHERV},
                           .dst = dst,
                           .src = src};
    st = sley_request_elements(&flow->request, &flow->longest, 0, dtype, 1);
    if (st == SLEY_OK)
        st = sley_flow_list(&listed, &flow->in, comm,
                            (struct sley_counts){"counts", counts, dst_offsets});
    if (st == SLEY_OK) {
        flow->out = sley_one_block(SLEY_FLOW_ALL, flow->in.list[comm->rank].bytes);
        sley_flow_stamp_counts(flow, comm, counts);
    }
    return sley_flow_submit_listed(comm, stream, &listed, st);
}
