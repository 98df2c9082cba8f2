#include "cuda/user_kernels.h"

#include <sley/device.cuh>

#ifdef __CUDACC__
#define KERNEL_HANDLE(name) ((const void *)(name))
#endif

__global__ void ring_kernel(ring_args args)
{
    const sley_device_window &window = args.window;
    ring_window *data = (ring_window *)window.data;
    const int next = (int)((window.rank + 1) % window.ranks);
    const unsigned block = blockIdx.x;
    sley_device_put(window, data->put[block], data->mine[block], RING_BYTES, next);
    sley_device_signal(window, &data->arrived[block], block ? SLEY_SIGNAL_ADD : SLEY_SIGNAL_SET,
                       block ? 1 : args.round, next);
    sley_status status =
        sley_device_wait(window, &data->arrived[block], SLEY_GE, args.round, args.timeout_us);
    if (status == SLEY_OK)
        status = sley_device_gate(window, data->gate, args.timeout_us);
    /* What the other block has put, which only the gate makes safe. */
    const unsigned other = RING_BLOCKS - 1 - block;
    if (status == SLEY_OK) {
        sley_device_get(window, data->got[other] + 1, data->put[other], RING_BYTES, next);
        status = sley_device_gate(window, data->gate, args.timeout_us);
    }
    if (threadIdx.x == blockDim.x - 1)
        sley_device_store(&data->statuses[block], status);
}

const void *ring_kernel_handle(void)
{
    return KERNEL_HANDLE(ring_kernel);
}
