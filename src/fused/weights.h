/* Weights as the kernels take them, in place or packed. */
#ifndef SLEY_FUSED_WEIGHTS_H
#define SLEY_FUSED_WEIGHTS_H

#include "kernel/gemm.h"

#include <sley/gmm.h>

struct sley_weights {
    void *arena;
    size_t bytes;
    int groups;
    struct sley_gemm_weights group[];
};

/* Refuse a list of views that cannot be the weights of `groups` groups. */
sley_status sley_weights_check(const sley_tensor *weight, int64_t groups);

struct sley_gemm_weights sley_weights_in_place(const sley_tensor *view);

#endif
