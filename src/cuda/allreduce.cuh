/* The three allreduces. Each works on a job, which gives them:
 *   Unit load(index)                   this rank's input
 *   Unit finish(sources, ranks)        the result of all ranks' inputs
 *   void store(index, result)          its way to the output
 *   void send(slot, index, result)     and Unit receive(slot, index): its way to a peer */
#ifndef SLEY_CUDA_ALLREDUCE_CUH
#define SLEY_CUDA_ALLREDUCE_CUH

#include "cuda/combine.cuh"
#include "cuda/lane.cuh"

namespace
{

/* Unit `index` of every inbox, with this rank's `own` in its place. */
__device__ inline Sources gather(const Lane &lane, int64_t index, Unit own)
{
    Sources sources;
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++)
        sources.unit[r] = lane.is_peer(r) ? load_unit(lane.inbox(r), index) : own;
    return sources;
}

/* Ranks start with different peers, so that no link is everybody's first. */
__device__ inline int nth_peer(const Lane &lane, int n)
{
    int peer = lane.rank + n;
    return peer < lane.ranks ? peer : peer - lane.ranks;
}

/* A line holds word w of unit j at w * SLEY_LINE_UNITS + j, so a warp's words are neighbours. The
 * upper half of a word is 1 once it has come, and a 64-bit store is never torn. */
constexpr int64_t LINE_FLAG = INT64_C(1) << 32;

__device__ inline int64_t *line_word(const Lane &lane, int sender, int w, int64_t index)
{
    return lane.line(lane.step, lane.rank, sender) + w * SLEY_LINE_UNITS + index;
}

/* Read a unit from each peer's line, with all the loads in flight at once. False if any is late. */
__device__ inline bool read_lines(const Lane &lane, int64_t index, Sources &sources)
{
    int64_t all = LINE_FLAG;
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
        UNROLL
        for (int w = 0; w < 4; w++) {
            if (!lane.is_peer(r))
                continue;
            int64_t word = sley_device_load(line_word(lane, r, w, index));
            sources.unit[r].word[w] = (uint32_t)word;
            all &= word;
        }
    }
    return all != 0;
}

__device__ inline bool await_lines(const Lane &lane, int64_t index)
{
    bool well = true;
    for (int i = 4; well && i < 4 * lane.ranks; i++) {
        int peer = nth_peer(lane, i / 4);
        well = spin(lane.fabric, {line_word(lane, peer, i % 4, index), LINE_FLAG, LINE_FLAG, peer});
    }
    return well;
}

/* One step with no fence. The block has at most SLEY_LINE_UNITS units. */
template <typename Job>
__device__ inline bool flag_in_line(Lane &lane, const Job &job, int64_t first, int64_t count)
{
    for (int64_t j = threadIdx.x; j < count; j += blockDim.x) {
        Unit own = job.load(first + j);
        for (int n = 1; n < lane.ranks; n++) {
            int64_t *line = lane.line(lane.step + 1, nth_peer(lane, n), lane.rank);
            UNROLL
            for (int w = 0; w < 4; w++)
                sley_device_store(line + w * SLEY_LINE_UNITS + j, LINE_FLAG | own.word[w]);
        }
    }
    if (!lane.meet(false))
        return false;
    for (int64_t j = threadIdx.x; j < count; j += blockDim.x) {
        Sources sources;
        Unit own = job.load(first + j);
        UNROLL
        for (int r = 0; r < SLEY_FABRIC_RANKS; r++)
            sources.unit[r] = own;
        while (!read_lines(lane, j, sources)) {
            if (!await_lines(lane, j))
                return false;
        }
        job.store(first + j, job.finish(sources, lane.ranks));
        /* For the step after next, which a peer begins only once a later kernel has met it. */
        for (int i = 4; i < 4 * lane.ranks; i++)
            sley_device_store(line_word(lane, nth_peer(lane, i / 4), i % 4, j), 0);
    }
    return true;
}

