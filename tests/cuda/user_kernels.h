/* A user's kernel over <sley/device.cuh>. */
#ifndef TEST_CUDA_USER_KERNELS_H
#define TEST_CUDA_USER_KERNELS_H

#include <sley/cuda.h>

#define RING_BLOCKS 2
#define RING_BYTES 3001 /* for each block */

/* The window's contents. */
struct ring_window {
    int64_t gate[16];
    int64_t arrived[RING_BLOCKS];
    int64_t statuses[RING_BLOCKS];
    char mine[RING_BLOCKS][RING_BYTES + 7];
    char put[RING_BLOCKS][RING_BYTES + 7];
    char got[RING_BLOCKS][RING_BYTES + 10];
};

/* Put `mine` in the next rank's `put`, and wait for the previous rank's. Then pass the gate, and
 * get the next rank's `put`, which so is `mine` again. */
struct ring_args {
    sley_device_window window;
    int64_t round, timeout_us;
};

#ifdef __cplusplus
extern "C"
#endif
    const void *
    ring_kernel_handle(void);

#endif
