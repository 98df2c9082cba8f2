/* The GPU's end of the bridge: one block that holds its stream, and copies to and from pinned
 * memory as the host's thread asks. That thread so needs no CUDA call, which might wait for this
 * very stream. */
#ifndef SLEY_CUDA_BRIDGE_CUH
#define SLEY_CUDA_BRIDGE_CUH

#include "cuda/lane.cuh"

namespace
{

/* The host's own waits have deadlines, so this one runs only while the host shows no sign of life.
 */
__device__ inline sley_status await_host(const sley_bridge_args &args, int64_t done)
{
    sley_board *board = args.board;
    sley_detail_patience patience;
    int64_t heartbeat = 0;
    /* Acquire, paired with the store in ask(): the request and the pinned data are there. */
    while (sley_device_acquire(&board->asked) == done) {
        if (!patience.due())
            continue;
        if (sley_device_load(&board->failed))
            return SLEY_EABORTED;
        int64_t beat = sley_device_load(&board->heartbeat);
        if (beat != heartbeat)
            patience.since = patience.now;
        heartbeat = beat;
        if (patience.expired(args.timeout_us)) {
            deliver(board, &board->bridge_verdict, SLEY_VERDICT_LATE);
            return SLEY_ETIMEDOUT;
        }
    }
    return SLEY_OK;
}

__device__ inline void bridge(const sley_bridge_args &args)
{
    __shared__ int64_t dst, src, bytes;
    sley_board *board = args.board;
    const bool leads = threadIdx.x == 0;
    /* After a failure, a request may be left over from an operation whose buffers have gone. */
    if (__syncthreads_or(leads && (sley_device_load(&board->failed) ||
                                   sley_device_load(&board->bridge_verdict))))
        return;
    if (leads)
        sley_device_store(&board->errand, args.errand);
    for (int64_t done = leads ? sley_device_load(&board->done) : 0;;) {
        if (leads) {
            bytes = await_host(args, done) == SLEY_OK ? sley_device_load(&board->bytes) : -2;
            dst = sley_device_load(&board->dst);
            src = sley_device_load(&board->src);
        }
        __syncthreads();
        const int64_t length = bytes;
        if (length >= 0)
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the board holds only words
            sley_device_copy((char *)dst, (const char *)src, length);
        if (leads && length >= -1)
            sley_device_release(&board->done, ++done);
        if (length < 0)
            return;
    }
}

} // namespace

#endif