/* Every rank sends all its units to all, and reduces them all. At most a slot of them. */
template <typename Job>
__device__ inline bool one_shot(Lane &lane, const Job &job, int64_t first, int64_t count)
{
    for (int64_t j = threadIdx.x; j < count && lane.ranks > 1; j += blockDim.x) {
        Unit own = job.load(first + j);
        for (int n = 1; n < lane.ranks; n++)
            store_unit(lane.outbox(nth_peer(lane, n)), j, own);
    }
    if (!lane.meet())
        return false;
    for (int64_t j = threadIdx.x; j < count; j += blockDim.x)
        job.store(first + j, job.finish(gather(lane, j, job.load(first + j)), lane.ranks));
    return true;
}

/* Rank r reduces piece r, and sends the result to all. At most a slot of units for each rank. */
template <typename Job>
__device__ inline bool two_shot(Lane &lane, const Job &job, int64_t first, int64_t count)
{
    const int64_t piece = ((count + lane.ranks - 1) / lane.ranks + 7) / 8 * 8;
    for (int64_t j = threadIdx.x; j < piece; j += blockDim.x) {
        Sources own;
        UNROLL
        for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
            if (lane.is_peer(r) && r * piece + j < count)
                own.unit[r] = job.load(first + r * piece + j);
        }
        UNROLL
        for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
            if (lane.is_peer(r) && r * piece + j < count)
                store_unit(lane.outbox(r), j, own.unit[r]);
        }
    }
    if (!lane.meet())
        return false;
    const int64_t ours = lane.rank * piece;
    for (int64_t j = threadIdx.x; j < least(piece, count - ours); j += blockDim.x) {
        Unit result = job.finish(gather(lane, j, job.load(first + ours + j)), lane.ranks);
        for (int n = 1; n < lane.ranks; n++)
            job.send(lane.outbox(nth_peer(lane, n)), j, result);
        job.store(first + ours + j, result);
    }
    if (!lane.meet())
        return false;
    for (int64_t j = threadIdx.x; j < piece; j += blockDim.x) {
        Sources results;
        UNROLL
        for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
            if (lane.is_peer(r) && r * piece + j < count)
                results.unit[r] = job.receive(lane.inbox(r), j);
        }
        UNROLL
        for (int r = 0; r < SLEY_FABRIC_RANKS; r++) {
            if (lane.is_peer(r) && r * piece + j < count)
                job.store(first + r * piece + j, results.unit[r]);
        }
    }
    return true;
}

/* A block with no units still takes a step, so that calls which differ are always found out. */
template <typename Job> __device__ inline void allreduce(const sley_fabric &fabric, const Job &job)
{
    Lane lane(fabric);
    if (!lane.open())
        return;
    int64_t first = lane.first_unit(blockIdx.x);
    const int64_t end = lane.first_unit(blockIdx.x + 1);
    if (fabric.algorithm == SLEY_SHOTS_LINE) {
        lane.close(flag_in_line(lane, job, first, end - first));
        return;
    }
    const bool twice = fabric.algorithm == SLEY_SHOTS_TWO;
    const int64_t most = fabric.slot_units * (twice ? lane.ranks : 1);
    bool well = true;
    do {
        int64_t count = least(most, end - first);
        well = twice ? two_shot(lane, job, first, count) : one_shot(lane, job, first, count);
        first += count;
    } while (well && first < end);
    lane.close(well);
}

/* The job of sley_allreduce(). */
struct Buffers {
    const sley_allreduce_args &args;

    __device__ Unit load(int64_t index) const
    {
        return load_unit(args.src, index);
    }

    __device__ Unit finish(const Sources &sources, int ranks) const
    {
        return combine(sources, ranks, args.combination);
    }

    __device__ void store(int64_t index, Unit result) const
    {
        store_unit(args.dst, index, result);
    }

    __device__ static void send(char *slot, int64_t index, Unit result)
    {
        store_unit(slot, index, result);
    }

    __device__ static Unit receive(const char *slot, int64_t index)
    {
        return load_unit(slot, index);
    }
};

} // namespace

#endif
