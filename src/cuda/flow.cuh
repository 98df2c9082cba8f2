/* Every collective but the allreduce, as collective/flow.h describes them. A barrier is a flow
 * whose blocks are all empty. */
#ifndef SLEY_CUDA_FLOW_CUH
#define SLEY_CUDA_FLOW_CUH

#include "cuda/allreduce.cuh"

namespace
{

__device__ inline void send_blocks(const Lane &lane, const sley_flow_args &args, int64_t index,
                                   int64_t j)
{
    Sources own;
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
        if (lane.is_peer(r) && has_unit(args.out[r], index))
            own.unit[r] = load_unit(args.out[r], index);
    }
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
        if (lane.is_peer(r) && has_unit(args.out[r], index))
            store_unit(lane.outbox(r), j, own.unit[r]);
    }
}

__device__ inline void take_blocks(const Lane &lane, const sley_flow_args &args, int64_t index,
                                   int64_t j)
{
    Sources theirs;
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
        if (lane.is_peer(r) && has_unit(args.in[r], index))
            theirs.unit[r] = load_unit(lane.inbox(r), j);
    }
    const sley_device_span &to = args.in[lane.rank];
    const sley_device_span &from = args.out[lane.rank];
    if (to.data != from.data && has_unit(to, index))
        store_unit(to, index, load_unit(from, index));
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
        if (lane.is_peer(r) && has_unit(args.in[r], index))
            store_unit(args.in[r], index, theirs.unit[r]);
    }
}

__device__ inline void reduce_blocks(const Lane &lane, const sley_flow_args &args, int64_t index,
                                     int64_t j)
{
    if (!has_unit(args.in[lane.rank], index))
        return;
    Sources sources = gather(lane, j, load_unit(args.out[lane.rank], index));
    store_unit(args.in[lane.rank], index, combine(sources, lane.ranks, args.combination));
}

/* A unit is sent before the meeting and replaced after it, so a flow may be in place. */
__device__ inline void flow(const sley_flow_args &args)
{
    Lane lane(args.fabric);
    if (!lane.open())
        return;
    int64_t first = lane.first_unit(blockIdx.x);
    const int64_t end = lane.first_unit(blockIdx.x + 1);
    bool well = true;
    do {
        const int64_t count = least(args.fabric.slot_units, end - first);
        for (int64_t j = threadIdx.x; j < count; j += blockDim.x)
            send_blocks(lane, args, first + j, j);
        well = lane.meet();
        for (int64_t j = threadIdx.x; well && j < count; j += blockDim.x) {
            if (args.combination.dtype == SLEY_DTYPE_NONE)
                take_blocks(lane, args, first + j, j);
            else
                reduce_blocks(lane, args, first + j, j);
        }
        first += count;
    } while (well && first < end);
    lane.close(well);
}

} // namespace

#endif
