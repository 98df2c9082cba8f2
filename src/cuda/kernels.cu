/* The kernels. They are one translation unit, so that nvcc parses CUDA's headers once. */
#include "cuda/bridge.cuh"
#include "cuda/flow.cuh"
#include "cuda/module.h"
#include "cuda/tiles.cuh"

/* Arguments are read where they lie, by reference and by variable index, and never copied. */
#define KERNEL(name, type)                                                                         \
    __global__ void __launch_bounds__(SLEY_BLOCK_THREADS, 1) name(const __grid_constant__ type args)

#ifdef __CUDACC__
#define KERNEL_HANDLE(name) ((const void *)(name))
#endif

KERNEL(sley_allreduce_kernel, sley_allreduce_args)
{
    allreduce(args.fabric, Buffers{args});
}

KERNEL(sley_flow_kernel, sley_flow_args)
{
    flow(args);
}

KERNEL(sley_tiles_kernel, sley_tiles_args)
{
    allreduce(args.fabric, Tiles{args});
}

KERNEL(sley_bridge_kernel, sley_bridge_args)
{
    bridge(args);
}

/* One thread. What is behind a wait cannot be cancelled, so its timeout fails the communicator. */
KERNEL(sley_signal_kernel, sley_signal_args)
{
    if (!args.waits) {
        if (args.how == SLEY_SIGNAL_ADD)
            sley_device_add(args.signal, args.value);
        else
            sley_device_release(args.signal, args.value);
        return;
    }
    auto holds = [&] {
        return sley_detail_holds(sley_device_acquire(args.signal), (sley_compare)args.how,
                                 args.value);
    };
    for (sley_detail_patience patience; !holds();) {
        if (!patience.due())
            continue;
        if (sley_device_load(&args.board->failed))
            return;
        bool gone = args.from >= 0 && is_gone(args.board, args.from);
        if ((gone || patience.expired(args.timeout_us)) && !holds()) {
            sley_device_store(&args.board->timeout_us, args.timeout_us);
            deliver(args.board, &args.board->signal_verdict,
                    (args.from + 1) << 8 | (gone ? SLEY_VERDICT_GONE : SLEY_VERDICT_LATE));
            return;
        }
    }
}

const void *cuda_kernel(enum sley_kernel kernel)
{
    switch (kernel) {
    case SLEY_KERNEL_ALLREDUCE:
        return KERNEL_HANDLE(sley_allreduce_kernel);
    case SLEY_KERNEL_FLOW:
        return KERNEL_HANDLE(sley_flow_kernel);
    case SLEY_KERNEL_TILES:
        return KERNEL_HANDLE(sley_tiles_kernel);
    case SLEY_KERNEL_BRIDGE:
        return KERNEL_HANDLE(sley_bridge_kernel);
    default:
        return KERNEL_HANDLE(sley_signal_kernel);
    }
}
