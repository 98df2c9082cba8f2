/* What the module's files share. Those named like a member of struct sley_gpu are that member. */
#ifndef SLEY_CUDA_MODULE_H
#define SLEY_CUDA_MODULE_H

#include "device/gpu.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* SLEY_OK, or a failure that says `what` could not be done. */
sley_status cuda_check(cudaError_t error, const char *what);

/* The name that a function has in its library, after the macros that give it a version. */
#define CUDA_QUOTE(text) #text
#define CUDA_SYMBOL(name) CUDA_QUOTE(name)

struct cuda_symbol {
    const char *name;
    void *address; /* of the pointer to set */
};

/* Load one of NVIDIA's libraries, for good, and find all the symbols. */
sley_status cuda_load(const char *library, const struct cuda_symbol *symbols, size_t count);

sley_status cuda_count(int *count);
sley_status cuda_describe(struct sley_gpu_facts *facts, int device);
bool cuda_has_nvlink(const char *bus_id, const char *other_bus_id);
sley_status cuda_enter(int device);
void cuda_leave(void);

/* As cudaLaunchKernel() takes it. */
const void *cuda_kernel(enum sley_kernel kernel);

sley_status cuda_matmul_create(struct sley_gpu_matmul **matmul);
void cuda_matmul_destroy(struct sley_gpu_matmul *matmul);
sley_status cuda_multiply(struct sley_gpu_matmul *matmul, const struct sley_gpu_product *product,
                          void *stream);

#ifdef __cplusplus
}
#endif

#endif
