#include "collective/flow.h"

sley_status sley_broadcast(sley_comm *comm, void *dst, const void *src, size_t count,
                           sley_dtype dtype, int root, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {
        .request = {sley_flow_run, .stamp.kind = SLEY_CALL_BROADCAST}, .dst = dst, .src = src};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, 1);
    if (st == SLEY_OK)
        st = sley_request_root(&flow.request, comm, root);
    flow.in = sley_one_block(root, flow.longest);
    flow.out = sley_one_block(comm->rank == root ? SLEY_FLOW_ALL : SLEY_FLOW_NONE, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}

sley_status sley_gather(sley_comm *comm, void *dst, const void *src, size_t count, sley_dtype dtype,
                        int root, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {
        .request = {sley_flow_run, .stamp.kind = SLEY_CALL_GATHER}, .dst = dst, .src = src};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, comm->size);
    if (st == SLEY_OK)
        st = sley_request_root(&flow.request, comm, root);
    flow.in = sley_block_each(comm->rank == root ? SLEY_FLOW_ALL : SLEY_FLOW_NONE, flow.longest);
    flow.out = sley_one_block(root, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}

sley_status sley_scatter(sley_comm *comm, void *dst, const void *src, size_t count,
                         sley_dtype dtype, int root, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {.request = {sley_flow_run, .stamp.kind = SLEY_CALL_SCATTER},
                             .dst = dst,
                             .src = src,
                             .spreads = true};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, comm->size);
    if (st == SLEY_OK)
        st = sley_request_root(&flow.request, comm, root);
    flow.in = sley_one_block(root, flow.longest);
    flow.out = sley_block_each(comm->rank == root ? SLEY_FLOW_ALL : SLEY_FLOW_NONE, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}
