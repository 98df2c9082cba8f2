/* Kernel families: one for each instruction set, picked once at run time. */
#ifndef SLEY_KERNEL_FAMILY_H
#define SLEY_KERNEL_FAMILY_H

#include <sley/core.h>

struct sley_epilogue_kernels;
struct sley_gemm_kernels;
struct sley_reduce_kernels;
struct sley_token_kernels;

struct sley_family {
    const char *name;
    bool (*runnable)(void);
    const struct sley_gemm_kernels *gemm;
    const struct sley_reduce_kernels *reduce;
    const struct sley_epilogue_kernels *epilogue;
    const struct sley_token_kernels *token;
};

/* Family `index`, slowest first, or null past the last. */
const struct sley_family *sley_family_at(int index);

/* The family that SLEY_KERNEL names, or else the fastest that this CPU can run. */
sley_status sley_family_get(const struct sley_family **family);

#endif
