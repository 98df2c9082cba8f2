#include "collective/flow.h"

sley_status sley_reduce(sley_comm *comm, void *dst, const void *src, size_t count, sley_dtype dtype,
                        sley_op op, int root, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct sley_flow flow = {.request = {sley_flow_run, .stamp.kind = SLEY_CALL_REDUCE},
                             .dst = dst,
                             .src = src,
                             .reduces = true};
    st = sley_request_elements(&flow.request, &flow.longest, count, dtype, 1);
    if (st == SLEY_OK)
        st = sley_request_op(&flow.request, comm, op);
    if (st == SLEY_OK)
        st = sley_request_root(&flow.request, comm, root);
    flow.in = sley_one_block(comm->rank == root ? root : SLEY_FLOW_NONE, flow.longest);
    flow.out = sley_one_block(root, flow.longest);
    return sley_flow_submit(comm, stream, &flow, st);
}
