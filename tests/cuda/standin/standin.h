/* A stand-in for NVIDIA's driver, runtime, NVML and cuBLASLt, behind their real headers, so that
 * the back end's own code runs on a CPU. It is strict: what CUDA forbids or leaves undefined ends
 * the process, and where CUDA may wait for the whole GPU, it does.
 *
 * It has four GPUs. 0 and 1 are joined by NVLink, 2 reaches them over PCIe, and 3 reaches none. */
#ifndef STANDIN_H
#define STANDIN_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STANDIN_DEVICES 4
#define STANDIN_MULTIPROCESSORS 8 /* each runs one block at a time */

/* What cudaLaunchKernel() takes in place of a function. A kernel has one argument. */
struct standin_kernel {
    void (*call)(const void *argument);
    size_t bytes;
    bool loaded[STANDIN_DEVICES];
};

/* For kernels; grid.h gives these CUDA's names. */
struct standin_place {
    uint3 thread, block, threads, blocks;
};

const struct standin_place *standin_whereabouts(void);
int standin_barrier(int vote);
void standin_load(void *value, const void *address, size_t bytes);
void standin_store(void *address, const void *value, size_t bytes);
int64_t standin_load_word(const int64_t *address);
void standin_store_word(int64_t *address, int64_t value, bool release);
int64_t standin_add_word(int64_t *address, int64_t value);
int64_t standin_now_ns(void);

#ifdef __cplusplus
}
#endif

#endif
